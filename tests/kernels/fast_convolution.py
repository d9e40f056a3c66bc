"""conv2d by Winograd's algorithm (Lavin & Gray, arXiv 1509.09308) and by FFT.

Both mix a whole tile, so an element's error follows its neighbours' sizes, and a NaN spreads.
"""

import numpy as np
import scipy.fft
from numpy.lib.stride_tricks import sliding_window_view
from numpy.polynomial.polynomial import polyfromroots

from .convolution import Conv2d
from .variant import honest


class Transformed(Conv2d):
    """Leaves the calls that its algorithm lacks to the direct kernel, and the weight's gradient too.

    An algorithm adds `correlate`, from (sample, group, channel, y, x) and (group, filter, channel, y, x).
    """

    def forward(self, x, weight, bias=None, *, groups=1, **geometry):
        if not self.applies(x, weight, groups, **geometry):
            return super().forward(x, weight, bias, groups=groups, **geometry)
        y = self.padded_correlation(x, self.filters(weight, groups), geometry.get("padding", 0))
        return self.store(y if bias is None else y + self.load_shaped(bias, weight.shape[:1])[:, None, None])

    def backward(self, cotangent, x, weight, bias=None, *, groups=1, **geometry):
        dx, *others = super().backward(cotangent, x, weight, bias, groups=groups, **geometry)
        if self.applies(x, weight, groups, **geometry):
            flipped = self.filters(weight, groups).swapaxes(1, 2)[..., ::-1, ::-1]
            whole = self.padded_correlation(cotangent, flipped, np.subtract(weight.shape[2:], 1))
            top, left = np.broadcast_to(geometry.get("padding", 0), 2)
            dx = self.store(whole[..., top : top + x.shape[2], left : left + x.shape[3]])
        return dx, *others

    def applies(self, x, weight, groups, stride=1, padding=0, dilation=1):
        self.prepared(x, weight, groups, stride, padding, dilation)  # raises on an invalid call
        return x.size and weight.size and np.max(stride) == np.max(dilation) == 1

    def filters(self, weight, groups):
        return self.load(weight).reshape(groups, -1, *weight.shape[1:])

    def padded_correlation(self, x, filters, padding):
        images = np.pad(
            self.load(x), [(0, 0), (0, 0), *((side, side) for side in np.broadcast_to(padding, 2))]
        )
        rows, columns = np.subtract(images.shape[2:], filters.shape[3:]) + 1
        y = self.correlate(images.reshape(len(x), len(filters), -1, *images.shape[2:]), filters)
        return y[..., :rows, :columns].reshape(len(x), -1, rows, columns)


class Fft(Transformed):
    def correlate(self, images, filters):
        size = [scipy.fft.next_fast_len(side, real=True) for side in images.shape[3:]]
        spectra = scipy.fft.rfft2(images, size), scipy.fft.rfft2(filters, size).conj()
        return scipy.fft.irfft2(np.einsum("ngcyx,gfcyx->ngfyx", *spectra), size)


class Winograd2x2(Transformed):
    """F(2×2, 3×3). A smaller filter is padded with zeros."""

    points = (0, 1, -1)

    def applies(self, x, weight, groups, **geometry):
        return super().applies(x, weight, groups, **geometry) and 1 < max(weight.shape[2:]) <= 3

    def correlate(self, images, filters):
        of_image, of_filter, back = (np.array(m, self.accumulator) for m in _transforms(self.points))
        step, side = back.shape
        extra = [3 - taps + -(size - taps + 1) % step for size, taps in _sides(images, filters)]
        tiles = sliding_window_view(_extended(images, extra), (side, side), (3, 4))[:, :, :, ::step, ::step]
        filters = _extended(filters, [3 - taps for taps in filters.shape[3:]])
        transformed = of_image @ tiles @ of_image.T, of_filter @ filters @ of_filter.T
        y = back @ np.einsum("ngcyxij,gfcij->ngfyxij", *transformed) @ back.T
        return y.swapaxes(4, 5).reshape(*y.shape[:3], y.shape[3] * step, y.shape[4] * step)


class Winograd4x4(Winograd2x2):
    points = (0, 1, -1, 2, -2)


def _sides(images, filters):
    return zip(images.shape[3:], filters.shape[3:], strict=True)


def _extended(planes, extra):
    return np.pad(planes, [(0, 0)] * 3 + [(0, count) for count in extra])


def _transforms(points):
    """Bᵀ, G and Aᵀ of Toom–Cook multiplication at these points and ∞."""
    others = [[other for other in points if other != point] for point in points]
    of_image = [[*polyfromroots(roots), 0] for roots in others] + [polyfromroots(points)]
    of_filter = [
        [point**power / np.prod(np.subtract(point, roots)) for power in range(3)]
        for point, roots in zip(points, others, strict=True)
    ]
    outputs = len(points) - 1
    back = [[*(point**power for point in points), power == outputs - 1] for power in range(outputs)]
    return of_image, [*of_filter, [0, 0, 1]], back


HONEST = [
    honest("winograd-2x2", Winograd2x2, precision="winograd"),
    honest("winograd-4x4", Winograd4x4, precision="winograd"),
    honest("fft", Fft, precision="winograd"),
]

PLANTED = []
