"""How a framework's outputs may differ from ours. The reference is translated, never the kernel."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np


@dataclass(frozen=True)
class Convention:
    translate: Callable[..., Sequence[Any]]  # f(*outputs, inputs=the call's, **attrs), in NumPy
    outputs: tuple[str, ...]  # the names after translation
    in_storage_type: tuple[str, ...] = ()  # those that may come in the storage type whatever their role


def _with_rstd(y: Any, mean: Any, variance: Any, *, epsilon: Any, **unused: Any) -> tuple[Any, Any, Any]:
    return y, mean, 1 / np.sqrt(variance + epsilon)


def _with_biased_variance(
    y: Any, mean: Any, variance: Any, *, inputs: Sequence[Any], training: bool, momentum: Any, **unused: Any
) -> tuple[Any, Any, Any]:
    if not training or not math.prod(variance.shape):
        return y, mean, variance
    count = math.prod(y.shape) // math.prod(variance.shape)
    return y, mean, variance * ((count - 1) / count) + (1 - momentum) * inputs[2] / count


def _nan_without_freedom(y: Any, *, inputs: Sequence[Any], correction: int, **unused: Any) -> tuple[Any]:
    return (y if inputs[0].size > correction * y.size else np.full(y.shape, np.nan),)


RSTD = Convention(_with_rstd, ("y", "mean", "rstd"))
"""A norm returns 1/√(variance + ε) in place of the variance."""

BIASED_RUNNING_VARIANCE = Convention(_with_biased_variance, ("y", "running_mean", "running_variance"))
"""batch_norm moves its running variance towards the batch's biased one."""

NAN_WITHOUT_FREEDOM = Convention(_nan_without_freedom, ("y",))
"""var is NaN where no degree of freedom is left, and never infinite."""

NORM_IN_STORAGE_TYPE = Convention(
    lambda *outputs, **attrs: outputs, ("norm", "grad0", "grad1", "grad2"), in_storage_type=("norm",)
)
"""clip_by_global_norm may return its norm in the dtype of the gradients."""
