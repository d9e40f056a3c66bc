"""Where kernels run. What a worker imports needs only the standard library, NumPy and ml_dtypes."""
