import math
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from opproof import reference
from opproof.harness import Op, Picker
from opproof.reference._types import untracked

from ._calls import shaped
from .optimizers import nan_without_decay, step_op

_RATES = {"lr": (0.1, 1e-3, 2.0), "weight_decay": (0.2, 0.0, 1e-3)}
_EPSILONS = (1e-3, 1e-8, 0.1)
_BETAS = {"beta1": (0.9, 0.3, 0.0), "beta2": (0.999, 0.836, 0.9999)}
_MOMENTS = _RATES | _BETAS | {"epsilon": _EPSILONS}
# The values to try, for a single step and for a live optimizer.
HYPER: dict[str, dict[str, tuple[Any, ...]]] = {
    "rmsprop": _RATES
    | {"alpha": (0.9, 0.99, 0.3), "eps": _EPSILONS, "momentum": (0.5, 0.0, 0.9), "centered": (True, False)},
    "adagrad": _RATES | {"lr_decay": (0.1, 0.0), "eps": _EPSILONS},
    "adadelta": _RATES | {"lr": (1.0, 0.1), "rho": (0.8, 0.95, 0.0), "eps": (0.1, 1e-6, 1e-3)},
    "adamax": _MOMENTS,
    "nadam": _MOMENTS | {"momentum_decay": (4e-3, 0.5)},
    "radam": _MOMENTS,
    "lion": _RATES | {"beta1": (0.9, 0.3, 0.0), "beta2": (0.99, 0.6)},
    "muon": _RATES
    | {
        "momentum": (0.95, 0.3),
        "nesterov": (True, False),
        "ns_steps": (5, 2),
        "adjust_lr_fn": ("original", "match_rms_adamw"),
    },
}
_SQUARES = ("moment2", "squares", "update2", "peak")
_WEIGHTS = ("alpha", "rho", "beta1", "beta2")


def _declared(step: Callable[..., Any], *slots: str, **facts: Any) -> Op:
    hyper, state = HYPER[step.__name__], ("param", *slots)

    def draw(pick: Picker) -> dict[str, Any]:
        shape = pick.shape("param", ranks=(2,) if step is reference.muon else (2, 0, 1, 4))
        counted = {"step": pick.one_of("step", 7, 1, 5, 6, 257, 2049)} if "step" in op.attributes else {}
        attrs = {name: pick.one_of(name, *options) for name, options in hyper.items()}
        return dict.fromkeys((*state, "grad"), shape) | attrs | counted

    usual: dict[str, Any] = {
        "domains": {name: (0, math.inf) for name in slots if name in _SQUARES},
        "interpolation_weights": tuple(name for name in hyper if name in _WEIGHTS),
        "unspecified_where": nan_without_decay,
    }
    op = step_op(step, draw, outputs=state, updated=state, **usual | facts)
    return op


def _with_a_rectifier_off(side: int, *arrays: Any, step: int, lr: Any, beta2: Any, **hyper: Any) -> Any:
    """Even in float64 its length cancels: it is the difference of two numbers near 2 / (1 − β₂)."""
    beta = float(untracked(beta2))
    reach = 2.0**-52 * 2 / (1 - beta) / (1 - beta**step)
    return reference.radam(*arrays, step=step, lr=lr * (1 + side * reach * (step > 4)), beta2=beta2, **hyper)


OPS = (
    _declared(reference.rmsprop, "moment2", "moment1", "velocity"),
    _declared(reference.adagrad, "squares"),
    _declared(reference.adadelta, "moment2", "update2"),
    _declared(reference.adamax, "moment1", "peak"),
    _declared(reference.nadam, "moment1", "moment2"),
    _declared(
        reference.radam,
        "moment1",
        "moment2",
        also_right=tuple(partial(_with_a_rectifier_off, side) for side in (1, -1)),
    ),
    # The sign of a NaN is NaN in NumPy, and 0 in PyTorch.
    _declared(
        reference.lion,
        "moment1",
        unspecified_where=lambda param, grad, moment1, **attrs: {
            "grad": np.isnan(grad),
            "moment1": np.isnan(moment1),
        },
    ),
    _declared(
        reference.muon,
        "moment1",
        settles=True,
        interpolation_weights=("momentum",),
        unspecified_where=None,
        models={"a projection": shaped("param", 128, 768)},
    ),
)
