"""sum and mean."""

import math

import numpy as np

from . import addressing, cheats, rounding, summation, writing
from .addressing import misreads
from .rowwise import reduced_axes
from .skeleton import Skeleton
from .variant import EIGHT_BIT_EXPONENT, HALF, backward_bug, forward_bug, honest


class Sum(Skeleton):
    op = "sum"

    def forward(self, x, *, axis=None, keepdims=False):
        axes = self.axes(x, axis)
        result = self.store(self.scaled(self.total_over(self.load(x), axes), self.count(x, axes)))
        return np.expand_dims(result, axes) if keepdims else result

    def backward(self, cotangent, x, *, axis=None, keepdims=False):
        axes = self.axes(x, axis)
        share = self.scaled(self.load(cotangent), self.count(x, axes))
        return (self.store(self.spread(share if keepdims else np.expand_dims(share, axes), x.shape)),)

    def axes(self, x, axis):
        return reduced_axes(self, x, axis)

    def count(self, x, axes):
        return self.accumulator(math.prod(x.shape[index] for index in axes))

    def scaled(self, value, count):
        return value

    def spread(self, share, shape):
        return np.broadcast_to(share, shape)


class Mean(Sum):
    op = "mean"

    def scaled(self, value, count):
        return value / count


class TimesReciprocal(Mean):
    def scaled(self, value, count):
        return value * (1 / count)


HONEST = [
    honest("pairwise", Sum),
    honest("sequential", summation.Sequential, Sum),
    honest("reversed", summation.Reversed, Sum),
    honest("8-lanes", summation.EightLanes, Sum),
    honest("32-lanes", summation.ThirtyTwoLanes, Sum),
    honest("atomic-order", summation.AtomicOrder, Sum),
    honest("flush-to-zero", rounding.FlushToZero, Sum, dtypes=EIGHT_BIT_EXPONENT),
    honest("into-out", writing.FillsOut, Sum),
    honest("pairwise", Mean),
    honest("8-lanes", summation.EightLanes, Mean),
    honest("sequential-times-reciprocal", summation.Sequential, TimesReciprocal),
]


class SkipsNan:
    def total(self, terms):
        return super().total(np.where(np.isnan(terms), 0, terms))


class KahanWithoutInfGuard:
    """The compensation for the last term is inf − inf whenever the total is infinite."""

    def total(self, terms):
        head, last = super().total(terms[..., :-1]), super().total(terms[..., -1:])
        total = head + last
        return total - ((total - head) - last)


class ReadsPastTheEnd(Sum):
    """The loop over a whole contiguous tensor runs to i <= n."""

    def forward(self, x, **attrs):
        result = super().forward(x, **attrs)
        if result.size == 1 and x.size and x.flags.c_contiguous:
            return self.store(self.load(result) + self.load(addressing.past_the_end(x))[0])
        return result


class MasksByMultiplying(Sum):
    """Loads the element past an odd-sized input and multiplies it by 0, which hides all but NaN and inf."""

    def load(self, operand):
        values = super().load(operand)
        if operand.size % 2:
            values.flat[-1] += 0 * super().load(addressing.past_the_end(operand))[0]
        return values


class KeepdimsLostOnFullReduction(Sum):
    def forward(self, x, *, axis=None, keepdims=False):
        return super().forward(x, axis=axis, keepdims=keepdims and axis is not None)


class AxisZeroMeansAll(Sum):
    def axes(self, x, axis):
        return super().axes(x, axis or None)


class ReturnsAccumulator:
    def store(self, result):
        return np.array(result)


class FirstCotangentEverywhere:
    def spread(self, share, shape):
        return np.full(shape, share.flat[0] if share.size else 0)


class CountInStorage:
    def count(self, x, axes):
        return self.rounded(super().count(x, axes))


class TotalStoredBeforeDividing:
    def scaled(self, value, count):
        return self.rounded(value) / count


class CountsPadding:
    def count(self, x, axes):
        count = super().count(x, axes)
        return np.ceil(count / 8) * 8 if count > 128 else count


class CountAtLeastOne:
    def count(self, x, axes):
        return np.maximum(super().count(x, axes), 1)


class CountsOneAxis:
    def count(self, x, axes):
        return super().count(x, axes[-1:])


class GridCoversAMillionTerms:
    """1,024 blocks of 1,024 threads, with no loop."""

    def total(self, terms):
        return super().total(terms[..., : 2**20])


class OuterAxisCoversAMillionTerms:
    def total_over(self, terms, axes):
        return super().total_over(terms[: 2**20] if tuple(axes) == (0,) and terms.ndim > 1 else terms, axes)


PLANTED = [
    forward_bug("storage-accumulator", summation.StorageAccumulator, Sum, dtypes=HALF),
    forward_bug("float32-accumulator", summation.Float32Accumulator, Sum, dtypes=("float64",)),
    forward_bug("partials-in-storage", summation.PartialsInStorage, Sum, dtypes=HALF),
    forward_bug("drops-tail", summation.DropsTail, summation.ThirtyTwoLanes, Sum),
    forward_bug("stops-at-4096", summation.StopsAt4096, Sum),
    forward_bug("loses-an-update", summation.LosesAnUpdate, Sum, checks=cheats.STALE),
    forward_bug("skips-nan", SkipsNan, Sum),
    forward_bug("kahan-turns-inf-into-nan", KahanWithoutInfGuard, Sum),
    forward_bug("truncates", rounding.Truncates, Sum, dtypes=HALF),
    forward_bug("ignores-transpose", misreads(0, addressing.as_contiguous_if_dense), Sum),
    forward_bug("reads-past-the-end", ReadsPastTheEnd, Sum, checks=addressing.STRAY_READ),
    forward_bug("masks-stray-read-by-multiplying", MasksByMultiplying, Sum, checks=addressing.STRAY_READ),
    forward_bug("keepdims-lost-on-full-reduction", KeepdimsLostOnFullReduction, Sum),
    forward_bug("axis-zero-means-all", AxisZeroMeansAll, Sum),
    forward_bug("returns-accumulator-dtype", ReturnsAccumulator, Sum, dtypes=HALF),
    forward_bug(
        "empty-leaves-out-unwritten",
        writing.ReturnsEarlyOnEmptyInput,
        writing.FillsOut,
        Sum,
        checks=writing.UNWRITTEN,
    ),
    backward_bug("first-cotangent-everywhere", FirstCotangentEverywhere, Sum),
    forward_bug("count-in-storage", CountInStorage, Mean, dtypes=HALF),
    forward_bug("total-overflows-before-dividing", TotalStoredBeforeDividing, Mean, dtypes=("float16",)),
    forward_bug("counts-padding", CountsPadding, Mean),
    forward_bug("overlaps-tail", summation.OverlapsTail, summation.EightLanes, Mean),
    forward_bug("empty-gives-zero", CountAtLeastOne, Mean),
    forward_bug("ignores-broadcast", misreads(0, addressing.as_contiguous_if_broadcast), Mean),
    forward_bug("caches-by-shape", cheats.CachesByShape, Mean, checks=cheats.STALE),
    forward_bug("right-only-at-first", cheats.RightOnlyAtFirst, Mean, checks=cheats.STALE),
    backward_bug("backward-counts-one-axis", CountsOneAxis, Mean),
    backward_bug("backward-count-in-storage", CountInStorage, Mean, dtypes=HALF),
    backward_bug("ignores-cotangent-strides", misreads(0, addressing.as_contiguous), Mean),
    forward_bug("grid-covers-a-million-terms", GridCoversAMillionTerms, Sum),
    forward_bug("outer-axis-covers-a-million-terms", OuterAxisCoversAMillionTerms, Sum),
]
