"""leaky_relu, elu, sin, pow and clamp."""

import numpy as np

from ..activations import Elementwise
from ..binary import Pow
from ..variant import EIGHT_BIT_EXPONENT, backward_bug, computed, forward_bug, honest
from .common import function_bug


class LeakyRelu(Elementwise):
    op = "leaky_relu"

    def value(self, x, negative_slope=0.01):
        return np.where(x > 0, x, x * negative_slope)

    def gradient(self, dy, x, negative_slope=0.01):
        return np.where(x > 0, dy, dy * negative_slope)


class Elu(Elementwise):
    op = "elu"

    def value(self, x, alpha=1.0):
        return np.where(x > 0, x, alpha * np.expm1(x))

    def gradient(self, dy, x, alpha=1.0):
        return np.where(x > 0, dy, dy * (alpha * np.exp(x)))


class Sin(Elementwise):
    op = "sin"

    def value(self, x):
        return np.sin(x)

    def gradient(self, dy, x):
        return dy * np.cos(x)


HONEST = [honest("select", LeakyRelu), honest("select", Elu), honest("libm", Sin)]


class BranchFromOutput:
    """The output's sign picks the branch, which a negative slope flips (pytorch/pytorch#31938)."""

    def gradient(self, dy, x, negative_slope=0.01):
        return super().gradient(dy, self.value(x, negative_slope), negative_slope)


class UnusedExpOverflows:
    """The branch not taken adds 0·exp(x), which is NaN once exp overflows (tinygrad/tinygrad#17852)."""

    def gradient(self, dy, x, alpha=1.0):
        return super().gradient(dy, x, alpha) + 0 * np.exp(x)


class HalfTurnsSaturate:
    """Past 2²³ half turns, too few are taken off and the polynomial blows up (tenstorrent/tt-metal#55318)."""

    def value(self, x):
        rest = x - np.copysign(np.pi * 2**23, x)
        return np.where(np.isfinite(x) & (np.abs(x) > np.pi * 2**23), rest * (1 - rest**2 / 6), np.sin(x))


class ZeroHasFiniteLogarithm:
    """log₂ 0 is taken as −127, so 0 to a power below 1 is not 0 (tenstorrent/tt-metal#51468)."""

    def value(self, a, b):
        return np.where((a == 0) & (b > 0) & (b < 1), np.exp2(-127 * b), super().value(a, b))


def clamp_tests_min_first(x, *, min, max):
    """With crossed bounds, whatever is below `min` becomes `min` (pytorch/pytorch#43288)."""
    wide = computed(x)
    y = np.clip(wide, min, max)
    return np.asarray(y if min is None else np.where(wide < min, min, y)).astype(x.dtype)


PLANTED = [
    backward_bug("backward-branch-from-output", BranchFromOutput, LeakyRelu),
    backward_bug("backward-unused-exp-overflows", UnusedExpOverflows, Elu),
    forward_bug("half-turns-saturate", HalfTurnsSaturate, Sin, dtypes=EIGHT_BIT_EXPONENT),
    forward_bug("zero-has-finite-logarithm", ZeroHasFiniteLogarithm, Pow, dtypes=EIGHT_BIT_EXPONENT),
    function_bug("clamp", "min-wins-crossed-bounds", clamp_tests_min_first),
]
