"""The arithmetic that the norm kernels share, whatever order they walk memory in.

Statistics come from float64 sums of x − shift and its square. With an element of the group as the shift,
cancellation costs at most a factor of the group's size, which float64 can spare for any narrower type.
float64 itself takes two passes: the first finds the mean, and the second uses it as the shift.
A contiguous group is first tried in float32, which has twice the lanes. That stands if nothing cancelled.
"""

import math
from typing import Any

import numpy as np

from ..dtypes import Array
from .compiler import helper
from .intrinsics import accumulator, add_in_any_order, multiply_add, widen
from .runs import BLOCK

_SAMPLE = 16  # elements, whose mean is the shift in float32
_SAFE_SQUARES = (1e-30, 1e30)  # between these, no square that matters has left the range of float32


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
def moments_of(group: Array, is_centred: bool) -> tuple[float, float]:
    """Of contiguous elements. If not `is_centred`, 0 and their mean square."""
    if passes(group) == 1:
        shift = 0.0
        if is_centred:
            sample = group[:_SAMPLE]
            shift = np.float64(accumulator(_narrow_sums(sample, 0.0)[0] / len(sample), group))
        total, squares = _narrow_sums(group, shift)
        mean, variance = moments(shift, total if is_centred else 0.0, squares, len(group))
        if _SAFE_SQUARES[0] < variance < _SAFE_SQUARES[1] and (mean - shift) ** 2 < variance:
            return mean, variance
    mean, variance = first_estimate(group, 0) if is_centred else 0.0, 0.0
    for _ in range(passes(group) if is_centred else 1):
        shift = shift_near(mean)
        total = squares = 0.0
        for i in range(len(group)):
            d = deviation(group[i], shift)
            total = add_in_any_order(total, d)
            squares = add_in_any_order(squares, d * d)
        mean, variance = moments(shift, total if is_centred else 0.0, squares, len(group))
    return mean, variance


@helper
def _narrow_sums(group: Array, shift: float) -> tuple[float, float]:
    total = squares = 0.0
    centre = accumulator(shift, group)
    for first in range(0, len(group), BLOCK):
        block = group[first : first + BLOCK]
        own_total = own_squares = accumulator(0, group)
        for i in range(len(block)):
            d = widen(block[i]) - centre
            own_total = add_in_any_order(own_total, d)
            own_squares = add_in_any_order(own_squares, d * d)
        total, squares = total + own_total, squares + own_squares
    return total, squares


@helper
def cotangent_sums(dy: Array, x: Array, centre: Any, gain: Any, correction: Any) -> tuple[float, float]:
    """Σdy and Σdy·x̂, over contiguous elements."""
    total = projection = 0.0
    for first in range(0, len(x), BLOCK):
        source, cotangent = x[first : first + BLOCK], dy[first : first + BLOCK]
        own_total = own_projection = accumulator(0, x)
        for i in range(len(source)):
            g, standard = widen(cotangent[i]), standardise(source, i, centre, gain, correction)
            own_total = add_in_any_order(own_total, g)
            own_projection = add_in_any_order(own_projection, g * standard)
        total, projection = total + own_total, projection + own_projection
    return total, projection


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
