"""MindSpore's optimizer steps, clipping and loss scaling, each as one call on given state.

Its steps update only a `Parameter`, which is a dense copy of the tensor that it is made from.
"""

import math
from functools import cache
from typing import Any

import mindspore
from mindspore import Parameter, Tensor, amp, ops

from ...places.backend import Kernel


def _sgd(param: Tensor, grad: Tensor, *, lr: float, weight_decay: float) -> Tensor:
    param, unused_velocity, is_first = map(Parameter, (param, ops.zeros_like(param), ops.ones_like(param)))
    rate, momentum = Tensor(lr, param.dtype), Tensor(0, param.dtype)
    ops.SGD(weight_decay=weight_decay)(param, grad, rate, unused_velocity, momentum, is_first)
    return param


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
    param, velocity = Parameter(param), Parameter(velocity)
    if weight_decay:
        # ApplyMomentum has no decay. SGD has, and must be told that this is not its first step.
        rate, kept, is_first = Tensor(lr, param.dtype), Tensor(momentum, param.dtype), ops.zeros_like(param)
        ops.SGD(0.0, weight_decay, nesterov)(param, grad, rate, velocity, kept, Parameter(is_first))
    else:
        ops.ApplyMomentum(nesterov)(param, velocity, lr, grad, momentum)
    return param, velocity


def _adam(
    param: Tensor,
    grad: Tensor,
    *moments: Tensor,
    step: int,
    lr: float,
    beta1: float,
    beta2: float,
    epsilon: float,
) -> tuple[Tensor, ...]:
    state = tuple(map(Parameter, (param, *moments)))
    # MindSpore has the raw form, which is the hat form with a smaller ε.
    ops.Adam()(*state, beta1**step, beta2**step, lr, beta1, beta2, epsilon * math.sqrt(1 - beta2**step), grad)
    return state


def _adamw(
    param: Tensor,
    grad: Tensor,
    *moments: Tensor,
    step: int,
    lr: float,
    beta1: float,
    beta2: float,
    epsilon: float,
    weight_decay: float,
) -> tuple[Tensor, ...]:
    state, root = tuple(map(Parameter, (param, *moments))), math.sqrt(1 - beta2**step)
    # The op leaves the bias correction to its caller, and multiplies the decay by the rate that it is given.
    factor = root / (1 - beta1**step)
    ops.AdamWeightDecay()(*state, lr * factor, beta1, beta2, epsilon * root, weight_decay / factor, grad)
    return state


def _sparse_adam(
    param: Tensor,
    rows: Tensor,
    grad: Tensor,
    *moments: Tensor,
    step: int,
    lr: float,
    beta1: float,
    beta2: float,
    epsilon: float,
    lazy: bool,
) -> tuple[Tensor, ...]:
    state, op = (
        tuple(map(Parameter, (param, *moments))),
        ops.FusedSparseLazyAdam if lazy else ops.FusedSparseAdam,
    )
    # It takes only int32 rows.
    op()(*state, beta1**step, beta2**step, lr, beta1, beta2, epsilon, grad, rows.astype(mindspore.int32))
    return state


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
    """The powers are always the caller's to advance."""
    if skip_update is not None and skip_update.item():
        raise NotImplementedError("MindSpore's Adam cannot be told to skip an update")
    state = tuple(map(Parameter, (param, moment1, moment2)))
    given = ((beta1_tensor, beta1), (beta2_tensor, beta2), (epsilon_tensor, epsilon))
    ops.Adam()(
        *state, power1, power2, lr, *(number if held is None else held for held, number in given), grad
    )
    return state


@cache
def _lasting_scaler(factor: int, window: int) -> Any:
    """It outlives the call, as in training. One built at a dead one's address may use that one's scale."""
    return amp.DynamicLossScaler(1, factor, window)


def _scaler(scale: Tensor, factor: int = 2, window: int = 1) -> Any:
    if scale.dtype != mindspore.float32:
        raise NotImplementedError("MindSpore's loss scale is float32")
    scaler = _lasting_scaler(factor, window)
    ops.assign(scaler.scale_value, Tensor(scale.item(), scale.dtype))
    return scaler


def _unscale(scale: Tensor, *grads: Tensor) -> tuple[Tensor, ...]:
    return amp.all_finite(grads).reshape(1), *_scaler(scale).unscale(grads)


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
    if decr_every_n_nan_or_inf != 1 or incr_ratio % 1 or incr_ratio * decr_ratio != 1:
        raise NotImplementedError(
            "MindSpore backs off at every overflow, by the whole factor that it grows by"
        )
    scaler = _scaler(scale, int(incr_ratio), incr_every_n_steps)
    ops.assign(scaler.counter, Tensor(good_steps.item(), mindspore.int32))
    scaler.adjust(Tensor(not found_inf.item()))
    return scaler.scale_value.reshape(1), scaler.counter.reshape(1).astype(good_steps.dtype)


KERNELS: dict[str, Kernel] = {
    "adam": _adam,
    "adam_raw": _adam_raw,
    "adamw": _adamw,
    "check_finite_and_unscale": _unscale,
    "clip_by_global_norm": lambda *grads, max_norm: ops.clip_by_global_norm(grads, max_norm),
    "momentum": _momentum,
    "sgd": _sgd,
    "sparse_adam": _sparse_adam,
    "update_loss_scaling": _update_scale,
}
