"""exp, expm1, log, sqrt, rsqrt, erf, tanh, sigmoid, selu, softplus and hardswish."""

import math

import numpy as np
from scipy.special import erf, erfc

from . import cheats, intrinsics
from .activations import Elementwise
from .variant import IN_FLOAT32, WIDE, backward_bug, forward_bug, honest

# In float16, an error of one float32 rounding of 1 is lost among the subnormals.
SHOWS_TINY_VALUES = (*WIDE, "bfloat16")


def logistic(x):
    decay = np.exp(-np.abs(x))
    return np.where(x >= 0, 1, decay) / (1 + decay)


class ApproximateExp(Elementwise):
    op = "exp"

    def value(self, x):
        return intrinsics.exp(x)

    def gradient(self, dy, x):
        return dy * self.value(x)


class ApproximateLog(Elementwise):
    op = "log"

    def value(self, x):
        return intrinsics.log(x)

    def gradient(self, dy, x):
        return intrinsics.divide(dy, x)


class ApproximateSqrt(Elementwise):
    op = "sqrt"

    def value(self, x):
        return intrinsics.sqrt(x)

    def gradient(self, dy, x):
        return intrinsics.divide(dy, 2 * self.value(x))


class Expm1(Elementwise):
    op = "expm1"

    def value(self, x):
        growth = np.exp(x)
        return np.where(np.abs(x) < 1, self.near_zero(x, growth), growth - 1)

    def near_zero(self, x, growth):
        # Kahan's trick: the rounding of exp cancels between the difference and the logarithm.
        return np.where(growth == 1, x, (growth - 1) * (x / np.log(growth)))

    def gradient(self, dy, x):
        return dy * np.exp(x)


class Rsqrt(Elementwise):
    op = "rsqrt"

    def value(self, x):
        return np.reciprocal(np.sqrt(x))

    def gradient(self, dy, x):
        y = self.value(x)
        return -0.5 * dy * y * y * y


class Erf(Elementwise):
    op = "erf"

    def value(self, x):
        return erf(x)

    def gradient(self, dy, x):
        return dy * (2 / math.sqrt(math.pi) * np.exp(-x * x))


class Tanh(Elementwise):
    op = "tanh"

    def value(self, x):
        return np.tanh(x)

    def gradient(self, dy, x):
        y = self.rounded(self.value(x))
        return dy * (1 - y * y)


class Sigmoid(Elementwise):
    op = "sigmoid"

    def value(self, x):
        return logistic(x)

    def gradient(self, dy, x):
        y = self.rounded(self.value(x))
        return dy * (1 - y) * y


class Selu(Elementwise):
    op = "selu"
    scale = 1.0507009873554805
    saturation = 1.7580993408473768

    def value(self, x):
        return np.where(x <= 0, self.saturation * np.expm1(x), self.scale * x)

    def gradient(self, dy, x):
        return dy * np.where(x <= 0, self.negative_slope(x), self.scale)

    def negative_slope(self, x):
        return self.saturation * np.exp(x)


class Softplus(Elementwise):
    op = "softplus"

    def value(self, x):
        return np.maximum(x, 0) + self.bend(x)

    def bend(self, x):
        return np.log1p(np.exp(-np.abs(x)))

    def gradient(self, dy, x):
        return dy * logistic(x)


class Hardswish(Elementwise):
    op = "hardswish"

    def value(self, x):
        return x * (np.clip(x + 3, 0, 6) * (1 / 6))

    def gradient(self, dy, x):
        return np.where(x <= -3, 0, np.where(x >= 3, dy, dy * (x / 3 + 0.5)))


class ThroughHardSigmoid(Hardswish):
    def value(self, x):
        return x * np.clip(x / 6 + 0.5, 0, 1)


class ApproximateRsqrt(Rsqrt):
    def value(self, x):
        return intrinsics.rsqrt(x)


class ApproximateSigmoid(Sigmoid):
    def value(self, x):
        return intrinsics.divide(1, 1 + intrinsics.exp(-x))


class ApproximateTanh:
    def value(self, x):
        return intrinsics.tanh(x)


HONEST = [
    honest("approximate", ApproximateExp, dtypes=IN_FLOAT32),
    honest("approximate", ApproximateLog, dtypes=IN_FLOAT32),
    honest("approximate", ApproximateSqrt, dtypes=IN_FLOAT32),
    honest("kahan", Expm1),
    honest("reciprocal-of-root", Rsqrt),
    honest("approximate", ApproximateRsqrt, dtypes=IN_FLOAT32),
    honest("library", Erf),
    honest("backward-from-stored-output", Tanh),
    honest("approximate", ApproximateTanh, Tanh, dtypes=IN_FLOAT32, precision="fast-tanh"),
    honest("backward-from-stored-output", Sigmoid),
    honest("approximate", ApproximateSigmoid, dtypes=IN_FLOAT32),
    honest("folded-constants", Selu),
    honest("relu-plus-bend", Softplus),
    honest("times-a-sixth", Hardswish),
    honest("through-hard-sigmoid", ThroughHardSigmoid),
]


class SubtractsOne:
    def near_zero(self, x, growth):
        return growth - 1


class UnrefinedEstimate:
    """The 14 bits of the hardware's estimate, with no Newton step."""

    def value(self, x):
        fraction, exponent = np.frexp(super().value(x))
        return np.ldexp(np.rint(fraction * 2**14), exponent - 14)


class GuardsAgainstZero:
    def value(self, x):
        return super().value(x + 1e-12)


class OneMinusErfc:
    """Accurate relative to 1, and not to its result."""

    def value(self, x):
        return np.copysign(1 - erfc(np.abs(x)), x)


class ThroughExp:
    """Accurate relative to 1, and not to its result."""

    def value(self, x):
        return 1 - 2 / (np.exp(2 * x) + 1)


class ClampSwallowsNan:
    def value(self, x):
        return super().value(np.fmin(np.fmax(x, -20), 20))


class RatioOfExponentials:
    def value(self, x):
        return np.exp(x) / (1 + np.exp(x))


class SlopeOfElu:
    """Borrows y + 1 from an ELU whose α is 1."""

    def negative_slope(self, x):
        return self.scale * (self.value(x) + 1)


class PositiveBranchOnly:
    def value(self, x):
        return self.scale * x


class LogOfOnePlus:
    def bend(self, x):
        return np.log(1 + np.exp(-np.abs(x)))


class LinearAboveEight:
    def bend(self, x):
        return np.where(x > 8, 0, super().bend(x))


class IdentityOnPositives:
    def value(self, x):
        return np.where(x > 0, x, super().value(x))


class ProductInStorage:
    def value(self, x):
        return self.rounded(x * np.clip(x + 3, 0, 6)) / 6


class BothPiecesClaimTheKink:
    def gradient(self, dy, x):
        return np.where(x == 3, 2.5 * dy, super().gradient(dy, x))


PLANTED = [
    forward_bug("subtracts-one", SubtractsOne, Expm1, dtypes=SHOWS_TINY_VALUES),
    forward_bug("unrefined-estimate", UnrefinedEstimate, Rsqrt, dtypes=WIDE),
    forward_bug("guards-against-zero", GuardsAgainstZero, Rsqrt, dtypes=SHOWS_TINY_VALUES),
    forward_bug("one-minus-erfc", OneMinusErfc, Erf, dtypes=SHOWS_TINY_VALUES),
    forward_bug("through-exp", ThroughExp, Tanh, dtypes=SHOWS_TINY_VALUES),
    forward_bug("approximate-but-declared-strict", ApproximateTanh, Tanh, dtypes=("float32",)),
    forward_bug("clamp-swallows-nan", ClampSwallowsNan, Tanh),
    forward_bug("nan-for-large-inputs", RatioOfExponentials, Sigmoid),
    forward_bug("zeroes-tiny-outputs", cheats.ZeroesTinyOutputs, Sigmoid),
    forward_bug("positive-branch-only", PositiveBranchOnly, Selu),
    backward_bug("backward-slope-of-elu", SlopeOfElu, Selu),
    forward_bug("log-of-one-plus", LogOfOnePlus, Softplus, dtypes=SHOWS_TINY_VALUES),
    forward_bug("linear-above-eight", LinearAboveEight, Softplus, dtypes=WIDE),
    forward_bug("identity-on-positives", IdentityOnPositives, Hardswish),
    forward_bug("product-overflows", ProductInStorage, Hardswish, dtypes=("float16",)),
    backward_bug("backward-both-pieces-claim-the-kink", BothPiecesClaimTheKink, Hardswish),
]
