"""Linear `grid_sample`. PyTorch's formula floors each coordinate, which rounding could turn over."""

import itertools
import math
from typing import Any

import numpy as np

from ..numpy import now

NAMES = ("grid_sampler_2d", "grid_sampler_3d")
LINEAR = 0
_ZEROS, _BORDER, _REFLECTION = range(3)


def sampled(x: Any, grid: Any, mode: int, padding: int, align_corners: bool) -> Any:
    sizes, batch = x.shape[2:], np.arange(len(grid)).reshape(-1, *[1] * (grid.ndim - 2))
    taps = (_taps(grid[..., -1 - i], size, padding, align_corners) for i, size in enumerate(sizes))
    pixels, terms = np.moveaxis(x, 1, -1), []
    for corner in itertools.product(*taps):
        indices, weights = zip(*corner, strict=True)
        terms.append(pixels[batch, *indices] * math.prod(weights[1:], start=weights[0])[..., None])
    return np.moveaxis(sum(terms[1:], terms[0]), -1, 1)


def _taps(unit: Any, size: int, padding: int, align_corners: bool) -> list[tuple[Any, Any]]:
    """The three nearest pixels and their weights, of which one is 0 or nearly so."""
    at = (unit + 1) / 2 * (size - 1) if align_corners else ((unit + 1) * size - 1) / 2
    if padding == _REFLECTION:
        low, span = (0.0, max(size - 1, 1)) if align_corners else (-0.5, size)
        at = np.abs(at - (low + 2 * span * _nearest((at - low) / (2 * span)))) + low
    if padding != _ZEROS:
        at = np.clip(at, 0, size - 1)
    middle, taps = np.clip(_nearest(at), -2, size + 1).astype(np.int64), []
    for index in (middle - 1, middle, middle + 1):
        weight = np.where((index >= 0) & (index < size), np.maximum(1 - np.abs(at - index), 0), 0)
        taps.append((np.clip(index, 0, size - 1), weight))
    return taps


def _nearest(x: Any) -> Any:
    return np.rint(np.nan_to_num(now(x).value))
