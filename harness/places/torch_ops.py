"""The catalogue's calls, in PyTorch's words. It has no dense raw-form Adam, so adam_raw is not here."""

import math
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional
from torch.optim.adam import adam

from .backend import Kernel


def _group_norm(
    x: Tensor, scale: Tensor | None, bias: Tensor | None, *, epsilon: float, groups: int, data_layout: str
) -> tuple[Tensor, Tensor, Tensor]:
    channel_axis = 1 if data_layout == "NCHW" else -1
    x = x.movedim(channel_axis, 1)
    y = torch.group_norm(x, groups, scale, bias, epsilon)
    # Only the inner op returns the statistics, and it expects the dense operands that the outer one makes.
    with torch.no_grad():
        weights = [None if weight is None else weight.contiguous() for weight in (scale, bias)]
        dense = torch.empty_like(y).copy_(x)
        sizes = (x.shape[0], x.shape[1], math.prod(x.shape[2:]))
        _, mean, rstd = torch.native_group_norm(dense, weights[0], weights[1], *sizes, groups, epsilon)
    return y.movedim(1, channel_axis), mean, rstd


def _layer_norm(
    x: Tensor, scale: Tensor | None, bias: Tensor | None, *, epsilon: float, begin_norm_axis: int
) -> tuple[Tensor, Tensor, Tensor]:
    y, mean, rstd = torch.native_layer_norm(x, x.shape[begin_norm_axis:], scale, bias, epsilon)
    rows = x.shape[:begin_norm_axis]
    return y, mean.detach().reshape(rows), rstd.detach().reshape(rows)


def _adam(
    param: Tensor, grad: Tensor, moment1: Tensor, moment2: Tensor, *, step: int, epsilon: float, **hyper: Any
) -> tuple[Tensor, Tensor, Tensor]:
    steps_taken = torch.tensor(step - 1.0)
    options: dict[str, Any] = {"amsgrad": False, "maximize": False, "weight_decay": 0.0, "eps": epsilon}
    adam([param], [grad], [moment1], [moment2], [], [steps_taken], **options, **hyper)
    return param, moment1, moment2


KERNELS: dict[str, Kernel] = {
    "adam": _adam,
    "gelu": lambda x, *, approximate: functional.gelu(x, approximate="tanh" if approximate else "none"),
    "group_norm": _group_norm,
    "layer_norm": _layer_norm,
    "matmul": torch.matmul,
    "mean": lambda x, *, axis, keepdims: torch.mean(x, dim=axis, keepdim=keepdims),
    "relu": torch.relu,
    "relu_": torch.relu_,
    "softmax": lambda x, *, axis: torch.softmax(x, dim=axis),
    "sum": lambda x, *, axis, keepdims: torch.sum(x, dim=axis, keepdim=keepdims),
}
