import math

from ..definition import Arrays, Namespace, Wanted, differentiable
from ..devices import device_of
from ..dispatch import dispatch_one
from ..dtypes import Array
from ..tensor import Tensor
from ._checks import check_alike, check_flag, check_float, check_number
from ._pointwise import check_pointwise, pointwise, unary


def relu(x: Tensor) -> Tensor:
    """max(x, 0). NaN stays NaN, and the gradient at 0 is 0."""
    return dispatch_one(_RELU, x)


def relu_(x: Tensor) -> Tensor:
    """`relu`, written into x."""
    return dispatch_one(_RELU.in_place(), x)


_RELU = differentiable(
    "relu",
    lambda xp, x: (xp.maximum(x, 0),),
    check_pointwise,
    lambda xp, dy, y, *, wanted: (xp.where(y <= 0, 0, dy),),
    outputs=(0,),
)


def leaky_relu(x: Tensor, *, negative_slope: float = 0.01) -> Tensor:
    return dispatch_one(_LEAKY_RELU, x, negative_slope=negative_slope)


def elu(x: Tensor, *, alpha: float = 1.0) -> Tensor:
    """x where it is positive, and α·(exp(x) − 1) elsewhere."""
    return dispatch_one(_ELU, x, alpha=alpha)


def celu(x: Tensor, *, alpha: float = 1.0) -> Tensor:
    """x where it is positive, and α·(exp(x/α) − 1) elsewhere."""
    return dispatch_one(_CELU, x, alpha=alpha)


def _check_celu(x: Tensor, *, alpha: float) -> None:
    check_float("x", x)
    check_number("alpha", alpha)
    if alpha == 0:
        raise ValueError("alpha must not be 0")


_LEAKY_RELU = pointwise(
    "leaky_relu",
    lambda xp, x, negative_slope: xp.where(x > 0, x, negative_slope * x),
    lambda xp, dy, x, negative_slope: xp.where(x > 0, dy, negative_slope * dy),
)
_ELU = pointwise(
    "elu",
    lambda xp, x, alpha: xp.where(x > 0, x, alpha * xp.expm1(x)),
    lambda xp, dy, x, alpha: xp.where(x > 0, dy, dy * (alpha * xp.exp(x))),
)
_CELU = pointwise(
    "celu",
    lambda xp, x, alpha: xp.where(x > 0, x, alpha * xp.expm1(x / alpha)),
    lambda xp, dy, x, alpha: xp.where(x > 0, dy, dy * xp.exp(x / alpha)),
    _check_celu,
)


# These three take exp of nothing positive, so neither tail overflows or cancels.
def logistic(xp: Namespace, x: Array) -> Array:
    y: Array = xp.exp(xp.minimum(x, 0)) / (1 + xp.exp(-xp.abs(x)))
    return y


def _logistic_slope(xp: Namespace, x: Array) -> Array:
    tail = xp.exp(-xp.abs(x))
    slope: Array = tail / xp.square(1 + tail)
    return slope


def log1p_exp(xp: Namespace, x: Array) -> Array:
    y: Array = xp.maximum(x, 0) + xp.log1p(xp.exp(-xp.abs(x)))
    return y


def _silu_slope(xp: Namespace, x: Array) -> Array:
    slope: Array = logistic(xp, x) + x * _logistic_slope(xp, x)
    return slope


def _mish_slope(xp: Namespace, x: Array) -> Array:
    soft = log1p_exp(xp, x)
    slope: Array = xp.tanh(soft) + x * logistic(xp, x) / xp.square(xp.cosh(soft))
    return slope


_SELU_SCALE = 1.0507009873554805
_SELU_DEPTH = 1.6732632423543772 * _SELU_SCALE

sigmoid = unary("sigmoid", logistic, lambda xp, dy, x: dy * _logistic_slope(xp, x))
softplus = unary("softplus", log1p_exp, lambda xp, dy, x: dy * logistic(xp, x))
log_sigmoid = unary("log_sigmoid", lambda xp, x: -log1p_exp(xp, -x), lambda xp, dy, x: dy * logistic(xp, -x))
silu = unary("silu", lambda xp, x: x * logistic(xp, x), lambda xp, dy, x: dy * _silu_slope(xp, x))
mish = unary("mish", lambda xp, x: x * xp.tanh(log1p_exp(xp, x)), lambda xp, dy, x: dy * _mish_slope(xp, x))
selu = unary(
    "selu",
    lambda xp, x: xp.where(x > 0, _SELU_SCALE * x, _SELU_DEPTH * xp.expm1(x)),
    lambda xp, dy, x: dy * xp.where(x > 0, _SELU_SCALE, _SELU_DEPTH * xp.exp(x)),
)
hardswish = unary(
    "hardswish",
    lambda xp, x: x * (xp.clip(x + 3, 0, 6) / 6),
    lambda xp, dy, x: dy * xp.where(x <= -3, 0, xp.where(x >= 3, 1, (x + 1.5) / 3)),
)


def swiglu(gate: Tensor, up: Tensor) -> Tensor:
    """silu(gate)·up, for operands of one shape."""
    return dispatch_one(_SWIGLU, gate, up)


def _swiglu_backward(xp: Namespace, dy: Array, gate: Array, up: Array, *, wanted: Wanted) -> Arrays:
    return (
        None if wanted[0] is None else dy * (up * _silu_slope(xp, gate)),
        None if wanted[1] is None else dy * (gate * logistic(xp, gate)),
    )


_SWIGLU = differentiable(
    "swiglu",
    lambda xp, gate, up: (gate * logistic(xp, gate) * up,),
    lambda gate, up: check_alike(gate=gate, up=up),
    _swiglu_backward,
    operands=(0, 1),
)


def gelu(x: Tensor, *, approximate: bool = False) -> Tensor:
    """x·Φ(x), with Φ the normal distribution function or its tanh approximation."""
    return dispatch_one(_GELU, x, approximate=approximate)


# The approximation (1 + tanh u)/2 equals sigmoid(2u), which does not cancel in the left tail.
_LINEAR = 2 * math.sqrt(2 / math.pi)
_CUBIC = 0.044715 * _LINEAR


def _check_gelu(x: Tensor, *, approximate: bool) -> None:
    check_float("x", x)
    check_flag("approximate", approximate)


def _distribution(xp: Namespace, x: Array, approximate: bool) -> Array:
    if approximate:
        phi: Array = 1 / (1 + xp.exp(-x * (_LINEAR + _CUBIC * x * x)))
    else:
        phi = device_of(x).special.ndtr(x)
    return phi


def _gelu(xp: Namespace, x: Array, *, approximate: bool) -> Arrays:
    return (x * _distribution(xp, x, approximate),)


def _gelu_backward(xp: Namespace, dy: Array, x: Array, *, wanted: Wanted, approximate: bool) -> Arrays:
    phi = _distribution(xp, x, approximate)
    if approximate:
        # The density is 0 long before the clip, which keeps an overflowing x² from making it NaN.
        slope = _LINEAR + 3 * _CUBIC * xp.square(xp.clip(x, -100, 100))
        density = phi * _distribution(xp, -x, approximate) * slope
    else:
        density = xp.exp(-0.5 * x * x) / math.sqrt(2 * math.pi)
    return (dy * (phi + x * density),)


_GELU = differentiable("gelu", _gelu, _check_gelu, _gelu_backward, operands=(0,))
