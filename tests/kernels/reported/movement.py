"""tril, pad, scatter_add and embedding_bag."""

from itertools import pairwise

import numpy as np

from .. import addressing, vision
from ..indexing import ScatterAdd
from ..skeleton import Skeleton, require
from ..variant import backward_bug, forward_bug, honest


class Tril(Skeleton):
    op = "tril"

    def forward(self, x, *, diagonal=0):
        require(x.ndim > 1, "x is no matrix")
        is_kept = np.arange(x.shape[-1]) <= np.arange(x.shape[-2])[:, None] + diagonal
        return self.store(np.where(is_kept, self.load(x), self.dropped(self.load(x), diagonal)))

    def dropped(self, x, diagonal):
        return 0


class Pad(Skeleton):
    op = "pad"

    def forward(self, x, **attrs):
        return vision.pad("plain", x, **attrs)

    def backward(self, cotangent, x, *, padding, mode, value):
        # Padding the positions themselves tells where each output came from. The filler goes to a spare cell.
        places = np.arange(x.size, dtype=np.float64).reshape(x.shape)
        sources = vision.pad("plain", places, padding=padding, mode=mode, value=x.size).astype(np.int64)
        dx = np.zeros(x.size + 1, self.accumulator)
        self.scatter(dx, sources.ravel(), self.load(cotangent).ravel())
        return (self.store(dx[:-1].reshape(x.shape)),)


class EmbeddingBag(Skeleton):
    op = "embedding_bag"

    def forward(self, weight, indices, offsets, sample_weights=None, *, mode="mean"):
        require(mode in ("sum", "mean", "max"), f"unknown mode {mode!r}")
        rows, factors = self.looked_up(weight, indices, sample_weights)
        y = np.zeros((len(offsets), weight.shape[1]), self.accumulator)
        for i, bag in self.bags(offsets, len(rows)):
            terms = rows[bag] * factors[bag]
            count = len(terms) if mode == "mean" else 1
            y[i] = terms.max(axis=0) if mode == "max" else self.total(terms.T) / count
        return self.store(y)

    def backward(self, cotangent, weight, indices, offsets, sample_weights=None, *, mode="mean"):
        rows, factors = self.looked_up(weight, indices, sample_weights)
        dy, dterms = self.load(cotangent), np.zeros_like(rows)
        for i, bag in self.bags(offsets, len(rows)):
            dterms[bag] = dy[i] * self.shares(rows[bag] * factors[bag], mode)
        dweight = np.zeros(weight.shape, self.accumulator)
        self.scatter(dweight, indices, dterms * factors)
        return self.store(dweight), None, None, self.store_like(self.total(dterms * rows), sample_weights)

    def looked_up(self, weight, indices, sample_weights):
        rows = self.load(weight)[self.load_indices(indices, len(weight))]
        factors = np.ones(len(rows)) if sample_weights is None else sample_weights
        return rows, self.load_shaped(factors, indices.shape)[:, None]

    def bags(self, offsets, count):
        edges = enumerate(pairwise([*offsets.tolist(), count]))
        return [(i, slice(start, stop)) for i, (start, stop) in edges if start < stop]

    def shares(self, terms, mode):
        if mode == "max":
            return np.arange(len(terms))[:, None] == terms.argmax(axis=0)
        return 1 / len(terms) if mode == "mean" else 1


HONEST = [honest("select", Tril), honest("with-gradient", Pad), honest("bag-by-bag", EmbeddingBag)]


class SubtractsUpperPart:
    """For a negative diagonal, x − x stands in for 0, and inf leaves NaN (pytorch/pytorch#149813)."""

    def dropped(self, x, diagonal):
        return x - x if diagonal < 0 else 0


class OneCornerPerColumn:
    """A column that is mirrored both ways misses its right corners (intel/torch-xpu-ops#2901, in review)."""

    def backward(self, cotangent, x, *, padding, mode, value):
        if mode == "reflect" and len(padding) == 4 and min(padding) >= 0:
            (left, _, top, _), (height, width) = padding, x.shape[-2:]
            rows, columns = np.indices(cotangent.shape[-2:], sparse=True)
            source = 2 * (width - 1) - (columns - left)
            is_lost = (source < width - 1) & (source > 0) & (source <= left)
            cotangent = np.where(is_lost & ((rows < top) | (rows >= top + height)), 0, self.load(cotangent))
        return super().backward(cotangent, x, padding=padding, mode=mode, value=value)


class MaxGetsMeanGradient:
    """Every mode but the sum is differentiated as the mean (flagos-ai/FlagGems#5220)."""

    def shares(self, terms, mode):
        return super().shares(terms, "sum" if mode == "sum" else "mean")


def _expanded_matrix_as_contiguous(index):
    """The path for matrices overlooks a stride of 0 in the index (flagos-ai/Torch-FL#349)."""
    return addressing.as_contiguous_if_broadcast(index) if index.ndim == 2 and index.size else index


PLANTED = [
    forward_bug("negative-diagonal-subtracts", SubtractsUpperPart, Tril),
    backward_bug("backward-one-corner-per-column", OneCornerPerColumn, Pad),
    backward_bug("backward-max-as-mean", MaxGetsMeanGradient, EmbeddingBag),
    forward_bug(
        "ignores-index-broadcast", addressing.misreads_indices(_expanded_matrix_as_contiguous), ScatterAdd
    ),
]
