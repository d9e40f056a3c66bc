"""The sliding windows of convolution and pooling, over x (N, C, H, W)."""

from dataclasses import dataclass
from itertools import product
from typing import Any, TypeAlias

from ..definition import Namespace
from ..dtypes import Array, Shape
from ._checks import check_count

Pair: TypeAlias = int | tuple[int, int]
"""Along the height, then the width. One number stands for both."""


def pair(value: Pair) -> tuple[int, int]:
    return (value[0], value[1]) if isinstance(value, tuple | list) else (value, value)


def check_pair(name: str, value: Pair, least: int = 1) -> None:
    if isinstance(value, tuple | list) and len(value) != 2:
        raise ValueError(f"{name} must be one integer or two, not {value}")
    for each in pair(value):
        check_count(name, each, least)


@dataclass(frozen=True, slots=True)
class Sweep:
    """The windows along one axis. A tap is one position in a window."""

    size: int
    taps: int
    stride: int
    padding: int
    dilation: int
    ceil_mode: bool

    @property
    def span(self) -> int:
        return self.dilation * (self.taps - 1) + 1

    @property
    def windows(self) -> int:
        room = self.size + 2 * self.padding - self.span
        if not self.ceil_mode:
            return room // self.stride + 1
        last = -(-room // self.stride)
        return last + 1 if last * self.stride < self.size + self.padding else last

    @property
    def padded(self) -> int:
        """A length that holds the leading padding, the input and every window."""
        return max(self.padding + self.size, (self.windows - 1) * self.stride + self.span)

    @property
    def inside(self) -> slice:
        return slice(self.padding, self.padding + self.size)

    def strands(self) -> list[tuple[Any, Any, slice]]:
        """Sets of (tap, window) that read no position twice, as few as possible, with what each reads."""
        whole, reach = slice(None), (self.windows - 1) * self.stride + 1
        if self.taps <= self.windows:
            starts = range(0, self.span, self.dilation)
            return [(tap, whole, slice(at, at + reach, self.stride)) for tap, at in enumerate(starts)]
        starts = range(0, reach, self.stride)
        return [(whole, window, slice(at, at + self.span, self.dilation)) for window, at in enumerate(starts)]


Sweeps: TypeAlias = tuple[Sweep, Sweep]


def plan(
    shape: Shape, kernel: Pair, *, stride: Pair, padding: Pair, dilation: Pair = 1, ceil_mode: bool = False
) -> Sweeps:
    settings = zip(shape[2:], pair(kernel), pair(stride), pair(padding), pair(dilation), strict=True)
    rows, columns = (Sweep(*along, ceil_mode) for along in settings)
    return rows, columns


def check_windows(
    shape: Shape, kernel: Pair, *, stride: Pair, padding: Pair, dilation: Pair = 1, ceil_mode: bool = False
) -> None:
    for name, value in (("the kernel size", kernel), ("stride", stride), ("dilation", dilation)):
        check_pair(name, value)
    check_pair("padding", padding, least=0)
    for sweep in plan(shape, kernel, stride=stride, padding=padding, dilation=dilation, ceil_mode=ceil_mode):
        if sweep.windows < 1:
            raise ValueError(
                f"a window that spans {sweep.span} does not fit in {sweep.size} with padding {sweep.padding}"
            )


def unfold(xp: Namespace, x: Array, sweeps: Sweeps, fill: float) -> Array:
    """A view, not to be written, as (N, C, row tap, column tap, row window, column window)."""
    rows, columns = sweeps
    if (rows.padded, columns.padded) != x.shape[2:]:
        padded = xp.full((*x.shape[:2], rows.padded, columns.padded), fill, x.dtype)
        padded[:, :, rows.inside, columns.inside] = x
        x = padded
    sample, channel, down, across = x.strides
    taps = (down * rows.dilation, across * columns.dilation)
    patches: Array = xp.lib.stride_tricks.as_strided(
        x,
        unfolded_shape(x.shape, sweeps),
        (sample, channel, *taps, down * rows.stride, across * columns.stride),
    )
    return patches


def unfolded_shape(shape: Shape, sweeps: Sweeps) -> Shape:
    rows, columns = sweeps
    return *shape[:2], rows.taps, columns.taps, rows.windows, columns.windows


def fold(xp: Namespace, patches: Array, sweeps: Sweeps) -> Array:
    """The gradient of `unfold`: each position gets the sum of the taps that read it."""
    rows, columns = sweeps
    sums: Array = xp.zeros((*patches.shape[:2], rows.padded, columns.padded), xp.float64)
    for (row_tap, row, down), (column_tap, column, across) in product(rows.strands(), columns.strands()):
        sums[:, :, down, across] += patches.swapaxes(3, 4)[:, :, row_tap, row, column_tap, column]
    return sums[:, :, rows.inside, columns.inside].astype(patches.dtype)
