"""Elementary functions, each NaN outside its domain, and the change of dtype."""

import math

import numpy as np

from ..definition import Backward, Namespace, Op
from ..devices import device_of
from ..dispatch import dispatch_one
from ..dtypes import ACCUMULATOR, Array, converted
from ..tensor import Tensor
from ._bits import comparable
from ._checks import check_choice, check_float
from ._pointwise import unary


def _erf(xp: Namespace, x: Array) -> Array:
    y: Array = device_of(x).special.erf(x)
    return y


exp = unary("exp", lambda xp, x: xp.exp(x), lambda xp, dy, x: dy * xp.exp(x))
expm1 = unary("expm1", lambda xp, x: xp.expm1(x), lambda xp, dy, x: dy * xp.exp(x))
log = unary("log", lambda xp, x: xp.log(x), lambda xp, dy, x: dy / x)
log1p = unary("log1p", lambda xp, x: xp.log1p(x), lambda xp, dy, x: dy / (1 + x))
sqrt = unary("sqrt", lambda xp, x: xp.sqrt(x), lambda xp, dy, x: dy / (2 * xp.sqrt(x)))
rsqrt = unary("rsqrt", lambda xp, x: 1 / xp.sqrt(x), lambda xp, dy, x: -0.5 * dy / xp.sqrt(x) / xp.abs(x))
erf = unary("erf", _erf, lambda xp, dy, x: dy * (2 / math.sqrt(math.pi) * xp.exp(-x * x)))
abs = unary("abs", lambda xp, x: xp.abs(x), lambda xp, dy, x: dy * xp.sign(comparable(xp, x)))
tanh = unary("tanh", lambda xp, x: xp.tanh(x), lambda xp, dy, x: dy / xp.square(xp.cosh(x)))
sin = unary("sin", lambda xp, x: xp.sin(x), lambda xp, dy, x: dy * xp.cos(x))
cos = unary("cos", lambda xp, x: xp.cos(x), lambda xp, dy, x: -dy * xp.sin(x))
atan = unary("atan", lambda xp, x: xp.arctan(x), lambda xp, dy, x: dy / (1 + x * x))
reciprocal = unary("reciprocal", lambda xp, x: 1 / x, lambda xp, dy, x: -dy / x / x)


def cast(x: Tensor, *, dtype: str) -> Tensor:
    """The nearest value of the named float type, with ties to even. The gradient has the dtype of x."""
    return dispatch_one(_CAST, x, dtype=dtype)


def _check_cast(x: Tensor, *, dtype: str) -> None:
    check_float("x", x)
    check_choice("dtype", dtype, *(each.name for each in ACCUMULATOR))


_CAST = Op(
    "cast",
    lambda xp, x, *, dtype: (converted(x, np.dtype(dtype)),),
    _check_cast,
    Backward(Op("cast_backward", lambda xp, dy, *, wanted, dtype: (dy.copy(),), native=True)),
    native=True,
)
