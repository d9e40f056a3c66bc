"""`reduction` is "none", "sum" or "mean"."""

import numpy as np

from ._types import Array, stored
from .activations import softplus
from .exponential_sums import log_softmax
from .movement import checked_indices

__all__ = ["bce_with_logits", "cross_entropy", "kl_div", "linear_cross_entropy", "mse_loss"]


def cross_entropy(
    logits: Array,
    labels: Array,
    *,
    ignore_index: int = -100,
    reduction: str = "mean",
    label_smoothing: float = 0.0,
) -> Array:
    """The classes lie along axis 1 of `logits`, or along its only axis. `labels` has the other axes.

    A label equal to `ignore_index` has no loss, and the mean does not count it.
    """
    if not 0 <= label_smoothing <= 1:
        raise ValueError("label_smoothing must lie in [0, 1]")
    surprise = -log_softmax(np.moveaxis(logits, min(logits.ndim - 1, 1), -1))
    if labels.shape != surprise.shape[:-1]:
        raise ValueError(f"labels {labels.shape} do not fit logits {logits.shape}")
    counted = labels != ignore_index
    classes = checked_indices(np.where(counted, labels, 0), surprise.shape[-1])
    losses = np.take_along_axis(surprise, classes[..., None], axis=-1)[..., 0]
    if label_smoothing:
        losses = (1 - label_smoothing) * losses + label_smoothing * np.mean(surprise, axis=-1)
    return _reduced(np.where(counted, losses, 0), reduction, int(np.count_nonzero(counted)))


def mse_loss(x: Array, target: Array, *, reduction: str = "mean") -> Array:
    """(x − target)², for operands of one shape."""
    _require_same_shape(x, target)
    return _reduced(np.square(x - target), reduction, x.size)


def bce_with_logits(logits: Array, target: Array, *, reduction: str = "mean") -> Array:
    """−t·log σ(x) − (1 − t)·log(1 − σ(x)), for operands of one shape and targets t in [0, 1]."""
    _require_same_shape(logits, target)
    return _reduced(target * softplus(-logits) + (1 - target) * softplus(logits), reduction, logits.size)


def kl_div(x: Array, target: Array, *, reduction: str = "batchmean", log_target: bool = False) -> Array:
    """t·(log t − x), for log-probabilities x, and 0 where t is 0. "batchmean" divides the sum by len(x)."""
    _require_same_shape(x, target)
    if log_target:
        losses = np.exp(target) * (target - x)
    else:
        losses = np.where(target == 0, 0, target * np.log(target)) - target * x
    return np.sum(losses) / len(x) if reduction == "batchmean" else _reduced(losses, reduction, x.size)


def linear_cross_entropy(
    x: Array, weight: Array, labels: Array, *, ignore_index: int = -100, reduction: str = "mean"
) -> Array:
    """cross_entropy of the logits x·weightᵀ, for x (tokens, features) and `weight` (classes, features)."""
    return cross_entropy(stored(x @ weight.T), labels, ignore_index=ignore_index, reduction=reduction)


def _require_same_shape(x: Array, target: Array) -> None:
    if x.shape != target.shape:
        raise ValueError(f"the target has shape {target.shape}, not {x.shape}")


def _reduced(losses: Array, reduction: str, count: int) -> Array:
    if reduction not in ("none", "sum", "mean"):
        raise ValueError(f"reduction must be 'none', 'sum' or 'mean', not {reduction!r}")
    if reduction == "none":
        return losses
    return np.sum(losses) / count if reduction == "mean" else np.sum(losses)
