"""conv2d."""

import math

import numpy as np

from . import addressing, rounding
from .addressing import misreads
from .skeleton import blocks, require, runs
from .variant import HALF, LATE, WIDE, backward_bug, forward_bug, honest
from .windows import Windowed


class Conv2d(Windowed):
    """A direct convolution: the accumulator starts from the bias, and the taps are added to it in turn."""

    op = "conv2d"

    def forward(self, x, weight, bias=None, *, groups=1, **geometry):
        planes, filters, offsets = self.prepared(x, weight, groups, **geometry)
        shape = (len(x), len(weight), *offsets.shape[:2])
        start = 0 if bias is None else self.load_shaped(bias, weight.shape[:1])[:, None, None]
        y = _grouped(np.full(shape, start, self.accumulator), groups)
        for part in blocks(offsets.shape[-1], 1):
            for run in runs(filters.shape[2]):
                patches = planes[:, :, run][..., offsets[..., part]]
                y = self.merged(y, np.einsum("ngchwt,gfct->ngfhw", patches, filters[:, :, run, part]))
        return self.store(y.reshape(shape))

    def backward(self, cotangent, x, weight, bias=None, *, groups=1, **geometry):
        planes, filters, offsets = self.prepared(x, weight, groups, **geometry)
        dy = self.load(cotangent)
        terms = sum(
            np.einsum("ngfhw,gfct->ngchwt", _grouped(dy, groups)[:, :, run], filters[:, run])
            for run in runs(filters.shape[1])
        )
        by_place = [_by_place(values) for values in (_grouped(dy, groups), planes[..., offsets])]
        dweight = sum(
            np.einsum("pgf,pgct->gfct", *(values[run] for values in by_place))
            for run in runs(len(by_place[0]))
        )
        return (
            self.input_gradient(x, offsets, terms.reshape(*x.shape[:2], *offsets.shape)),
            self.store_like(dweight, weight),
            self.store_like(self.total_over(dy, (0, 2, 3)), bias),
        )

    def prepared(self, x, weight, groups, stride=1, padding=0, dilation=1):
        count, width, rows, columns = weight.shape
        require(groups > 0 and x.shape[1] == width * groups and count % groups == 0, "the groups do not fit")
        offsets = self.offsets(*self.sweeps(x, (rows, columns), stride, padding, dilation))
        filters = self.load(weight).reshape(groups, count // groups, width, rows * columns)
        return _grouped(self.planes(x, 0), groups), filters, offsets

    def merged(self, total, partial):
        return total + partial


def _grouped(values, groups):
    return values.reshape(len(values), groups, values.shape[1] // groups, *values.shape[2:])


def _by_place(values):
    """With the samples, rows and columns merged into the first axis."""
    moved = np.moveaxis(values, (3, 4), (1, 2))
    return moved.reshape(math.prod(moved.shape[:3]), *moved.shape[3:])


HONEST = [honest("direct-from-bias", Conv2d)]


class AccumulatesInOutput:
    def merged(self, total, partial):
        return self.rounded(total + partial)


class LeftPaddingFromTop:
    """The output has the right shape, but the columns start from the padding of the rows."""

    def offsets(self, down, across):
        self.top = down.padding
        return super().offsets(down, across)

    def starts(self, count, sweep):
        return super().starts(count, sweep._replace(padding=self.top))


class DilatesOnlyWithUnitStride:
    def positions(self, sweep):
        positions = super().positions(sweep)
        return positions if sweep.stride == 1 else positions[:, :1] + np.arange(sweep.kernel)


class FilterSideIn8Bits:
    def positions(self, sweep):
        positions = super().positions(sweep)
        return np.where(np.arange(sweep.kernel) < sweep.kernel % 256, positions, -1)


class PaddingIn7Bits:
    def starts(self, count, sweep):
        return super().starts(count, sweep._replace(padding=sweep.padding % 128))


PLANTED = [
    forward_bug("accumulates-in-output", AccumulatesInOutput, Conv2d, dtypes=HALF),
    forward_bug("tf32-operands", rounding.LoadsTf32, Conv2d, dtypes=WIDE),
    forward_bug("left-padding-from-top", LeftPaddingFromTop, Conv2d),
    forward_bug("ignores-channels-last-weight", misreads(1, addressing.as_contiguous_if_dense), Conv2d),
    backward_bug("backward-dilates-only-with-unit-stride", DilatesOnlyWithUnitStride, Conv2d),
    forward_bug("filter-side-in-8-bits", FilterSideIn8Bits, Conv2d, dtypes=LATE),
    backward_bug("backward-padding-in-7-bits", PaddingIn7Bits, Conv2d, dtypes=LATE),
]
