"""Adam and its variants. They update their state in place, and autograd never records them."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any, TypeAlias

import numpy as np

from ..definition import Arrays, Namespace, Op
from ..dispatch import dispatch
from ..dtypes import ACCUMULATOR, Array, widen
from ..tensor import Tensor
from ._batch import scalar_table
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
from ._rules import adam_rule, adam_scalars
from ._sums import row_totals
from .row_gradients import spread

_Rule: TypeAlias = Callable[..., Arrays]
"""`adam_rule` on one namespace: the elementwise part of a step, which is all that a fused kernel replaces."""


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
    check_beta("beta1", beta1)
    check_beta("beta2", beta2)
    check_non_negative("epsilon", epsilon)


def check_beta(name: str, beta: float) -> None:
    check_number(name, beta)
    if not 0 <= beta < 1:
        raise ValueError(f"{name} must lie in [0, 1), not {beta}")


def _scalars_at_step(
    xp: Namespace,
    param: Array,
    epsilon_form: str,
    *,
    step: int,
    lr: float,
    beta1: float,
    beta2: float,
    epsilon: float,
    weight_decay: float = 0.0,
) -> Any:
    betas = (float(beta1), float(beta2))
    powers = [beta**step for beta in betas]
    scalars = adam_scalars(np, float(lr), betas, powers, float(epsilon), epsilon_form, float(weight_decay))
    return xp.asarray(scalar_table(np, param, 1, *scalars)[0])


def compute_adam(
    xp: Namespace,
    param: Array,
    grad: Array,
    moment1: Array,
    moment2: Array,
    *,
    rule: _Rule | None = None,
    **hyper: Any,
) -> Arrays:
    scalars = _scalars_at_step(xp, param, "hat", **hyper)
    return (rule or partial(adam_rule, xp))(scalars, param, grad, moment1, moment2)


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
    rule: _Rule | None = None,
) -> Arrays:
    if skip_update is not None and skip_update[0]:
        return param, moment1, moment2, beta1_pow, beta2_pow
    beta1 = float(beta1 if beta1_tensor is None else beta1_tensor[0])
    beta2 = float(beta2 if beta2_tensor is None else beta2_tensor[0])
    epsilon = float(epsilon if epsilon_tensor is None else epsilon_tensor[0])
    rate, power1, power2 = (np.float64(scalar.item()) for scalar in (lr, beta1_pow, beta2_pow))
    scalars = adam_scalars(np, rate, (beta1, beta2), (power1, power2), epsilon, "raw")
    rounded = xp.asarray(scalar_table(np, param, 1, *scalars)[0])
    state = (rule or partial(adam_rule, xp))(rounded, param, grad, moment1, moment2)
    if use_global_beta_pow:
        return *state, xp.empty(0, lr.dtype), xp.empty(0, lr.dtype)
    return *state, xp.array([power1 * beta1], lr.dtype), xp.array([power2 * beta2], lr.dtype)


def _sparse_adam(
    xp: Namespace,
    param: Array,
    rows: Array,
    grad: Array,
    moment1: Array,
    moment2: Array,
    *,
    lazy: bool,
    **hyper: Any,
) -> Arrays:
    scalars = _scalars_at_step(xp, param, "raw", **hyper)
    rows, grad = row_totals(xp, widen(grad), rows)
    if not lazy:
        (dense,) = spread(xp, rows, grad, height=len(param))
        return adam_rule(xp, scalars, widen(param), dense, widen(moment1), widen(moment2))
    param[rows], moment1[rows], moment2[rows] = adam_rule(
        xp, scalars, widen(param[rows]), grad, widen(moment1[rows]), widen(moment2[rows])
    )
    return param, moment1, moment2


_ADAM = Op("adam", compute_adam, _check_adam, writes=(0, 2, 3))
_ADAMW = Op("adamw", compute_adam, _check_adamw, writes=(0, 2, 3))
_SPARSE_ADAM = Op("sparse_adam", _sparse_adam, _check_sparse_adam, writes=(0, 3, 4), native=True)
_ADAM_RAW = Op("adam_raw", compute_adam_raw, _check_adam_raw, unrounded=(3, 4), writes=(0, 2, 3, 5, 6))
_ADAM_RAW_GLOBAL = replace(_ADAM_RAW, writes=(0, 2, 3))
