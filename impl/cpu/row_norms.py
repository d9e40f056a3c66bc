"""Chooses the layer_norm and rms_norm kernels that fit the memory of x, and prepares their buffers."""

import math
from dataclasses import dataclass
from types import ModuleType

import numpy as np

from ..definition import Arrays, Wanted
from ..dtypes import ACCUMULATOR, Array
from ..layout import empty_in_order
from . import row_norms_contiguous, row_norms_transposed
from .compiler import flat, is_dense
from .runs import tiles, weights
from .threads import launch

_FEWEST_COLUMNS = 16


def layer_norm(
    x: Array, scale: Array | None, bias: Array | None, *, epsilon: float, begin_norm_axis: int
) -> Arrays:
    y, statistics, variance = _forward(x, scale, bias, epsilon, begin_norm_axis, is_centred=True)
    leading, wide = x.shape[:begin_norm_axis], ACCUMULATOR[x.dtype]
    public = (each.astype(wide).reshape(leading) for each in (statistics[:, 0], variance))
    return y, *public, statistics[:, None]


def rms_norm(x: Array, scale: Array | None, *, epsilon: float, begin_norm_axis: int) -> Arrays:
    y, statistics, _ = _forward(x, scale, None, epsilon, begin_norm_axis, is_centred=False)
    return y, statistics[:, 1].reshape(-1, 1, 1, 1).copy()


def layer_norm_backward(
    dy: Array,
    x: Array,
    scale: Array | None,
    statistics: Array,
    *,
    wanted: Wanted,
    epsilon: float,
    begin_norm_axis: int,
) -> Arrays:
    return _backward(dy, x, scale, statistics, wanted, begin_norm_axis, is_centred=True)


def rms_norm_backward(
    dy: Array,
    x: Array,
    scale: Array | None,
    inverse_rms: Array,
    *,
    wanted: Wanted,
    epsilon: float,
    begin_norm_axis: int,
) -> Arrays:
    statistics = np.zeros((inverse_rms.size, 2))
    statistics[:, 1] = inverse_rms.ravel()
    return _backward(dy, x, scale, statistics, wanted, begin_norm_axis, is_centred=False)


@dataclass(frozen=True, slots=True)
class _Plan:
    kernels: ModuleType
    order: tuple[int, ...]  # the axes of x, as the kernels walk them
    tasks: int
    rows: int
    features: int

    def flat(self, array: Array) -> Array:
        return flat(array.transpose(self.order)).reshape(self.rows * self.features)


def _plan(x: Array, begin_norm_axis: int) -> _Plan:
    axes = tuple(range(x.ndim))
    features = math.prod(x.shape[begin_norm_axis:])
    rows, turned = x.size // features, axes[begin_norm_axis:] + axes[:begin_norm_axis]
    if rows >= _FEWEST_COLUMNS and not is_dense(x) and is_dense(x.transpose(turned)):
        return _Plan(row_norms_transposed, turned, tiles(rows), rows, features)
    return _Plan(row_norms_contiguous, axes, -(-rows // row_norms_contiguous.ROWS), rows, features)


def _forward(
    x: Array, scale: Array | None, bias: Array | None, epsilon: float, axis: int, *, is_centred: bool
) -> tuple[Array, Array, Array]:
    plan = _plan(x, axis)
    y, statistics, variance = empty_in_order(x, plan.order), np.empty((plan.rows, 2)), np.empty(plan.rows)
    affine = weights(scale, 1.0, x, plan.features), weights(bias, -0.0, x, plan.features)
    buffers = plan.flat(x), *affine, plan.flat(y), flat(statistics), variance
    launch(plan.kernels.forward(x.dtype), plan.tasks, x.size, int(is_centred), float(epsilon), *buffers)
    return y, statistics, variance


def _backward(
    dy: Array,
    x: Array,
    scale: Array | None,
    statistics: Array,
    wanted: Wanted,
    axis: int,
    *,
    is_centred: bool,
) -> Arrays:
    plan, wide = _plan(x, axis), ACCUMULATOR[x.dtype]
    dx = None if wanted[0] is None else empty_in_order(x, plan.order)
    # One row per task, added up below, so that the thread count cannot change a bit.
    partials = np.zeros((2, plan.tasks, plan.features), wide)
    saved = flat(statistics).reshape(2 * plan.rows)
    inputs = plan.flat(dy), plan.flat(x), weights(scale, 1.0, x, plan.features), saved
    outputs = flat(np.empty(0, x.dtype)) if dx is None else plan.flat(dx), *map(flat, partials)
    launch(plan.kernels.backward(x.dtype), plan.tasks, x.size, int(is_centred), *inputs, *outputs)
    return dx, *(
        None if shape is None else rows.sum(axis=0, dtype=np.float64).astype(wide).reshape(shape)
        for rows, shape in zip(partials, wanted[1:], strict=False)
    )
