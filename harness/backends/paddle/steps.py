"""Paddle's optimizer steps, clipping and loss scaling, each as one call on given state."""

import math
import types
from typing import Any

import numpy as np
import paddle
from paddle import Tensor, _C_ops

from ...places.backend import Kernel


def selected_rows(rows: Tensor, values: Tensor, height: int) -> Tensor:
    """A sparse gradient, as the backward of an embedding makes it: its values are always a matrix."""
    if not height or 0 in values.shape[1:]:
        raise NotImplementedError("Paddle's optimizers never get a sparse gradient for an empty table")
    values = values.reshape([values.shape[0], math.prod(values.shape[1:])])
    kind = paddle.base.core.VarDesc.VarType.SELECTED_ROWS
    sparse = Tensor(values.dtype, values.shape, "sparse_gradient", kind, False)
    held = sparse.value().get_selected_rows()
    held.set_rows(rows.tolist())
    held.set_height(height)
    held.get_tensor().set(values.numpy(), paddle.CPUPlace())
    return sparse


def _scalar(value: float, param: Tensor) -> Tensor:
    """In the accumulator type. `paddle.full` would round a float64 value on its way into a program."""
    return paddle.assign(np.array([value], np.float64 if param.dtype == paddle.float64 else np.float32))


def _sgd(param: Tensor, grad: Tensor, *, lr: float, weight_decay: float) -> Tensor:
    if weight_decay:
        raise NotImplementedError("Paddle's sgd op has no weight decay; its optimizer adds that beforehand")
    return _C_ops.sgd_(param, _scalar(lr, param), grad, None, False)[0]


def _momentum(
    param: Tensor,
    grad: Tensor,
    velocity: Tensor,
    *,
    lr: float,
    momentum: float,
    nesterov: bool,
    weight_decay: float,
) -> tuple[Tensor, ...]:
    settings = (momentum, nesterov, "l2_decay" if weight_decay else "", weight_decay, False, 1.0)
    return tuple(_C_ops.momentum_(param, grad, velocity, _scalar(lr, param), None, *settings)[:2])


def _adam(
    param: Tensor,
    grad: Tensor,
    moment1: Tensor,
    moment2: Tensor,
    *,
    step: int,
    lr: float,
    beta1: float,
    beta2: float,
    epsilon: float,
    weight_decay: float | None = None,
    lazy: bool = False,
) -> tuple[Tensor, ...]:
    rate, power1, power2 = (_scalar(value, param) for value in (lr, beta1**step, beta2**step))
    operands = (param, grad, rate, moment1, moment2, None, power1, power2, None, None, beta1, beta2, epsilon)
    if weight_decay is None:
        return tuple(_C_ops.adam_(*operands, lazy, 1000, False, False, False)[:3])
    return tuple(_C_ops.adamw_(*operands, 1.0, weight_decay, True, lazy, 1000, False, False, False)[:3])


def _sparse_adam(
    param: Tensor, rows: Tensor, grad: Tensor, *moments: Tensor, **hyper: Any
) -> tuple[Tensor, ...]:
    # Paddle has the hat form, which is the raw form with a larger ε.
    hyper["epsilon"] /= math.sqrt(1 - hyper["beta2"] ** hyper["step"])
    return _adam(param, selected_rows(rows, grad, param.shape[0]), *moments, **hyper)


def _adam_raw(
    param: Tensor,
    grad: Tensor,
    moment1: Tensor,
    moment2: Tensor,
    lr: Tensor,
    power1: Tensor,
    power2: Tensor,
    beta1_tensor: Tensor | None,
    beta2_tensor: Tensor | None,
    epsilon_tensor: Tensor | None,
    skip_update: Tensor | None,
    *,
    beta1: float,
    beta2: float,
    epsilon: float,
    use_global_beta_pow: bool,
) -> tuple[Tensor, ...]:
    betas = (beta1 if beta1_tensor is None else beta1_tensor, beta2 if beta2_tensor is None else beta2_tensor)
    # Paddle has the hat form, which is the raw form with a larger ε.
    larger = (_scalar(epsilon, param) if epsilon_tensor is None else epsilon_tensor) / paddle.sqrt(1 - power2)
    state = (moment1, moment2, None, power1, power2, None, skip_update)
    new = _C_ops.adam_(
        param, grad, lr, *state, *betas, larger, False, 1000, False, use_global_beta_pow, False
    )
    # Global powers are no outputs of the step.
    return (*new[:3], *(() if use_global_beta_pow else new[4:6]))


def _clip(*grads: Tensor, max_norm: float) -> tuple[Tensor, ...]:
    """Only eager mode has clip_grad_norm_, and only a program shows the norm of ClipGradByGlobalNorm."""
    if paddle.in_dynamic_mode():
        owners = [paddle.nn.Parameter(paddle.empty(grad.shape, grad.dtype)) for grad in grads]
        for owner, grad in zip(owners, grads, strict=True):
            owner._set_grad_ivar(grad)
        return paddle.nn.utils.clip_grad_norm_(owners, max_norm), *(owner.grad for owner in owners)
    # It asks each gradient's parameter only these two things.
    owner = types.SimpleNamespace(need_clip=True, is_dist_dense_tensor_type=lambda: False)
    pairs = paddle.nn.ClipGradByGlobalNorm(max_norm)([(owner, grad) for grad in grads])
    (root,) = (
        op for op in paddle.static.default_main_program().global_block().ops if op.name() == "pd_op.sqrt"
    )
    return root.result(0).reshape([]), *(clipped for _, clipped in pairs)


def _unscale(scale: Tensor, *grads: Tensor) -> tuple[Tensor, ...]:
    unscaled, found_inf = _C_ops.check_finite_and_unscale_(list(grads), scale)
    return found_inf, *unscaled


def _update_scale(
    found_inf: Tensor,
    scale: Tensor,
    good_steps: Tensor,
    bad_steps: Tensor,
    *,
    incr_every_n_steps: int,
    decr_every_n_nan_or_inf: int,
    incr_ratio: float,
    decr_ratio: float,
) -> tuple[Tensor, ...]:
    if good_steps.dtype != paddle.int32 or bad_steps.dtype != paddle.int32:
        raise NotImplementedError("Paddle counts in int32")
    settings = (incr_every_n_steps, decr_every_n_nan_or_inf, incr_ratio, decr_ratio, False)
    # The op also zeroes gradients after an overflow, and needs at least one.
    grads = [paddle.zeros_like(scale)]
    return tuple(_C_ops.update_loss_scaling_(grads, found_inf, scale, good_steps, bad_steps, *settings)[1:])


KERNELS: dict[str, Kernel] = {
    "adam": _adam,
    "adam_raw": _adam_raw,
    "adamw": _adam,
    "check_finite_and_unscale": _unscale,
    "clip_by_global_norm": _clip,
    "momentum": _momentum,
    "sgd": _sgd,
    "sparse_adam": _sparse_adam,
    "update_loss_scaling": _update_scale,
}
