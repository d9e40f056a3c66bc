"""The batching rules. Each answers a call that is valid for one slice, by ordinary ops on the wholes."""

import math
from collections.abc import Callable
from typing import TypeAlias

from .. import ops
from ..dtypes import ACCUMULATOR
from ..ops._axes import listed
from ..tensor import Tensor
from ..tracing.values import Size
from .moves import Order, arrange
from .steps import adam
from .wholes import Whole, WholeCall, Wholes

Rule: TypeAlias = Callable[[WholeCall], Wholes]


def _elementwise(call: WholeCall) -> Wholes:
    if len(call.given) == 1:  # it stays where it is, so the op may work in place
        (y,) = call.run(*call.tensors)
        return (Whole(y, call.given[0].axis),)
    rank = max(each.rank for each in call.given)
    (y,) = call.run(*(each.aligned(rank) for each in call.given))
    return (Whole(y, 0),)


def _of_one_shape(call: WholeCall) -> Wholes:
    """The first mapped operand stays where it is, so the op may write to it."""
    axis = next(each.axis for each in call.given if each.axis is not None)
    (y,) = call.run(*(each.along(axis, call.length) for each in call.given))
    return (Whole(y, axis),)


def _reduction(call: WholeCall) -> Wholes:
    (x,), axis = call.given, call.attrs["axis"]
    assert x.axis is not None
    axes = tuple(x.axes[each] for each in listed(axis, x.rank))
    (y,) = call.run(x.tensor, axis=axes if axis is None or isinstance(axis, tuple) else axes[0])
    return (Whole(y, x.axis - (0 if call.attrs["keepdims"] else sum(each < x.axis for each in axes))),)


def _argmax(call: WholeCall) -> Wholes:
    if call.attrs["axis"] is not None:
        return _reduction(call)
    (x,) = call.given
    rows = x.aligned(x.rank).reshape((call.length, math.prod(x.shape)))
    (y,) = call.run(rows, axis=1, keepdims=False)
    return (Whole(arrange(y, (0, *[None] * (x.rank if call.attrs["keepdims"] else 0))), 0),)


def _along_an_axis(call: WholeCall) -> Wholes:
    (x,) = call.given
    if not x.rank:  # cumsum takes it for a vector of one element
        return (Whole(arrange(call.run(x.aligned(1), axis=1)[0], (0,)), 0),)
    (y,) = call.run(x.tensor, axis=x.axes[call.attrs["axis"]])
    return (Whole(y, x.axis),)


def _matmul(call: WholeCall) -> Wholes:
    return (Whole(_product(*call.given), 0),)


def _product(a: Whole, b: Whole) -> Tensor:
    if b.axis is None and b.rank <= 2:  # the slices are so many more rows
        return a.aligned(a.rank) @ b.tensor
    rank = max(a.rank, b.rank, 2)
    y = a.aligned(rank, (None, 0) if a.rank == 1 else None) @ b.aligned(
        rank, (0, None) if b.rank == 1 else None
    )
    added = {axis for axis, vector in ((rank - 1, a), (rank, b)) if vector.rank == 1}
    return arrange(y, tuple(axis for axis in range(rank + 1) if axis not in added))


def _linear(call: WholeCall) -> Wholes:
    x, weight, *bias = call.given
    if all(each.axis is None for each in (weight, *bias)):
        return (Whole(ops.linear(x.aligned(x.rank), weight.tensor, *(each.tensor for each in bias)), 0),)
    # In the accumulator type, so that the result is rounded once, as the op's is.
    dtype, rank = x.tensor.dtype, x.rank
    x, weight, *bias = (Whole(_in(each.tensor, ACCUMULATOR[dtype].name), each.axis) for each in call.given)
    if weight.axis is None:
        y = ops.linear(x.aligned(rank), weight.tensor)
    else:
        y = _product(x, Whole(weight.aligned(2, (1, 0)), 0))
    return (Whole(_in(y + bias[0].aligned(rank) if bias else y, dtype.name), 0),)


def _in(x: Tensor, dtype: str) -> Tensor:
    return x if x.dtype == dtype else x.astype(dtype)


def _reshape(call: WholeCall) -> Wholes:
    (x,), shape = call.given, list(call.attrs["shape"])
    for at, size in enumerate(shape):
        if not isinstance(size, Size) and size == -1:  # with no slices, the whole could not tell
            shape[at] = math.prod(x.shape) // math.prod(shape[:at] + shape[at + 1 :])
    return (Whole(call.run(x.aligned(x.rank), shape=(call.length, *shape))[0], 0),)


def _expand(call: WholeCall) -> Wholes:
    (x,), shape = call.given, call.attrs["shape"]
    return (Whole(call.run(x.aligned(len(shape)), shape=(-1, *shape))[0], 0),)


def _transpose(call: WholeCall) -> Wholes:
    (x,) = call.given
    return (Whole(call.run(x.tensor, axes=(x.axis, *(x.axes[at] for at in call.attrs["axes"])))[0], 0),)


def _concat(call: WholeCall) -> Wholes:
    axis = call.attrs["axis"] % call.given[0].rank
    return (Whole(ops.concat(*(each.along(0, call.length) for each in call.given), axis=axis + 1), 0),)


def _arrange(call: WholeCall) -> Wholes:
    order: Order = call.attrs["order"]
    (x,) = call.given
    (y,) = call.run(x.tensor, order=(x.axis, *(None if at is None else x.axes[at] for at in order)))
    return (Whole(y, 0),)


def _behind_the_slices(call: WholeCall) -> Wholes:
    """For an op that adds or removes the axis `axis`."""
    (y,) = call.run(*(each.along(0, call.length) for each in call.given), axis=call.attrs["axis"] + 1)
    return (Whole(y, 0),)


_ELEMENTWISE = (
    "abs", "add", "cast", "celu", "divide", "elu", "erf", "exp", "expm1", "gelu", "hardswish", "leaky_relu",
    "log", "log1p", "log_sigmoid", "maximum", "minimum", "mish", "multiply", "pow", "relu", "rsqrt", "selu",
    "sigmoid", "silu", "softplus", "sqrt", "subtract", "tanh", "where", "atan", "cos", "reciprocal", "sin",
)  # fmt: skip

RULES: dict[str, Rule] = {
    **dict.fromkeys(_ELEMENTWISE, _elementwise),
    "swiglu": _of_one_shape,
    **dict.fromkeys(("logsumexp", "max", "mean", "min", "sum", "var"), _reduction),
    "argmax": _argmax,
    **dict.fromkeys(("cumsum", "log_softmax", "slice", "softmax"), _along_an_axis),
    "matmul": _matmul,
    "linear": _linear,
    "reshape": _reshape,
    "expand": _expand,
    "transpose": _transpose,
    "concat": _concat,
    **dict.fromkeys(("adam", "adam_raw", "adamw"), adam),
    # What a vmap inside another dispatches.
    "vmap_arrange": _arrange,
    **dict.fromkeys(("vmap_repeat", "vmap_stack", "vmap_take"), _behind_the_slices),
    "vmap_overwrite": _of_one_shape,
}
