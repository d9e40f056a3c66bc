from typing import Any

import numpy as np

from opproof import reference
from opproof.harness import Op, Picker

from . import _windows

_LONGEST_SIDE = 8209  # a position in float32 must be right to well within a pixel


def _image(pick: Picker) -> tuple[int, ...]:
    planes = pick.size("samples", 2), pick.size("channels", 3, least=1)
    return *planes, *(min(side, _LONGEST_SIDE) for side in _windows.image(pick))


def _interpolate(pick: Picker) -> dict[str, Any]:
    x = _image(pick)
    height, width = x[2:]
    sizes = {
        "uneven": (height * 3 // 2 + 1, -(-width * 2 // 3)),
        "doubled": (2 * height, 2 * width),
        "same": x[2:],
        "one pixel": (1, 1),
    }
    size, mode = (
        sizes[pick.one_of("size", *sizes)],
        pick.one_of("mode", "bilinear", "nearest", "nearest-exact"),
    )
    return {
        "x": x,
        "size": size,
        "mode": mode,
        "align_corners": mode == "bilinear" and pick.one_of("align_corners", False, True),
    }


def _on_a_boundary(x: Any, *, size: Any, mode: str, **attrs: Any) -> dict[str, Any]:
    """A kernel finds the nearest pixel with a ratio in float32, which may take it across a boundary."""
    if mode == "bilinear":
        return {"y": ~np.isfinite(x).all(axis=(2, 3), keepdims=True)}
    marks = []
    for old, new in zip(x.shape[2:], np.broadcast_to(size, 2).tolist(), strict=True):
        at = (np.arange(new) + 0.5 * (mode != "nearest")) * old / new
        is_exact = float(np.float32(old / new)) == old / new and np.array_equal(at, at.astype(np.float32))
        marks.append((np.abs(at - np.rint(at)) < at * 2.0**-22) & (not is_exact))
    unsure = marks[0][:, None] | marks[1]
    return {"y": unsure, "dx": unsure.any()}


def _grid_sample(pick: Picker) -> dict[str, Any]:
    x = _image(pick)
    grid = x[0], pick.size("rows", 3, least=1), pick.size("columns", 4, least=1), 2
    mode = pick.one_of("padding_mode", "zeros", "border", "reflection")
    return {
        "x": x,
        "grid": grid,
        "padding_mode": mode,
        "align_corners": pick.one_of("align_corners", False, True),
    }


def _beside_nonfinite(x: Any, grid: Any, *, padding_mode: str, **attrs: Any) -> dict[str, Any]:
    """A kernel may skip a pixel whose weight is 0, or multiply it in. A NaN is no place at all."""
    planes, is_lost = ~np.isfinite(x).all(axis=(2, 3), keepdims=True), ~np.isfinite(grid).all(axis=-1)
    # The slope at a clipped position may overflow float16 before it is multiplied by 0.
    is_steep = ~(np.abs(x).sum(axis=1, keepdims=True) < 2**12) & (padding_mode != "zeros")
    samples = is_lost.any(axis=(1, 2)).reshape(-1, 1, 1, 1)
    return {
        "y": planes | is_lost[:, None],
        "dx": samples,
        "dgrid": (planes | is_steep).any(axis=(1, 2, 3), keepdims=True) | is_lost[..., None],
    }


_FEATURES = {"channels": 64, "height": 32, "width": 32}

OPS = (
    Op(
        reference.interpolate,
        _interpolate,
        unspecified_results=_on_a_boundary,
        models={"a U-Net": {**_FEATURES, "size": "doubled"}},
    ),
    Op(
        reference.grid_sample,
        _grid_sample,
        domains={"grid": (-4, 4)},
        unspecified_results=_beside_nonfinite,
        invalid={"a grid for another batch": {"grid": (3, 3, 4, 2)}},
        models={"optical flow": {**_FEATURES, "rows": 32, "columns": 32}},
    ),
)
