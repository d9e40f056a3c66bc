"""The ways in which an operand can lie in memory. Strides and offsets count elements."""

import math
from collections.abc import Sequence
from functools import cache, lru_cache

from ..core.formats import Shape
from ..core.seam import INT32_REACH, Buffer

# Channels-last, but a batch of one has the stride that `image.permute(2, 0, 1)[None]` gives it. The stride of
# an axis of size 1 means nothing, and yet kernels are chosen by it.
UNSQUEEZED = "unsqueezed"
# Each layout, with the lowest rank that it needs.
LAYOUTS = {
    "contiguous": 0,
    "transposed": 2,
    "channels-last": 3,
    "column-major": 3,
    "strided": 1,
    "padded": 2,
    "offset": 0,
    "broadcast": 1,
    "inner-broadcast": 2,
    "expanded": 2,
    UNSQUEEZED: 3,
}
# The axes along which a layout repeats its elements, with a stride of 0.
_REPEATED = {"broadcast": slice(1), "inner-broadcast": slice(-1, None), "expanded": slice(None)}
_ROW_PADDING = 3
# By the axis, whose last index lies past 2³² elements. No stride is past 2³¹ unless the axis is short.
SCATTERED = {"scattered on the first axis": 0, "scattered rows": -2, "scattered columns": -1}
_MOST_SCATTERED, _LONGEST_SCATTERED = 2**20, 2**12  # elements, and pages of memory


@cache
def layouts_for(rank: int, *, writable: bool) -> tuple[str, ...]:
    only_read = (*_REPEATED, UNSQUEEZED) if writable else ()
    return tuple(name for name, least in LAYOUTS.items() if rank >= least and name not in only_read)


def repeats_elements(layout: str) -> bool:
    return layout in _REPEATED


def distinct_shape(shape: Shape, layout: str) -> Shape:
    """The part of an operand that has memory of its own."""
    if layout not in _REPEATED:
        return shape
    repeated = range(len(shape))[_REPEATED[layout]]
    return tuple(min(size, 1) if axis in repeated else size for axis, size in enumerate(shape))


@lru_cache(maxsize=1024)
def arrange(shape: Shape, layout: str) -> tuple[Shape, int]:
    """The strides and the offset. A layout that needs a higher rank gives contiguous ones."""
    axes = list(range(len(shape)))
    if layout in SCATTERED:
        return _scattered(shape, SCATTERED[layout]), 0
    if layout in _REPEATED:
        strides = _packed(distinct_shape(shape, layout), axes)
        return tuple(0 if axis in axes[_REPEATED[layout]] else strides[axis] for axis in axes), 0
    if len(shape) < LAYOUTS[layout]:
        return _packed(shape, axes), 0
    if layout == UNSQUEEZED and shape[0] == 1:
        return (max(shape[1], 1), *arrange(shape, "channels-last")[0][1:]), 0
    match layout:
        case "channels-last" | "unsqueezed":
            return _packed(shape, [0, *axes[2:], 1]), 0
        case "transposed":
            return _packed(shape, [*axes[:-2], axes[-1], axes[-2]]), 0
        case "column-major":
            return _packed(shape, axes[::-1]), 0
        case "strided":
            return tuple(2 * stride for stride in _packed(shape, axes)), 0
        case "padded":
            return _packed((*shape[:-1], shape[-1] + _ROW_PADDING), axes), 0
    return _packed(shape, axes), int(layout == "offset")


def _scattered(shape: Shape, axis: int) -> Shape:
    is_possible = -len(shape) <= axis < len(shape) and 1 < shape[axis] <= _LONGEST_SCATTERED
    if not (is_possible and 0 < math.prod(shape) <= _MOST_SCATTERED):
        return _packed(shape, range(len(shape)))
    axis %= len(shape)
    strides = list(_packed(shape, sorted(range(len(shape)), key=lambda other: other != axis)))
    # Aligned, and so far past that an offset which wraps lands on no element.
    strides[axis] = (2 * INT32_REACH // (shape[axis] - 1) + 2 * strides[axis]) // 64 * 64 + 64
    return tuple(strides)


def only_in_name(shape: Shape, layout: str) -> bool:
    """The layout is not called contiguous, yet puts each element where a contiguous one would."""
    strides, offset = arrange(shape, layout)
    packed = _packed(shape, range(len(shape)))
    same = all(a == b for a, b, size in zip(strides, packed, shape, strict=True) if size > 1)
    return layout != "contiguous" and same and offset == 0


def _packed(shape: Shape, outermost_first: Sequence[int]) -> Shape:
    strides, stride = [0] * len(shape), 1
    for axis in reversed(outermost_first):
        strides[axis] = stride
        stride *= max(shape[axis], 1)
    return tuple(strides)


def layout_name(buffer: Buffer) -> str:
    """The first that has its strides, so "contiguous" wherever that is true."""
    placed = buffer.strides, buffer.offset
    return next((name for name in (*LAYOUTS, *SCATTERED) if arrange(buffer.shape, name) == placed), "strided")
