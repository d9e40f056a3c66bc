"""Reading an image x (N, C, H, W) between its pixels."""

from itertools import product

import numpy as np

from ._types import Array, Pair, untracked
from ._windows import each, require_rank

__all__ = ["grid_sample", "interpolate"]


def interpolate(x: Array, *, size: Pair, mode: str = "nearest", align_corners: bool = False) -> Array:
    """`mode` is "nearest", "nearest-exact" or "bilinear", with no antialiasing."""
    require_rank(x, 4)
    if mode not in ("nearest", "nearest-exact", "bilinear"):
        raise ValueError(f"there is no mode {mode!r}")
    for axis, old, new in zip((2, 3), x.shape[2:], each(size, 2), strict=True):
        places = np.arange(new)
        if mode != "bilinear":
            x = np.take(x, (2 * places + (mode != "nearest")) * old // (2 * new), axis=axis)
            continue
        ratio = np.full_like(x, (old - 1) / max(new - 1, 1) if align_corners else old / new, shape=())
        at = ratio * places if align_corners else ratio * (places + 0.5) - 0.5
        taps = _taps(np.clip(at, 0, old - 1).reshape(-1, *[1] * (3 - axis)), old)
        x = _total([np.take(x, index.ravel(), axis=axis) * weight for index, weight in taps])
    return x


def grid_sample(x: Array, grid: Array, *, padding_mode: str = "zeros", align_corners: bool = False) -> Array:
    """Bilinear samples at `grid` (N, rows, columns, 2), whose pairs (across, down) run from −1 to 1.

    `padding_mode` is "zeros", "border" or "reflection".
    """
    require_rank(x, 4)
    if padding_mode not in ("zeros", "border", "reflection") or grid.shape[::3] != (len(x), 2):
        raise ValueError(f"a grid {grid.shape} with {padding_mode!r} does not fit x {x.shape}")
    rows, columns = (
        _taps(_position(grid[..., part], size, padding_mode, align_corners), size)
        for part, size in zip((1, 0), x.shape[2:], strict=True)
    )
    pixels, samples = np.moveaxis(x, 1, -1), np.arange(len(x))[:, None, None]
    terms = [
        pixels[samples, i, j] * (down * across)[..., None]
        for (i, down), (j, across) in product(rows, columns)
    ]
    return np.moveaxis(_total(terms), -1, 1)


def _position(unit: Array, size: int, padding_mode: str, align_corners: bool) -> Array:
    at = (unit + 1) / 2 * (size - 1) if align_corners else ((unit + 1) * size - 1) / 2
    if padding_mode == "reflection":
        edge, span = (0.0, max(size - 1, 1)) if align_corners else (-0.5, size)
        at = np.abs(at - (edge + 2 * span * _nearest((at - edge) / (2 * span)))) + edge
    return at if padding_mode == "zeros" else np.clip(at, 0, size - 1)


def _taps(at: Array, size: int) -> list[tuple[Array, Array]]:
    """The three nearest pixels and their weights. One weight is 0, but rounding may decide which."""
    middle = np.clip(_nearest(at), -2, size + 1).astype(np.int64)
    return [
        (
            index.clip(0, size - 1),
            np.where((index >= 0) & (index < size), np.maximum(1 - np.abs(at - index), 0), 0),
        )
        for index in (middle - 1, middle, middle + 1)
    ]


def _nearest(x: Array) -> Array:
    return np.rint(np.nan_to_num(untracked(x)))


def _total(terms: list[Array]) -> Array:
    return np.sum(np.stack(terms, axis=-1), axis=-1)
