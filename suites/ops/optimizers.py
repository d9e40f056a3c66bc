import math
from functools import partial
from typing import Any

import numpy as np

from opproof import reference
from opproof.harness import Op, Picker

_STATE = ("param", "moment1", "moment2")
_POWERS = ("beta1_pow", "beta2_pow")
_HYPER = ("beta1", "beta2", "epsilon")


def _adam(pick: Picker) -> dict[str, Any]:
    shape = pick.shape("param", ranks=(2, 0, 1, 4))
    return {
        **dict.fromkeys((*_STATE, "grad"), shape),
        "step": pick.one_of("step", 3, 1, 10, 257, 2049, 100_000),
        "lr": pick.one_of("lr", 0.1, 1e-3, 2.0),
        "beta1": pick.one_of("beta1", 0.9, 0.0, 0.3, 0.999),
        "beta2": pick.one_of("beta2", 0.999, 0.836, 0.9999),
        "epsilon": pick.one_of("epsilon", 1e-8, 1e-4, 0.1),
    }


def _adam_raw(pick: Picker) -> dict[str, Any]:
    call = _adam(pick)
    step = call.pop("step")
    scalars = {"lr": call["lr"], "beta1_pow": call["beta1"] ** step, "beta2_pow": call["beta2"] ** step}
    if pick.one_of("hyper-parameters as tensors", False, True):
        scalars |= {f"{name}_tensor": call[name] for name in _HYPER}
        # Attributes that differ, to show a kernel that reads the wrong one.
        call |= {"beta1": 0.5, "beta2": 0.75, "epsilon": 0.01}
    scalars["skip_update"] = pick.one_of("skip_update", False, True)
    call["use_global_beta_pow"] = pick.one_of("use_global_beta_pow", False, True)
    return call | {name: np.array([value]) for name, value in scalars.items()}


_step = partial(
    Op,
    nonnegative=("moment2",),
    differentiable=(),
    # Interpolating the moments, m + (1 − β)(g − m), gives NaN where the formula gives an infinity.
    unspecified=(math.inf, -math.inf),
)
ADAM = _step(reference.adam, _adam, outputs=_STATE, updated=_STATE, interpolation_weights=("beta1", "beta2"))
ADAM_RAW = _step(
    reference.adam_raw,
    _adam_raw,
    outputs=_STATE + _POWERS,
    updated=_STATE + _POWERS,
    interpolation_weights=("beta1", "beta2", "beta1_tensor", "beta2_tensor"),
    roles=dict.fromkeys(("lr", *_POWERS, *(f"{name}_tensor" for name in _HYPER)), "accumulator")
    | {"skip_update": "bool"},
)
