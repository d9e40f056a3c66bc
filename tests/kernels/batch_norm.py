"""batch_norm."""

import math

import numpy as np

from . import norms, writing
from .skeleton import require
from .variant import HALF, WIDE, backward_bug, forward_bug, honest


class BatchNorm(norms.TimesRsqrt, norms.Norm):
    """The whole batch is one sample, with a group for each channel."""

    op = "batch_norm"

    def forward(
        self, x, mean, variance, scale=None, bias=None, *, training, momentum=0.1, epsilon=1e-5, **layout
    ):
        cells = self.to_cells(self.load(x), **layout)
        running = used = self.running(mean, variance, cells)
        if training:
            require(cells.shape[-1] > 1, "training needs more than one value in each channel")
            used = self.statistics(cells)
            batch = used[0], self.unbiased(used[1], cells.shape[-1])
            running = [(1 - momentum) * old + momentum * new for old, new in zip(running, batch, strict=True)]
        y = self.output(cells, *used, epsilon, self.gain(scale, cells), self.per_channel(bias, cells, 0))
        return self.store(self.from_cells(y, x.shape, **layout)), *(moment.ravel() for moment in running)

    def backward(
        self,
        cotangent,
        x,
        mean,
        variance,
        scale=None,
        bias=None,
        *,
        training,
        momentum=0.1,
        epsilon=1e-5,
        **layout,
    ):
        dy, cells = (self.to_cells(self.load(operand), **layout) for operand in (cotangent, x))
        mean, variance = self.statistics(cells) if training else self.running(mean, variance, cells)
        rule = self.gradients if training else self.frozen_gradients
        dx, dscale = rule(dy, cells, mean, 1 / self.root(variance, epsilon), self.gain(scale, cells))
        dx = self.store(self.from_cells(dx, x.shape, **layout))
        return dx, None, None, self.store_like(dscale, scale), self.store_like(self.channel_total(dy), bias)

    def frozen_gradients(self, dy, cells, mean, rstd, gain):
        return dy * (gain * rstd), self.channel_total(dy * (cells - mean) * rstd)

    def running(self, mean, variance, cells):
        return [self.load_shaped(moment, cells.shape[1:2])[:, None, None] for moment in (mean, variance)]

    def gain(self, scale, cells):
        return self.per_channel(scale, cells, 1)

    def unbiased(self, variance, count):
        return variance * (count / (count - 1))

    def to_cells(self, x, data_layout="NCHW"):
        x = np.moveaxis(x, norms.channel_axis(data_layout), 0)
        return x.reshape(1, len(x), 1, math.prod(x.shape[1:]))

    def from_cells(self, cells, shape, data_layout="NCHW"):
        others, axis = list(shape), norms.channel_axis(data_layout)
        return np.moveaxis(cells.reshape(others.pop(axis), *others), 0, axis)


IN_PLACE = writing.updates_in_place(1, 2), norms.ChunkMerged, BatchNorm

HONEST = [honest("chunk-merged-in-place", *IN_PLACE)]


class BiasedRunningVariance:
    def unbiased(self, variance, count):
        return variance


class ScaleInStorage:
    def gain(self, scale, cells):
        return self.rounded(super().gain(scale, cells))


class FrozenStatisticsHaveGradients:
    def frozen_gradients(self, *saved):
        return self.gradients(*saved)


PLANTED = [
    forward_bug("one-pass-variance", norms.OnePassVariance, *IN_PLACE, dtypes=WIDE),
    forward_bug("biased-running-variance", BiasedRunningVariance, *IN_PLACE),
    forward_bug("narrows-float32-scale", ScaleInStorage, *IN_PLACE, dtypes=HALF),
    backward_bug("backward-always-training", FrozenStatisticsHaveGradients, *IN_PLACE),
]
