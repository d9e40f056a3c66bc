"""Which elements of a result are wrong and in what way, where that follows a pattern."""

import math
from collections.abc import Iterator

import numpy as np

from ..core.formats import Array, widened
from ..inputs.operand import shape_text

_FEWEST_FOR_A_RULE = 4  # fewer wrong elements fit some rule by chance
_CLEAR_MARGIN = 3.0


def footprint(name: str, actual: Array, expected: Array, allowed: Array, wrong: Array) -> str:
    """Empty if there is nothing to add to the count of wrong elements."""
    got, wanted, allowed = widened(actual)[wrong], expected[wrong], allowed[wrong]
    with np.errstate(all="ignore"):
        # Errors at the edge of what is allowed come and go with the values, and outline nothing.
        is_slight = np.median(np.abs(got - wanted) / allowed) < _CLEAR_MARGIN
        manner = _rounding_bias(got, wanted) if is_slight else _manner(got, wanted, allowed)
    places = "" if is_slight else ", ".join(_places(wrong))
    parts = "; ".join(filter(None, (places, manner)))
    return parts and f"wrong in {name} {shape_text(wrong.shape)}: {parts}"


def _places(wrong: Array) -> Iterator[str]:
    axes = range(wrong.ndim)
    along = [np.flatnonzero(wrong.any(axis=tuple(i for i in axes if i != axis))) for axis in axes]
    count = np.count_nonzero(wrong)
    if count < 2 or 2 * count < math.prod(map(len, along)):
        return
    for axis, indices in enumerate(along):
        length = wrong.shape[axis]
        # Every index is hit by few elements if the wrong ones are merely scattered.
        if len(indices) < length and (count >= 2 * len(indices) or wrong.size == length):
            where = "of each row" if axis == wrong.ndim - 1 and axis else f"along axis {axis}"
            if which := _which(indices, length):
                yield f"{which} {where}"


def _which(indices: Array, length: int) -> str:
    first, last, count = int(indices[0]), int(indices[-1]), len(indices)
    steps = set(np.diff(indices).tolist())
    if steps - {1}:
        step = max(steps)
        is_regular = len(steps) == 1 and count > 2 and first < step and last + step >= length
        return f"one in {step}, from index {first}," if is_regular else ""
    if first == 1 and last == length - 1 and count > 1:
        return "all but the first"
    if first == 0 or last == length - 1:
        return f"the {'first' if first == 0 else 'last'}{f' {count}' * (count > 1)}"
    return f"only index {first}" if count == 1 else f"indices {first} to {last}"


def _manner(actual: Array, expected: Array, allowed: Array) -> str:
    if len(actual) < 2:
        return ""
    for word, test in (("NaN", np.isnan(actual)), ("infinite", np.isinf(actual)), ("zero", actual == 0)):
        if test.all():
            return f"all are {word}"
    if len(np.unique(expected)) < _FEWEST_FOR_A_RULE or not np.isfinite(actual - expected).all():
        return ""
    # Twice the allowed error: the faulty kernel rounds as well, and so did the result that it scaled.
    if factor := _common(
        actual / expected, 2 * allowed / np.abs(expected) * np.fmax(np.abs(actual / expected), 1), 1
    ):
        return f"all by a factor of {factor}"
    if offset := _common(actual - expected, 2 * allowed, 0):
        return f"all by an offset of {offset}"
    return ""


def _rounding_bias(actual: Array, expected: Array) -> str:
    is_cut = len(actual) >= 2 * _FEWEST_FOR_A_RULE and (np.abs(actual) < np.abs(expected)).all()
    return "all lie towards zero, as if truncated" if is_cut else ""


def _common(values: Array, reach: Array, neutral: float) -> str:
    """The shortest number that is within reach of every value, if it differs from `neutral`."""
    low, high = np.max(values - reach), np.min(values + reach)
    if not low <= high or low <= neutral <= high:
        return ""
    spellings = (f"{(low + high) / 2:.{digits}g}" for digits in range(1, 18))
    return next((spelling for spelling in spellings if low <= float(spelling) <= high), "")
