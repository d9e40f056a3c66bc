"""ATen's convolutions, pools and linear interpolation, in any number of dimensions."""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from .elementwise import Rules, added
from .moves import padded

Sizes = Sequence[int]


def _each(sizes: int | Sizes, rank: int) -> list[int]:
    return [int(size) for size in np.broadcast_to(sizes, rank)]


def _windows(x: Any, kernel: Sizes, stride: Sizes, dilation: Sizes) -> Any:
    """(..., *positions, *kernel), over the last axes."""
    spans = tuple(d * (k - 1) + 1 for k, d in zip(kernel, dilation, strict=True))
    views: Any = np.lib.stride_tricks.sliding_window_view(
        x, spans, tuple(range(x.ndim - len(kernel), x.ndim))
    )
    steps = (*stride, *dilation)
    return views[(..., *(slice(None, None, step) for step in steps))] if max(steps) > 1 else views


def _correlated(x: Any, weight: Any, stride: Sizes, dilation: Sizes, groups: int) -> Any:
    """One matrix product for each group, so that an element is one accumulation."""
    rank, (samples, channels), filters = x.ndim - 2, x.shape[:2], len(weight)
    patches = _windows(
        x.reshape(samples, groups, channels // groups, *x.shape[2:]), weight.shape[2:], stride, dilation
    )
    positions, space, depth = patches.shape[3 : 3 + rank], range(3, 3 + rank), math.prod(weight.shape[1:])
    each = (groups,) * (groups > 1)
    rows = patches.transpose(1, 0, *space, 2, *range(3 + rank, 3 + 2 * rank))
    rows = rows.reshape(*each, samples * math.prod(positions), depth)
    z = rows @ weight.reshape(*each, filters // groups, depth).swapaxes(-1, -2)
    z = z.reshape(groups, samples, *positions, filters // groups).transpose(
        1, 0, 2 + rank, *range(2, 2 + rank)
    )
    return z.reshape(samples, filters, *positions)


def _transposed(x: Any, weight: Any, stride: Sizes, dilation: Sizes, groups: int) -> Any:
    """Each phase of the stride is a convolution of its own, and so no product with a gap is formed."""
    rank, (samples, channels), filters = x.ndim - 2, x.shape[:2], weight.shape[1]
    weight, taps = padded(weight, [(0, 1)] * rank), list[int]()
    for axis, (s, d) in enumerate(zip(stride, dilation, strict=True)):
        size = weight.shape[2 + 2 * axis] - 1
        taps.append(d * (size - 1) // s + 1)
        places = np.arange(taps[-1] * s).reshape(-1, s)[::-1].T
        weight = np.take(
            weight, np.where(places % d == 0, np.minimum(places // d, size), size), axis=2 + 2 * axis
        )
    weight = weight.reshape(groups, channels // groups, *weight.shape[1:])
    weight = weight.transpose(0, 2, *range(3, 3 + 2 * rank, 2), 1, *range(4, 4 + 2 * rank, 2))
    weight = weight.reshape(groups * filters * math.prod(stride), channels // groups, *taps)
    z = _correlated(padded(x, [(n - 1, n - 1) for n in taps]), weight, [1] * rank, [1] * rank, groups)
    positions = z.shape[2:]
    z = z.reshape(samples, groups * filters, *stride, *positions)
    z = z.transpose(0, 1, *(axis for i in range(rank) for axis in (2 + rank + i, 2 + i)))
    return z.reshape(samples, groups * filters, *(n * s for n, s in zip(positions, stride, strict=True)))


def _convolution(x: Any, weight: Any, bias: Any, *settings: Any) -> Any:
    rank, is_transposed, groups = x.ndim - 2, settings[3], settings[5]
    stride, padding, dilation, further = (_each(settings[i], rank) for i in (0, 1, 2, 4))
    if is_transposed:
        z = _transposed(x, weight, stride, dilation, groups)
        ends = [
            (x.shape[2 + i] - 1) * stride[i] + dilation[i] * (weight.shape[2 + i] - 1) + 1 + further[i]
            for i in range(rank)
        ]
        z = padded(z, [(-p, end - p - n) for p, end, n in zip(padding, ends, z.shape[2:], strict=True)])
    else:
        z = _correlated(padded(x, [(p, p) for p in padding]), weight, stride, dilation, groups)
    return z if bias is None else added(z, bias.reshape(-1, *[1] * rank))


class Pool:
    def __init__(
        self,
        shape: Sizes,
        kernel: Any,
        stride: Any = (),
        padding: Any = 0,
        dilation: Any = 1,
        ceil: bool = False,
    ) -> None:
        """`shape` is that of the axes that are pooled."""
        rank = len(shape)
        self._settings = _each(kernel, rank), _each(stride or kernel, rank), _each(dilation, rank)
        self.padding, self._widths = [(p, p) for p in _each(padding, rank)], []
        for size, (p, _), k, s, d in zip(shape, self.padding, *self._settings, strict=True):
            span = d * (k - 1) + 1
            count = (size + 2 * p - span + (s - 1) * ceil) // s + 1
            count -= ceil and (count - 1) * s >= size + p
            self._widths.append((p, (count - 1) * s + span - size - p))

    def rows(self, x: Any, filler: float, *, is_padded: bool = False) -> Any:
        """A row for each window."""
        widths = [(0, after - before) for before, after in self._widths] if is_padded else self._widths
        windows = _windows(padded(x, widths, filler), *self._settings)
        return windows.reshape(*windows.shape[: x.ndim], math.prod(self._settings[0]))


def _average_pool(
    rank: int,
    x: Any,
    kernel_size: Any,
    stride: Any = (),
    padding: Any = 0,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
    divisor_override: int | None = None,
) -> Any:
    pool = Pool(x.shape[-rank:], kernel_size, stride, padding, 1, ceil_mode)
    counted = padded(np.ones(x.shape[-rank:]), pool.padding, float(count_include_pad))
    return np.sum(pool.rows(x, 0), axis=-1) / (
        divisor_override or pool.rows(counted, 0, is_padded=True).sum(-1)
    )


def _adaptive(reduce: Callable[..., Any], x: Any, output_size: Sizes) -> Any:
    first = x.ndim - len(output_size)
    if not any(size % count for size, count in zip(x.shape[first:], output_size, strict=True)):
        split = [
            n
            for size, count in zip(x.shape[first:], output_size, strict=True)
            for n in (count, size // count)
        ]
        return reduce(
            x.reshape(*x.shape[:first], *split), axis=tuple(range(first + 1, first + len(split), 2))
        )
    for axis, count in enumerate(output_size, first):
        size, before = x.shape[axis], [slice(None)] * axis
        parts = (x[(*before, slice(i * size // count, -(-(i + 1) * size // count)))] for i in range(count))
        x = np.stack([reduce(part, axis=axis) for part in parts], axis=axis)
    return x


def _interpolated(x: Any, output_size: Sizes, align_corners: bool, *scales: float | None) -> Any:
    """It is continuous in the position, so a position's error counts, and not which neighbours it picks."""
    for axis, (count, scale) in enumerate(zip(output_size, (*scales, None, None, None), strict=False), 2):
        size, places = x.shape[axis], np.arange(count)
        if align_corners:
            source = places * ((size - 1) / max(count - 1, 1))
        else:
            source = np.maximum((places + 0.5) * (1 / scale if scale else size / count) - 0.5, 0)
        low = np.minimum(source.astype(int), size - 1)
        share = ((x.lift(source) + 0.5) - (low + 0.5)).reshape(-1, *[1] * (x.ndim - axis - 1))
        x = (
            np.take(x, low, axis=axis) * (1 - share)
            + np.take(x, np.minimum(low + 1, size - 1), axis=axis) * share
        )
    return x


ARITHMETIC: Rules = {
    "convolution": _convolution,
    **{f"avg_pool{rank}d": partial(_average_pool, rank) for rank in (2, 3)},
    **{f"_adaptive_avg_pool{rank}d": partial(_adaptive, np.mean) for rank in (2, 3)},
    **dict.fromkeys(("upsample_linear1d", "upsample_bilinear2d", "upsample_trilinear3d"), _interpolated),
}
EXACT: Rules = {f"adaptive_max_pool{rank}d": partial(_adaptive, np.max) for rank in (2, 3)}
