"""Scripts that show a fault with only its framework and NumPy. They are written where the kernels live."""
