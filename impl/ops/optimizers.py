"""Adam and its variants. They update their state in place, and autograd never records them."""

import math
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from ..definition import Arrays, Namespace, Op
from ..dispatch import dispatch
from ..dtypes import ACCUMULATOR, Array, widen
from ..tensor import Tensor
from ._checks import (
    check_alike,
    check_flag,
    check_integer,
    check_integers,
    check_non_negative,
    check_number,
    check_operand,
    check_range,
    check_rank,
)
from ._sums import row_totals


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


def adamw(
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
    weight_decay: float = 0.01,
) -> tuple[Tensor, Tensor, Tensor]:
    """`adam`, after p ← p·(1 − lr·weight_decay). The moments never see the decay."""
    hyper = {"step": step, "lr": lr, "beta1": beta1, "beta2": beta2, "epsilon": epsilon}
    return dispatch(_ADAMW, param, grad, moment1, moment2, weight_decay=weight_decay, **hyper)


def sparse_adam(
    param: Tensor,
    rows: Tensor,
    grad: Tensor,
    moment1: Tensor,
    moment2: Tensor,
    *,
    step: int,
    lr: float,
    beta1: float = 0.9,
    beta2: float = 0.999,
    epsilon: float = 1e-8,
    lazy: bool = True,
) -> tuple[Tensor, Tensor, Tensor]:
    """A step in the "raw" form, where grad[k] belongs to row `rows[k]`. Updates and returns p, m and v.

    Duplicates are summed before they are squared. If `lazy`, the other rows are neither read nor written.
    Otherwise they step with a gradient of zero.
    """
    hyper = {"step": step, "lr": lr, "beta1": beta1, "beta2": beta2, "epsilon": epsilon}
    return dispatch(_SPARSE_ADAM, param, rows, grad, moment1, moment2, lazy=lazy, **hyper)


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


def _check_adam(*state: Tensor, **hyper: Any) -> None:
    _check_state(*state)
    _check_step(**hyper)


def _check_adamw(*state: Tensor, weight_decay: float, **hyper: Any) -> None:
    _check_adam(*state, **hyper)
    check_non_negative("weight_decay", weight_decay)


def _check_sparse_adam(
    param: Tensor, rows: Tensor, grad: Tensor, moment1: Tensor, moment2: Tensor, *, lazy: bool, **hyper: Any
) -> None:
    check_alike(param=param, moment1=moment1, moment2=moment2)
    if not param.ndim:
        raise ValueError("param has rank 0, and so no rows")
    check_integers("rows", rows)
    check_rank("rows", rows, 1)
    check_operand("grad", grad, param.dtype, rows.shape + param.shape[1:])
    check_range("rows", rows.numpy(), param.shape[0])
    check_flag("lazy", lazy)
    _check_step(**hyper)


def _check_step(*, step: int, lr: float, **hyper: Any) -> None:
    _check_rates(**hyper)
    check_number("lr", lr)
    check_integer("step", step)
    if step < 1:
        raise ValueError(f"step counts from 1, so it cannot be {step}")


def _check_adam_raw(*operands: Tensor, use_global_beta_pow: bool, **hyper: Any) -> None:
    _check_state(*operands[:4])
    _check_rates(**hyper)
    check_flag("use_global_beta_pow", use_global_beta_pow)
    accumulator = ACCUMULATOR[operands[0].dtype]
    for name, operand in zip(("lr", "beta1_pow", "beta2_pow"), operands[4:7], strict=True):
        check_operand(name, operand, accumulator, (1,))
    for name, operand in zip(("beta1_tensor", "beta2_tensor", "epsilon_tensor"), operands[7:10], strict=True):
        if operand is not None:
            check_operand(name, operand, accumulator, (1,))
    if operands[10] is not None:
        check_operand("skip_update", operands[10], np.dtype(bool), (1,))


def _check_state(param: Tensor, grad: Tensor, moment1: Tensor, moment2: Tensor) -> None:
    check_alike(param=param, grad=grad, moment1=moment1, moment2=moment2)


def _check_rates(*, beta1: float, beta2: float, epsilon: float) -> None:
    for name, beta in (("beta1", beta1), ("beta2", beta2)):
        check_number(name, beta)
        if not 0 <= beta < 1:
            raise ValueError(f"{name} must lie in [0, 1), not {beta}")
    check_non_negative("epsilon", epsilon)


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


def _adamw(
    xp: Namespace,
    param: Array,
    grad: Array,
    moment1: Array,
    moment2: Array,
    *,
    weight_decay: float,
    **hyper: Any,
) -> Arrays:
    decayed = param * (1 - float(hyper["lr"]) * float(weight_decay))
    return compute_adam(xp, decayed, grad, moment1, moment2, **hyper)


def _sparse_adam(
    xp: Namespace,
    param: Array,
    rows: Array,
    grad: Array,
    moment1: Array,
    moment2: Array,
    *,
    step: int,
    lr: float,
    beta1: float,
    beta2: float,
    epsilon: float,
    lazy: bool,
) -> Arrays:
    beta1, beta2 = float(beta1), float(beta2)
    scalars = _scalars(
        param, beta1, beta2, float(lr) * math.sqrt(1 - beta2**step) / (1 - beta1**step), epsilon
    )
    rows, grad = row_totals(xp, widen(grad), rows)
    if not lazy:
        dense = xp.zeros(param.shape, grad.dtype)
        dense[rows] = grad
        return _update(xp, widen(param), dense, widen(moment1), widen(moment2), scalars)
    param[rows], moment1[rows], moment2[rows] = _update(
        xp, widen(param[rows]), grad, widen(moment1[rows]), widen(moment2[rows]), scalars
    )
    return param, moment1, moment2


_ADAM = Op("adam", compute_adam, _check_adam, writes=(0, 2, 3))
_ADAMW = Op("adamw", _adamw, _check_adamw, writes=(0, 2, 3))
_SPARSE_ADAM = Op("sparse_adam", _sparse_adam, _check_sparse_adam, writes=(0, 3, 4), native=True)
_ADAM_RAW = Op("adam_raw", compute_adam_raw, _check_adam_raw, unrounded=(3, 4), writes=(0, 2, 3, 5, 6))
_ADAM_RAW_GLOBAL = replace(_ADAM_RAW, writes=(0, 2, 3))
