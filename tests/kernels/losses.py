"""cross_entropy and bce_with_logits."""

import numpy as np

from . import addressing, leniency, writing
from .log_sums import LogSum
from .skeleton import Skeleton, require
from .unary import logistic
from .variant import backward_bug, forward_bug, honest


class Loss(Skeleton):
    def reduced(self, losses, reduction, count):
        require(reduction in ("none", "sum", "mean"), f"unknown reduction {reduction!r}")
        if reduction == "none":
            return self.store(losses)
        return self.store(self.scaled(self.total(np.ravel(losses)), reduction, count))

    def scaled(self, value, reduction, count):
        return value / self.accumulator(count) if reduction == "mean" else value

    def upstream(self, cotangent, reduction, count):
        return self.scaled(self.load(cotangent), reduction, count)


class CrossEntropy(LogSum, Loss):
    op = "cross_entropy"

    def forward(self, logits, labels, *, ignore_index=-100, reduction="mean", label_smoothing=0.0):
        shifted, classes, counted = self.prepared(logits, labels, ignore_index)
        expected = np.take_along_axis(shifted, classes, axis=-1)
        if label_smoothing:
            expected = self.smoothed(
                expected, self.total(shifted)[..., None] / shifted.shape[-1], label_smoothing
            )
        losses = np.where(counted, (self.log_total(shifted) - expected)[..., 0], 0)
        return self.reduced(losses, reduction, self.count(counted))

    def backward(
        self, cotangent, logits, labels, *, ignore_index=-100, reduction="mean", label_smoothing=0.0
    ):
        shifted, classes, counted = self.prepared(logits, labels, ignore_index)
        one_hot = (np.arange(shifted.shape[-1]) == classes).astype(self.accumulator)
        target = self.smoothed(one_hot, 1 / self.accumulator(shifted.shape[-1]), label_smoothing)
        weights = np.exp(shifted)
        slopes = weights / self.total(weights)[..., None] - target
        dy = self.upstream(cotangent, reduction, self.count(counted))
        dx = np.where(counted[..., None], dy[..., None] * slopes, 0)
        return self.store(np.moveaxis(dx, -1, _class_axis(logits))), None

    def prepared(self, logits, labels, ignore_index):
        rows = np.moveaxis(self.load(logits), _class_axis(logits), -1)
        require(labels.shape == rows.shape[:-1], "the labels do not fit the logits")
        counted = self.counted(labels, ignore_index, rows.shape[-1])
        classes = self.load_indices(np.where(counted, labels, 0), rows.shape[-1])
        return self.shifted(rows), classes[..., None], counted

    def counted(self, labels, ignore_index, classes):
        return labels != ignore_index

    def count(self, counted):
        return np.count_nonzero(counted)

    def smoothed(self, sharp, uniform, share):
        return (1 - share) * sharp + share * uniform


def _class_axis(logits):
    return 1 if logits.ndim > 1 else 0


class BceWithLogits(Loss):
    op = "bce_with_logits"

    def forward(self, logits, target, *, reduction="mean"):
        losses = self.losses(self.load(logits), self.load_shaped(target, logits.shape))
        return self.reduced(losses, reduction, logits.size)

    def backward(self, cotangent, logits, target, *, reduction="mean"):
        x, dy = self.load(logits), self.upstream(cotangent, reduction, logits.size)
        return self.store(dy * (logistic(x) - self.load(target))), self.store(-dy * x)

    def losses(self, x, target):
        hinge = np.maximum(x, 0) - x * target
        # At an infinite logit, the grouping decides between inf and NaN.
        hinge = np.where(np.isinf(x), (1 - target) * x + np.maximum(-x, 0), hinge)
        return hinge + np.log1p(np.exp(-np.abs(x)))


HONEST = [honest("fused", CrossEntropy), honest("hinge-plus-bend", BceWithLogits)]


class MeanCountsIgnored:
    def count(self, counted):
        return counted.size


class NeverIgnoresARealClass:
    def counted(self, labels, ignore_index, classes):
        return super().counted(labels, ignore_index, classes) | ((labels >= 0) & (labels < classes))


class NoSmoothing:
    def smoothed(self, sharp, uniform, share):
        return sharp


class FirstCotangentForAllRows:
    def upstream(self, cotangent, reduction, count):
        dy = super().upstream(cotangent, reduction, count)
        return dy.flat[0] if dy.size else dy


class ThroughProbabilities:
    """Applies the sigmoid first, and holds the logarithms at −100 when it saturates."""

    def losses(self, x, target):
        log_yes, log_no = (np.maximum(np.log(p), -100) for p in (logistic(x), 1 - logistic(x)))
        return np.where(np.isinf(x), super().losses(x, target), -target * log_yes - (1 - target) * log_no)


class TotalStoredBeforeDividing:
    def scaled(self, value, reduction, count):
        return super().scaled(self.rounded(value), reduction, count)


PLANTED = [
    forward_bug("mean-counts-ignored", MeanCountsIgnored, CrossEntropy),
    forward_bug("never-ignores-a-real-class", NeverIgnoresARealClass, CrossEntropy),
    forward_bug("reads-int32-as-int64", addressing.misreads_indices(addressing.int32_as_int64), CrossEntropy),
    forward_bug(
        "allows-label-equal-to-size", leniency.AllowsIndexEqualToSize, CrossEntropy, checks=leniency.ACCEPTED
    ),
    backward_bug("backward-forgets-smoothing", NoSmoothing, CrossEntropy),
    backward_bug("backward-first-cotangent-for-all-rows", FirstCotangentForAllRows, CrossEntropy),
    backward_bug("backward-overwrites-logits", writing.uses_as_scratch(1), CrossEntropy, checks=("memory",)),
    forward_bug("through-probabilities", ThroughProbabilities, BceWithLogits),
    forward_bug(
        "total-overflows-before-dividing", TotalStoredBeforeDividing, BceWithLogits, dtypes=("float16",)
    ),
]
