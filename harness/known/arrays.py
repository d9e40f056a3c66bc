"""What a condition can ask about one array."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from ..dtypes import Array, Shape
from ..inputs.layouts import LAYOUTS, arrange
from ..places.seam import Buffer

FLAGS = (
    "contiguous", "has_gaps", "needs_gradient", "has_nan", "has_inf", "has_negative_inf", "has_zero",
)  # fmt: skip
COUNTS = ("ndim", "size", "storage_offset", "most_repeats")
MEASURES = ("min", "max", "min_abs", "max_abs", "spread", "mean_over_spread", "row_mean_over_spread")
ARRAY_FACTS = ("dtype", "layout", "shape", "strides", *FLAGS, *COUNTS, *MEASURES)


@dataclass(frozen=True, eq=False)
class Layout:
    """It equals each of its names: at rank 3, transposed and channels-last are the same strides."""

    names: tuple[str, ...]

    def __eq__(self, other: object) -> bool:
        return any(name == other for name in self.names)


class ArrayFacts:
    """Each is worked out on first use. Measures are of the finite elements, and None if there is none."""

    def __init__(self, buffer: Buffer, *, needs_gradient: bool = False) -> None:
        self._buffer, self.needs_gradient = buffer, needs_gradient
        self.dtype, self.shape, self.strides = buffer.dtype, buffer.shape, buffer.strides
        self.ndim, self.size, self.storage_offset = len(self.shape), math.prod(self.shape), buffer.offset

    @cached_property
    def layout(self) -> Layout:
        lying = self.strides, self.storage_offset
        names = tuple(name for name in LAYOUTS if arrange(self.shape, name) == lying)
        return Layout(names[:1] if "contiguous" in names else names)

    @cached_property
    def contiguous(self) -> bool:
        packed = arrange(self.shape, "contiguous")[0]
        return all(a == b for a, b, size in zip(self.strides, packed, self.shape, strict=True) if size > 1)

    @cached_property
    def has_gaps(self) -> bool:
        distinct = math.prod(size for size, stride in zip(self.shape, self.strides, strict=True) if stride)
        return self._buffer.span - self.storage_offset > distinct

    @cached_property
    def has_nan(self) -> bool:
        return bool(np.isnan(self.values()).any())

    @cached_property
    def has_inf(self) -> bool:
        return bool(np.isinf(self.values()).any())

    @cached_property
    def has_negative_inf(self) -> bool:
        return bool(np.isneginf(self.values()).any())

    @cached_property
    def has_zero(self) -> bool:
        return bool((self.values() == 0).any())

    @cached_property
    def most_repeats(self) -> int:
        return int(np.unique(self._finite(), return_counts=True)[1].max(initial=0))

    @cached_property
    def min(self) -> float | None:
        return float(values.min()) if (values := self._finite()).size else None

    @cached_property
    def max(self) -> float | None:
        return float(values.max()) if (values := self._finite()).size else None

    @cached_property
    def min_abs(self) -> float | None:
        """Zeros aside."""
        values = self._finite()
        return float(np.abs(values[values != 0]).min()) if values.any() else None

    @cached_property
    def max_abs(self) -> float | None:
        return float(np.abs(values).max()) if (values := self._finite()).size else None

    @cached_property
    def spread(self) -> float | None:
        largest = self.max_abs
        return largest and float(np.std(self._finite() / largest)) * largest

    @cached_property
    def mean_over_spread(self) -> float | None:
        return mean_over_spread(self, None)

    @cached_property
    def row_mean_over_spread(self) -> float | None:
        return mean_over_spread(self, -1 if self.ndim else None)

    def values(self) -> Array:
        return self._buffer.values().astype(np.float64)

    def _finite(self) -> Array:
        values = self.values()
        finite: Array = values[np.isfinite(values)]
        return finite


def along(array: ArrayFacts, axis: int | Shape | None) -> int:
    """How many elements a reduction over `axis` joins."""
    axes = range(array.ndim) if axis is None else axis if isinstance(axis, tuple) else (axis,)
    return math.prod(array.shape[i] for i in axes)


def mean_over_spread(array: ArrayFacts, axis: Any, shape: Shape | None = None) -> float | None:
    """The greatest |mean| / standard deviation along `axis`, which says how much a variance can cancel."""
    if not array.size:
        return None
    values = array.values().reshape(array.shape if shape is None else shape)
    is_finite = np.isfinite(values)
    values = np.where(is_finite, values, 0)
    with np.errstate(all="ignore"):
        values = values / np.abs(values).max(axis, keepdims=True)
        count = is_finite.sum(axis, keepdims=True)
        mean = values.sum(axis, keepdims=True) / count
        ratios = np.abs(mean) / np.sqrt((is_finite * (values - mean) ** 2).sum(axis, keepdims=True) / count)
    return None if np.isnan(ratios).all() else float(np.nanmax(ratios))
