import math

from ..definition import Arrays, Backward, Namespace, Op, Wanted
from ..dispatch import dispatch
from ..dtypes import Array
from ..tensor import Tensor
from ._checks import check_broadcast, check_float, check_operand
from ._sums import unbroadcast


def matmul(a: Tensor, b: Tensor) -> Tensor:
    """The matrix product. Leading axes broadcast, and a vector stands for one row of `a` or column of `b`."""
    y: Tensor = dispatch(_MATMUL, a, b)[0]
    return y


def _check(a: Tensor, b: Tensor) -> None:
    check_float("a", a)
    check_operand("b", b, a.dtype)
    if not a.ndim or not b.ndim:
        raise ValueError(f"operands must have rank 1 or more, not shapes {a.shape} and {b.shape}")
    if a.shape[-1] != b.shape[-min(2, b.ndim)]:
        raise ValueError(f"the inner sizes of shapes {a.shape} and {b.shape} differ")
    check_broadcast("batch shapes", a.shape[:-2], b.shape[:-2])


def _matmul(xp: Namespace, a: Array, b: Array) -> Arrays:
    return (xp.matmul(a, b),)


def _matmul_backward(xp: Namespace, dy: Array, a: Array, b: Array, *, wanted: Wanted) -> Arrays:
    if b.ndim == 1:
        b, dy = b[:, None], dy[..., None]
    if a.ndim == 1:
        a, dy = a[None, :], dy[..., None, :]
    if b.ndim == 2:
        # A weight shared by a batch: one tall product, instead of a gradient per sample.
        rows = math.prod(a.shape[:-1])
        a, dy = a.reshape(rows, a.shape[-1]), dy.reshape(rows, dy.shape[-1])
    a_shape, b_shape = wanted
    return (
        None if a_shape is None else unbroadcast(xp, dy @ b.swapaxes(-1, -2), a.shape).reshape(a_shape),
        None if b_shape is None else unbroadcast(xp, a.swapaxes(-1, -2) @ dy, b.shape).reshape(b_shape),
    )


_MATMUL = Op("matmul", _matmul, _check, Backward(Op("matmul_backward", _matmul_backward), operands=(0, 1)))
