import math
from functools import partial
from typing import Any

import numpy as np

from opproof import reference
from opproof.harness import Op, Picker

from ._calls import INTEGERS, activations_of_models, elementwise


def _cast(pick: Picker) -> dict[str, Any]:
    return {**elementwise(pick), "dtype": pick.one_of("dtype", "bfloat16", "float16", "float32", "float64")}


def _clamp(pick: Picker) -> dict[str, Any]:
    ends = pick.one_of("ends", (-0.5, 1.0), (None, 0.25), (0.0, None), (0.0, 6.0), (1.0, -1.0), (-0.3, 100.1))
    return {**elementwise(pick), "min": ends[0], "max": ends[1]}


_unary = partial(Op, draw=elementwise, models=activations_of_models())
_of_positives = partial(_unary, domains={"x": (0, math.inf)}, nan_outside_domain=True)
_of_a_cosine = partial(_of_positives, domains={"x": (-1, 1)})
_staircase = partial(_unary, rounds=True, differentiable=())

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
    _unary(reference.abs, exact_dtypes=INTEGERS),
    _unary(reference.tanh),
    _unary(reference.cast, draw=_cast, roles={"y": "dtype"}),
    *map(_unary, (reference.sin, reference.cos, reference.tan, reference.atan, reference.reciprocal)),
    # Kernels form 1 − x², which cancels near the ends.
    _of_a_cosine(reference.asin, backward_from_output=lambda cotangent, y, x: cotangent / np.sqrt(1 - x * x)),
    _of_a_cosine(
        reference.acos, backward_from_output=lambda cotangent, y, x: -cotangent / np.sqrt(1 - x * x)
    ),
    *map(_staircase, (reference.floor, reference.ceil, reference.trunc)),
    _staircase(
        reference.round,
        lookalikes={"ties away from zero": lambda x: np.trunc(x + np.where(x < 0, -0.5, 0.5))},
    ),
    # Of a NaN, NumPy gives NaN and PyTorch 0.
    _unary(
        reference.sign,
        differentiable=(),
        exact_dtypes=INTEGERS,
        unspecified_where=lambda x: {"x": np.isnan(x)},
    ),
    _unary(reference.clamp, draw=_clamp),
)
