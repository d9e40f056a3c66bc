import math
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from opproof import reference
from opproof.harness import Op, Picker

from ._calls import activations_of_models, elementwise

_SELU_FLOOR = -float(reference.selu(np.array(-np.inf)))


def _with(name: str, *options: Any) -> Callable[[Picker], dict[str, Any]]:
    return lambda pick: {**elementwise(pick), name: pick.one_of(name, *options)}


def _saturating(slope: Callable[..., Any]) -> Callable[..., Any]:
    """The gradient of an ELU from its output y, where `slope(y, **attrs)` is that of the negative side."""
    return lambda cotangent, y, x, **attrs: cotangent * np.where(x > 0, 1, slope(y, **attrs))


_activation = partial(Op, draw=elementwise, models=activations_of_models())
# At −∞ the formula gives NaN and the limit is 0.
_gated = partial(_activation, unspecified=(-math.inf,))
_ALPHAS = (1.7, 1.0, 0.1)

OPS = (
    _activation(reference.relu),
    _activation(reference.leaky_relu, draw=_with("negative_slope", 0.3, 0.01, 2.5, -0.5)),
    _activation(
        reference.elu,
        draw=_with("alpha", *_ALPHAS),
        backward_from_output=_saturating(lambda y, alpha: y + alpha),
        lookalikes={
            "exp(x) − 1, which cancels near 0": lambda x, alpha: np.where(x > 0, x, alpha * (np.exp(x) - 1))
        },
    ),
    _activation(
        reference.celu,
        draw=_with("alpha", *_ALPHAS),
        backward_from_output=_saturating(lambda y, alpha: y / alpha + 1),
        lookalikes={"elu, which does not divide x by alpha": reference.elu},
    ),
    _activation(reference.selu, backward_from_output=_saturating(lambda y: y + _SELU_FLOOR)),
    _activation(reference.sigmoid),
    # PyTorch defines softplus as x past a threshold of 20.
    _activation(reference.softplus, also_right=(lambda x: np.where(x > 20, x, reference.softplus(x)),)),
    # At ±∞ the formula gives NaN and the limit is ±1.
    _activation(reference.softsign, unspecified=(math.inf, -math.inf)),
    _activation(reference.log_sigmoid),
    _gated(reference.silu),
    _gated(reference.mish),
    _gated(
        reference.hardswish,
        also_right=(lambda x: np.where(x >= 3, x, np.where(x <= -3, 0, x * (x + 3) / 6)),),
    ),
    _gated(
        reference.gelu,
        draw=_with("approximate", False, True),
        lookalikes={
            "the tanh approximation": lambda x, approximate: reference.gelu(x, approximate=True),
            "the exact erf form": lambda x, approximate: reference.gelu(x, approximate=False),
            "x·sigmoid(1.702·x)": lambda x, approximate: x * reference.sigmoid(1.702 * x),
        },
    ),
)
