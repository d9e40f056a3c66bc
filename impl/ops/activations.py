import math

from ..definition import Arrays, Backward, Namespace, Op, Wanted
from ..dispatch import dispatch
from ..dtypes import Array
from ..tensor import Tensor
from ._checks import check_axis, check_flag, check_float
from ._sums import total


def relu(x: Tensor) -> Tensor:
    """max(x, 0). NaN stays NaN, and the gradient at 0 is 0."""
    y: Tensor = dispatch(_RELU, x)[0]
    return y


def relu_(x: Tensor) -> Tensor:
    """`relu`, written into x."""
    y: Tensor = dispatch(_RELU.in_place(), x)[0]
    return y


def _check_relu(x: Tensor) -> None:
    check_float("x", x)


def _relu(xp: Namespace, x: Array) -> Arrays:
    return (xp.maximum(x, 0),)


def _relu_backward(xp: Namespace, dy: Array, y: Array, *, wanted: Wanted) -> Arrays:
    return (xp.where(y <= 0, 0, dy),)


_RELU = Op("relu", _relu, _check_relu, Backward(Op("relu_backward", _relu_backward), outputs=(0,)))


def gelu(x: Tensor, *, approximate: bool = False) -> Tensor:
    """x·Φ(x), with Φ the normal distribution function or its tanh approximation."""
    y: Tensor = dispatch(_GELU, x, approximate=approximate)[0]
    return y


# The approximation (1 + tanh u)/2 equals sigmoid(2u), which does not cancel in the left tail.
_LINEAR = 2 * math.sqrt(2 / math.pi)
_CUBIC = 0.044715 * _LINEAR


def _check_gelu(x: Tensor, *, approximate: bool) -> None:
    check_float("x", x)
    check_flag("approximate", approximate)


def _distribution(xp: Namespace, x: Array, approximate: bool) -> Array:
    from scipy.special import ndtr  # late, because SciPy is slow to import

    phi: Array = 1 / (1 + xp.exp(-x * (_LINEAR + _CUBIC * x * x))) if approximate else ndtr(x)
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


_GELU = Op("gelu", _gelu, _check_gelu, Backward(Op("gelu_backward", _gelu_backward), operands=(0,)))


def softmax(x: Tensor, *, axis: int = -1) -> Tensor:
    """exp(x) / Σ exp(x) along `axis`."""
    y: Tensor = dispatch(_SOFTMAX, x, axis=axis)[0]
    return y


def softmax_(x: Tensor, *, axis: int = -1) -> Tensor:
    """`softmax`, written into x."""
    y: Tensor = dispatch(_SOFTMAX.in_place(), x, axis=axis)[0]
    return y


def _check_softmax(x: Tensor, *, axis: int) -> None:
    check_float("x", x)
    check_axis("axis", axis, x.ndim)


def _softmax(xp: Namespace, x: Array, *, axis: int) -> Arrays:
    if not x.size:
        return (xp.empty_like(x),)
    weights = xp.exp(x - xp.max(x, axis=axis, keepdims=True))
    return (weights / total(xp, weights, (axis,)),)


def _softmax_backward(xp: Namespace, dy: Array, y: Array, *, wanted: Wanted, axis: int) -> Arrays:
    return (y * (dy - total(xp, dy * y, (axis,))),)


_SOFTMAX = Op(
    "softmax", _softmax, _check_softmax, Backward(Op("softmax_backward", _softmax_backward), outputs=(0,))
)
