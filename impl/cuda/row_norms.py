"""Launches row_norms.cu: layer_norm, rms_norm and their gradients."""

import math

import numpy as np

from ..definition import Arrays, Wanted
from ..dtypes import ACCUMULATOR, FLOAT64, Array
from .geometry import Rows, by_columns, by_rows
from .runtime import Runtime
from .weights import weight_arguments, weight_gradients

_FILE = "row_norms"


def layer_norm(
    runtime: Runtime,
    x: Array,
    scale: Array | None,
    bias: Array | None,
    *,
    epsilon: float,
    begin_norm_axis: int,
) -> Arrays:
    xp, rows = runtime.xp, _rows(runtime, x, begin_norm_axis)
    mean, variance = (xp.empty(x.shape[:begin_norm_axis], ACCUMULATOR[x.dtype]) for _ in range(2))
    outputs = (xp.empty(x.shape, x.dtype), mean, variance, xp.empty((rows.rows, 1, 2), FLOAT64))
    inputs = (xp.ascontiguousarray(x), *weight_arguments(runtime, x, scale, bias), np.float64(epsilon))
    rows.launch_staged(_FILE, "layer_norm", *inputs, *outputs, fields=3)
    return outputs


def rms_norm(
    runtime: Runtime, x: Array, scale: Array | None, *, epsilon: float, begin_norm_axis: int
) -> Arrays:
    xp, rows = runtime.xp, _rows(runtime, x, begin_norm_axis)
    outputs = (xp.empty(x.shape, x.dtype), xp.empty((rows.rows, 1, 1, 1), FLOAT64))
    inputs = (xp.ascontiguousarray(x), *weight_arguments(runtime, x, scale), np.float64(epsilon))
    rows.launch_staged(_FILE, "rms_norm", *inputs, *outputs, fields=1)
    return outputs


def layer_norm_backward(
    runtime: Runtime,
    dy: Array,
    x: Array,
    scale: Array | None,
    statistics: Array,
    *,
    wanted: Wanted,
    epsilon: float,
    begin_norm_axis: int,
) -> Arrays:
    return _backward(_rows(runtime, x, begin_norm_axis), dy, x, scale, statistics, wanted, is_centred=True)


def rms_norm_backward(
    runtime: Runtime,
    dy: Array,
    x: Array,
    scale: Array | None,
    inverse_rms: Array,
    *,
    wanted: Wanted,
    epsilon: float,
    begin_norm_axis: int,
) -> Arrays:
    return _backward(_rows(runtime, x, begin_norm_axis), dy, x, scale, inverse_rms, wanted, is_centred=False)


def _backward(
    rows: Rows, dy: Array, x: Array, scale: Array | None, saved: Array, wanted: Wanted, *, is_centred: bool
) -> Arrays:
    runtime, xp = rows.runtime, rows.runtime.xp
    inputs = (*map(xp.ascontiguousarray, (dy, x, saved)), np.int32(is_centred))
    dx = None
    if wanted[0] is not None:
        dx = xp.empty(x.shape, x.dtype)
        gain = weight_arguments(runtime, x, scale)
        rows.launch_staged(_FILE, "row_input_gradient", *inputs, *gain, dx, fields=2)
    if all(shape is None for shape in wanted[1:]):
        return dx, *(None for _ in wanted[1:])

    columns = by_columns(runtime, x.dtype, 1, rows.rows, rows.length)
    partials = xp.empty((2, columns.splits, rows.length), ACCUMULATOR[x.dtype])
    columns.launch(_FILE, "row_weight_gradients", *inputs, partials[0], partials[1])
    return dx, *weight_gradients(runtime, partials, wanted[1:])


def _rows(runtime: Runtime, x: Array, begin_norm_axis: int) -> Rows:
    length = math.prod(x.shape[begin_norm_axis:])
    return by_rows(runtime, x.dtype, x.size // length, length)
