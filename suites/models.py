"""Optimizer objects and the loss scaler, as the state machines know them."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from opproof import reference
from opproof.harness import OptimizerModel
from opproof.harness.core.catalogue import ScalerModel
from opproof.reference.adaptive_steps import nadam_momenta

from .ops import _regrouped_adam, adaptive_steps
from .ops.optimizers import OPS, nan_without_decay, other_corrections

_STEPS = {op.name: op for op in (*OPS, *adaptive_steps.OPS)}

_RATE = {"lr": (0.1, 1e-3, 2.0)}
_DECAY = {"weight_decay": (0.2, 0.0, 1e-3)}
_MOMENTS = {"beta1": (0.9, 0.3, 0.0, 0.999), "beta2": (0.999, 0.836, 0.9999), "epsilon": (1e-3, 1e-8, 0.1)}
_NO_DECAY = {"weight_decay": 0.0}


def _with_coupled_decay(hat_form: Callable[..., Any], *, is_raw: bool) -> Callable[..., Any]:
    def adam(
        param: Any, grad: Any, moment1: Any, moment2: Any,
        *, step: int, lr: Any, beta1: Any, beta2: Any, epsilon: Any, weight_decay: Any,
    ) -> Any:  # fmt: skip
        # The raw form is the hat form with a larger ε.
        epsilon = epsilon / np.sqrt(1 - beta2**step) if is_raw else epsilon
        hyper = {"step": step, "lr": lr, "beta1": beta1, "beta2": beta2, "epsilon": epsilon}
        return hat_form(param, grad + weight_decay * param, moment1, moment2, **hyper)

    return adam


def _lazy_adam(
    param: Any, rows: Any, grad: Any, moment1: Any, moment2: Any,
    *, step: int, lr: Any, beta1: Any, beta2: Any, epsilon: Any,
) -> Any:  # fmt: skip
    hyper = {"step": step, "lr": lr, "beta1": beta1, "beta2": beta2, "epsilon": epsilon}
    return reference.sparse_adam(param, rows, grad, moment1, moment2, lazy=True, **hyper)


def _power(beta: str, ahead: int) -> Callable[..., Any]:
    return lambda *, step, **attrs: attrs[beta] ** (step + ahead)


_COUNT = {"the step count": lambda *, step, **attrs: step}
_adam_model = partial(
    OptimizerModel,
    counters={
        **_COUNT,
        **{f"{beta}^t": _power(beta, 0) for beta in ("beta1", "beta2")},
        **{f"{beta}^(t+1)": _power(beta, 1) for beta in ("beta1", "beta2")},
    },
)


def _adam(name: str, *, is_raw: bool) -> OptimizerModel:
    formula = _with_coupled_decay(reference.adam, is_raw=is_raw)
    lookalikes = other_corrections(formula, is_raw=is_raw) | {"decoupled decay, as in AdamW": reference.adamw}
    step = replace(
        _STEPS["adam"],
        reference=formula,
        unspecified_where=nan_without_decay,
        lookalikes=lookalikes,
        also_right_if_loose=(_with_coupled_decay(_regrouped_adam.adam, is_raw=is_raw),),
    )
    return _adam_model(name, step, _RATE | _MOMENTS | _DECAY, neutral=_NO_DECAY)


def _further(name: str, neutral: dict[str, Any] | None = None, **facts: Any) -> OptimizerModel:
    return OptimizerModel(
        name,
        _STEPS[name],
        adaptive_steps.HYPER[name],
        neutral=_NO_DECAY | (neutral or {}),
        tries_scalers=False,
        **facts,
    )


def _product_of_momenta(*, step: int, beta1: Any, momentum_decay: Any, **attrs: Any) -> Any:
    return np.prod(nadam_momenta(step, beta1, momentum_decay))


OPTIMIZERS = (
    OptimizerModel("sgd", _STEPS["sgd"], _RATE | _DECAY, neutral=_NO_DECAY),
    OptimizerModel(
        "momentum",
        _STEPS["momentum"],
        _RATE | _DECAY | {"momentum": (0.9, 0.3, 0.999), "nesterov": (False, True)},
        neutral=_NO_DECAY | {"nesterov": False},
    ),
    _adam("adam", is_raw=False),
    _adam_model("adamw", _STEPS["adamw"], _RATE | _MOMENTS | _DECAY),
    _adam("adam_raw", is_raw=True),
    _adam_model("sparse_adam", replace(_STEPS["sparse_adam"], reference=_lazy_adam), _RATE | _MOMENTS),
    _further(
        "rmsprop",
        {"momentum": 0.0, "centered": False},
        slots_need={"velocity": "momentum", "moment1": "centered"},
    ),
    _further("adagrad", {"lr_decay": 0.0}, counters=_COUNT),
    _further("adadelta"),
    _further("adamax", counters=_COUNT),
    _further(
        "nadam",
        {"momentum_decay": 4e-3},
        counters=_COUNT | {"the product of the momenta": _product_of_momenta},
    ),
    _further("radam", counters=_COUNT),
    _further("lion"),
    _further("muon", {"nesterov": True, "ns_steps": 5, "adjust_lr_fn": "original"}, takes_matrices=True),
)


def _next_scale(found_inf: Any, scale: Any, *counts: Any, has_floor: bool, **settings: Any) -> Any:
    """PyTorch's scale has no floor."""
    del settings["init_loss_scaling"]
    new, good, bad = reference.update_loss_scaling(found_inf, scale, *counts, **settings)
    backs_off = found_inf[0] and not bad[0]
    return scale * settings["decr_ratio"] if backs_off and not has_floor else new, good, bad


SCALER = ScalerModel(
    "grad_scaler",
    _next_scale,
    {
        "init_loss_scaling": (8.0, 65536.0, 2.0, 2.0**126),
        "incr_every_n_steps": (2, 1, 3, 2000),
        "decr_every_n_nan_or_inf": (1, 2, 3),
        "incr_ratio": (2.0, 4.0, 3.0),
        "decr_ratio": (0.5, 0.25, 0.1),
    },
)
