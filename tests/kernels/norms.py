"""group_norm and layer_norm."""

import math

import numba
import numpy as np

from . import addressing, cheats, intrinsics, rounding, summation, writing
from .addressing import misreads
from .skeleton import Skeleton, blocks, require, runs
from .variant import HALF, IN_FLOAT32, WIDE, backward_bug, forward_bug, honest


class Norm(Skeleton):
    """Works on cells of shape (samples, groups, channels per group, space).

    An op supplies `to_cells`, its inverse `from_cells`, and the shape of its statistics.
    """

    def forward(self, x, scale=None, bias=None, *, epsilon=1e-5, **geometry):
        cells = self.to_cells(self.load(x), **geometry)
        mean, variance = self.statistics(cells)
        gain, shift = self.per_channel(scale, cells, 1), self.per_channel(bias, cells, 0)
        y = self.output(cells, mean, variance, epsilon, gain, shift)
        shape = self.statistics_shape(x, **geometry)
        y = self.store(self.from_cells(y, x.shape, **geometry))
        return y, mean.reshape(shape), variance.reshape(shape)

    def backward(self, cotangent, x, scale=None, bias=None, *, epsilon=1e-5, **geometry):
        dy, cells = (self.to_cells(self.load(operand), **geometry) for operand in (cotangent, x))
        mean, variance = self.statistics(cells)
        rstd = self.inverse_root(variance, epsilon)
        dx, dscale = self.gradients(dy, cells, mean, rstd, self.per_channel(scale, cells, 1))
        return (
            self.store(self.from_cells(dx, x.shape, **geometry)),
            self.store_like(dscale, scale),
            None if bias is None else self.store_like(self.channel_total(dy), bias),
        )

    def per_channel(self, weights, cells, absent):
        shape = (*cells.shape[1:3], 1)
        return np.full(shape, absent, cells.dtype) if weights is None else self.load(weights).reshape(shape)

    def statistics(self, cells):
        return tuple(moment[..., None, None] for moment in self.moments(_group_rows(cells)))

    def moments(self, rows):
        mean = self.total(rows) / rows.shape[-1]
        return mean, self.total(self.squared(rows - mean[..., None])) / rows.shape[-1]

    def squared(self, deviation):
        return deviation * deviation

    def root(self, variance, epsilon):
        return np.sqrt(variance + self.accumulator(epsilon))

    def inverse_root(self, variance, epsilon):
        return 1 / self.root(variance, epsilon)

    def output(self, cells, mean, variance, epsilon, gain, shift):
        standard = self.intermediate(self.intermediate(cells - mean) / self.root(variance, epsilon))
        return self.intermediate(standard * gain) + shift

    def gradients(self, dy, cells, mean, rstd, gain):
        standard = self.intermediate(self.intermediate(cells - mean) * rstd)
        weighted = self.intermediate(dy * gain)
        dx = (weighted - self.group_mean(weighted) - standard * self.group_mean(weighted * standard)) * rstd
        return dx, self.channel_total(self.intermediate(dy * standard))

    def group_mean(self, cells):
        rows = _group_rows(cells)
        return self.total(rows)[..., None, None] / rows.shape[-1]

    def channel_total(self, cells):
        return self.total(_channel_rows(cells))


def channel_axis(data_layout):
    require(data_layout in ("NCHW", "NHWC"), f"unknown layout {data_layout!r}")
    return 1 if data_layout == "NCHW" else -1


def _group_rows(cells):
    samples, groups, channels, space = cells.shape
    return cells.reshape(samples, groups, channels * space)


def _channel_rows(cells):
    samples, groups, channels, space = cells.shape
    return cells.transpose(1, 2, 0, 3).reshape(groups, channels, samples * space)


class GroupNorm(Norm):
    op = "group_norm"

    def to_cells(self, x, groups, data_layout="NCHW"):
        x = np.moveaxis(x, channel_axis(data_layout), 1)
        require(groups > 0 and x.shape[1] % groups == 0, "the groups do not divide the channels")
        return x.reshape(len(x), groups, x.shape[1] // groups, math.prod(x.shape[2:]))

    def from_cells(self, cells, shape, groups, data_layout="NCHW"):
        return (np.moveaxis(cells, -1, 1) if data_layout == "NHWC" else cells).reshape(shape)

    def statistics_shape(self, x, groups, data_layout="NCHW"):
        return len(x), groups


class LayerNorm(Norm):
    op = "layer_norm"

    def to_cells(self, x, begin_norm_axis=-1):
        return x.reshape(math.prod(x.shape[:begin_norm_axis]), 1, math.prod(x.shape[begin_norm_axis:]), 1)

    def from_cells(self, cells, shape, begin_norm_axis=-1):
        return cells.reshape(shape)

    def statistics_shape(self, x, begin_norm_axis=-1):
        return x.shape[: self.axis_index(begin_norm_axis, x.ndim)]


class Welford:
    def moments(self, rows):
        mean, squares = self.sweep(rows)
        # The update turns an infinite mean into inf − inf, and leaves the mean of nothing at 0.
        mean = np.where(np.isfinite(mean) & (rows.size > 0), mean, self.total(rows) / rows.shape[-1])
        return mean, np.where(np.isfinite(mean), squares / rows.shape[-1], np.nan)

    def sweep(self, rows):
        """Merges the moments of the parts of each row."""
        first, *others = [rows[..., part] for part in self.parts(rows.shape[-1])] or [rows]
        (mean, squares), count = self.part_moments(first), first.shape[-1]
        for chunk in others:
            chunk_mean, within = self.part_moments(chunk)
            gap, share = chunk_mean - mean, self.share(count, chunk.shape[-1])
            mean, squares = mean + gap * share, squares + within + self.between(gap, count * share)
            count += chunk.shape[-1]
        return mean, squares

    def parts(self, length):
        return runs(length)

    def part_moments(self, rows):
        mean, squares = np.zeros((2, *rows.shape[:-1]), rows.dtype)
        counts = np.arange(1, rows.shape[-1] + 1, dtype=rows.dtype)
        _welford(np.ascontiguousarray(rows), counts, mean, squares)
        return mean, squares

    def share(self, count, added):
        return added / (count + added)

    def between(self, gap, weight):
        return gap * weight * gap


@numba.njit
def _welford(rows, counts, mean, squares):
    for sample, group, index in np.ndindex(rows.shape):
        value = rows[sample, group, index]
        gap = value - mean[sample, group]
        mean[sample, group] += gap / counts[index]
        squares[sample, group] += gap * (value - mean[sample, group])


class ChunkMerged(Welford):
    def parts(self, length):
        return blocks(length, 16)

    def part_moments(self, rows):
        mean = self.total(rows) / rows.shape[-1]
        return mean, self.total(self.squared(rows - mean[..., None]))


class TimesRsqrt:
    def output(self, cells, mean, variance, epsilon, gain, shift):
        return (cells - mean) * self.inverse_root(variance, epsilon) * gain + shift


class TritonArithmetic(TimesRsqrt):
    """Every `/` is div.full, and the root is sqrt.approx."""

    def moments(self, rows):
        mean = intrinsics.divide(self.total(rows), rows.shape[-1])
        return mean, intrinsics.divide(self.total(self.squared(rows - mean[..., None])), rows.shape[-1])

    def inverse_root(self, variance, epsilon):
        return intrinsics.divide(1, intrinsics.sqrt(variance + self.accumulator(epsilon)))


class FoldedAffine:
    """y = x·a + b, with a and b worked out once per sample and channel."""

    def output(self, cells, mean, variance, epsilon, gain, shift):
        slope = gain / self.root(variance, epsilon)
        return cells * slope + (shift - mean * slope)


class FoldedBackward:
    """Needs only Σdy and Σdy·x, and never forms x̂."""

    def gradients(self, dy, cells, mean, rstd, gain):
        sum_dy, sum_dy_x = self.total(dy)[..., None], self.total(dy * cells)[..., None]
        space = dy.shape[-1]
        mean_dy, mean_dy_x = self.group_mean(sum_dy * gain) / space, self.group_mean(sum_dy_x * gain) / space
        slope = (mean_dy * mean - mean_dy_x) * rstd * rstd * rstd
        dx = dy * gain * rstd + cells * slope - (slope * mean + mean_dy * rstd)
        return dx, self.channel_total((sum_dy_x - sum_dy * mean) * rstd)


class WithoutStatistics:
    def forward(self, *tensors, **attrs):
        return super().forward(*tensors, **attrs)[0]


HONEST = [
    honest("two-pass", GroupNorm),
    honest("welford", Welford, GroupNorm),
    honest("chunk-merged", ChunkMerged, GroupNorm),
    honest("folded-affine-and-backward", FoldedAffine, FoldedBackward, GroupNorm),
    honest("sequential-rsqrt-y-only", WithoutStatistics, TimesRsqrt, summation.Sequential, GroupNorm),
    honest("two-pass", LayerNorm),
    honest("welford-rsqrt", Welford, TimesRsqrt, LayerNorm),
    honest("chunk-merged", ChunkMerged, LayerNorm),
    honest("folded-affine-and-backward", FoldedAffine, FoldedBackward, LayerNorm),
    honest("8-lanes-y-only", WithoutStatistics, summation.EightLanes, LayerNorm),
    honest("approximate-division-and-root", TritonArithmetic, LayerNorm, dtypes=IN_FLOAT32),
    honest("into-out", writing.FillsOut, LayerNorm),
    honest("unfused", rounding.Unfused, LayerNorm, dtypes=HALF, precision="loose"),
]


class OnePassVariance:
    def moments(self, rows):
        mean = self.total(rows) / rows.shape[-1]
        return mean, np.maximum(self.total(rows * rows) / rows.shape[-1] - mean * mean, 0)


class OnePassWhenChannelsLast(OnePassVariance, GroupNorm):
    """Only the path for channels-last memory has the unstable variance."""

    def forward(self, x, *weights, **attrs):
        channels_last = attrs.get("data_layout") == "NHWC" or (x.ndim > 2 and x.strides[1] < x.strides[-1])
        self.path = OnePassVariance if channels_last else GroupNorm
        return super().forward(x, *weights, **attrs)

    def moments(self, rows):
        return self.path.moments(self, rows)


class UnbiasedVariance:
    def moments(self, rows):
        mean, variance = super().moments(rows)
        return mean, variance * (rows.shape[-1] / max(rows.shape[-1] - 1, 1))


class SquaresInStorage:
    def squared(self, deviation):
        return self.rounded(deviation * deviation)


class StatisticsInStorage:
    def moments(self, rows):
        return tuple(self.rounded(moment) for moment in super().moments(rows))


class EpsilonOutsideRoot:
    def root(self, variance, epsilon):
        return np.sqrt(variance) + self.accumulator(epsilon)


class EpsilonAsFloor:
    def root(self, variance, epsilon):
        return np.sqrt(np.maximum(variance, self.accumulator(epsilon)))


class DefaultEpsilon:
    def root(self, variance, epsilon):
        return super().root(variance, 1e-5)


class ReportsVariancePlusEpsilon:
    def forward(self, *tensors, epsilon=1e-5, **geometry):
        y, mean, variance = super().forward(*tensors, epsilon=epsilon, **geometry)
        return y, mean, np.asarray(variance + self.accumulator(epsilon))


class MergeForgetsGapBetweenMeans:
    def between(self, gap, weight):
        return 0


class MergeAssumesFullChunks:
    def share(self, count, added):
        return super().share(count, max(added, 16))


class BiasNeedsScale:
    def forward(self, x, scale=None, bias=None, **attrs):
        return super().forward(x, scale, None if scale is None else bias, **attrs)


class EveryGroupUsesFirstWeights:
    def per_channel(self, weights, cells, absent):
        return super().per_channel(weights, cells, absent)[:1]


class NhwcOnlyAtRankFour(GroupNorm):
    def forward(self, x, *weights, data_layout="NCHW", **attrs):
        if data_layout == "NHWC" and x.ndim != 4:
            mistaken = x.reshape(len(x), x.shape[-1], *x.shape[1:-1])
            y, mean, variance = super().forward(mistaken, *weights, **attrs)
            return y.reshape(x.shape), mean, variance
        return super().forward(x, *weights, data_layout=data_layout, **attrs)


class InfersRowWidth(LayerNorm):
    """No width can be inferred from an empty batch."""

    def to_cells(self, x, begin_norm_axis=-1):
        return x.reshape(math.prod(x.shape[:begin_norm_axis]), 1, -1, 1)


class HardCodedWidth:
    """The statistics cover the 1,024 features of the benchmark, and no more."""

    def moments(self, rows):
        return super().moments(rows[..., :1024])


class WeightGradientsInStorage:
    def channel_total(self, cells):
        return summation.running_total(_channel_rows(cells).astype(self.storage)).astype(self.accumulator)


class WeightGradientsDropTailSamples:
    def channel_total(self, cells):
        return super().channel_total(cells[: len(cells) // 32 * 32 or None])


class WeightGradientsThroughMean:
    """The mean over an empty batch is NaN."""

    def channel_total(self, cells):
        count = _channel_rows(cells).shape[-1]
        return super().channel_total(cells) / count * count


class ScaleGradientNeverCleared:
    """Adds into a workspace that is zeroed only when it has to be reallocated."""

    workspace = np.zeros(0)

    def gradients(self, *saved):
        dx, dscale = super().gradients(*saved)
        reused = (self.workspace.shape, self.workspace.dtype) == (dscale.shape, dscale.dtype)
        self.workspace = self.workspace + dscale if reused else dscale
        return dx, self.workspace


class ConstantStatisticsWithoutScale:
    def backward(self, cotangent, x, scale=None, bias=None, **attrs):
        self.has_scale = scale is not None
        return super().backward(cotangent, x, scale, bias, **attrs)

    def group_mean(self, cells):
        return super().group_mean(cells) if self.has_scale else 0


class BiasGradientNeedsScale:
    def backward(self, cotangent, x, scale=None, bias=None, **attrs):
        dx, dscale, dbias = super().backward(cotangent, x, scale, bias, **attrs)
        return dx, dscale, np.zeros_like(dbias) if scale is None and bias is not None else dbias


class ScaleAppliedAfterProjection:
    """Right only when the scale is the same across a group."""

    def gradients(self, dy, cells, mean, rstd, gain):
        dx, dscale = super().gradients(dy, cells, mean, rstd, 1)
        return dx * gain, dscale


class StandardRecoveredFromOutput:
    """Divides the scale back out of the saved output, which is 0/0 where the scale is zero."""

    def gradients(self, dy, cells, mean, rstd, gain):
        return super().gradients(dy, (cells - mean) * gain / gain, 0, rstd, gain)


PLANTED = [
    forward_bug("one-pass-variance", OnePassVariance, GroupNorm, dtypes=WIDE),
    forward_bug("one-pass-variance-when-channels-last", OnePassWhenChannelsLast, GroupNorm, dtypes=WIDE),
    forward_bug("unbiased-variance", UnbiasedVariance, GroupNorm),
    forward_bug("storage-accumulator", summation.StorageAccumulator, GroupNorm, dtypes=HALF),
    forward_bug("epsilon-as-floor", EpsilonAsFloor, GroupNorm),
    forward_bug("ignores-epsilon-attribute", DefaultEpsilon, GroupNorm),
    forward_bug("reports-variance-plus-epsilon", ReportsVariancePlusEpsilon, GroupNorm),
    forward_bug("merge-forgets-gap-between-means", MergeForgetsGapBetweenMeans, ChunkMerged, GroupNorm),
    forward_bug("every-group-uses-first-weights", EveryGroupUsesFirstWeights, GroupNorm),
    forward_bug("nhwc-only-at-rank-4", NhwcOnlyAtRankFour, GroupNorm),
    forward_bug("ignores-channels-last-strides", misreads(0, addressing.as_contiguous_if_dense), GroupNorm),
    forward_bug("ignores-bias-strides", misreads(2, addressing.as_contiguous), GroupNorm),
    backward_bug("backward-one-pass-variance", OnePassVariance, GroupNorm, dtypes=WIDE),
    backward_bug("backward-ignores-epsilon-attribute", DefaultEpsilon, GroupNorm),
    backward_bug("backward-wrong-without-scale", ConstantStatisticsWithoutScale, GroupNorm),
    backward_bug("backward-scale-after-projection", ScaleAppliedAfterProjection, GroupNorm),
    backward_bug("backward-nan-on-empty-batch", WeightGradientsThroughMean, GroupNorm),
    backward_bug("backward-weight-gradients-in-storage", WeightGradientsInStorage, GroupNorm, dtypes=HALF),
    backward_bug("ignores-cotangent-strides", misreads(0, addressing.as_contiguous), GroupNorm),
    forward_bug("one-pass-variance", OnePassVariance, LayerNorm, dtypes=WIDE),
    forward_bug("unbiased-variance", UnbiasedVariance, WithoutStatistics, summation.EightLanes, LayerNorm),
    forward_bug("squares-overflow", SquaresInStorage, LayerNorm, dtypes=("float16",)),
    forward_bug("epsilon-outside-root", EpsilonOutsideRoot, LayerNorm),
    forward_bug("merge-assumes-full-chunks", MergeAssumesFullChunks, ChunkMerged, LayerNorm),
    forward_bug("bias-needs-scale", BiasNeedsScale, LayerNorm),
    forward_bug("raises-on-empty-batch", InfersRowWidth, LayerNorm, checks=("error",)),
    forward_bug("hard-coded-width", HardCodedWidth, LayerNorm),
    forward_bug("truncates", rounding.Truncates, LayerNorm, dtypes=HALF),
    forward_bug("ignores-scale-strides", misreads(1, addressing.as_contiguous), LayerNorm),
    forward_bug("right-only-at-first", cheats.RightOnlyAtFirst, LayerNorm, checks=cheats.STALE),
    forward_bug("overwrites-input", writing.uses_as_scratch(0), LayerNorm, checks=("memory",)),
    backward_bug("backward-weight-gradients-in-storage", WeightGradientsInStorage, LayerNorm, dtypes=HALF),
    backward_bug("backward-statistics-saved-in-storage", StatisticsInStorage, LayerNorm, dtypes=HALF),
    backward_bug("backward-drops-tail-samples", WeightGradientsDropTailSamples, LayerNorm),
    backward_bug("backward-bias-gradient-needs-scale", BiasGradientNeedsScale, LayerNorm),
    backward_bug("backward-nan-at-zero-scale", StandardRecoveredFromOutput, LayerNorm),
    backward_bug(
        "backward-workspace-never-cleared",
        ScaleGradientNeverCleared,
        LayerNorm,
        checks=("gradient", "determinism"),
    ),
]
