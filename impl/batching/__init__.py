"""`vmap`: a function of one slice, run on a whole batch of them."""
