"""Holds one step of an `impl` Adam to the reference, starting from that optimizer's own previous state."""

import math
from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from opproof import reference
from opproof.harness import check_result
from opproof.impl import SparseRows, Tensor
from opproof.impl.optimizer import Optimizer

_POWERS = ("beta1_pow", "beta2_pow")


@dataclass(frozen=True)
class Settings:
    """What a test expects to hold for one parameter. It never reads them from the optimizer."""

    lr: float
    beta1: float = 0.9
    beta2: float = 0.999
    epsilon: float = 1e-8
    l1: float = 0.0
    l2: float = 0.0
    decoupled: float = 0.0
    is_raw: bool = False
    lazy: bool = False


def check_step(
    optimizer: Optimizer,
    expected: Settings | Sequence[Settings],
    *,
    clip_norm: float | None = None,
    step: Callable[[], object] | None = None,
) -> None:
    """Take a step, and judge every parameter and all its state. A `step` may make its own gradients."""
    params = optimizer.parameters
    settings = [expected] * len(params) if isinstance(expected, Settings) else expected
    before = [_state(optimizer, *each) for each in zip(params, settings, strict=True)]
    given = [_gradient(param) for param in params if param.grad is not None]
    (step or optimizer.step)()
    grads, rows = zip(*(given or map(_gradient, params)), strict=True)

    for position, (param, own, old) in enumerate(zip(params, settings, before, strict=True)):
        new = _state(optimizer, param, own)
        # Widening is exact, and lets float32 master weights be judged as float32.
        widened = [grad.astype(old[-1].dtype) for grad in grads]
        if rows[position] is None:
            formula = partial(_dense_step, position=position, signs=np.sign(old[0].astype(float)))
            check_result(formula, tuple(new[:3]), *old, *widened, clip_norm=clip_norm, **asdict(own))
        else:
            assert own.is_raw and clip_norm is None, (
                "the sparse reference has neither the hat form nor a clip"
            )
            hyper = {name: getattr(own, name) for name in ("lr", "beta1", "beta2", "epsilon", "lazy")}
            hyper["step"] = round(math.log(old[3][0], own.beta1))
            inputs = (old[0], rows[position], widened[position], *old[1:3])
            check_result(reference.sparse_adam, tuple(new[:3]), *inputs, **hyper)
        check_result(_advanced, tuple(new[3:]), *old[3:], beta1=own.beta1, beta2=own.beta2)
        np.testing.assert_array_equal(param.numpy(), new[0].astype(param.dtype))
        np.testing.assert_array_equal(_gradient(param)[0], grads[position])


def _state(optimizer: Optimizer, param: Tensor, settings: Settings) -> list[NDArray[Any]]:
    """The weight, the moments and the powers. Before the first step, they are what Adam starts from."""
    state = optimizer.state_of(param)
    if state:
        held = (
            state.get("master_weight", param),
            *(state[name] for name in ("moment1", "moment2", *_POWERS)),
        )
        return [tensor.numpy().copy() for tensor in held]
    wide = "float64" if param.dtype == "float64" else "float32"
    weight = param.numpy().astype(wide if optimizer.multi_precision else param.dtype)
    powers = (np.array([beta], wide) for beta in (settings.beta1, settings.beta2))
    return [weight, np.zeros_like(weight), np.zeros_like(weight), *powers]


def _gradient(param: Tensor) -> tuple[NDArray[Any], NDArray[Any] | None]:
    assert param.grad is not None
    if isinstance(param.grad, SparseRows):
        return param.grad.values.numpy().copy(), param.grad.rows.numpy().copy()
    return param.grad.numpy().copy(), None


def _dense_step(*arrays: Any, position: int, signs: NDArray[Any], clip_norm: Any, **hyper: Any) -> Any:
    (param, moment1, moment2, power1, power2), grads = arrays[:5], arrays[5:]
    if clip_norm is not None:
        grads = reference.clip_by_global_norm(*grads, max_norm=clip_norm)[1:]
    inputs = {"Param": param, "Moment1": moment1, "Moment2": moment2, "LearningRate": hyper["lr"]}
    inputs |= {"Beta1Pow": power1, "Beta2Pow": power2}
    epsilon = hyper["epsilon"] * (1 if hyper["is_raw"] else np.sqrt(1 - power2[0]))
    attributes = {"beta1": hyper["beta1"], "beta2": hyper["beta2"], "epsilon": epsilon}
    inputs["Grad"] = grads[position] + hyper["l1"] * signs + hyper["l2"] * param
    return reference.adamw_step(inputs, attributes | {"coeff": hyper["decoupled"], "with_decay": True})


def _advanced(power1: Any, power2: Any, *, beta1: Any, beta2: Any) -> Any:
    return power1 * beta1, power2 * beta2
