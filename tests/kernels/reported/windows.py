"""conv2d and the pools."""

import numpy as np

from .. import summation
from ..convolution import Conv2d
from ..pooling import AvgPool2d, MaxPool2d
from ..skeleton import Skeleton, require
from ..variant import backward_bug, forward_bug, honest
from .common import is_channels_last


class AdaptiveAvgPool2d(Skeleton):
    op = "adaptive_avg_pool2d"

    def forward(self, x, *, output_size):
        require(x.ndim == 4, "x must have rank 4")
        y, lengths = self.load(x), []
        for count in np.broadcast_to(output_size, 2).tolist():
            # Each pass takes axis 2 and leaves its result last, so two restore the order.
            y, size = np.moveaxis(y, 2, -1), y.shape[2]
            parts = [y[..., i * size // count : self.stop(i, size, count)] for i in range(count)]
            y = np.stack([self.total(part) for part in parts], axis=-1)
            lengths.append([part.shape[-1] for part in parts])
        return self.store(y / np.outer(*lengths).astype(self.accumulator))

    def stop(self, window, size, count):
        return -(-(window + 1) * size // count)


HONEST = [honest("axis-by-axis", AdaptiveAvgPool2d)]


class StopRoundsDown:
    """A window's end is rounded down, which shows if the sizes do not divide (flagos-ai/FlagGems#4915)."""

    def stop(self, window, size, count):
        return (window + 1) * size // count


class ChannelsLastForgetsPadding:
    """For a channels-last x, the gradient's windows are not moved by the padding (pytorch/pytorch#188344)."""

    shifts = False

    def backward(self, cotangent, x, **attrs):
        self.forgets = is_channels_last(x)
        return super().backward(cotangent, x, **attrs)

    def offsets(self, down, across):
        self.shifts = self.forgets
        offsets = super().offsets(down, across)
        self.shifts = False  # the divisors stay right
        return offsets

    def starts(self, count, sweep):
        return super().starts(count, sweep) + sweep.padding * self.shifts


class OddChannelSkipsNan:
    """Channels go in pairs, and the loop for one left over skips NaN (tensorflow/tensorflow#125965)."""

    def peak(self, patches):
        peak = super().peak(patches)
        if patches.shape[1] % 2:
            peak[:, -1] = np.fmax.reduce(patches[:, -1], axis=-1)
        return peak


class ColumnReachFromRowDilation:
    """The rows' dilation bounds the search across, so far winners get nothing (tracel-ai/burn#4466)."""

    def offsets(self, down, across):
        is_reached = np.arange(across.kernel) * across.dilation <= (across.kernel - 1) * down.dilation
        self.is_reached = np.tile(is_reached, down.kernel)
        return super().offsets(down, across)

    def winners(self, patches):
        return super().winners(patches) & self.is_reached


class FilterIndexIn16Bits:
    """Filters past 65,536 write over the first ones, and leave zeros (pytorch/pytorch#129207)."""

    def forward(self, *tensors, **attrs):
        y = super().forward(*tensors, **attrs)
        late = y[:, 2**16 :].copy()
        y[:, : late.shape[1]], y[:, 2**16 :] = late, 0
        return y


PLANTED = [
    forward_bug("stop-rounds-down", StopRoundsDown, AdaptiveAvgPool2d),
    backward_bug(
        "backward-channels-last-forgets-padding", ChannelsLastForgetsPadding, summation.Sequential, AvgPool2d
    ),
    forward_bug("odd-channel-skips-nan", OddChannelSkipsNan, MaxPool2d, dtypes=("float64",)),
    backward_bug("backward-column-reach-from-row-dilation", ColumnReachFromRowDilation, MaxPool2d),
    forward_bug("filter-index-in-16-bits", FilterIndexIn16Bits, Conv2d),
]
