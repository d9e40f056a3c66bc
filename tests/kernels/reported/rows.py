"""softmax, cumsum, normalize, cross_entropy, topk and sort."""

import numpy as np

from .. import experts
from ..losses import CrossEntropy
from ..rowwise import RowMap
from ..scans import Cumsum
from ..softmax import Softmax
from ..variant import backward_bug, computed, forward_bug, honest
from .common import function_bug


class Normalize(RowMap):
    op = "normalize"

    def launch(self, body, *operands, epsilon=1e-12, **attrs):
        self.epsilon = epsilon
        return super().launch(body, *operands, **attrs)

    def length(self, rows):
        return np.sqrt(self.total(np.square(rows, dtype=np.float64)))[:, None]

    def value(self, rows):
        return rows / np.maximum(self.length(rows), self.epsilon)

    def gradient(self, dy, rows):
        length, y = self.length(rows), self.value(rows)
        along = np.where(length < self.epsilon, 0, y * self.total(dy * y)[:, None])
        return (dy - along) / np.maximum(length, self.epsilon)


HONEST = [honest("wide-squares", Normalize)]


class MisalignedRowsLoseATerm:
    """At most odd widths from 513 to 1,021, every second row has a wrong total (pytorch/pytorch#147284)."""

    def rows(self, operand, axis):
        rows = super().rows(operand, axis)
        self.is_innermost = axis in (-1, operand.ndim - 1)
        return rows

    def normalised(self, weights, total):
        width = weights.shape[-1]
        if self.is_innermost and 512 < width < 1024 and width % 2 and width % 32 != 31:
            is_misaligned = np.arange(total.size).reshape(total.shape) % 2
            total = total - is_misaligned * weights[..., :1]
        return super().normalised(weights, total)


class GridHolds65535Rows:
    """With more rows than a grid's second axis holds, nothing is launched (PaddlePaddle/Paddle#43722)."""

    def value(self, rows):
        return np.zeros_like(rows) if len(rows) > 65535 else super().value(rows)


class DividesByZeroLength:
    """A row of zeros gives 0/0, where the slope is 1/ε (chainer/chainer#4765)."""

    def gradient(self, dy, rows):
        return np.where(self.length(rows) == 0, np.nan, super().gradient(dy, rows))


class SmoothsIgnoredRows:
    """An ignored label masks its own term, but not the smoothing term (tinygrad/tinygrad#3570)."""

    def forward(self, logits, labels, *, ignore_index=-100, reduction="mean", label_smoothing=0.0):
        shifted, _, counted = self.prepared(logits, labels, ignore_index)
        uniform = self.log_total(shifted)[..., 0] - self.total(shifted) / shifted.shape[-1]
        self.leak = np.where(counted, 0, label_smoothing * uniform) if label_smoothing else 0
        return super().forward(
            logits, labels, ignore_index=ignore_index, reduction=reduction, label_smoothing=label_smoothing
        )

    def reduced(self, losses, reduction, count):
        return super().reduced(losses + self.leak, reduction, count)


def topk_by_bits(x, *, k, axis, largest):
    """A NaN whose sign bit is set ranks lowest (tenstorrent/tt-metal#56626)."""
    wide = computed(x)
    keys = np.where(np.isnan(wide) & np.signbit(wide), -np.inf, wide)
    _, indices = experts.topk("plain", keys, k=k, axis=axis, largest=largest)
    return np.take_along_axis(x, indices, axis), indices


def sort_by_bits(x, *, axis, descending, stable):
    """−0 ranks below +0, so a stable sort reorders equal keys (NVIDIA/cub#218)."""
    wide = x.astype(np.float64)
    keys = np.where((wide == 0) & np.signbit(wide), np.nextafter(0, -1), wide)
    _, indices = experts.sort("plain", keys, axis=axis, descending=descending, stable=stable)
    return np.take_along_axis(x, indices, axis), indices


PLANTED = [
    forward_bug("misaligned-rows-lose-a-term", MisalignedRowsLoseATerm, Softmax, dtypes=("float64",)),
    forward_bug("grid-holds-65535-rows", GridHolds65535Rows, Cumsum),
    backward_bug("backward-nan-at-zero-row", DividesByZeroLength, Normalize),
    forward_bug("smooths-ignored-rows", SmoothsIgnoredRows, CrossEntropy),
    function_bug("topk", "negative-nan-is-smallest", topk_by_bits),
    function_bug("sort", "minus-zero-below-zero", sort_by_bits),
]
