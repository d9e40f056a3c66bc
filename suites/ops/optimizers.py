import math
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from opproof import reference
from opproof.harness import Op, Picker

from . import _regrouped_adam
from ._calls import INFINITIES, ending_in, shaped

_STATE = ("param", "moment1", "moment2")
_POWERS = ("beta1_pow", "beta2_pow")
_HYPER = ("beta1", "beta2", "epsilon")


def _tensors(pick: Picker, *names: str) -> dict[str, Any]:
    return dict.fromkeys(names, pick.shape("param", ranks=(2, 0, 1, 4))) | _rate(pick)


def _rate(pick: Picker) -> dict[str, Any]:
    return {"lr": pick.one_of("lr", 0.1, 1e-3, 2.0)}


def _decay(pick: Picker) -> dict[str, Any]:
    return {"weight_decay": pick.one_of("weight_decay", 0.2, 0.0, 1e-3)}


def _sgd(pick: Picker) -> dict[str, Any]:
    return _tensors(pick, "param", "grad") | _decay(pick)


def _momentum(pick: Picker) -> dict[str, Any]:
    attrs = {
        "momentum": pick.one_of("momentum", 0.9, 0.3, 0.999),
        "nesterov": pick.one_of("nesterov", False, True),
    }
    return _tensors(pick, "param", "grad", "velocity") | attrs | _decay(pick)


def _adam_settings(pick: Picker) -> dict[str, Any]:
    return {
        "step": pick.one_of("step", 3, 1, 10, 257, 2049, 100_000),
        "beta1": pick.one_of("beta1", 0.9, 0.0, 0.3, 0.999),
        "beta2": pick.one_of("beta2", 0.999, 0.836, 0.9999),
        "epsilon": pick.one_of("epsilon", 1e-8, 1e-4, 0.1),
    }


def _adam(pick: Picker) -> dict[str, Any]:
    return _tensors(pick, *_STATE, "grad") | _adam_settings(pick)


def _sparse_adam(pick: Picker) -> dict[str, Any]:
    count, height, width = pick.size("listed rows", 6), pick.size("rows", 7, least=1), pick.size("width", 3)
    tensors = dict.fromkeys(_STATE, (height, width)) | {
        "rows": pick.indices((count,), height),
        "grad": (count, width),
    }
    return tensors | _rate(pick) | _adam_settings(pick) | {"lazy": pick.one_of("lazy", True, False)}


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


def other_corrections(adam: Callable[..., Any], *, is_raw: bool) -> dict[str, Callable[..., Any]]:
    def at_step(change: Callable[[int], int]) -> Callable[..., Any]:
        return lambda *inputs, step, **attrs: adam(*inputs, step=change(step), **attrs)

    def other_form(*inputs: Any, epsilon: Any, **attrs: Any) -> Any:
        root = np.sqrt(1 - attrs["beta2"] ** attrs["step"])
        return adam(*inputs, epsilon=epsilon * root if is_raw else epsilon / root, **attrs)

    return {
        _HAT if is_raw else "the raw form, with epsilon beside the uncorrected root": other_form,
        "the bias correction of the next step": at_step(lambda step: step + 1),
        "the bias correction of the step before": at_step(lambda step: step - 1),
        "no bias correction": at_step(lambda step: 2**23),
    }


def _raw_in_hat_form(*inputs: Any, epsilon: Any, **attrs: Any) -> Any:
    *leading, epsilon_tensor, skip_update = inputs
    beta2_pow, given = leading[6], epsilon if epsilon_tensor is None else epsilon_tensor
    changed = [*leading, given * np.sqrt(1 - beta2_pow), skip_update]
    return reference.adam_raw(*changed, **attrs)


def nan_without_decay(param: Any, *others: Any, weight_decay: float, **attrs: Any) -> dict[str, Any]:
    """A decay of 0 may be skipped, as in PyTorch, or multiplied in, which carries a NaN into the state."""
    return {"param": np.isnan(param) & (weight_decay == 0)}


def _coupled_decay(param: Any, grad: Any, *moments: Any, weight_decay: Any, **attrs: Any) -> Any:
    return reference.adam(param, grad + weight_decay * param, *moments, **attrs)


_HAT = "the hat form, with epsilon beside the corrected root"
step_op = partial(
    Op,
    differentiable=(),
    # Interpolating a moment, m + (1 − β)(g − m), or skipping a decay of 0, changes what an infinity gives.
    unspecified=INFINITIES,
    invalid={"a gradient of another shape": {"grad": (3, 4)}},
    models={
        "ResNet-50, a convolution": shaped("param", 256, 256, 3, 3),
        "GPT-2, feed-forward": shaped("param", 768, 3072),
        "Llama, a norm's scale": shaped("param", 4096),
    },
)
_adam_step = partial(
    step_op,
    outputs=_STATE,
    updated=_STATE,
    domains={"moment2": (0, math.inf)},
    interpolation_weights=_HYPER[:2],
)

OPS = (
    step_op(reference.sgd, _sgd, outputs=("param",), updated=("param",)),
    step_op(
        reference.momentum,
        _momentum,
        outputs=("param", "velocity"),
        updated=("param", "velocity"),
        unspecified_where=nan_without_decay,
        lookalikes={
            "Nesterov's step": lambda *inputs, nesterov, **attrs: reference.momentum(
                *inputs, nesterov=True, **attrs
            ),
            "a step without Nesterov's term": lambda *inputs, nesterov, **attrs: reference.momentum(
                *inputs, **attrs
            ),
        },
    ),
    _adam_step(
        reference.adam,
        _adam,
        also_right_if_loose=(_regrouped_adam.adam,),
        lookalikes=other_corrections(reference.adam, is_raw=False),
    ),
    _adam_step(
        reference.adamw,
        lambda pick: _adam(pick) | _decay(pick),
        also_right_if_loose=(_regrouped_adam.adamw, _regrouped_adam.adamw_in_one_update),
        lookalikes=other_corrections(reference.adamw, is_raw=False)
        | {"decay added to the gradient": _coupled_decay},
    ),
    _adam_step(
        reference.sparse_adam,
        _sparse_adam,
        roles={"rows": "index"},
        also_right_if_loose=(_regrouped_adam.sparse_adam,),
        lookalikes=other_corrections(reference.sparse_adam, is_raw=True),
        invalid={"a row equal to the number of rows": {"rows": ending_in(7, 6)}},
        models={"GPT-2, positions": {"listed rows": 512, "rows": 1024, "width": 768}},
    ),
    _adam_step(
        reference.adam_raw,
        _adam_raw,
        outputs=_STATE + _POWERS,
        updated=_STATE + _POWERS,
        interpolation_weights=("beta1", "beta2", "beta1_tensor", "beta2_tensor"),
        roles=dict.fromkeys(("lr", *_POWERS, *(f"{name}_tensor" for name in _HYPER)), "accumulator")
        | {"skip_update": "bool"},
        lookalikes={_HAT: _raw_in_hat_form},
    ),
)
