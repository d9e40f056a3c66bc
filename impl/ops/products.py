import math

from ..definition import Arrays, Namespace, Wanted, differentiable
from ..dispatch import dispatch_one
from ..dtypes import Array
from ..tensor import Tensor
from ._checks import check_broadcast, check_float, check_operand, check_rank
from ._sums import total, unbroadcast


def matmul(a: Tensor, b: Tensor) -> Tensor:
    """The matrix product. Leading axes broadcast, and a vector stands for one row of `a` or column of `b`."""
    return dispatch_one(_MATMUL, a, b)


def _check_matmul(a: Tensor, b: Tensor) -> None:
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
        a, dy = _rows(a), _rows(dy)
    a_shape, b_shape = wanted
    return (
        None if a_shape is None else unbroadcast(xp, dy @ b.swapaxes(-1, -2), a.shape).reshape(a_shape),
        None if b_shape is None else unbroadcast(xp, a.swapaxes(-1, -2) @ dy, b.shape).reshape(b_shape),
    )


_MATMUL = differentiable("matmul", _matmul, _check_matmul, _matmul_backward, operands=(0, 1))


def linear(x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """x·weightᵀ + bias, with `weight` as (outputs, inputs) and the inputs along the last axis of x."""
    return dispatch_one(_LINEAR, x, weight, bias)


def _check_linear(x: Tensor, weight: Tensor, bias: Tensor | None) -> None:
    check_float("x", x)
    check_operand("weight", weight, x.dtype)
    check_rank("weight", weight, 2)
    if x.shape[-1:] != weight.shape[1:]:
        raise ValueError(f"the last axes of x {x.shape} and weight {weight.shape} differ")
    if bias is not None:
        check_operand("bias", bias, x.dtype, weight.shape[:1])


def _linear(xp: Namespace, x: Array, weight: Array, bias: Array | None) -> Arrays:
    y = _rows(x) @ weight.T
    if bias is not None:
        y += bias
    return (y.reshape(*x.shape[:-1], len(weight)),)


def _linear_backward(xp: Namespace, dy: Array, x: Array, weight: Array, *, wanted: Wanted) -> Arrays:
    dy = _rows(dy)
    return (
        None if wanted[0] is None else (dy @ weight).reshape(x.shape),
        None if wanted[1] is None else dy.T @ _rows(x),
        None if wanted[2] is None else total(xp, dy, (0,))[0],
    )


def _rows(x: Array) -> Array:
    return x.reshape(math.prod(x.shape[:-1]), x.shape[-1])


_LINEAR = differentiable("linear", _linear, _check_linear, _linear_backward, operands=(0, 1))
