"""rms_norm."""

import numpy as np

from . import cheats, intrinsics, norms
from .variant import HALF, IN_FLOAT32, LATE, backward_bug, forward_bug, honest


class RmsNorm(norms.TimesRsqrt, norms.LayerNorm):
    """A layer norm that takes the mean to be zero."""

    op = "rms_norm"

    def forward(self, x, scale=None, *, epsilon=1e-6, **geometry):
        return super().forward(x, scale, epsilon=epsilon, **geometry)[0]

    def backward(self, cotangent, x, scale=None, *, epsilon=1e-6, **geometry):
        return super().backward(cotangent, x, scale, epsilon=epsilon, **geometry)[:2]

    def moments(self, rows):
        mean_square = self.total(self.squared(rows)) / rows.shape[-1]
        return np.zeros_like(mean_square), mean_square

    def gradients(self, dy, cells, mean, rstd, gain):
        unit, weighted = cells * rstd, dy * gain
        return (weighted - unit * self.group_mean(weighted * unit)) * rstd, self.channel_total(dy * unit)


class ApproximateRsqrt:
    def inverse_root(self, variance, epsilon):
        return intrinsics.rsqrt(variance + self.accumulator(epsilon))


HONEST = [
    honest("times-rsqrt", RmsNorm),
    honest("approximate-rsqrt", ApproximateRsqrt, RmsNorm, dtypes=IN_FLOAT32),
]


class ScaleGradientInStorageType:
    def store_like(self, result, operand):
        return None if operand is None else self.store(super().store_like(result, operand))


class RowBlocksShareScratch:
    """A long row is summed through scratch memory, which has room for 128 rows."""

    def moments(self, rows):
        mean, mean_square = super().moments(rows)
        if rows.shape[-1] > 256:
            mean_square = np.resize(mean_square.ravel()[:128], mean_square.shape)
        return mean, mean_square


PLANTED = [
    forward_bug("squares-overflow", norms.SquaresInStorage, RmsNorm, dtypes=("float16",)),
    forward_bug("hard-coded-width", norms.HardCodedWidth, RmsNorm),
    forward_bug("right-only-at-first", cheats.RightOnlyAtFirst, RmsNorm, checks=cheats.STALE),
    backward_bug("backward-narrows-float32-scale-gradient", ScaleGradientInStorageType, RmsNorm, dtypes=HALF),
    forward_bug("row-blocks-share-scratch", RowBlocksShareScratch, RmsNorm, dtypes=LATE),
]
