"""max_pool2d and avg_pool2d."""

import numpy as np

from . import summation
from .skeleton import require
from .variant import LATE, backward_bug, forward_bug, honest
from .windows import Windowed


class Pool(Windowed):
    def pool_sweeps(self, x, kernel_size, stride=None, padding=0, dilation=1, ceil_mode=False):
        sweeps = self.sweeps(
            x, kernel_size, kernel_size if stride is None else stride, padding, dilation, ceil_mode
        )
        require(
            all(2 * sweep.padding <= sweep.kernel for sweep in sweeps), "the padding exceeds half a window"
        )
        return sweeps


class MaxPool2d(Pool):
    op = "max_pool2d"
    fill = -np.inf

    def forward(self, x, **geometry):
        offsets = self.offsets(*self.pool_sweeps(x, **geometry))
        return self.store(self.peak(self.planes(x, self.fill)[..., offsets]))

    def backward(self, cotangent, x, **geometry):
        offsets = self.offsets(*self.pool_sweeps(x, **geometry))
        winners = self.winners(self.planes(x, self.fill)[..., offsets])
        return (self.input_gradient(x, offsets, np.where(winners, self.load(cotangent)[..., None], 0)),)

    def peak(self, patches):
        return patches.max(axis=-1)

    def winners(self, patches):
        return np.arange(patches.shape[-1]) == patches.argmax(axis=-1, keepdims=True)


class AvgPool2d(Pool):
    op = "avg_pool2d"

    def forward(self, x, *, count_include_pad=True, **geometry):
        sweeps = self.pool_sweeps(x, **geometry)
        totals = self.total(self.planes(x, 0)[..., self.offsets(*sweeps)])
        return self.store(totals / self.divisors(sweeps, count_include_pad))

    def backward(self, cotangent, x, *, count_include_pad=True, **geometry):
        sweeps = self.pool_sweeps(x, **geometry)
        shares = self.load(cotangent) / self.divisors(sweeps, count_include_pad)
        return (self.input_gradient(x, self.offsets(*sweeps), shares[..., None]),)

    def divisors(self, sweeps, count_include_pad):
        extents = (self.extents(sweep, sweep.padding if count_include_pad else 0) for sweep in sweeps)
        return np.outer(*extents).astype(self.accumulator)

    def extents(self, sweep, margin):
        starts = self.positions(sweep)[:, 0]
        return np.minimum(starts + sweep.kernel, sweep.size + margin) - np.maximum(starts, -margin)


HONEST = [honest("ties-to-first", MaxPool2d), honest("sequential", summation.Sequential, AvgPool2d)]


class PadsWithZero:
    fill = 0


class KeepsWindowPastInput:
    def starts_past_input(self, window, sweep):
        return False


class EveryTieWins:
    def winners(self, patches):
        return patches == self.peak(patches)[..., None]


class DivisorCountsOverhang:
    def extents(self, sweep, margin):
        extents = super().extents(sweep, margin)
        return np.full_like(extents, sweep.kernel) if margin == sweep.padding else extents


class DivisorReadsTopPadding:
    def divisors(self, sweeps, count_include_pad):
        self.top = sweeps[0].padding if count_include_pad else 0
        return super().divisors(sweeps, count_include_pad)

    def extents(self, sweep, margin):
        return super().extents(sweep, self.top)


class WinnerIn8Bits:
    def winners(self, patches):
        return np.arange(patches.shape[-1]) == patches.argmax(axis=-1, keepdims=True) % 256


class StrideIn8Bits:
    def starts(self, count, sweep):
        return super().starts(count, sweep._replace(stride=sweep.stride % 256))


PLANTED = [
    forward_bug("pads-with-zero", PadsWithZero, MaxPool2d),
    forward_bug("keeps-window-past-input", KeepsWindowPastInput, MaxPool2d),
    backward_bug("backward-every-tie-wins", EveryTieWins, MaxPool2d),
    forward_bug("divisor-reads-top-padding", DivisorReadsTopPadding, summation.Sequential, AvgPool2d),
    backward_bug("backward-divisor-counts-overhang", DivisorCountsOverhang, summation.Sequential, AvgPool2d),
    backward_bug("backward-winner-in-8-bits", WinnerIn8Bits, MaxPool2d, dtypes=LATE),
    forward_bug("stride-in-8-bits", StrideIn8Bits, summation.Sequential, AvgPool2d, dtypes=LATE),
]
