"""PyTorch's optimizer steps, clipping and loss scaling, each as one call on given state."""

from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.optim._functional import sparse_adam
from torch.optim.adam import adam
from torch.optim.sgd import sgd

from ...places.backend import Kernel
from .training import MODE_FLAGS


def _sgd(param: Tensor, grad: Tensor, velocity: Tensor | None = None, **hyper: Any) -> tuple[Tensor, ...]:
    options: dict[str, Any] = {"momentum": 0.0, "nesterov": False, "dampening": 0.0, "maximize": False}
    sgd([param], [grad], [velocity], **options | hyper)
    return (param,) if velocity is None else (param, velocity)


def _adam(
    param: Tensor, grad: Tensor, moment1: Tensor, moment2: Tensor, *, step: int, epsilon: float, **hyper: Any
) -> tuple[Tensor, Tensor, Tensor]:
    options: dict[str, Any] = {"amsgrad": False, "maximize": False, "weight_decay": 0.0, "eps": epsilon}
    adam([param], [grad], [moment1], [moment2], [], [torch.tensor(step - 1.0)], **options | hyper)
    return param, moment1, moment2


def _sparse_adam(
    param: Tensor,
    rows: Tensor,
    grad: Tensor,
    *moments: Tensor,
    step: int,
    epsilon: float,
    lazy: bool,
    **hyper: Any,
) -> tuple[Tensor, ...]:
    if not lazy:
        raise NotImplementedError("PyTorch's sparse Adam is always lazy")
    sparse = torch.sparse_coo_tensor(rows[None], grad, param.shape, check_invariants=True)
    sparse_adam([param], [sparse], [moments[0]], [moments[1]], [step], eps=epsilon, maximize=False, **hyper)
    return param, *moments


def _clip(*grads: Tensor, max_norm: float, foreach: bool | None = None) -> tuple[Tensor, ...]:
    owners = [torch.empty_like(grad) for grad in grads]
    for owner, grad in zip(owners, grads, strict=True):
        owner.grad = grad
    return torch.nn.utils.clip_grad_norm_(owners, max_norm, foreach=foreach), *grads


def _unscale(scale: Tensor, *grads: Tensor) -> tuple[Tensor, ...]:
    _require_float32(scale)
    found_inf = torch.zeros_like(scale)
    torch._amp_foreach_non_finite_check_and_unscale_(
        list(grads), found_inf, scale.double().reciprocal().float()
    )
    return found_inf.bool(), *grads


def _update_scale(
    found_inf: Tensor, scale: Tensor, good_steps: Tensor, bad_steps: Tensor, **settings: Any
) -> tuple[Tensor, Tensor]:
    _require_float32(scale)
    up, down = settings["incr_ratio"], settings["decr_ratio"]
    if good_steps.dtype != torch.int32 or settings["decr_every_n_nan_or_inf"] != 1 or scale * down < 1:
        raise NotImplementedError("PyTorch counts in int32, backs off at every overflow, and has no floor")
    torch._amp_update_scale_(scale, good_steps, found_inf.float(), up, down, settings["incr_every_n_steps"])
    return scale, good_steps


def _require_float32(scale: Tensor) -> None:
    if scale.dtype != torch.float32:
        raise NotImplementedError("PyTorch's loss scale is always float32")


KERNELS: dict[str, Kernel] = {
    "adam": _adam,
    "adamw": partial(_adam, decoupled_weight_decay=True),
    "check_finite_and_unscale": _unscale,
    "clip_by_global_norm": _clip,
    "momentum": _sgd,
    "sgd": _sgd,
    "sparse_adam": _sparse_adam,
    "update_loss_scaling": _update_scale,
}


def in_mode(mode: str) -> dict[str, Kernel]:
    """The steps that have a kernel of their own in a mode."""
    names = ["adam", "adamw", "momentum", "sgd", *["clip_by_global_norm"] * (mode != "fused")]
    return {name: partial(KERNELS[name], **MODE_FLAGS[mode]) for name in names}
