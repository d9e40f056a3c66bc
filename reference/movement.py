"""Ops that rearrange, repeat, pick or scatter elements. An index lies in [0, size): none is negative."""

import builtins

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from ._types import Array

__all__ = ["concat", "embedding", "expand", "gather", "reshape", "scatter_add", "slice", "transpose"]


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


def _coordinates(x: Array, index: Array, axis: int) -> tuple[Array, ...]:
    if index.ndim != x.ndim:
        raise ValueError(f"index has rank {index.ndim}, and x rank {x.ndim}")
    coordinates = list(np.indices(index.shape, sparse=True))
    coordinates[axis] = checked_indices(index, x.shape[axis])
    return tuple(coordinates)
