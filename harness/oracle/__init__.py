"""Expected values and their allowed errors, derived by running a plain NumPy reference."""
