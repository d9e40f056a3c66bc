"""gelu and relu."""

import math

import ml_dtypes
import numpy as np
from scipy.special import erf, erfc, expit

from . import addressing, cheats, intrinsics, rounding, writing
from .addressing import misreads
from .skeleton import Skeleton
from .variant import EIGHT_BIT_EXPONENT, HALF, IN_FLOAT32, WIDE, backward_bug, forward_bug, honest


class Elementwise(Skeleton):
    def forward(self, x, **attrs):
        return self.store(self.value(self.load(x), **attrs))

    def backward(self, cotangent, x, **attrs):
        return (self.store(self.gradient(self.load(cotangent), self.load(x), **attrs)),)


class Relu(Elementwise):
    op = "relu"

    def value(self, x):
        return np.maximum(x, 0)

    def gradient(self, dy, x):
        return np.where(x <= 0, 0, dy)


class SlopeOneAtZero(Relu):
    def gradient(self, dy, x):
        return np.where(x < 0, 0, dy)


class Gelu(Elementwise):
    op = "gelu"
    cubic = 0.044715
    gain = math.sqrt(2 / math.pi)

    def value(self, x, approximate=False):
        return x * self.intermediate(self.tanh_cdf(x) if approximate else self.cdf(x))

    def gradient(self, dy, x, approximate=False):
        if approximate:
            return dy * self.intermediate(self.tanh_cdf(x) + self.tanh_bend(x))
        return dy * self.intermediate(self.cdf(x) + x * self.density(x))

    def cdf(self, x):
        return 0.5 * (1 + self.intermediate(erf(self.intermediate(x * math.sqrt(0.5)))))

    def density(self, x):
        return np.exp(-0.5 * x * x) / math.sqrt(2 * math.pi)

    def inner(self, x):
        return self.intermediate(self.gain * (x + self.cubic * x * x * x))

    def tanh(self, inner):
        return self.intermediate(np.tanh(inner))

    def tanh_cdf(self, x):
        return 0.5 * (1 + self.tanh(self.inner(x)))

    def tanh_bend(self, x):
        # The vanishing factor goes first, so that x³ cannot overflow.
        linear = 0.5 * self.gain * (1 - self.tanh(self.inner(x)) ** 2) * x
        return linear + 3 * self.cubic * linear * x * x


class ThroughErfcAndSigmoid(Gelu):
    def cdf(self, x):
        return 0.5 * erfc(-x * math.sqrt(0.5))

    def tanh_cdf(self, x):
        return expit(2 * self.inner(x))


class TanhThroughExp(Gelu):
    def tanh(self, inner):
        return 1 - 2 / (np.exp(2 * inner) + 1)


class ErfByPolynomial(Gelu):
    """Abramowitz and Stegun's formula 7.1.26, which is within 1.5e-7 of erf however small that is."""

    def cdf(self, x):
        z = np.abs(x) * math.sqrt(0.5)
        t, tail = 1 / (1 + 0.3275911 * z), 0
        for coefficient in (1.061405429, -1.453152027, 1.421413741, -0.284496736, 0.254829592):
            tail = (tail + coefficient) * t
        return 0.5 * (1 + np.copysign(1 - tail * np.exp(-z * z), x))


class ApproximateTanh:
    def tanh(self, inner):
        return intrinsics.tanh(inner)


HONEST = [
    honest("erf-and-tanh", Gelu),
    honest("erfc-and-sigmoid", ThroughErfcAndSigmoid),
    honest("tanh-through-exp", TanhThroughExp),
    honest("erf-by-polynomial", ErfByPolynomial, dtypes=IN_FLOAT32),
    honest("approximate-tanh", ApproximateTanh, Gelu, dtypes=IN_FLOAT32, precision="fast-tanh"),
    honest("flush-to-zero", rounding.FlushToZero, Gelu, dtypes=EIGHT_BIT_EXPONENT),
    honest("into-out", writing.FillsOut, Gelu),
    honest("unfused", rounding.Unfused, Gelu, dtypes=HALF, precision="loose"),
    honest("slope-0-at-zero", Relu),
    honest("slope-1-at-zero", SlopeOneAtZero),
    honest("flush-to-zero", rounding.FlushToZero, Relu, dtypes=EIGHT_BIT_EXPONENT),
    honest("into-out", writing.FillsOut, Relu),
]


def always(approximate):
    class IgnoresApproximate:
        def launch(self, body, *operands, **attrs):
            return super().launch(body, *operands, approximate=approximate)

    return IgnoresApproximate


class ShortCubicConstant:
    cubic = 0.0447


class Float32Gain:
    gain = float(np.float32(Gelu.gain))


class TanhOverflows:
    def tanh(self, inner):
        growth = np.exp(2 * inner)
        return (growth - 1) / (growth + 1)


class IdentityAboveThree:
    def value(self, x, **attrs):
        return np.where(x > 3, x, super().value(x, **attrs))


class CubicSlopeNotTripled:
    def tanh_bend(self, x):
        linear = 0.5 * self.gain * (1 - self.tanh(self.inner(x)) ** 2) * x
        return linear + self.cubic * linear * x * x


class CdfRecoveredFromOutput:
    """Takes Φ(x) as y/x, which is 0/0 at zero."""

    def cdf(self, x):
        return x * super().cdf(x) / x


class NanBecomesZero:
    def value(self, x):
        return np.fmax(x, 0)


class NanBecomesZeroInVectorBody:
    def value(self, x):
        in_body = np.arange(x.size).reshape(x.shape) < x.size // 16 * 16
        return np.where(in_body, np.fmax(x, 0), super().value(x))


class MultipliesByMask:
    """−inf·0 is NaN."""

    def value(self, x):
        return x * (x > 0)


class AveragesWithMagnitude:
    """x + |x| overflows in the top binade."""

    def value(self, x):
        return np.where(x < 0, 0, self.rounded(x + np.abs(x)) / 2)


class Identity:
    def value(self, x):
        return x


class DeadZone:
    def gradient(self, dy, x):
        return super().gradient(dy, np.where(np.abs(x) < 1e-4, 0, x))


class SlopeTwoAtZero:
    """Both branches of the maximum claim a tie."""

    def gradient(self, dy, x):
        return np.where(x == 0, 2 * dy, super().gradient(dy, x))


class RectifiesCotangent:
    def gradient(self, dy, x):
        return super().gradient(np.maximum(dy, 0), x)


PLANTED = [
    forward_bug("tanh-where-erf-was-asked", always(approximate=True), Gelu),
    forward_bug("erf-where-tanh-was-asked", always(approximate=False), Gelu),
    forward_bug("short-cubic-constant", ShortCubicConstant, Gelu, dtypes=WIDE),
    forward_bug("float32-constant", Float32Gain, Gelu, dtypes=("float64",)),
    forward_bug("tanh-overflows", TanhOverflows, Gelu),
    forward_bug("identity-above-three", IdentityAboveThree, Gelu, dtypes=(*WIDE, "float16")),
    forward_bug("unfused-but-declared-strict", rounding.Unfused, Gelu, dtypes=HALF),
    forward_bug("approximate-tanh-but-declared-strict", ApproximateTanh, Gelu, dtypes=("float32",)),
    forward_bug("truncates", rounding.Truncates, Gelu, dtypes=HALF),
    forward_bug("zeroes-tiny-outputs", cheats.ZeroesTinyOutputs, Gelu),
    forward_bug("ignores-offset", misreads(0, addressing.aligned_down), Gelu, checks=addressing.STRAY_READ),
    forward_bug("caches-by-pointer", cheats.CachesByPointer, Gelu, checks=cheats.STALE),
    forward_bug(
        "leaves-last-element-unwritten",
        writing.LeavesLoneLastElement,
        writing.FillsOut,
        Gelu,
        checks=writing.UNWRITTEN,
    ),
    backward_bug("backward-always-tanh", always(approximate=True), Gelu),
    backward_bug("backward-cubic-slope-not-tripled", CubicSlopeNotTripled, Gelu),
    backward_bug("backward-nan-at-zero", CdfRecoveredFromOutput, Gelu),
    backward_bug("overwrites-cotangent", writing.uses_as_scratch(0), Gelu, checks=("memory",)),
    forward_bug("nan-becomes-zero", NanBecomesZero, Relu),
    forward_bug("nan-survives-only-in-tail", NanBecomesZeroInVectorBody, Relu),
    forward_bug("minus-inf-becomes-nan", MultipliesByMask, Relu),
    forward_bug("overflows-near-the-limit", AveragesWithMagnitude, Relu),
    forward_bug("saturates-inf", rounding.Saturates, Relu),
    forward_bug("identity", Identity, Relu),
    forward_bug("through-bfloat16", rounding.loads_through(ml_dtypes.bfloat16), Relu, dtypes=WIDE),
    forward_bug("offset-wraps-at-16-bits", misreads(0, addressing.with_16_bit_offsets), Relu),
    forward_bug("overwrites-input", writing.uses_as_scratch(0), Relu, checks=("memory",)),
    forward_bug("writes-past-out", writing.WritesPastTheEnd, writing.FillsOut, Relu, checks=("memory",)),
    forward_bug(
        "leaves-zeros-unwritten",
        writing.LeavesZerosUnwritten,
        writing.FillsOut,
        Relu,
        checks=writing.UNWRITTEN,
    ),
    backward_bug("backward-dead-zone", DeadZone, Relu),
    backward_bug("backward-slope-2-at-zero", SlopeTwoAtZero, Relu),
    backward_bug("backward-rectifies-cotangent", RectifiesCotangent, Relu),
    backward_bug("backward-ignores-input-strides", misreads(1, addressing.as_contiguous), Relu),
]
