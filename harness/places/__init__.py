"""Where kernels run. This package imports only the standard library, NumPy, ml_dtypes and a framework."""
