"""attention."""

import math

import numpy as np

from . import addressing
from .addressing import misreads
from .skeleton import Skeleton, blocks, require
from .variant import HALF, LATE, backward_bug, forward_bug, honest


class Attention(Skeleton):
    """Flash style: one sweep over tiles of keys, and a backward pass from the stored output."""

    op = "attention"

    def forward(self, query, key, value, mask=None, *, causal=False, scale=None):
        q, k, v = self.prepared(query, key, value)
        return self.store(self.sweep(self.scores(q, k, mask, causal, scale), v)[0])

    def backward(self, cotangent, query, key, value, mask=None, *, causal=False, scale=None):
        dy, (q, k, v) = self.load(cotangent), self.prepared(query, key, value)
        scores = self.scores(q, k, mask, causal, scale)
        y, peak, total = self.sweep(scores, v)
        probabilities = np.exp(scores - peak) / total
        dprobabilities = dy @ v.mT
        dscores = probabilities * (dprobabilities - self.projection(dy, y, dprobabilities, probabilities))
        dproducts = dscores * self.factor(q, scale)
        return (
            self.store(dproducts @ k),
            self.store(self.total_over_sharers(dproducts.mT @ q, key)),
            self.store(self.total_over_sharers(probabilities.mT @ dy, value)),
            None if mask is None or mask.dtype == bool else self.store(self.total_to(dscores, mask.shape)),
        )

    def prepared(self, query, key, value):
        (batch, heads, _, features), (_, key_heads, keys, _) = query.shape, key.shape
        require(keys > 0, "there are no keys")
        require(key_heads > 0 and heads % key_heads == 0, "the key heads do not divide the query heads")
        k = self.load_shaped(key, (batch, key_heads, keys, features))
        v = self.load_shaped(value, (batch, key_heads, keys, value.shape[-1]))
        shared = self.shared_heads(heads, key_heads)
        return self.load(query), k[:, shared], v[:, shared]

    def shared_heads(self, heads, key_heads):
        return np.arange(heads) * key_heads // max(heads, 1)

    def total_over_sharers(self, gradient, operand):
        batch, heads, *matrix = operand.shape
        return self.total_over(gradient.reshape(batch, heads, gradient.shape[1] // heads, *matrix), (2,))

    def factor(self, q, scale):
        return 1 / math.sqrt(q.shape[-1]) if scale is None else scale

    def scores(self, q, k, mask, causal, scale):
        scores = self.products(q, k) * self.factor(q, scale)
        if mask is not None:
            scores += self.penalty(mask) if mask.dtype == bool else self.load(mask)
        if causal:
            scores += self.penalty(self.past(*scores.shape[2:]))
        return scores

    def products(self, q, k):
        return q @ k.mT

    def penalty(self, seen):
        return np.where(seen, self.accumulator(0), -np.inf)

    def past(self, queries, keys):
        return np.arange(keys) <= np.arange(queries)[:, None]

    def sweep(self, scores, v):
        peak = np.full((*scores.shape[:-1], 1), -np.inf, self.accumulator)
        total, y = 0, 0
        for part in blocks(scores.shape[-1], 32):
            new_peak = np.maximum(peak, scores[..., part].max(axis=-1, keepdims=True))
            shift = self.shift(new_peak)
            weights, decay = np.exp(scores[..., part] - shift), np.exp(peak - shift)
            total = total * decay + self.total(weights)[..., None]
            y, peak = y * decay + weights @ v[:, :, part], new_peak
        return y / total, peak, total

    def shift(self, peak):
        # While every key so far is masked, subtracting the peak would give NaN.
        return np.where(peak == -np.inf, 0, peak)

    def projection(self, dy, y, dprobabilities, probabilities):
        return self.total(dy * self.rounded(y))[..., None]


class Materialised(Attention):
    """A softmax over whole rows, and its own backward pass."""

    def sweep(self, scores, v):
        peak = scores.max(axis=-1, keepdims=True)
        weights = np.exp(scores - peak)
        total = self.total(weights)[..., None]
        return (weights / total) @ v, peak, total

    def projection(self, dy, y, dprobabilities, probabilities):
        return self.total(dprobabilities * probabilities)[..., None]


HONEST = [honest("flash", Attention), honest("materialised", Materialised)]


class NanQueryGivesZeroWithFewKeys:
    def forward(self, query, key, *tensors, **attrs):
        y = super().forward(query, key, *tensors, **attrs)
        if key.shape[2] < 16:
            y[np.isnan(query).any(axis=-1)] = 0
        return y


class UnguardedShift:
    def shift(self, peak):
        return peak


class CausalFromTheLastKey:
    def past(self, queries, keys):
        return np.arange(keys) <= np.arange(queries)[:, None] + max(keys - queries, 0)


class HeadsShareInRotation:
    def shared_heads(self, heads, key_heads):
        return np.arange(heads) % key_heads


class ProductsInStorage:
    def products(self, q, k):
        return self.rounded(super().products(q, k))


class FinitePenalty:
    def penalty(self, seen):
        return np.maximum(super().penalty(seen), -1e4)


class LastTileSeesItsPadding:
    """Beyond one tile of 64, the keys are padded with zeros that nothing masks."""

    def sweep(self, scores, v):
        whole, extra = (0, 0), (0, -v.shape[2] % 64 if v.shape[2] > 64 else 0)
        return super().sweep(
            np.pad(scores, (whole, whole, whole, extra)), np.pad(v, (whole, whole, extra, whole))
        )


class DefaultScale:
    def factor(self, q, scale):
        return super().factor(q, None)


class LastSharerOverwrites:
    def total_over_sharers(self, gradient, operand):
        sharers = gradient.shape[1] // operand.shape[1]
        return gradient[:, sharers - 1 :: sharers]


class LaterDiagonalTilesUnmasked:
    """Of the tiles of 256 on the diagonal, only the first is masked."""

    def past(self, queries, keys):
        past = super().past(queries, keys)
        past[256:, 256:] = True
        return past


PLANTED = [
    forward_bug("nan-query-gives-zero-with-few-keys", NanQueryGivesZeroWithFewKeys, Attention),
    forward_bug("nan-on-masked-leading-tile", UnguardedShift, Attention),
    forward_bug("causal-from-the-last-key", CausalFromTheLastKey, Attention),
    forward_bug("heads-share-in-rotation", HeadsShareInRotation, Attention),
    forward_bug("products-in-storage", ProductsInStorage, Attention, dtypes=HALF),
    forward_bug("finite-mask-penalty", FinitePenalty, Attention),
    forward_bug("last-tile-sees-its-padding", LastTileSeesItsPadding, Attention),
    forward_bug("ignores-mask-transpose", misreads(3, addressing.as_contiguous_if_dense), Attention),
    backward_bug("backward-ignores-scale", DefaultScale, Attention),
    backward_bug("backward-last-sharer-overwrites", LastSharerOverwrites, Attention),
    forward_bug("later-diagonal-tiles-unmasked", LaterDiagonalTilesUnmasked, Attention, dtypes=LATE),
]
