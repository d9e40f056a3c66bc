"""Ops that rearrange, repeat, pick or scatter elements. An index lies in [0, size): none is negative."""

import builtins
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from ._types import Array

__all__ = [
    "concat",
    "embedding",
    "embedding_bag",
    "expand",
    "gather",
    "index_add",
    "masked_fill",
    "pad",
    "reshape",
    "scatter",
    "scatter_add",
    "slice",
    "transpose",
    "tril",
    "triu",
]


def reshape(x: Array, *, shape: tuple[int, ...]) -> Array:
    """In row-major order. One size may be −1, for whatever is left."""
    if min(shape, default=0) < -1:
        raise ValueError(f"{shape} holds a negative size")
    return x.reshape(shape)


def transpose(x: Array, *, axes: tuple[int, ...]) -> Array:
    """Axis i of the result is axis `axes[i]` of x."""
    return np.transpose(x, axes)


def concat(*xs: Array, axis: int = 0) -> Array:
    return np.concatenate(xs, axis=axis)


def expand(x: Array, *, shape: tuple[int, ...]) -> Array:
    """Broadcast x to `shape`, in which −1 keeps an axis as it is."""
    own = (-1,) * (len(shape) - x.ndim) + x.shape
    return np.broadcast_to(x, [old if new == -1 else new for old, new in zip(own, shape, strict=True)])


def slice(x: Array, *, axis: int, start: int | None = None, stop: int | None = None, step: int = 1) -> Array:
    """Python's `start:stop:step` along `axis`, with a positive step."""
    if step < 1:
        raise ValueError(f"step must be positive, not {step}")
    before = (builtins.slice(None),) * normalize_axis_index(axis, x.ndim)
    return x[(*before, builtins.slice(start, stop, step))]


def gather(x: Array, index: Array, *, axis: int) -> Array:
    """For axis 1, y[i, j, k] = x[i, index[i, j, k], k]. On the other axes `index` is no longer than x."""
    return x[_coordinates(x, index, axis)]


def scatter_add(x: Array, index: Array, source: Array, *, axis: int) -> Array:
    """For axis 1, x with each source[i, j, k] added at [i, index[i, j, k], k]."""
    if source.shape != index.shape:
        raise ValueError(f"source {source.shape} and index {index.shape} must have one shape")
    y = np.copy(x)
    np.add.at(y, _coordinates(x, index, axis), source)
    return y


def embedding(weight: Array, indices: Array) -> Array:
    """The row of `weight` for each index."""
    return weight[checked_indices(indices, len(weight))]


def checked_indices(indices: Array, size: int) -> Array:
    if np.any((indices < 0) | (indices >= size)):
        raise IndexError(f"an index lies outside [0, {size})")
    return indices


def scatter(x: Array, index: Array, source: Array, *, axis: int) -> Array:
    """For axis 1, x with each source[i, j, k] put at [i, index[i, j, k], k]. No place is written twice."""
    if source.shape != index.shape:
        raise ValueError(f"source {source.shape} and index {index.shape} must have one shape")
    y = np.copy(x)
    y[_coordinates(x, index, axis)] = source
    return y


def index_add(x: Array, index: Array, source: Array, *, axis: int, alpha: float = 1.0) -> Array:
    """x with alpha times slice k of `source` added to its slice index[k], along `axis`."""
    before = (builtins.slice(None),) * normalize_axis_index(axis, x.ndim)
    if source.shape != (*x.shape[: len(before)], len(index), *x.shape[len(before) + 1 :]):
        raise ValueError(f"source {source.shape} does not fit x {x.shape} and {len(index)} indices")
    y = np.copy(x)
    places: Array = (*before, checked_indices(index, x.shape[axis]))
    np.add.at(y, places, alpha * source)
    return y


def masked_fill(x: Array, mask: Array, *, value: float) -> Array:
    """`mask` broadcasts to the shape of x."""
    return np.where(np.broadcast_to(mask, x.shape), value, x)


def tril(x: Array, *, diagonal: int = 0) -> Array:
    """Zeros above that diagonal of the last two axes."""
    return np.tril(x, diagonal)


def triu(x: Array, *, diagonal: int = 0) -> Array:
    """Zeros below that diagonal of the last two axes."""
    return np.triu(x, diagonal)


def pad(x: Array, *, padding: tuple[int, ...], mode: str = "constant", value: float = 0.0) -> Array:
    """`padding` is what goes before and after the last axis, then the one before it, and so on.

    `mode` is "constant", "reflect", "replicate" or "circular". A negative amount crops.
    """
    for axis, (before, after) in enumerate(zip(padding[::2], padding[1::2], strict=True), 1):
        if mode == "circular":  # it wraps what is left after cropping
            x = np.take(x, np.arange(max(-before, 0), x.shape[-axis] + min(after, 0)), axis=-axis)
            before, after = max(before, 0), max(after, 0)
        size = x.shape[-axis]
        if max(before, after) > {"reflect": size - 1, "circular": size}.get(mode, np.inf):
            raise ValueError(f"an axis of {size} is too short for {mode} padding of {max(before, after)}")
        at = np.arange(-before, size + after)
        sources = {"reflect": size - 1 - np.abs(size - 1 - np.abs(at)), "circular": at % size}
        x = np.take(x, sources[mode] if mode in sources else at.clip(0, size - 1), axis=-axis)
        if mode == "constant":
            x = np.where(((at >= 0) & (at < size)).reshape(-1, *[1] * (axis - 1)), x, value)
        elif mode not in (*sources, "replicate"):
            raise ValueError(f"there is no mode {mode!r}")
    return x


def embedding_bag(
    weight: Array, indices: Array, offsets: Array, sample_weights: Array | None = None, *, mode: str = "mean"
) -> Array:
    """The "sum", "mean" or "max" of each bag of rows. Bag i starts at offsets[i]; an empty one gives 0."""
    rows = embedding(weight, indices)
    rows = rows if sample_weights is None else rows * sample_weights[:, None]
    reduce: Any = {"sum": np.sum, "mean": np.mean, "max": np.max}[mode]
    bags = (rows[start:stop] for start, stop in zip(offsets, [*offsets[1:], len(indices)], strict=True))
    return np.stack([(reduce if len(bag) else np.sum)(bag, axis=0) for bag in bags])


def _coordinates(x: Array, index: Array, axis: int) -> tuple[Array, ...]:
    if index.ndim != x.ndim:
        raise ValueError(f"index has rank {index.ndim}, and x rank {x.ndim}")
    coordinates = list(np.indices(index.shape, sparse=True))
    coordinates[axis] = checked_indices(index, x.shape[axis])
    return tuple(coordinates)
