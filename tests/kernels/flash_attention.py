"""attention in the arithmetic of FlashAttention 2."""

import numpy as np

from . import intrinsics, rounding
from .attention import Attention
from .intrinsics import LOG2_E
from .variant import HALF, backward_bug, forward_bug, honest


class FlashAttention2(Attention):
    """Scores, the running peak and total, and every accumulator are float32. The products take half operands.

    The backward pass gets the stored output and the log-sum-exp, and recomputes the rest.
    """

    lowest_peak = -np.inf

    def forward(self, query, key, value, mask=None, *, causal=False, scale=None):
        q, k, v = self.prepared(query, key, value)
        return self.store(self.attend(*self.raw_scores(q, k, mask, causal, scale), v)[0])

    def backward(self, cotangent, query, key, value, mask=None, *, causal=False, scale=None):
        dy, (q, k, v) = self.load(cotangent), self.prepared(query, key, value)
        scores, pending = self.raw_scores(q, k, mask, causal, scale)
        y, log_sum = self.attend(scores, pending, v)
        probabilities = self.recomputed(scores, pending, log_sum)
        dscores = probabilities * (self.product(dy, v.mT) - self.total(dy * self.rounded(y))[..., None])
        narrow, factor = self.rounded(dscores), self.factor(q, scale)
        # Each tile of keys adds its share by atomics.
        dq = sum(self.product(narrow[..., part], k[:, :, part]) for part in self.tiles(k.shape[2]))
        return (
            self.store(dq * factor),
            self.store(self.total_over_sharers(self.product(narrow.mT, q) * factor, key)),
            self.store(self.total_over_sharers(self.product(self.rounded(probabilities).mT, dy), value)),
            None if mask is None or mask.dtype == bool else self.store(self.total_to(dscores, mask.shape)),
        )

    def product(self, left, right, start=0):
        return start + left @ right

    def products(self, q, k):
        return self.product(q, k.mT)

    def raw_scores(self, q, k, mask, causal, scale):
        """The scores, and the factor that they still lack. It goes into exp2, unless a bias is added."""
        if mask is not None and mask.dtype != bool:
            return self.scores(q, k, mask, causal, scale), np.float32(1)
        return self.scores(q, k, mask, causal, 1), np.float32(self.factor(q, scale))

    def tiles(self, keys):
        """Last to first. Past 8,192 keys they widen, to keep the Python loop short."""
        width = max(64, keys // 128)
        return [slice(start, start + width) for start in reversed(range(0, keys, width))]

    def attend(self, scores, pending, v):
        peak = np.full((*scores.shape[:-1], 1), self.lowest_peak / pending, np.float32)
        total, y, c = 0, 0, pending * LOG2_E
        for part in self.tiles(scores.shape[-1]):
            new_peak = np.maximum(peak, scores[..., part].max(axis=-1, keepdims=True))
            shift = self.shift(new_peak)
            weights = intrinsics.exp2_of_gap(scores[..., part], shift, c, np.exp2)
            decay = np.exp2((peak - shift) * c)
            total, peak = total * decay + self.total(weights)[..., None], new_peak
            y = self.carried(self.product(self.rounded(weights), v[:, :, part], y * decay))
        return y * np.where(total == 0, 1, 1 / total), peak * pending + np.log(total)

    def carried(self, y):
        return y

    def recomputed(self, scores, pending, log_sum):
        fused = (scores * np.float64(pending * LOG2_E) - log_sum * LOG2_E).astype(np.float32)
        is_small = np.abs(log_sum * LOG2_E) < intrinsics.FUSES_BELOW
        return np.exp2(np.where(is_small, fused, (scores * pending - log_sum) * LOG2_E))


HONEST = [honest("flash-2", FlashAttention2, dtypes=HALF)]


class ScoresInStorage:
    def products(self, q, k):
        return self.rounded(super().products(q, k))


class AccumulatorInStorage:
    def carried(self, y):
        return self.rounded(y)


class PeakStartsTooHigh:
    """A large negative number stands in for −∞."""

    lowest_peak = -5e4


PLANTED = [
    forward_bug("flash-2-scores-in-storage", ScoresInStorage, FlashAttention2, dtypes=HALF),
    forward_bug("flash-2-accumulator-in-storage", AccumulatorInStorage, FlashAttention2, dtypes=HALF),
    forward_bug("flash-2-one-percent-large", rounding.OnePercentLarge, FlashAttention2, dtypes=HALF),
    forward_bug("flash-2-very-low-scores-give-zero", PeakStartsTooHigh, FlashAttention2, dtypes=HALF),
    backward_bug("flash-2-backward-scores-in-storage", ScoresInStorage, FlashAttention2, dtypes=HALF),
    backward_bug(
        "flash-2-backward-one-percent-large", rounding.OnePercentLarge, FlashAttention2, dtypes=HALF
    ),
]
