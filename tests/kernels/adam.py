"""adam and adam_raw."""

import ml_dtypes
import numpy as np

from . import addressing, rounding, writing
from .addressing import misreads
from .skeleton import Skeleton
from .variant import EIGHT_BIT_EXPONENT, HALF, WIDE, forward_bug, honest


class Optimizer(Skeleton):
    def scalar(self, value):
        return self.accumulator(value)

    def moments(self, grad, moment1, moment2, beta1, beta2):
        grad = self.load_shaped(grad, moment1.shape)
        first = self.average(self.load(moment1), grad, beta1)
        return first, self.average(self.load_shaped(moment2, moment1.shape), self.squared(grad), beta2)

    def average(self, old, new, beta):
        return beta * old + (1 - beta) * new

    def squared(self, grad):
        return grad * grad

    def denominator(self, second, epsilon):
        return np.sqrt(second) + epsilon

    def stepped(self, param, update, first, second):
        return (
            self.store(self.load_shaped(param, first.shape) - update),
            self.store(first),
            self.store(second),
        )


class Adam(Optimizer):
    op = "adam"

    def forward(self, param, grad, moment1, moment2, *, step, lr, beta1=0.9, beta2=0.999, epsilon=1e-8):
        lr, beta1, beta2, epsilon = map(self.scalar, (lr, beta1, beta2, epsilon))
        first, second = self.moments(grad, moment1, moment2, beta1, beta2)
        corrections = self.correction(beta1, step), self.correction(beta2, step)
        return self.stepped(param, self.update(first, second, lr, epsilon, *corrections), first, second)

    def correction(self, beta, step):
        return 1 - beta**step

    def update(self, first, second, lr, epsilon, correction1, correction2):
        return lr * (first / correction1) / self.denominator(second / correction2, epsilon)


class AdamRaw(Optimizer):
    op = "adam_raw"

    def forward(
        self,
        param,
        grad,
        moment1,
        moment2,
        lr,
        beta1_pow,
        beta2_pow,
        beta1_tensor=None,
        beta2_tensor=None,
        epsilon_tensor=None,
        skip_update=None,
        *,
        beta1=0.9,
        beta2=0.999,
        epsilon=1e-8,
        use_global_beta_pow=False,
    ):
        powers = beta1_pow, beta2_pow
        betas = self.chosen(beta1_tensor, beta1), self.chosen(beta2_tensor, beta2)
        if skip_update is not None and skip_update[0]:
            return self.skipped((param, moment1, moment2), powers, betas)
        first, second = self.moments(grad, moment1, moment2, *betas)
        corrections = (1 - self.scalar(power[0]) for power in powers)
        update = self.update(first, second, lr[0], self.chosen(epsilon_tensor, epsilon), *corrections)
        return *self.stepped(param, update, first, second), *self.advanced(powers, betas, use_global_beta_pow)

    def chosen(self, tensor, attribute):
        return self.scalar(attribute if tensor is None else tensor[0])

    def update(self, first, second, lr, epsilon, correction1, correction2):
        return lr * np.sqrt(correction2) / correction1 * (first / self.denominator(second, epsilon))

    def advanced(self, powers, betas, are_global):
        if are_global:
            return tuple(np.empty(0, power.dtype) for power in powers)
        return tuple(power * beta for power, beta in zip(powers, betas, strict=True))

    def skipped(self, state, powers, betas):
        return tuple(operand.copy() for operand in (*state, *powers))


class PythonScalars:
    """1 − β and the bias corrections are worked out in double precision, on the host."""

    def scalar(self, value):
        return float(value)


class Lerp:
    def average(self, old, new, beta):
        gap = new - old
        # Starting from the nearer end avoids cancellation. An infinite gap would give inf − inf.
        blend = old + (1 - beta) * gap if beta > 0.5 else new - beta * gap
        return np.where(np.isfinite(gap), blend, super().average(old, new, beta))


class OneSidedLerp:
    """The one-line form. At β = 0 it leaves a rounding of the old value behind."""

    def average(self, old, new, beta):
        return old + (1 - beta) * (new - old)


class CorrectsTheRoot(Adam):
    def update(self, first, second, lr, epsilon, correction1, correction2):
        return lr / correction1 * (first / (np.sqrt(second) / correction2**0.5 + epsilon))


class InPlace:
    def forward(self, param, grad, moment1, moment2, *scalars, **attrs):
        results = super().forward(param, grad, moment1, moment2, *scalars, **attrs)
        state = (param, moment1, moment2, *scalars[1:3])
        return tuple(self.commit(operand, result) for operand, result in zip(state, results, strict=True))

    def commit(self, operand, result):
        return writing.written_over(operand, result)


HONEST = [
    honest("corrections-in-accumulator", Adam),
    honest("corrections-in-python", PythonScalars, Adam),
    honest("lerp-in-place", InPlace, Lerp, PythonScalars, CorrectsTheRoot),
    honest("in-place", InPlace, Adam),
    honest("flush-to-zero", rounding.FlushToZero, Adam, dtypes=EIGHT_BIT_EXPONENT),
    honest("one-sided-lerp", OneSidedLerp, Adam),
    honest("plain", AdamRaw),
    honest("in-place", InPlace, AdamRaw),
    honest("lerp", OneSidedLerp, AdamRaw),
]


class RawEpsilon:
    def update(self, first, second, lr, epsilon, correction1, correction2):
        return super().update(first, second, lr, epsilon / np.sqrt(correction2), correction1, correction2)


class HatEpsilon:
    def update(self, first, second, lr, epsilon, correction1, correction2):
        return super().update(first, second, lr, epsilon * np.sqrt(correction2), correction1, correction2)


class EpsilonInsideRoot:
    def denominator(self, second, epsilon):
        return np.sqrt(second + epsilon)


class EpsilonInStorage:
    """The usual ε is zero in float16."""

    def denominator(self, second, epsilon):
        return super().denominator(second, self.rounded(epsilon))


class CorrectionOneStepAhead:
    def correction(self, beta, step):
        return super().correction(beta, step + 1)


class StepStopsAt256:
    """Where a counter in bfloat16 stops."""

    def correction(self, beta, step):
        return super().correction(beta, min(step, 256))


class StepWrapsAt16Bits:
    def correction(self, beta, step):
        return super().correction(beta, (step - 1) % 2**16 + 1)


class CountsItsOwnSteps:
    """One counter serves every tensor, and only step 1 resets it."""

    steps = 0

    def forward(self, *tensors, step, **attrs):
        self.steps = 1 if step == 1 else self.steps + 1
        return super().forward(*tensors, step=self.steps, **attrs)


class Beta2TruncatedToBfloat16:
    def moments(self, grad, moment1, moment2, beta1, beta2):
        truncated = (np.float32(beta2).view(np.uint32) & 0xFFFF0000).view(np.float32)
        return super().moments(grad, moment1, moment2, beta1, self.scalar(truncated))


class Float32Scalars:
    def scalar(self, value):
        return super().scalar(np.float32(value))


class SquareInStorage:
    def squared(self, grad):
        return self.rounded(grad * grad)


class ZeroGradientFreezesMoments:
    def average(self, old, new, beta):
        return np.where(new == 0, old, super().average(old, new, beta))


class NanGradientCountsAsZero:
    def moments(self, grad, *state):
        return super().moments(np.where(np.isnan(grad), np.zeros_like(grad), grad), *state)


class TailKeepsItsParameters:
    def stepped(self, param, update, first, second):
        in_body = np.arange(param.size).reshape(param.shape) < (param.size // 32 * 32 or param.size)
        return super().stepped(param, np.where(in_body, update, 0), first, second)


class UpdatesACopyOfStridedState(InPlace):
    def commit(self, operand, result):
        return super().commit(operand, result) if operand.flags.c_contiguous else operand


def ignores(position):
    class IgnoresOperand:
        def forward(self, *tensors, **attrs):
            return super().forward(*tensors[:position], None, *tensors[position + 1 :], **attrs)

    return IgnoresOperand


class SkipsWheneverFlagIsGiven:
    def forward(self, *tensors, **attrs):
        flag = None if tensors[-1] is None else np.ones(1, bool)
        return super().forward(*tensors[:-1], flag, **attrs)


class SkipAdvancesPowers:
    def skipped(self, state, powers, betas):
        return super().skipped(state, self.advanced(powers, betas, False), betas)


class AdvancesGlobalPowers:
    def advanced(self, powers, betas, are_global):
        return super().advanced(powers, betas, False)


class PowersAdvanceByAttribute:
    def forward(self, *tensors, beta1=0.9, beta2=0.999, **attrs):
        self.attributes = self.scalar(beta1), self.scalar(beta2)
        return super().forward(*tensors, beta1=beta1, beta2=beta2, **attrs)

    def advanced(self, powers, betas, are_global):
        return super().advanced(powers, self.attributes, are_global)


class CorrectsWithAdvancedPowers:
    def moments(self, grad, moment1, moment2, *betas):
        self.betas = betas
        return super().moments(grad, moment1, moment2, *betas)

    def update(self, first, second, lr, epsilon, *corrections):
        ahead = (1 - (1 - now) * beta for now, beta in zip(corrections, self.betas, strict=True))
        return super().update(first, second, lr, epsilon, *ahead)


class LearningRateInBfloat16:
    def update(self, first, second, lr, *scalars):
        return super().update(first, second, self.scalar(ml_dtypes.bfloat16(lr)), *scalars)


PLANTED = [
    forward_bug("raw-epsilon", RawEpsilon, Adam),
    forward_bug("epsilon-inside-root", EpsilonInsideRoot, Adam),
    forward_bug("epsilon-in-storage", EpsilonInStorage, Adam, dtypes=("float16",)),
    forward_bug("correction-one-step-ahead", CorrectionOneStepAhead, Adam),
    forward_bug("step-stops-at-256", StepStopsAt256, Adam),
    forward_bug("step-wraps-at-16-bits", StepWrapsAt16Bits, Adam, dtypes=("float64",)),
    forward_bug("counts-its-own-steps", CountsItsOwnSteps, Adam, checks=("output", "determinism")),
    forward_bug("beta2-truncated-to-bfloat16", Beta2TruncatedToBfloat16, Adam),
    forward_bug("float32-scalars", Float32Scalars, Adam, dtypes=("float64",)),
    forward_bug("square-overflows", SquareInStorage, Adam, dtypes=("float16",)),
    forward_bug("zero-gradient-freezes-moments", ZeroGradientFreezesMoments, Adam),
    forward_bug("nan-gradient-counts-as-zero", NanGradientCountsAsZero, Adam),
    forward_bug("tail-keeps-its-parameters", TailKeepsItsParameters, Adam),
    forward_bug("truncates", rounding.Truncates, Adam, dtypes=HALF),
    forward_bug("ignores-gradient-transpose", misreads(1, addressing.as_contiguous_if_dense), Adam),
    forward_bug("updates-a-copy-of-strided-state", UpdatesACopyOfStridedState, InPlace, Adam),
    forward_bug("overwrites-gradient", writing.uses_as_scratch(1), Adam, checks=("memory",)),
    forward_bug("hat-epsilon", HatEpsilon, AdamRaw),
    forward_bug("correction-one-step-ahead", CorrectsWithAdvancedPowers, AdamRaw),
    forward_bug("ignores-beta1-tensor", ignores(7), AdamRaw),
    forward_bug("ignores-beta2-tensor", ignores(8), AdamRaw),
    forward_bug("ignores-epsilon-tensor", ignores(9), AdamRaw),
    forward_bug("ignores-skip-flag", ignores(10), AdamRaw),
    forward_bug("skips-whenever-flag-is-given", SkipsWheneverFlagIsGiven, AdamRaw),
    forward_bug("skip-advances-powers", SkipAdvancesPowers, AdamRaw),
    forward_bug("advances-global-powers", AdvancesGlobalPowers, AdamRaw),
    forward_bug("powers-advance-by-attribute", PowersAdvanceByAttribute, AdamRaw),
    forward_bug("learning-rate-in-bfloat16", LearningRateInBfloat16, AdamRaw, dtypes=WIDE),
    forward_bug("ignores-moment-strides", misreads(3, addressing.as_contiguous), AdamRaw),
]
