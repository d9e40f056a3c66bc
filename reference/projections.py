import math

import numpy as np

from ._types import Array, Pair, Sizes, as_start
from ._windows import at_taps, each, require_rank, windows
from .activations import silu

__all__ = ["addmm", "causal_conv1d", "conv1d", "conv2d", "conv3d", "conv_transpose2d", "linear", "matmul"]


def matmul(a: Array, b: Array) -> Array:
    """The matrix product. Leading axes broadcast, and a vector stands for one row of `a` or column of `b`."""
    return a @ b


def linear(x: Array, weight: Array, bias: Array | None = None) -> Array:
    """x·weightᵀ + bias, with `weight` as (outputs, inputs) and the inputs along the last axis of x."""
    rows = x.reshape(math.prod(x.shape[:-1]), x.shape[-1])
    return _project(rows, weight, bias).reshape(*x.shape[:-1], len(weight))


def conv2d(
    x: Array,
    weight: Array,
    bias: Array | None = None,
    *,
    stride: Pair = 1,
    padding: Pair = 0,
    dilation: Pair = 1,
    groups: int = 1,
) -> Array:
    """Cross-correlate zero-padded x (N, C, H, W) with `weight` (filters, C / groups, rows, columns)."""
    require_rank(x, 4)
    return _correlate(windows(x, weight.shape[2:], stride, padding, dilation, fill=0), weight, bias, groups)


def conv1d(
    x: Array,
    weight: Array,
    bias: Array | None = None,
    *,
    stride: Sizes = 1,
    padding: Sizes = 0,
    dilation: Sizes = 1,
    groups: int = 1,
) -> Array:
    """As conv2d, for x (N, C, L)."""
    require_rank(x, 3)
    return _correlate(windows(x, weight.shape[2:], stride, padding, dilation, fill=0), weight, bias, groups)


def conv3d(
    x: Array,
    weight: Array,
    bias: Array | None = None,
    *,
    stride: Sizes = 1,
    padding: Sizes = 0,
    dilation: Sizes = 1,
    groups: int = 1,
) -> Array:
    """As conv2d, for x (N, C, D, H, W)."""
    require_rank(x, 5)
    return _correlate(windows(x, weight.shape[2:], stride, padding, dilation, fill=0), weight, bias, groups)


def conv_transpose2d(
    x: Array,
    weight: Array,
    bias: Array | None = None,
    *,
    stride: Pair = 1,
    padding: Pair = 0,
    output_padding: Pair = 0,
    dilation: Pair = 1,
    groups: int = 1,
) -> Array:
    """The gradient of conv2d for its input, with `weight` as (C, filters / groups, rows, columns)."""
    require_rank(x, 4)
    channels, width, *kernel = weight.shape
    settings, by_axis = (each(s, 2) for s in (stride, padding, output_padding, dilation)), []
    for size, span, step, pad, further, gap in zip(x.shape[2:], kernel, *settings, strict=True):
        length = (size - 1) * step - 2 * pad + gap * (span - 1) + 1 + further
        if length < 1 or further >= max(step, gap):
            raise ValueError("the padding leaves no output, or the output padding is too large")
        source, rest = np.divmod(np.arange(length)[:, None] + pad - np.arange(span) * gap, step)
        by_axis.append(np.where(rest == 0, source, -1))
    swapped = weight.reshape(groups, channels // groups, width, *kernel).swapaxes(1, 2)
    return _correlate(
        at_taps(x, by_axis, fill=0),
        swapped.reshape(groups * width, channels // groups, *kernel),
        bias,
        groups,
    )


def causal_conv1d(
    x: Array, weight: Array, bias: Array | None = None, *, activation: str | None = None
) -> Array:
    """Each channel of x (N, C, L) meets its row of `weight`, whose last tap is the present."""
    if activation not in (None, "silu"):
        raise ValueError(f"activation must be None or 'silu', not {activation!r}")
    past = np.arange(x.shape[2])[:, None] + np.arange(1 - weight.shape[1], 1)
    y = _correlate(at_taps(x, [past], fill=0), weight[:, None], bias, len(weight))
    return silu(y) if activation else y


def addmm(bias: Array, a: Array, b: Array, *, beta: float = 1.0, alpha: float = 1.0) -> Array:
    """beta·bias + alpha·a·b, for matrices and a bias that broadcasts. A beta of 0 ignores the bias."""
    product = alpha * (a @ b)
    return product + as_start(beta * np.broadcast_to(bias, product.shape), len(b)) if beta else product


def _correlate(patches: Array, weight: Array, bias: Array | None, groups: int) -> Array:
    filters, width, *kernel = weight.shape
    samples, channels, *grid = patches.shape[: weight.ndim]
    if channels != width * groups or filters % groups:
        raise ValueError(f"weight {weight.shape} in {groups} groups does not fit {channels} channels")
    taps, last = width * math.prod(kernel), len(grid) + 1
    rows = np.moveaxis(patches, 1, last).reshape(samples * math.prod(grid), groups, taps)
    y = _project(
        rows.swapaxes(0, 1),
        weight.reshape(groups, filters // groups, taps),
        None if bias is None else bias.reshape(groups, filters // groups),
    )
    return np.moveaxis(y.swapaxes(0, 1).reshape(samples, *grid, filters), last, 1)


def _project(rows: Array, weight: Array, bias: Array | None) -> Array:
    if bias is not None:
        # One more term of the same sum, since a kernel may start its accumulator from the bias.
        rows = np.concatenate([np.ones((*rows.shape[:-1], 1)), rows], axis=-1)
        weight = np.concatenate([bias[..., None], weight], axis=-1)
    return rows @ weight.swapaxes(-1, -2)
