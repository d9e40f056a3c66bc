from ._types import Array


def matmul(a: Array, b: Array) -> Array:
    """The matrix product. Leading axes broadcast, and a vector stands for one row of `a` or column of `b`."""
    return a @ b
