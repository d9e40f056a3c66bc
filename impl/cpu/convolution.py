"""conv2d as matrix products, on so few samples at a time that their unfolded windows stay in the cache."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from ..definition import Arrays, Wanted
from ..dtypes import ACCUMULATOR, Array
from ..dtypes import widen as widened
from ..layout import aligned_empty
from ..ops._windows import plan
from .compiler import Input, IntegerTable, WideInput, WideOutput, flat, kernel
from .intrinsics import widen
from .runs import run
from .threads import launch
from .windows import inside, packed

_COLUMNS = 1024  # enough for a product to pay for packing its weights


def conv2d(x: Array, weight: Array, bias: Array | None, *, groups: int, **window: Any) -> Arrays | None:
    if not weight.size:
        return None
    patches = _Patches(x, weight, groups, window)
    y = aligned_empty((len(x), len(weight), *patches.windows), patches.wide)
    for samples in patches.chunks():
        target = y[samples].swapaxes(0, 1)
        if target.flags.c_contiguous:
            np.matmul(patches.filters, patches.unfolded(samples), out=patches.by_group(target))
        else:
            target[...] = (patches.filters @ patches.unfolded(samples)).reshape(target.shape)
        if bias is not None:
            target += widened(bias)[:, None, None, None]
    return (y.astype(x.dtype, copy=False),)


def conv2d_backward(
    dy: Array, x: Array, weight: Array, *, wanted: Wanted, groups: int, **window: Any
) -> Arrays | None:
    if not (weight.size and x.size):
        return None
    patches = _Patches(x, weight, groups, window)
    dy = dy.reshape(len(x), len(weight), *patches.windows)
    dx = dweight = dbias = None
    if wanted[0] is not None:
        dx = aligned_empty(x.shape, patches.wide)
    for samples in patches.chunks():
        by_filter = patches.by_group(np.ascontiguousarray(dy[samples].swapaxes(0, 1), patches.wide))
        if wanted[1] is not None:
            term = by_filter @ patches.unfolded(samples).swapaxes(1, 2)
            dweight = term if dweight is None else np.add(dweight, term, out=dweight)
        if dx is not None:
            np.matmul(patches.filters.swapaxes(1, 2), by_filter, out=patches.room(samples))
            patches.fold(samples, dx)
    if wanted[2] is not None:
        dbias = widened(dy).sum(axis=(0, 2, 3), dtype=np.float64).astype(patches.wide)
    return tuple(
        None if gradient is None or shape is None else gradient.astype(x.dtype, copy=False).reshape(shape)
        for gradient, shape in zip((dx, dweight, dbias), wanted, strict=True)
    )


class _Patches:
    """One buffer, which holds what each filter reads by every place where it does, for a chunk of samples."""

    def __init__(self, x: Array, weight: Array, groups: int, window: dict[str, Any]) -> None:
        rows, columns = sweeps = plan(x.shape, (weight.shape[2], weight.shape[3]), **window)
        self.wide, self.windows = ACCUMULATOR[x.dtype], (rows.windows, columns.windows)
        self._x, self._groups, self._sweeps = x, groups, packed(sweeps)
        self.filters = self.by_group(np.ascontiguousarray(weight, self.wide))
        self._chunk = min(max(_COLUMNS // (rows.windows * columns.windows), 1), len(x))
        self._per_sample = x.shape[1] * rows.taps * columns.taps * rows.windows * columns.windows
        self._buffer = aligned_empty((self._chunk * self._per_sample,), self.wide)

    def by_group(self, by_filter: Array) -> Array:
        return by_filter.reshape(self._groups, len(by_filter) // self._groups, -1)

    def chunks(self) -> Iterator[slice]:
        count = len(self._x)
        return (slice(first, min(first + self._chunk, count)) for first in range(0, count, self._chunk))

    def room(self, samples: slice) -> Array:
        used = self._buffer[: (samples.stop - samples.start) * self._per_sample]
        return used.reshape(self._groups, self.filters.shape[2], -1)

    def unfolded(self, samples: slice) -> Array:
        room, x = self.room(samples), self._x[samples]
        launch(_unfold(x.dtype), x.shape[1], room.size, *x.shape[:2], self._sweeps, flat(x), flat(room))
        return room

    def fold(self, samples: slice, dx: Array) -> None:
        room, own = self.room(samples), dx[samples]
        launch(_fold(self.wide), own.shape[1], room.size, *own.shape[:2], self._sweeps, flat(room), flat(own))


@kernel
def _unfold(
    start: int, stop: int, samples: int, channels: int, sweeps: IntegerTable, x: Input, patches: WideOutput
) -> None:
    height, row_taps, rows, down, top, row_gap = sweeps[0]
    width, column_taps, columns, across, left, column_gap = sweeps[1]
    for line in range(start * row_taps * column_taps, stop * row_taps * column_taps):
        channel, tap = divmod(line, row_taps * column_taps)
        row_origin, origin = tap // column_taps * row_gap - top, tap % column_taps * column_gap - left
        row_range, (first, last) = (
            inside(row_origin, down, rows, height),
            inside(origin, across, columns, width),
        )
        for sample in range(samples):
            target = run(patches, line * samples + sample, rows * columns)
            if row_range != (0, rows) or (first, last) != (0, columns):
                target[:] = 0
            for row in range(*row_range):
                at = ((sample * channels + channel) * height + row_origin + row * down) * width
                # Unsigned, or each index would be tested for counting from the end.
                source, to = np.uint64(at + origin + first * across), np.uint64(row * columns + first)
                for i in range(np.uint64(last - first)):
                    target[to + i] = widen(x[source + i * np.uint64(across)])


@kernel
def _fold(
    start: int,
    stop: int,
    samples: int,
    channels: int,
    sweeps: IntegerTable,
    patches: WideInput,
    dx: WideOutput,
) -> None:
    height, row_taps, rows, down, top, row_gap = sweeps[0]
    width, column_taps, columns, across, left, column_gap = sweeps[1]
    for line in range(start * row_taps * column_taps, stop * row_taps * column_taps):
        channel, tap = divmod(line, row_taps * column_taps)
        row_origin, origin = tap // column_taps * row_gap - top, tap % column_taps * column_gap - left
        row_range, (first, last) = (
            inside(row_origin, down, rows, height),
            inside(origin, across, columns, width),
        )
        for sample in range(samples):
            source = run(patches, line * samples + sample, rows * columns)
            plane = run(dx, sample * channels + channel, height * width)
            if tap == 0:
                plane[:] = 0
            for row in range(*row_range):
                to = np.uint64((row_origin + row * down) * width + origin + first * across)
                at = np.uint64(row * columns + first)
                for i in range(np.uint64(last - first)):
                    plane[to + i * np.uint64(across)] += source[at + i]
