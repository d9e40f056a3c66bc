"""logsumexp and log_softmax."""

import numpy as np

from . import intrinsics, summation
from .rowwise import DifferentiableReduction, RowMap
from .variant import HALF, IN_FLOAT32, WIDE, backward_bug, forward_bug, honest


class LogSum:
    def peak(self, rows):
        return rows.max(axis=-1, keepdims=True, initial=-np.inf)

    def shifted(self, rows):
        return rows - self.peak(rows)

    def log_total(self, shifted):
        return np.log(self.total(np.exp(shifted)))[..., None]


class Logsumexp(LogSum, DifferentiableReduction):
    op = "logsumexp"

    def value(self, rows):
        return self.joined(self.peak(rows), self.log_total(self.shifted(rows)))

    def joined(self, peak, log_total):
        return np.where(np.isinf(peak), peak, peak + log_total)

    def slopes(self, rows):
        weights = np.exp(self.shifted(rows))
        return weights / self.total(weights)[:, None]


class LogSoftmax(LogSum, RowMap):
    op = "log_softmax"

    def value(self, rows):
        shifted = self.shifted(rows)
        return shifted - self.log_total(shifted)

    def gradient(self, dy, rows):
        return dy - np.exp(self.saved(self.value(rows))) * self.total(dy)[:, None]

    def saved(self, y):
        return y


class BackwardFromStoredOutput:
    def saved(self, y):
        return self.rounded(y)


class ApproximateExpAndLog:
    def log_total(self, shifted):
        return intrinsics.log(self.total(intrinsics.exp(shifted)))[..., None]


HONEST = [
    honest("two-pass", Logsumexp),
    honest("two-pass", LogSoftmax),
    honest("backward-from-stored-output", BackwardFromStoredOutput, LogSoftmax),
    honest("approximate-exp-and-log", ApproximateExpAndLog, LogSoftmax, dtypes=IN_FLOAT32),
]


class UnguardedInfinitePeak:
    def joined(self, peak, log_total):
        return peak + log_total


class PeakStartsAtZero:
    def peak(self, rows):
        return np.maximum(super().peak(rows), 0)


class ClampsAtMinus64:
    def shifted(self, rows):
        return np.maximum(super().shifted(rows), -64)


class LogOfSoftmax:
    def value(self, rows):
        weights = np.exp(self.shifted(rows))
        return np.log(weights / self.total(weights)[:, None])


class LosesItsShift:
    """A large peak swallows the logarithm before it is subtracted."""

    def value(self, rows):
        return rows - (self.peak(rows) + self.log_total(self.shifted(rows)))


PLANTED = [
    forward_bug("nan-on-masked-row", UnguardedInfinitePeak, Logsumexp),
    forward_bug("peak-starts-at-zero", PeakStartsAtZero, Logsumexp),
    forward_bug("wrong-at-width-513", summation.DropsLoneLastTerm, Logsumexp),
    forward_bug("clamps-at-minus-64", ClampsAtMinus64, LogSoftmax),
    forward_bug("log-of-softmax", LogOfSoftmax, LogSoftmax),
    forward_bug("loses-its-shift", LosesItsShift, LogSoftmax, dtypes=WIDE),
    backward_bug("backward-storage-accumulator", summation.StorageAccumulator, LogSoftmax, dtypes=HALF),
]
