"""The shape and dtype of each inference op's outputs, so that loading a program runs none of them.

A rule takes the op's checked operands and attributes, and gives a hollow array for each output. It gives an
operand itself where the op does.
"""

import math
from collections.abc import Callable, Mapping
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import DTypeLike

from ..dtypes import ACCUMULATOR, FLOAT64, Array, Shape
from ..ops._axes import Axes, kept_shape, reduced
from ..ops._standardise import channel_axis
from ..ops._windows import Pair, pair, plan
from ..ops.shapes import _expanded, _sliced
from ..tracing.layer import hollow

Rule: TypeAlias = Callable[..., tuple[Array, ...]]


def _one(shape_of: Callable[..., Shape], dtype: DTypeLike | None = None) -> Rule:
    """A single output, by default in the dtype of the first float operand."""

    def rule(*operands: Any, **attrs: Any) -> tuple[Array, ...]:
        floats = (each.dtype for each in operands if each is not None and each.dtype in ACCUMULATOR)
        return (hollow(shape_of(*operands, **attrs), dtype or next(floats)),)

    return rule


def _first(x: Array, *others: Any, **attrs: Any) -> Shape:
    return x.shape


def _broadcast(*operands: Array | None, **attrs: Any) -> Shape:
    return np.broadcast_shapes(*(each.shape for each in operands if each is not None))


def _reduction(x: Array, *, axis: Axes, keepdims: bool, **attrs: Any) -> Shape:
    return reduced(hollow(kept_shape(x.shape, axis), bool), axis, keepdims).shape


def _loss(x: Array, target: Array, *, reduction: str, **attrs: Any) -> Shape:
    return target.shape if reduction == "none" else ()


def _inserted(shape: Shape, axis: int, size: int) -> Shape:
    axis %= len(shape) + 1
    return (*shape[:axis], size, *shape[axis:])


def _concat(*xs: Array, axis: int, **attrs: Any) -> Shape:
    shape = list(xs[0].shape)
    shape[axis] = sum(x.shape[axis] for x in xs)
    return tuple(shape)


def _matmul(a: Array, b: Array) -> Shape:
    columns = b.shape[-1:] if b.ndim > 1 else ()
    return (*np.broadcast_shapes(a.shape[:-2], b.shape[:-2]), *a.shape[-2:-1], *columns)


def _pool(x: Array, *, kernel_size: Pair, count_include_pad: bool = True, **window: Any) -> Shape:
    return (*x.shape[:2], *(sweep.windows for sweep in plan(x.shape, kernel_size, **window)))


def _conv2d(x: Array, weight: Array, bias: Array | None, *, groups: int, **window: Any) -> Shape:
    return (len(x), len(weight), *_pool(x, kernel_size=(weight.shape[2], weight.shape[3]), **window)[2:])


def _standardised(x: Array, each: Shape, statistics: Shape) -> tuple[Array, ...]:
    """y, the mean and the variance, and the float64 statistics that the gradient reads."""
    wide = ACCUMULATOR[x.dtype]
    return hollow(x.shape, x.dtype), hollow(each, wide), hollow(each, wide), hollow((*statistics, 2), FLOAT64)


def _group_norm(x: Array, *affine: Any, groups: int, **attrs: Any) -> tuple[Array, ...]:
    return _standardised(x, (len(x), groups), (len(x), groups))


def _layer_norm(x: Array, *affine: Any, begin_norm_axis: int, **attrs: Any) -> tuple[Array, ...]:
    leading = x.shape[:begin_norm_axis]
    return _standardised(x, leading, (math.prod(leading), 1))


def _rms_norm(x: Array, scale: Any, *, begin_norm_axis: int, **attrs: Any) -> tuple[Array, ...]:
    return hollow(x.shape, x.dtype), hollow((math.prod(x.shape[:begin_norm_axis]), 1, 1, 1), FLOAT64)


def _batch_norm(
    x: Array, mean: Array, variance: Array, *affine: Any, training: bool, data_layout: str, **attrs: Any
) -> tuple[Array, ...]:
    if training:
        raise ValueError("batch_norm in training is no op of inference")
    statistics = hollow((1, x.shape[channel_axis(data_layout)], 2), FLOAT64)
    return hollow(x.shape, x.dtype), mean, variance, statistics


def _merge_rows(rows: Array, values: Array, *, height: int) -> tuple[Array, ...]:
    """As on zeros, which all name one row."""
    count = min(len(rows), 1)
    return hollow((count,), rows.dtype), hollow((count, *values.shape[1:]), ACCUMULATOR[values.dtype])


def _moved(shape_of: Callable[..., Shape]) -> Rule:
    """A single output in the dtype of the first operand, which need not be a float."""
    return lambda x, *others, **attrs: (hollow(shape_of(x, *others, **attrs), x.dtype),)


def _converted(x: Array, *, dtype: str) -> tuple[Array, ...]:
    return (hollow(x.shape, dtype),)


_LIKE_FIRST = """
    abs celu copy cumsum elu erf exp expm1 finite_or_zero gelu hardswish leaky_relu log log1p log_sigmoid
    log_softmax mish ndtr relu rope rsqrt scatter_add selu sigmoid silu softmax softplus sqrt swiglu tanh
    atan cos reciprocal sin
"""
_BROADCASTING = "add divide masked maximum minimum multiply pow subtract where"

FORM_RULES: Mapping[str, Rule] = {
    **dict.fromkeys(_LIKE_FIRST.split(), _one(_first)),
    **dict.fromkeys(_BROADCASTING.split(), _one(_broadcast)),
    **dict.fromkeys(("logsumexp", "max", "mean", "min", "sum", "var"), _one(_reduction)),
    **dict.fromkeys(("bce_with_logits", "cross_entropy", "mse_loss"), _one(_loss)),
    **dict.fromkeys(("avg_pool2d", "max_pool2d"), _one(_pool)),
    **dict.fromkeys(("cast", "indicator"), _converted),
    **dict.fromkeys(("group_norm", "instance_norm"), _group_norm),
    **dict.fromkeys(("embedding", "gather_rows"), _one(lambda table, at: (*at.shape, *table.shape[1:]))),
    "adaptive_avg_pool2d": _one(lambda x, *, output_size: (*x.shape[:2], *pair(output_size))),
    "argmax": _one(_reduction, np.int64),
    "attention": _one(lambda query, key, value, mask, **attrs: (*query.shape[:3], value.shape[3])),
    "batch_norm": _batch_norm,
    "concat": _one(_concat),
    "conv2d": _one(_conv2d),
    "expand": _one(lambda x, *, shape: _expanded(x.shape, shape)),
    "gather": _one(lambda x, index, *, axis: index.shape),
    "identity": lambda x: (x,),
    "layer_norm": _layer_norm,
    "linear": _one(lambda x, weight, bias: (*x.shape[:-1], len(weight))),
    "lower_triangle": _one(lambda like: like.shape[-2:], bool),
    "matmul": _one(_matmul),
    "merge_rows": _merge_rows,
    "not_equal": _one(_first, bool),
    "one_hot": _one(lambda labels, *, classes, axis, **attrs: _inserted(labels.shape, axis, classes), bool),
    "require": lambda *operands, **attrs: (),
    "reshape": _one(lambda x, *, shape: x.reshape(shape).shape),
    "rms_norm": _rms_norm,
    "slice": _one(lambda x, **attrs: _sliced(x, **attrs).shape),
    "sum_to": _one(lambda x, *, shape: shape),
    "supremum": _one(lambda x, *, axis: kept_shape(x.shape, axis)),
    "transpose": _one(lambda x, *, axes: x.transpose(axes).shape),
    "vmap_arrange": _moved(lambda x, *, order: tuple(1 if at is None else x.shape[at] for at in order)),
    "vmap_repeat": _moved(lambda x, *, axis, length: _inserted(x.shape, axis, length)),
    "vmap_stack": _moved(lambda *slices, axis: _inserted(slices[0].shape, axis, len(slices))),
    "vmap_take": _moved(lambda x, *, axis, index: x.shape[:axis] + x.shape[axis + 1 :]),
}
