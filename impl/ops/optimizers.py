"""Optimizer steps. They update their state in place, and autograd never records them."""

import math
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from ..definition import Arrays, Namespace, Op
from ..dispatch import dispatch
from ..dtypes import ACCUMULATOR, Array
from ..tensor import Tensor
from ._checks import check_epsilon, check_flag, check_float, check_integer, check_number, check_operand


class AdamScalars(NamedTuple):
    """What either form of Adam reduces to, as accumulator-typed numbers."""

    beta1: Any
    beta1_complement: Any
    beta2: Any
    beta2_complement: Any
    step_size: Any
    epsilon: Any


AdamUpdate: TypeAlias = Callable[[Array, Array, Array, Array, AdamScalars], tuple[Array, Array, Array]]
"""The elementwise part of a step, which is all that a fused kernel replaces."""


def adam(
    param: Tensor,
    grad: Tensor,
    moment1: Tensor,
    moment2: Tensor,
    *,
    step: int,
    lr: float,
    beta1: float = 0.9,
    beta2: float = 0.999,
    epsilon: float = 1e-8,
) -> tuple[Tensor, Tensor, Tensor]:
    """Step number `step` (from 1) of Adam in the paper's "hat" form. Updates and returns p, m and v.

    m ← β₁m + (1−β₁)g,  v ← β₂v + (1−β₂)g²,  p ← p − lr · m/(1−β₁ᵗ) / (√(v/(1−β₂ᵗ)) + ε)
    """
    return dispatch(
        _ADAM, param, grad, moment1, moment2, step=step, lr=lr, beta1=beta1, beta2=beta2, epsilon=epsilon
    )


def adam_raw(
    param: Tensor,
    grad: Tensor,
    moment1: Tensor,
    moment2: Tensor,
    lr: Tensor,
    beta1_pow: Tensor,
    beta2_pow: Tensor,
    beta1_tensor: Tensor | None = None,
    beta2_tensor: Tensor | None = None,
    epsilon_tensor: Tensor | None = None,
    skip_update: Tensor | None = None,
    *,
    beta1: float = 0.9,
    beta2: float = 0.999,
    epsilon: float = 1e-8,
    use_global_beta_pow: bool = False,
) -> tuple[Tensor, Tensor, Tensor, Tensor, Tensor]:
    """One step of Adam in the "raw" form. Updates and returns p, m, v and the two powers B.

    p ← p − lr · √(1−B₂)/(1−B₁) · m/(√v + ε),  B ← Bβ

    The operands from `lr` on have shape (1,) and the accumulator type; `skip_update` is bool. A β or ε given
    as a tensor replaces the attribute. Global powers are left alone, and empty tensors stand in for them.
    A skipped update returns all five as they were.
    """
    op = _ADAM_RAW_GLOBAL if use_global_beta_pow else _ADAM_RAW
    state = (param, grad, moment1, moment2)
    scalars = (lr, beta1_pow, beta2_pow, beta1_tensor, beta2_tensor, epsilon_tensor, skip_update)
    return dispatch(
        op,
        *state,
        *scalars,
        beta1=beta1,
        beta2=beta2,
        epsilon=epsilon,
        use_global_beta_pow=use_global_beta_pow,
    )


def _check_adam(*state: Tensor, step: int, lr: float, **hyper: Any) -> None:
    _check_shared(*state, **hyper)
    check_number("lr", lr)
    check_integer("step", step)
    if step < 1:
        raise ValueError(f"step counts from 1, so it cannot be {step}")


def _check_adam_raw(*operands: Tensor, use_global_beta_pow: bool, **hyper: Any) -> None:
    _check_shared(*operands[:4], **hyper)
    check_flag("use_global_beta_pow", use_global_beta_pow)
    accumulator = ACCUMULATOR[operands[0].dtype]
    for name, operand in zip(("lr", "beta1_pow", "beta2_pow"), operands[4:7], strict=True):
        check_operand(name, operand, accumulator, (1,))
    for name, operand in zip(("beta1_tensor", "beta2_tensor", "epsilon_tensor"), operands[7:10], strict=True):
        if operand is not None:
            check_operand(name, operand, accumulator, (1,))
    if operands[10] is not None:
        check_operand("skip_update", operands[10], np.dtype(bool), (1,))


def _check_shared(param: Tensor, *others: Tensor, beta1: float, beta2: float, epsilon: float) -> None:
    check_float("param", param)
    for name, operand in zip(("grad", "moment1", "moment2"), others, strict=True):
        check_operand(name, operand, param.dtype, param.shape)
    for name, beta in (("beta1", beta1), ("beta2", beta2)):
        check_number(name, beta)
        if not 0 <= beta < 1:
            raise ValueError(f"{name} must lie in [0, 1), not {beta}")
    check_epsilon(epsilon)


def _update(
    xp: Namespace, param: Array, grad: Array, moment1: Array, moment2: Array, scalars: AdamScalars
) -> tuple[Array, Array, Array]:
    moment1 = scalars.beta1 * moment1 + scalars.beta1_complement * grad
    moment2 = scalars.beta2 * moment2 + scalars.beta2_complement * grad * grad
    return param - scalars.step_size * moment1 / (xp.sqrt(moment2) + scalars.epsilon), moment1, moment2


def _scalars(param: Array, beta1: Any, beta2: Any, step_size: Any, epsilon: Any) -> AdamScalars:
    # 1 − β is taken before rounding: from a float32 0.999 it would be off by 200 ulps.
    exact = (beta1, 1 - beta1, beta2, 1 - beta2, step_size, epsilon)
    return AdamScalars(*map(ACCUMULATOR[param.dtype].type, exact))


def compute_adam(
    xp: Namespace,
    param: Array,
    grad: Array,
    moment1: Array,
    moment2: Array,
    *,
    step: int,
    lr: float,
    beta1: float,
    beta2: float,
    epsilon: float,
    update: AdamUpdate | None = None,
) -> Arrays:
    beta1, beta2 = float(beta1), float(beta2)
    root = math.sqrt(1 - beta2**step)
    scalars = _scalars(param, beta1, beta2, float(lr) * root / (1 - beta1**step), float(epsilon) * root)
    return (update or partial(_update, xp))(param, grad, moment1, moment2, scalars)


def compute_adam_raw(
    xp: Namespace,
    param: Array,
    grad: Array,
    moment1: Array,
    moment2: Array,
    lr: Array,
    beta1_pow: Array,
    beta2_pow: Array,
    beta1_tensor: Array | None,
    beta2_tensor: Array | None,
    epsilon_tensor: Array | None,
    skip_update: Array | None,
    *,
    beta1: float,
    beta2: float,
    epsilon: float,
    use_global_beta_pow: bool,
    update: AdamUpdate | None = None,
) -> Arrays:
    if skip_update is not None and skip_update[0]:
        return param, moment1, moment2, beta1_pow, beta2_pow
    beta1 = float(beta1 if beta1_tensor is None else beta1_tensor[0])
    beta2 = float(beta2 if beta2_tensor is None else beta2_tensor[0])
    epsilon = float(epsilon if epsilon_tensor is None else epsilon_tensor[0])
    power1, power2 = xp.float64(beta1_pow[0]), xp.float64(beta2_pow[0])
    scalars = _scalars(param, beta1, beta2, lr[0] * xp.sqrt(1 - power2) / (1 - power1), epsilon)
    state = (update or partial(_update, xp))(param, grad, moment1, moment2, scalars)
    if use_global_beta_pow:
        return *state, xp.empty(0, lr.dtype), xp.empty(0, lr.dtype)
    return *state, xp.array([power1 * beta1], lr.dtype), xp.array([power2 * beta2], lr.dtype)


_ADAM = Op("adam", compute_adam, _check_adam, writes=(0, 2, 3))
_ADAM_RAW = Op("adam_raw", compute_adam_raw, _check_adam_raw, unrounded=(3, 4), writes=(0, 2, 3, 5, 6))
_ADAM_RAW_GLOBAL = replace(_ADAM_RAW, writes=(0, 2, 3))
