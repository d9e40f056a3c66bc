"""Expectations that do not come from the oracle alone: a test's own values, or its own tolerance."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from ...core.finding import Comparison
from ...core.formats import FORMATS, Array, name_of
from ...core.seam import Buffer
from ...oracle.arithmetic import PRECISIONS, STRICT
from ...oracle.confirming import confirmed
from ...oracle.screening import LargeResult
from ...oracle.trace import in_full
from ...oracle.verdict import Expected

_LOOSE = PRECISIONS["loose"]
# What Paddle's check_output takes for `atol` and for `rtol`, if a test leaves it out.
_PADDLES = {"float64": 1e-5, "float32": 1e-5, "float16": 1e-3, "bfloat16": 1e-2}
_CLOSE = 0.125  # a relative error that the engine takes as evidence


def derived(result: Expected | LargeResult, got: object) -> Expected:
    """With its slack settled, since that is lent to a test's own values."""
    expected = in_full(result)
    return (
        confirmed(got.values(), expected)
        if isinstance(got, Buffer) and got.shape == expected.shape
        else expected
    )


def given(values: Array, slack: Array) -> Expected:
    """The test's values, whose own last rounding is not the kernel's fault."""
    value, form = values.astype(np.float64), FORMATS.get(name_of(values.dtype))
    # The derived slack already covers float64, and a special value must match even where the oracle abstains.
    own_rounding = form.half_ulp(value) if form and form.dtype != value.dtype else 0
    return Expected(value, np.where(np.isfinite(value), slack + own_rounding, 0))


def output_slack(values: Array, dtype: str) -> Array:
    """With no formula to follow: a few roundings of each element, and of the accumulator at the largest."""
    if name_of(values.dtype) not in FORMATS:
        return np.zeros(values.shape)
    form, size = FORMATS[dtype], _finite_size(values)
    accumulated = STRICT.margin * STRICT.intrinsic_ulps * form.accumulator.unit_roundoff
    slack: Array = _LOOSE.margin * form.unit_roundoff * size + accumulated * size.max(initial=0)
    return slack


def gradient_slack(gradient: Array, dtype: str, natural_scale: float) -> Array:
    """With no formula to follow, the cancellation in a backward is unknown, so ask for half the digits.

    `natural_scale` is |cotangent|·|output|/|input|: the size of the terms that may cancel.
    """
    form = FORMATS[dtype]
    share = np.sqrt(form.accumulator.unit_roundoff) + _LOOSE.margin * form.unit_roundoff
    return np.full(gradient.shape, share * max(largest(gradient), natural_scale))


def largest(values: Array) -> float:
    return float(_finite_size(values).max(initial=0))


def within(values: Array, atol: float, rtol: float) -> Expected:
    """Exactly the stated tolerance."""
    return Expected(values.astype(np.float64), atol + rtol * _finite_size(values), rounded=False)


def as_in_paddle(values: Array, atol: float | None, rtol: float | None, dtype: str) -> Array:
    """Too wide to judge a kernel by, but a ported test's own values may be this rough."""
    default = _PADDLES[dtype] if name_of(values.dtype) in FORMATS else 0
    return within(values, default if atol is None else atol, default if rtol is None else rtol).slack


def relative_slack(values: Array, max_relative_error: float) -> Array:
    """Relative to each element, or to the mean magnitude where an element is smaller than that."""
    size = _finite_size(values)
    slack: Array = max_relative_error * np.maximum(size, size.sum() / max(size.size, 1))
    return slack


def has_evidence(comparison: Comparison) -> bool:
    return comparison.verdict is not None and comparison.verdict.is_evidence


def sharpest(held_to: Callable[[Expected], Comparison], expected: Expected, least: Array | int) -> Comparison:
    """A tolerance may be too wide to show anything. A kernel that is close all the same has been shown so.

    `least` is the error that nothing can narrow: that of the derivation, or of the expected values.
    """
    comparison = held_to(expected)
    if comparison.finding or has_evidence(comparison):
        return comparison
    close = np.maximum(relative_slack(expected.value, _CLOSE), least)
    closer = held_to(replace(expected, slack=np.minimum(expected.slack, close)))
    return comparison if closer.finding else closer


def is_far(got: Array, expected: Array) -> bool:
    """On the whole, and by more than a kernel that is close."""
    errors = _finite_size(got.astype(np.float64) - expected)
    return bool(errors.sum() > _CLOSE * _finite_size(expected).sum() > 0)


def _finite_size(values: Array) -> Array:
    return np.abs(np.nan_to_num(values.astype(np.float64), posinf=0, neginf=0))
