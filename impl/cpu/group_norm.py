"""Chooses the group_norm kernel that fits the memory of x, and prepares its buffers."""

from dataclasses import dataclass
from types import ModuleType

import numpy as np

from ..definition import Arrays, Wanted
from ..dtypes import ACCUMULATOR, Array
from ..layout import empty_in_order
from ..ops._standardise import channel_axis
from . import group_norm_nchw, group_norm_nhwc
from .compiler import flat, is_dense
from .runs import weights
from .threads import launch


def group_norm(
    x: Array, scale: Array | None, bias: Array | None, *, epsilon: float, groups: int, data_layout: str
) -> Arrays:
    plan = _plan(x, groups, data_layout)
    y = empty_in_order(x, plan.order)
    statistics = np.empty((len(x), groups, 2))
    variance = np.empty((len(x), groups))
    affine = (weights(scale, 1.0, x, plan.channels), weights(bias, -0.0, x, plan.channels))
    buffers = (plan.flat(x), *affine, plan.flat(y), flat(statistics), flat(variance))
    launch(plan.kernels.forward(x.dtype), plan.tasks, x.size, *plan.sizes, float(epsilon), *buffers)
    wide = ACCUMULATOR[x.dtype]
    return y, statistics[..., 0].astype(wide), variance.astype(wide, copy=False), statistics


instance_norm = group_norm


def group_norm_backward(
    dy: Array,
    x: Array,
    scale: Array | None,
    statistics: Array,
    *,
    wanted: Wanted,
    epsilon: float,
    groups: int,
    data_layout: str,
) -> Arrays:
    plan = _plan(x, groups, data_layout)
    dx = None if wanted[0] is None else empty_in_order(x, plan.order)
    # One row per sample, added up below, so that the thread count cannot change a bit.
    dscale, dbias = np.empty((2, len(x), plan.channels))
    inputs = (plan.flat(dy), plan.flat(x), weights(scale, 1.0, x, plan.channels), flat(statistics))
    outputs = (flat(np.empty(0, x.dtype)) if dx is None else plan.flat(dx), flat(dscale), flat(dbias))
    launch(plan.kernels.backward(x.dtype), plan.tasks, x.size, *plan.sizes, *inputs, *outputs)
    return dx, *(
        None if shape is None else rows.sum(axis=0).astype(ACCUMULATOR[x.dtype])
        for rows, shape in zip((dscale, dbias), wanted[1:], strict=True)
    )


@dataclass(frozen=True, slots=True)
class _Plan:
    kernels: ModuleType
    order: tuple[int, ...]  # the axes of x, as the kernels walk them
    tasks: int
    groups: int
    channels: int
    positions: int

    @property
    def sizes(self) -> tuple[int, int, int]:
        return self.groups, self.channels, self.positions

    def flat(self, array: Array) -> Array:
        return flat(array.transpose(self.order))


def _plan(x: Array, groups: int, data_layout: str) -> _Plan:
    channel = channel_axis(data_layout) % x.ndim
    space = [axis for axis in range(1, x.ndim) if axis != channel]
    first, last = (0, channel, *space), (0, *space, channel)
    samples, channels = len(x), x.shape[channel]
    positions = x.size // (samples * channels)

    if positions == 1 or is_dense(x.transpose(first)):
        channels_last = positions == 1  # both orders are then the same, and this one has the longer loops
    else:
        channels_last = data_layout == "NHWC" or is_dense(x.transpose(last))
    if channels_last:
        return _Plan(group_norm_nhwc, last, samples, int(groups), channels, positions)
    return _Plan(group_norm_nchw, first, samples * int(groups), int(groups), channels, positions)
