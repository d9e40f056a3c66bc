"""An op test in the manner of Paddle's: slots set in `setUp`, then `check_output` and `check_grad`."""
