"""Launches the kernels of group_norm.cu that fit the memory of x."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from ..definition import Arrays, Wanted
from ..dtypes import ACCUMULATOR, FLOAT64, Array, DType
from ..ops._standardise import channel_axis
from .geometry import Columns, Rows, by_columns, by_rows, by_whole_rows
from .runtime import Runtime
from .weights import weight_arguments, weight_gradients

_FILE = "group_norm"


def group_norm(
    runtime: Runtime,
    x: Array,
    scale: Array | None,
    bias: Array | None,
    *,
    epsilon: float,
    groups: int,
    data_layout: str,
) -> Arrays:
    xp, plan = runtime.xp, _plan(runtime, x, groups, data_layout)
    dense, y = plan.dense(x), plan.empty_like(x)
    mean, variance = (xp.empty((plan.samples, plan.groups), ACCUMULATOR[x.dtype]) for _ in range(2))
    statistics = xp.empty((plan.samples, plan.groups, 2), FLOAT64)
    affine, reports = weight_arguments(runtime, x, scale, bias), (mean, variance, statistics)
    if plan.is_channels_last:
        columns = plan.by_channels()
        moments = columns.partials(fields=3)
        columns.launch(_FILE, "channel_moments", dense, moments)
        plan.merge_channels("group_statistics", columns.splits, moments, np.float64(epsilon), *reports)
        columns.launch(_FILE, "normalise_channels", np.int64(plan.per_group), dense, statistics, *affine, y)
    else:
        inputs = (*plan.grouping, np.int64(plan.positions), dense, *affine, np.float64(epsilon))
        plan.by_groups().launch_staged(_FILE, "normalise_groups", *inputs, y, *reports, fields=3)
    return y, *reports


instance_norm = group_norm


def group_norm_backward(
    runtime: Runtime,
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
    plan = _plan(runtime, x, groups, data_layout)
    saved = (plan.dense(dy), plan.dense(x), runtime.xp.ascontiguousarray(statistics))
    sums = _channel_sums(plan, saved)
    dx = None
    if wanted[0] is not None:
        dx = plan.empty_like(x)
        _write_input_gradient(plan, saved, sums, weight_arguments(runtime, x, scale), dx)
    return dx, *weight_gradients(runtime, sums.reshape(2, -1, plan.channels), wanted[1:])


@dataclass(frozen=True, slots=True)
class _Plan:
    runtime: Runtime
    dtype: DType
    is_channels_last: bool
    order: tuple[int, ...]  # the axes of x, as the kernels walk them
    samples: int
    groups: int
    per_group: int
    positions: int

    @property
    def channels(self) -> int:
        return self.groups * self.per_group

    @property
    def grouping(self) -> tuple[np.int64, np.int64]:
        return np.int64(self.groups), np.int64(self.per_group)

    def dense(self, array: Array) -> Array:
        walked: Array = self.runtime.xp.ascontiguousarray(array.transpose(self.order))
        return walked

    def empty_like(self, x: Array) -> Array:
        walked: Array = self.runtime.xp.empty([x.shape[axis] for axis in self.order], x.dtype)
        return walked.transpose([self.order.index(axis) for axis in range(x.ndim)])

    def by_channels(self) -> Columns:
        return by_columns(self.runtime, self.dtype, self.samples, self.positions, self.channels)

    def by_planes(self) -> Rows:
        return by_rows(self.runtime, self.dtype, self.samples * self.channels, self.positions)

    def by_groups(self) -> Rows:
        return by_rows(self.runtime, self.dtype, self.samples * self.groups, self.per_group * self.positions)

    def merge_channels(self, kernel: str, parts: int, *args: Any) -> None:
        """For a kernel that merges partial results of shape (samples, parts, channels) within each group."""
        rows = by_whole_rows(self.runtime, self.dtype, self.samples * self.groups, parts * self.per_group)
        rows.launch(_FILE, kernel, *self.grouping, np.int64(parts), *args)


def _plan(runtime: Runtime, x: Array, groups: int, data_layout: str) -> _Plan:
    channel = channel_axis(data_layout) % x.ndim
    space = [axis for axis in range(1, x.ndim) if axis != channel]
    first, last = (0, channel, *space), (0, *space, channel)
    samples, channels, groups = x.shape[0], x.shape[channel], int(groups)
    positions = x.size // (samples * channels)

    if positions == 1 or x.transpose(first).flags.c_contiguous:
        is_last = positions == 1  # both orders are then the same, and this one has vectors to load
    else:
        is_last = data_layout == "NHWC" or x.transpose(last).flags.c_contiguous
    order = last if is_last else first
    return _Plan(runtime, x.dtype, is_last, order, samples, groups, channels // groups, positions)


def _channel_sums(plan: _Plan, saved: tuple[Array, ...]) -> Array:
    """The terms of dscale and of dbias, as (2, samples, parts, channels)."""
    geometry = plan.by_channels() if plan.is_channels_last else plan.by_planes()
    shape = (2, plan.samples, geometry.splits, plan.channels)
    sums: Array = plan.runtime.xp.empty(shape, ACCUMULATOR[plan.dtype])
    if plan.is_channels_last:
        geometry.launch(_FILE, "channel_sums", np.int64(plan.per_group), *saved, sums[0], sums[1])
    else:
        geometry.launch(_FILE, "plane_sums", *plan.grouping, *saved, sums[0], sums[1])
    return sums


def _write_input_gradient(
    plan: _Plan, saved: tuple[Array, ...], sums: Array, gain: list[Any], dx: Array
) -> None:
    positions = np.int64(plan.positions)
    means = plan.runtime.xp.empty((plan.samples, plan.groups, 2), sums.dtype)
    plan.merge_channels("group_gradient_means", sums.shape[2], positions, sums[0], sums[1], *gain, means)
    arrays = (*saved, means, *gain, dx)
    if plan.is_channels_last:
        plan.by_channels().launch(_FILE, "channel_input_gradient", np.int64(plan.per_group), *arrays)
    else:
        plan.by_groups().launch(_FILE, "group_input_gradient", *plan.grouping, positions, *arrays)
