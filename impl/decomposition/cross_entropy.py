"""Labels become masks. A product with one would turn a logit of −∞ into NaN, so the loss selects instead."""

from .. import ops
from ..definition import Wanted
from ..dtypes import FLOAT64
from ..ops._axes import kept_shape
from ..tensor import Tensor
from .precision import Outputs, as_dtype, double, widened
from .primitives import indicator, masked, not_equal, one_hot


def _masks(logits: Tensor, labels: Tensor, ignore_index: int) -> tuple[int, Tensor, Tensor]:
    """The class axis, where the logits hold each label's class, and which labels count."""
    axis = 1 if logits.ndim > 1 else 0
    labelled = one_hot(labels, classes=logits.shape[axis], axis=axis, ignore_index=ignore_index)
    return axis, labelled, not_equal(labels, value=ignore_index)


def _per_label(x: Tensor, counted: Tensor) -> Tensor:
    return double(x) / indicator(counted, FLOAT64).sum()


def _cross_entropy(
    logits: Tensor, labels: Tensor, *, ignore_index: int, reduction: str, label_smoothing: float
) -> Outputs:
    axis, labelled, counted = _masks(logits, labels, ignore_index)
    log_p = ops.log_softmax(logits, axis=axis)
    losses = -masked(log_p, labelled).sum(axis=axis)
    if label_smoothing:
        losses = (1 - label_smoothing) * losses - label_smoothing * log_p.mean(axis=axis)
    losses = masked(losses, counted)
    if reduction == "none":
        return (losses,)
    # In float64, because the sum may overflow where the mean does not.
    return (_per_label(double(losses).sum(), counted) if reduction == "mean" else losses.sum(),)


def _cross_entropy_backward(
    dy: Tensor,
    logits: Tensor,
    labels: Tensor,
    *,
    wanted: Wanted,
    ignore_index: int,
    reduction: str,
    label_smoothing: float,
) -> Outputs:
    axis, labelled, counted = _masks(logits, labels, ignore_index)
    dx = ops.softmax(logits, axis=axis) - (1 - label_smoothing) * indicator(labelled, logits.dtype)
    if label_smoothing:
        dx -= label_smoothing / logits.shape[axis]
    if reduction == "mean":
        dy = as_dtype(_per_label(dy, counted), dy.dtype)
    return dx * masked(dy, counted).reshape(kept_shape(logits.shape, axis)), None


RULES = {"cross_entropy": widened(_cross_entropy), "cross_entropy_backward": widened(_cross_entropy_backward)}
