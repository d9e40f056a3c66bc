"""How error passes through elementwise arithmetic: one rule for each NumPy ufunc."""

from collections.abc import Callable
from functools import reduce
from typing import Any

import numpy as np
from scipy import special

from ..dtypes import Array
from .model import LIBRARY_FUNCTION_ULPS, ErrorModel, Estimate


def _sqrt(m: ErrorModel, z: Array, a: Estimate) -> tuple[Array]:
    # The slope is infinite at 0, but the root of an error is not.
    denominator = np.maximum(z + np.sqrt(m.low(a)), np.sqrt(m.k * a.error))
    return (np.where(a.error == 0, 0, a.error / denominator),)


def _exp(m: ErrorModel, z: Array, a: Estimate) -> tuple[Array]:
    return (np.exp(a.value + m.k * a.error) * -np.expm1(-m.k * a.error) / m.k,)


def _power(m: ErrorModel, z: Array, a: Estimate, b: Estimate) -> tuple[Array, Array]:
    steepest = np.where(b.value >= 1, m.high(a), m.low(a)) ** (b.value - 1)
    from_base = np.where((a.error == 0) | (b.value == 0), 0, b.size * steepest * a.error)
    # Kernels compute exp(b·log a), which rounds the exponent even where b is exact.
    from_exponent = np.abs(special.xlogy(z, a.size)) * (b.error + m.ua * b.size)
    return from_base, from_exponent


def _logaddexp(m: ErrorModel, z: Array, a: Estimate, b: Estimate) -> tuple[Array, ...]:
    shares = (np.exp(np.fmin(x.value + m.k * x.error - z, 0)) * x.error for x in (a, b))
    # The part above the larger operand is a library function's result too, and z may be much smaller.
    return (*shares, _absolute(m) * np.log1p(np.exp(-np.abs(a.value - b.value))))


def _absolute(m: ErrorModel) -> float:
    """Vectorised erf, tanh, sin and cos are accurate relative to 1, not to their result."""
    return LIBRARY_FUNCTION_ULPS * m.ua


# Each rule gives the independent error terms of z, from the model m and the operands.
_ARITHMETIC: dict[Any, Callable[..., tuple[Any, ...]]] = {
    np.add: lambda m, z, a, b: (a.error, b.error),
    np.subtract: lambda m, z, a, b: (a.error, b.error),
    np.multiply: lambda m, z, a, b: (m.high(b) * a.error, a.size * b.error),
    np.divide: lambda m, z, a, b: (a.error / (low := m.low(b)), np.abs(z) * (b.error / low)),
    np.square: lambda m, z, a: ((a.size + m.high(a)) * a.error,),
    np.sqrt: _sqrt,
}
_LIBRARY: dict[Any, Callable[..., tuple[Any, ...]]] = {
    np.exp: _exp,
    np.expm1: _exp,
    np.log: lambda m, z, a: (a.error / m.low(a),),
    np.log1p: lambda m, z, a: (a.error / np.maximum(1 + a.value - m.k * a.error, 0),),
    np.logaddexp: _logaddexp,
    np.power: _power,
    np.tanh: lambda m, z, a: (a.error / np.cosh(m.low(a)) ** 2, _absolute(m)),
    special.erf: lambda m, z, a: (2 / np.sqrt(np.pi) * a.error * np.exp(-(m.low(a) ** 2)), _absolute(m)),
    special.expit: lambda m, z, a: (special.expit(m.low(a)) * special.expit(-m.low(a)) * a.error,),
    np.sin: lambda m, z, a: (a.error, _absolute(m)),
    np.cos: lambda m, z, a: (a.error, _absolute(m)),
}
ROUNDING_UFUNCS = _ARITHMETIC.keys() | _LIBRARY.keys()


def elementwise(model: ErrorModel, ufunc: np.ufunc, *operands: Estimate) -> Estimate:
    # NumPy's power takes a root for an exponent of 0.5, which differs at −∞.
    function = np.float_power if ufunc is np.power else ufunc
    z = np.asarray(function(*(a.value for a in operands), dtype=np.float64))
    terms = (_ARITHMETIC.get(ufunc) or _LIBRARY[ufunc])(model, z, *operands)
    result = model.result(z, terms, stored=any(a.stored for a in operands), library=ufunc in _LIBRARY)
    if np.count_nonzero(z) == z.size and not np.count_nonzero(np.isinf(result.error)):
        return result
    certain = _certain_zeros(z, terms, operands) | _certain_specials(model, ufunc, z, operands)
    return result._replace(error=np.where(certain, 0, result.error))


def _certain_zeros(z: Array, terms: tuple[Any, ...], operands: tuple[Estimate, ...]) -> Array:
    """Zeros such as 0·x and exp(−∞), as opposed to those of cancellation and underflow."""
    from_exact = reduce(np.logical_or, (a.is_exact_zero | np.isinf(a.value) for a in operands))
    certain: Array = (z == 0) & from_exact & (sum(terms) == 0)
    return certain


def _certain_specials(model: ErrorModel, ufunc: np.ufunc, z: Array, operands: tuple[Estimate, ...]) -> Array:
    """Results that follow from special operands, poles or the domain, as opposed to from overflow."""
    if np.isfinite(z).all() and all(np.isfinite(a.value).all() for a in operands):
        return np.zeros(z.shape, bool)
    sign_matters = ufunc not in (np.add, np.subtract)
    from_nan, caused, sure = np.zeros(z.shape, bool), np.isnan(z), np.ones(z.shape, bool)
    for a in operands:
        from_nan = from_nan | (np.isnan(a.value) & (a.error == 0))
        caused = caused | (np.isinf(a.value) & ~np.isfinite(z)) | (a.is_exact_zero & np.isinf(z))
        sure = sure & ((a.error == 0) | (model.low(a) > 0) if sign_matters else np.isfinite(a.error))
    certain: Array = from_nan | (caused & sure)
    return certain
