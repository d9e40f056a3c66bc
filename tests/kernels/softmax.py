"""softmax."""

import math

import numpy as np

from . import addressing, cheats, intrinsics, rounding, summation, writing
from .addressing import misreads
from .skeleton import Skeleton, blocks
from .variant import EIGHT_BIT_EXPONENT, HALF, IN_FLOAT32, WIDE, backward_bug, forward_bug, honest


class Softmax(Skeleton):
    op = "softmax"

    def forward(self, x, *, axis=-1):
        return self.store(np.moveaxis(self.probabilities(self.rows(x, axis)), -1, axis).reshape(x.shape))

    def backward(self, cotangent, x, *, axis=-1):
        y, dy = self.saved(self.probabilities(self.rows(x, axis))), self.rows(cotangent, axis)
        dx = y * self.intermediate(dy - self.projection(dy, y))
        return (self.store(np.moveaxis(dx, -1, axis).reshape(x.shape)),)

    def rows(self, operand, axis):
        return np.moveaxis(np.atleast_1d(self.load(operand)), axis, -1)

    def probabilities(self, rows):
        weights = self.intermediate(self.exp(self.intermediate(rows - self.peak(rows))))
        return self.intermediate(self.normalised(weights, self.total(weights)[..., None]))

    def peak(self, rows):
        return rows.max(axis=-1, keepdims=True, initial=-np.inf)

    def exp(self, shifted):
        return np.exp(shifted)

    def normalised(self, weights, total):
        return weights / total

    def saved(self, y):
        return y

    def projection(self, dy, y):
        return self.total(self.intermediate(dy * y))[..., None]


class Online(Softmax):
    """Finds the peak and the total in one sweep, rescaling the total when the peak rises."""

    def probabilities(self, rows):
        peak = np.full((*rows.shape[:-1], 1), -np.inf, rows.dtype)
        total = np.zeros_like(peak)
        for part in blocks(rows.shape[-1], 16):
            new_peak = np.maximum(peak, self.peak(rows[..., part]))
            shift = self.shift(new_peak)
            added = self.total(self.exp(rows[..., part] - shift))[..., None]
            total, peak = self.rescaled(total, peak - shift) + added, new_peak
        return self.normalised(self.exp(rows - peak), total)

    def shift(self, peak):
        # While every logit so far is masked, subtracting the peak would give NaN.
        return np.where(peak == -np.inf, 0, peak)

    def rescaled(self, total, fall):
        return total * self.exp(fall)


class ThroughExp2:
    def exp(self, shifted):
        return np.exp2(shifted * math.log2(math.e))


class TimesReciprocal:
    def normalised(self, weights, total):
        return weights * (1 / total)


class TritonArithmetic:
    def exp(self, shifted):
        return intrinsics.exp(shifted)

    def normalised(self, weights, total):
        return intrinsics.divide(weights, total)


class ShiftInsideFma(TimesReciprocal):
    def probabilities(self, rows):
        weights = intrinsics.exp2_of_gap(rows, self.peak(rows), intrinsics.LOG2_E)
        return self.normalised(weights, self.total(weights)[..., None])


class BackwardFromStoredOutput:
    def saved(self, y):
        return self.rounded(y)


HONEST = [
    honest("three-pass", Softmax),
    honest("online", Online),
    honest("exp2-32-lanes", ThroughExp2, summation.ThirtyTwoLanes, Softmax),
    honest("sequential-times-reciprocal", TimesReciprocal, summation.Sequential, Softmax),
    honest("backward-from-stored-output", BackwardFromStoredOutput, Softmax),
    honest("approximate-exp-and-division", TritonArithmetic, Softmax, dtypes=IN_FLOAT32),
    honest("shift-inside-fma", ShiftInsideFma, Softmax, dtypes=IN_FLOAT32),
    honest("flush-to-zero", rounding.FlushToZero, Softmax, dtypes=EIGHT_BIT_EXPONENT),
    honest("into-out", writing.FillsOut, Softmax),
    honest("unfused", rounding.Unfused, Softmax, dtypes=HALF, precision="loose"),
]


class Unshifted:
    def peak(self, rows):
        return 0


class PeakStartsAtZero:
    def peak(self, rows):
        return np.maximum(super().peak(rows), 0)


class OnePeakForAllRows:
    def peak(self, rows):
        return np.max(rows, initial=-np.inf, where=np.isfinite(rows))


class PeakOfFirstBlock:
    def peak(self, rows):
        return super().peak(rows[..., :128])


class PeakNeedsAnElement:
    def peak(self, rows):
        return rows.max(axis=-1, keepdims=True)


class ClampsAtMinus64:
    def exp(self, shifted):
        return np.exp(np.where(np.isinf(shifted), shifted, np.maximum(shifted, -64)))


class MaskLeaks:
    """The fast exp clamps its argument, so a masked logit keeps a little weight."""

    def exp(self, shifted):
        return np.exp(np.where(shifted == -np.inf, -80, shifted))


class EpsilonInDenominator:
    def normalised(self, weights, total):
        return weights / (total + 1e-12)


class ShortNanRowsGiveZero:
    def normalised(self, weights, total):
        return np.where(np.isnan(total) & (weights.shape[-1] < 16), 0, weights / total)


class UnguardedShift:
    def shift(self, peak):
        return peak


class NeverRescales:
    def rescaled(self, total, fall):
        return total


class FlattensFromAxis(Softmax):
    """Normalises over `axis` and every axis after it."""

    def forward(self, x, *, axis=-1):
        axis = self.axis_index(axis, max(x.ndim, 1))
        flat = x.reshape(*x.shape[:axis], math.prod(x.shape[axis:]))
        return super().forward(flat).reshape(x.shape)


class BackwardOverLastAxis(Softmax):
    def backward(self, cotangent, x, *, axis=-1):
        return super().backward(cotangent, x)


class ProjectionInStorage:
    def projection(self, dy, y):
        return summation.running_total((dy * y).astype(self.storage)).astype(self.accumulator)[..., None]


class ProjectionOfFirstRow:
    def projection(self, dy, y):
        projection = super().projection(dy, y)
        return projection.flat[0] if projection.size else projection


class ProjectionSkipsLongTail:
    def projection(self, dy, y):
        covered = y.shape[-1] // 1024 * 1024 or None
        return super().projection(dy[..., :covered], y[..., :covered])


PLANTED = [
    forward_bug("unshifted", Unshifted, Softmax),
    forward_bug("peak-starts-at-zero", PeakStartsAtZero, Softmax),
    forward_bug("one-peak-for-all-rows", OnePeakForAllRows, Softmax),
    forward_bug("peak-of-first-block", PeakOfFirstBlock, Softmax),
    forward_bug("raises-on-empty-axis", PeakNeedsAnElement, Softmax, checks=("error",)),
    forward_bug("clamps-at-minus-64", ClampsAtMinus64, Softmax, dtypes=(*WIDE, "bfloat16")),
    forward_bug("mask-leaks", MaskLeaks, Softmax, dtypes=(*WIDE, "bfloat16")),
    forward_bug("epsilon-in-denominator", EpsilonInDenominator, Softmax, dtypes=("float64",)),
    forward_bug("short-nan-rows-give-zero", ShortNanRowsGiveZero, Softmax),
    forward_bug("online-nan-on-masked-leading-block", UnguardedShift, Online),
    forward_bug("online-never-rescales", NeverRescales, Online),
    forward_bug("wrong-at-width-513", summation.DropsLoneLastTerm, Softmax),
    forward_bug("storage-accumulator", summation.StorageAccumulator, Softmax, dtypes=HALF),
    forward_bug("flattens-from-axis", FlattensFromAxis, Softmax),
    forward_bug("assumes-unit-inner-stride", misreads(0, addressing.with_unit_inner_stride), Softmax),
    forward_bug("zeroes-tiny-outputs", cheats.ZeroesTinyOutputs, Softmax),
    forward_bug("overwrites-input", writing.uses_as_scratch(0), Softmax, checks=("memory",)),
    forward_bug(
        "writes-before-out", writing.WritesBeforeTheStart, writing.FillsOut, Softmax, checks=("memory",)
    ),
    backward_bug("backward-over-last-axis", BackwardOverLastAxis, Softmax),
    backward_bug("backward-storage-accumulator", ProjectionInStorage, Softmax, dtypes=HALF),
    backward_bug("backward-projection-of-first-row", ProjectionOfFirstRow, Softmax),
    backward_bug("backward-skips-long-tail", ProjectionSkipsLongTail, Softmax),
    backward_bug("ignores-cotangent-transpose", misreads(0, addressing.as_contiguous_if_dense), Softmax),
]
