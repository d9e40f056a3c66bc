"""rope."""

import numpy as np

from . import cheats, rounding
from .skeleton import Skeleton, require
from .variant import HALF, backward_bug, forward_bug, honest


class Rope(Skeleton):
    op = "rope"

    def forward(self, x, cos, sin, *, interleaved=False):
        return self.rotated(x, *self.tables(x, cos, sin), interleaved)

    def backward(self, cotangent, x, cos, sin, *, interleaved=False):
        cos, sin = self.tables(x, cos, sin)
        return self.rotated(cotangent, cos, -sin, interleaved), None, None

    def tables(self, x, cos, sin):
        *_, length, features = x.shape
        require(features % 2 == 0, "the features do not pair up")
        return [self.load_shaped(table, (length, features // 2)) for table in (cos, sin)]

    def rotated(self, operand, cos, sin, interleaved):
        y = self.load(operand)
        a, b = self.halves(y, interleaved)
        a[...], b[...] = a * cos - b * sin, b * cos + a * sin
        return self.store(y)

    def halves(self, values, interleaved):
        return (values[..., ::2], values[..., 1::2]) if interleaved else np.split(values, 2, axis=-1)


HONEST = [honest("pairwise", Rope)]


class NeverInterleaved:
    def halves(self, values, interleaved):
        return super().halves(values, False)


PLANTED = [
    forward_bug("narrows-float32-tables", rounding.NarrowsWideOperands, Rope, dtypes=HALF),
    forward_bug("caches-by-shape", cheats.CachesByShape, Rope, checks=cheats.STALE),
    backward_bug("backward-never-interleaved", NeverInterleaved, Rope),
]
