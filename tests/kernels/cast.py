"""cast."""

import ml_dtypes
import numpy as np

from .skeleton import Skeleton
from .variant import WIDE, forward_bug, honest


class Cast(Skeleton):
    """Rounds to a whole number of the target's ulps in float64, so that nothing is rounded twice."""

    op = "cast"

    def forward(self, x, *, dtype):
        return self.converted(x, np.dtype(dtype))

    def backward(self, cotangent, x, *, dtype):
        return (self.converted(cotangent, x.dtype),)

    def converted(self, operand, target):
        values, limits = operand.astype(np.float64), ml_dtypes.finfo(target)
        ulp_exponent = np.maximum(np.frexp(values)[1] - 1, limits.minexp) - limits.nmant
        nearest = np.ldexp(self.whole(np.ldexp(values, -ulp_exponent)), ulp_exponent)
        return np.array(self.within_range(nearest, limits), target, order="C")

    def whole(self, ulps):
        return np.rint(ulps)

    def within_range(self, values, limits):
        return values


HONEST = [honest("whole-ulps", Cast)]


class TiesAwayFromZero:
    def whole(self, ulps):
        return np.where(np.abs(ulps) % 1 == 0.5, ulps + np.copysign(0.5, ulps), np.rint(ulps))


class DropsLowBits:
    def whole(self, ulps):
        return np.trunc(ulps)


class SaturatesFiniteValues:
    def within_range(self, values, limits):
        return np.where(np.isinf(values), values, np.clip(values, float(limits.min), float(limits.max)))


class NoFloat16Subnormals:
    def within_range(self, values, limits):
        return np.where((limits.dtype == np.float16) & (np.abs(values) < 2**-14), values * 0, values)


PLANTED = [
    forward_bug("ties-away-from-zero", TiesAwayFromZero, Cast, dtypes=(*WIDE, "float16")),
    forward_bug("truncates", DropsLowBits, Cast, dtypes=(*WIDE, "float16")),
    forward_bug("saturates", SaturatesFiniteValues, Cast, dtypes=(*WIDE, "bfloat16")),
    forward_bug("no-float16-subnormals", NoFloat16Subnormals, Cast, dtypes=(*WIDE, "bfloat16")),
]
