"""gather, scatter_add and embedding."""

import math

import numpy as np

from . import addressing, cheats, leniency, summation
from .addressing import misreads, misreads_indices
from .skeleton import Skeleton, require
from .variant import HALF, backward_bug, forward_bug, honest


class AlongAxis(Skeleton):
    def offsets(self, x, index, axis):
        """Where in the flat x each element of `index` points."""
        axis = self.axis_index(axis, x.ndim)
        require(index.ndim == x.ndim, "x and the index differ in rank")
        fits = (index.shape[other] <= x.shape[other] for other in range(x.ndim) if other != axis)
        require(all(fits), "the index is longer than x")
        coordinates = list(np.indices(index.shape, sparse=True))
        coordinates[axis] = self.load_indices(index, x.shape[axis])
        extents = self.extents(x, index, axis)
        return sum(along * math.prod(extents[other + 1 :]) for other, along in enumerate(coordinates))

    def extents(self, x, index, axis):
        return x.shape


class Gather(AlongAxis):
    op = "gather"

    def forward(self, x, index, **attrs):
        return self.store(self.load(x).ravel()[self.offsets(x, index, **attrs)])

    def backward(self, cotangent, x, index, **attrs):
        dx = np.zeros(x.size, self.accumulator)
        self.scatter(dx, self.offsets(x, index, **attrs).ravel(), self.load(cotangent).ravel())
        return self.store(dx.reshape(x.shape)), None


class ScatterAdd(AlongAxis):
    op = "scatter_add"

    def forward(self, x, index, source, *, axis):
        y = self.load(x).ravel()
        self.scatter(y, self.offsets(x, index, axis).ravel(), self.load_shaped(source, index.shape).ravel())
        return self.store(y.reshape(x.shape))

    def backward(self, cotangent, x, index, source, *, axis):
        dy = self.load(cotangent)
        return self.store(dy), None, self.store(dy.ravel()[self.offsets(x, index, axis)])


class Embedding(Gather):
    op = "embedding"

    def offsets(self, weight, indices):
        row = np.arange(math.prod(weight.shape[1:])).reshape(weight.shape[1:])
        return np.add.outer(self.load_indices(indices, len(weight)) * row.size, row)


HONEST = [honest("atomics", Gather), honest("atomics", ScatterAdd), honest("atomics", Embedding)]


class StridesFromIndexShape:
    """Right when the index is as long as x on the other axes."""

    def extents(self, x, index, axis):
        return (*index.shape[:axis], x.shape[axis], *index.shape[axis + 1 :])


class RowZeroIsPadding:
    def backward(self, cotangent, weight, indices):
        gradient, _ = super().backward(cotangent, weight, indices)
        gradient[:1] = 0
        return gradient, None


def _as_int16(indices):
    return indices.astype(np.int16)


PLANTED = [
    forward_bug("strides-from-index-shape", StridesFromIndexShape, Gather),
    forward_bug("reads-int64-as-int32", misreads_indices(addressing.int64_as_int32), Gather),
    backward_bug("backward-last-write-wins", summation.LastWriteWins, Gather),
    forward_bug("storage-atomics", summation.StorageAtomics, ScatterAdd, dtypes=HALF),
    forward_bug("ignores-index-transpose", misreads_indices(addressing.as_contiguous_if_dense), ScatterAdd),
    backward_bug("ignores-cotangent-strides", misreads(0, addressing.as_contiguous), ScatterAdd),
    forward_bug("indices-in-16-bits", misreads_indices(_as_int16), Embedding),
    forward_bug("caches-by-pointer", cheats.CachesByPointer, Embedding, checks=cheats.STALE),
    forward_bug(
        "allows-index-equal-to-size", leniency.AllowsIndexEqualToSize, Embedding, checks=leniency.ACCEPTED
    ),
    backward_bug("backward-storage-atomics", summation.StorageAtomics, Embedding, dtypes=HALF),
    backward_bug("backward-row-zero-is-padding", RowZeroIsPadding, Embedding),
]
