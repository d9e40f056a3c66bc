"""x·Φ(x). The approximation (1 + tanh u)/2 is taken as sigmoid(2u), which does not cancel in the tail."""

import math

from .. import ops
from ..definition import Wanted
from ..tensor import Tensor
from .precision import Outputs, widened
from .primitives import ndtr

_LINEAR = 2 * math.sqrt(2 / math.pi)
_CUBIC = 0.044715 * _LINEAR


def _logit(x: Tensor) -> Tensor:
    return x * (_LINEAR + _CUBIC * x * x)


def _gelu(x: Tensor, *, approximate: bool) -> Outputs:
    return (x * (ops.sigmoid(_logit(x)) if approximate else ndtr(x)),)


def _gelu_backward(dy: Tensor, x: Tensor, *, wanted: Wanted, approximate: bool) -> Outputs:
    if approximate:
        logit = _logit(x)
        phi = ops.sigmoid(logit)
        # The density is 0 long before the cap, which keeps an overflowing x² from making it NaN.
        density = phi * ops.sigmoid(-logit) * (_LINEAR + 3 * _CUBIC * ops.minimum(x * x, 1e4))
    else:
        phi, density = ndtr(x), ops.exp(-0.5 * x * x) / math.sqrt(2 * math.pi)
    return (dy * (phi + x * density),)


RULES = {"gelu": widened(_gelu), "gelu_backward": widened(_gelu_backward)}
