"""The arithmetic that the norm kernels share, whatever order they walk memory in.

Statistics come from float64 sums of x − shift and its square. With an element of the group as the shift,
cancellation costs at most a factor of the group's size, which float64 can spare for any narrower type.
float64 itself takes two passes: the first finds the mean, and the second uses it as the shift.
"""

import math
from typing import Any

import numpy as np

from ..dtypes import Array
from .compiler import helper
from .intrinsics import accumulator, multiply_add, widen


@helper
def passes(x: Array) -> int:
    return 2 if x.itemsize == 8 else 1


@helper
def first_estimate(x: Array, index: int) -> Any:
    return 0.0 if passes(x) == 2 else np.float64(widen(x[index]))


@helper
def shift_near(estimate: float) -> float:
    """An infinite shift would turn an infinite mean into NaN."""
    return estimate if math.isfinite(estimate) else 0.0


@helper
def deviation(stored: Any, shift: float) -> Any:
    return np.float64(widen(stored)) - shift


@helper
def moments(shift: float, total: float, squares: float, count: int) -> tuple[float, float]:
    """The mean and variance."""
    offset = total / count
    if math.isinf(squares) and math.isfinite(total):
        return shift + offset, squares
    variance = squares / count - offset * offset
    return shift + offset, 0.0 if variance < 0 else variance


@helper
def coefficients(mean: float, inverse_std: float, x: Array) -> tuple[Any, Any, Any]:
    """What `standardise` needs for one group, in the accumulator type."""
    centre = accumulator(-0.5 * mean, x)
    lost = -0.5 * mean - centre  # to rounding; it matters when the mean dwarfs the spread
    return centre, accumulator(2 * inverse_std, x), accumulator(2 * inverse_std * lost, x)


@helper
def standardise(x: Array, index: int, centre: Any, gain: Any, correction: Any) -> Any:
    """(x − mean)/std. Both are halved first, so that the difference cannot overflow."""
    return multiply_add(multiply_add(widen(x[index]), accumulator(0.5, x), centre), gain, correction)


@helper
def input_gradient(d: Any, standard: Any, mean_d: Any, mean_projection: Any, inverse_std: Any) -> Any:
    """(d − ⟨d⟩ − x̂·⟨d·x̂⟩)/std, where d is the cotangent times the scale."""
    return multiply_add(standard, -mean_projection, d - mean_d) * inverse_std


@helper
def group_means(scale: Array, dscale: Array, dbias: Array, count: int) -> tuple[Any, Any]:
    """⟨d⟩ and ⟨d·x̂⟩, from one sample's sums for the channels of a group."""
    d = projection = 0.0
    for channel in range(len(scale)):
        d += scale[channel] * dbias[channel]
        projection += scale[channel] * dscale[channel]
    return accumulator(d / count, scale), accumulator(projection / count, scale)
