"""How error passes through elementwise arithmetic: one rule for each primitive that rounds."""

import math
from collections.abc import Callable
from typing import TypeAlias

import numpy as np

from .fusion import Element, fused, helper
from .model import Constants, ErrorModel, Estimate, Function, high, larger, low, rounded

# The independent error terms of one element z, from the constants m and the operands.
Terms: TypeAlias = Callable[..., tuple[float, ...]]
Test: TypeAlias = Callable[[Constants, Element], bool]
ERF_SLOPE = 2 / math.sqrt(math.pi)  # at 0
_SLIGHT = 1e-3


def _sqrt(m: Constants, z: float, a: Element) -> tuple[float]:
    # The slope is infinite at 0, but the root of an error is not.
    denominator = larger(z + math.sqrt(low(m, a)), math.sqrt(m.k * a.error))
    return (0.0 if a.error == 0 else a.error / denominator,)


def _slight_exp(m: Constants, z: float, a: Element) -> tuple[float]:
    """What `_rise` gives for a small error, without the two calls that keep a loop from vectorising."""
    reach = m.k * a.error
    return (z * a.error * (1 + reach / 2) if (reach < _SLIGHT) & (z > 0) else math.inf,)


@helper
def _rise(m: Constants, a: Element) -> float:
    return math.exp(a.value + m.k * a.error) * -math.expm1(-m.k * a.error) / m.k


def _sigmoid(m: Constants, z: float, a: Element) -> tuple[float]:
    return (1 / (1 + math.exp(-low(m, a))) / (1 + math.exp(low(m, a))) * a.error,)


def _power(m: Constants, z: float, a: Element, b: Element) -> tuple[float, float]:
    steepest = (high(m, a) if b.value >= 1 else low(m, a)) ** (b.value - 1)
    from_base = 0.0 if a.error == 0 or b.value == 0 else abs(b.value) * steepest * a.error
    # Kernels compute exp(b·log a), which rounds the exponent even where b is exact.
    slope = 0.0 if z == 0 else abs(z * math.log(abs(a.value)))
    return from_base, slope * (b.error + m.ua * abs(b.value))


def _logaddexp(m: Constants, z: float, a: Element, b: Element) -> tuple[float, ...]:
    # The part above the larger operand is a library function's result too, and z may be much smaller.
    above = math.log1p(math.exp(-abs(a.value - b.value)))
    return _share(m, z, a), _share(m, z, b), m.intrinsic * above


def _arctan2(m: Constants, z: float, a: Element, b: Element) -> tuple[float, float]:
    # It jumps across the negative axis.
    if a.error > 0 and low(m, a) == 0 and b.value < m.k * b.error:
        return math.inf, 0.0
    radius = math.hypot(low(m, a), low(m, b))
    if math.isinf(radius) or a.error + b.error == 0:
        return 0.0, 0.0
    return high(m, b) / radius * (a.error / radius), high(m, a) / radius * (b.error / radius)


def _remainder(m: Constants, z: float, a: Element, b: Element) -> tuple[float, float]:
    """Kernels also compute a − b·⌊a/b⌋, whose quotient may round across a whole number."""
    of_the_product = (abs(a.value - z) / abs(b.value)) * (b.error + m.rounding * abs(b.value))
    gap = min(abs(z), abs(b.value - z))
    is_unsure = 0 < gap < m.k * (a.error + of_the_product) and (a.value != z or gap < abs(z))
    is_unsure |= a.value != z and abs(a.value) < m.underflow * abs(b.value)  # from below 0 up to it
    return math.inf if is_unsure else a.error, of_the_product


@helper
def _share(m: Constants, z: float, a: Element) -> float:
    below = a.value + m.k * a.error - z
    return (math.exp(below) if below < 0 else 1.0) * a.error


@helper
def _through_erf(m: Constants, a: Element) -> float:
    return ERF_SLOPE * a.error * math.exp(-(low(m, a) ** 2))


@helper
def _through_tanh(m: Constants, a: Element) -> float:
    return a.error / math.cosh(low(m, a)) ** 2


@helper
def _slight_tanh(m: Constants, z: float, a: Element) -> float:
    """Likewise for `_through_tanh`, from the result, while that is not too near 1 to tell the slope."""
    reach, slope = m.k * a.error, 1 - z * z
    return a.error * slope * (1 + 2 * abs(z) * reach) if (reach < _SLIGHT) & (slope > 1e-9) else math.inf


class Rule:
    """An error rule from its terms, to which it adds the result's own rounding.

    `ordinary` stands in for `terms` where it can. It is faster, and gives infinity where it fails.
    """

    def __init__(
        self, terms: Terms, *, library: bool = False, sign_matters: bool = True, ordinary: Terms | None = None
    ) -> None:
        self._library, is_unary = library, terms.__code__.co_argcount == 3
        is_sure = _has_sure_sign if sign_matters else _is_judged
        # Telling certain zeros, infinities and NaNs from the others takes longer than the arithmetic.
        shortcut = _ordinary_unary if is_unary else _ordinary_binary, helper(ordinary or terms)
        self._error = fused(_unary if is_unary else _binary, helper(terms), is_sure, shortcut=shortcut)

    def __call__(self, model: ErrorModel, function: Function, *operands: Estimate) -> Estimate:
        a, b = operands[0], operands[-1]
        z = np.asarray(function(*(a.value, b.value)[: len(operands)], dtype=np.float64))
        stored = a.stored or b.stored
        constants = model.rounding(stored=stored, library=self._library)
        return Estimate(z, self._error(constants, z, *operands), stored)


class _Difference(Rule):
    def __call__(self, model: ErrorModel, function: Function, *operands: Estimate) -> Estimate:
        """Equal inputs round alike. Once a rounding passes 1, scaling them first may overflow an exp."""
        z, (a, b) = super().__call__(model, function, *operands), operands
        if not (a.exact and b.exact):
            return z
        return z.with_error(_unless_equal(z, a.error, b.error))


@fused
def _unless_equal(z: Element, first: float, second: float) -> float:
    return 0.0 if (z.value == 0) & (first + second < 2) else z.error


@helper
def _ordinary_unary(terms: Terms, m: Constants, z: float, a: Element) -> float:
    return rounded(m, z, terms(m, z, a)) if z != 0 else math.inf


@helper
def _ordinary_binary(terms: Terms, m: Constants, z: float, a: Element, b: Element) -> float:
    return rounded(m, z, terms(m, z, a, b)) if z != 0 else math.inf


def _unary(terms: Terms, is_sure: Test, m: Constants, z: float, a: Element) -> float:
    return _error(m, is_sure, z, terms(m, z, a), (a,))


def _binary(terms: Terms, is_sure: Test, m: Constants, z: float, a: Element, b: Element) -> float:
    return _error(m, is_sure, z, terms(m, z, a, b), (a, b))


@helper
def _error(
    m: Constants, is_sure: Test, z: float, terms: tuple[float, ...], operands: tuple[Element, ...]
) -> float:
    if z == 0 and _is_certain_zero(terms, operands):
        return 0.0
    error = rounded(m, z, terms)
    return 0.0 if error == math.inf and _is_certain_special(m, is_sure, z, operands) else error


@helper
def _is_certain_zero(terms: tuple[float, ...], operands: tuple[Element, ...]) -> bool:
    """Zeros such as 0·x and exp(−∞), as opposed to those of cancellation and underflow."""
    from_exact, inherited = False, 0.0
    for a in operands:
        from_exact |= (a.value == 0 and a.error == 0) or math.isinf(a.value)
    for term in terms:
        inherited += term
    return from_exact and inherited == 0


@helper
def _is_certain_special(m: Constants, is_sure: Test, z: float, operands: tuple[Element, ...]) -> bool:
    """Results that follow from special operands, poles or the domain, as opposed to from overflow."""
    from_nan, caused, sure = False, math.isnan(z), True
    for a in operands:
        from_nan |= math.isnan(a.value) and a.error == 0
        caused |= math.isinf(z) and (math.isinf(a.value) or (a.value == 0 and a.error == 0))
        sure &= is_sure(m, a)
    return from_nan or (caused and sure)


@helper
def _has_sure_sign(m: Constants, a: Element) -> bool:
    return a.error == 0 or low(m, a) > 0


@helper
def _is_judged(m: Constants, a: Element) -> bool:
    return math.isfinite(a.error)


add = Rule(lambda m, z, a, b: (a.error, b.error), sign_matters=False)
subtract = _Difference(lambda m, z, a, b: (a.error, b.error), sign_matters=False)
multiply = Rule(lambda m, z, a, b: (high(m, b) * a.error, abs(a.value) * b.error))
divide = Rule(lambda m, z, a, b: (a.error / low(m, b), abs(z) * (b.error / low(m, b))))
square = Rule(lambda m, z, a: ((abs(a.value) + high(m, a)) * a.error,))
sqrt = Rule(_sqrt)
power = Rule(_power, library=True)
exp = Rule(lambda m, z, a: (_rise(m, a),), library=True, ordinary=_slight_exp)
expm1 = Rule(lambda m, z, a: (_rise(m, a),), library=True)
log = Rule(lambda m, z, a: (a.error / low(m, a),), library=True)
log1p = Rule(lambda m, z, a: (a.error / larger(1 + a.value - m.k * a.error, 0.0),), library=True)
logaddexp = Rule(_logaddexp, library=True)
sigmoid = Rule(_sigmoid, library=True)
erf_as_result = Rule(lambda m, z, a: (_through_erf(m, a),), library=True)
tanh_as_result = Rule(
    lambda m, z, a: (_through_tanh(m, a), m.tanh * abs(z)),
    library=True,
    ordinary=lambda m, z, a: (_slight_tanh(m, z, a), m.tanh * abs(z)),
)
# Inside a formula, vectorised erf, tanh, sin and cos are accurate relative to 1, not to their result.
erf = Rule(lambda m, z, a: (_through_erf(m, a), m.intrinsic), library=True)
tanh = Rule(
    lambda m, z, a: (_through_tanh(m, a), m.tanh * abs(z), m.intrinsic),
    library=True,
    ordinary=lambda m, z, a: (_slight_tanh(m, z, a), m.tanh * abs(z), m.intrinsic),
)
arctan = Rule(lambda m, z, a: (a.error / (1 + low(m, a) ** 2),), library=True)
arctan2 = Rule(_arctan2, library=True)
remainder = Rule(_remainder)
sinusoid = Rule(lambda m, z, a: (a.error, m.intrinsic), library=True)
