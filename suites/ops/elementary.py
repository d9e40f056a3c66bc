import math
from functools import partial
from typing import Any

import numpy as np

from opproof import reference
from opproof.harness import Op, Picker

from ._calls import activations_of_models, elementwise


def _cast(pick: Picker) -> dict[str, Any]:
    return {**elementwise(pick), "dtype": pick.one_of("dtype", "bfloat16", "float16", "float32", "float64")}


_unary = partial(Op, draw=elementwise, models=activations_of_models())
_of_positives = partial(_unary, domains={"x": (0, math.inf)}, nan_outside_domain=True)

OPS = (
    _unary(reference.exp),
    _unary(reference.expm1, lookalikes={"exp(x) − 1, which cancels near 0": lambda x: np.exp(x) - 1}),
    _of_positives(reference.log),
    _of_positives(
        reference.log1p,
        domains={"x": (-1, math.inf)},
        lookalikes={"log(1 + x), which rounds small x away": lambda x: np.log(1 + x)},
    ),
    _of_positives(reference.sqrt),
    _of_positives(
        reference.rsqrt, backward_from_output=lambda cotangent, y, x: -0.5 * cotangent * (y * y * y)
    ),
    _unary(reference.erf),
    _unary(reference.abs),
    _unary(reference.tanh),
    _unary(reference.cast, draw=_cast, roles={"y": "dtype"}),
)
