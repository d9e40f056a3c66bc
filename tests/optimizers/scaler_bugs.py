"""Bugs in loss scalers: detection, unscaling, skipping, the schedule, call order and resuming."""

from itertools import takewhile

import torch

from .scaler import Divides, MultipliesByReciprocal, single
from .stepper import parameters
from .variant import FLOAT32, listed

PLANTED = []
planted = listed(PLANTED, FLOAT32)


@planted
class SeesNanButNotInf(Divides):
    def nonfinite(self, g):
        return bool(g.isnan().any())


@planted
class SeesInfButNotNan(Divides):
    def nonfinite(self, g):
        return bool(g.isinf().any())


@planted
class MissesNegativeInf(Divides):
    def nonfinite(self, g):
        return g.numel() > 0 and not g.max().isfinite()


@planted
class FiniteGradientsOverflowTheNorm(Divides):
    def nonfinite(self, g):
        return not g.square().sum().isfinite()


@planted
class CheckMissesTheTail(Divides):
    def nonfinite(self, g):
        return super().nonfinite(g.reshape(-1)[: g.numel() // 16 * 16 or None])


@planted
class LastTensorDecides(Divides):
    def overflowed(self, gradients):
        return super().overflowed(gradients[-1:])


@planted
class OnlyFirstGroupHandled(Divides):
    def owned(self, optimizer):
        return optimizer.param_groups[0]["params"]


@planted
class MissingGradientEndsTheScan(Divides):
    def owned(self, optimizer):
        return takewhile(lambda p: p.grad is not None, parameters(optimizer))


@planted
class UnscaleLostIfNotContiguous(Divides):
    def shrink(self, g):
        super().shrink(g.contiguous())


@planted
class ReciprocalCached(MultipliesByReciprocal):
    cached = None

    def reciprocal(self):
        self.cached = self.cached or super().reciprocal()
        return self.cached


@planted
class ReciprocalInBfloat16(MultipliesByReciprocal):
    """Exact while the scale is a power of two."""

    def reciprocal(self):
        return torch.tensor(super().reciprocal()).bfloat16().item()


@planted
class StepUnscalesAgain(Divides):
    def ensure_unscaled(self, optimizer):
        self.overflows.pop(optimizer, None)
        self.unscale_(optimizer)


@planted
class StepForgetsAnEarlierOverflow(Divides):
    """Shows when the caller clamps the gradients between `unscale_` and `step`."""

    def must_skip(self, optimizer):
        return self.overflowed(self.gradients(optimizer))


@planted
class StepsWithZerosOnOverflow(Divides):
    def skip(self, optimizer):
        for g in self.gradients(optimizer):
            g.zero_()
        return optimizer.step()


@planted
class DecaysOnOverflow(Divides):
    @torch.no_grad()
    def skip(self, optimizer):
        for group in optimizer.param_groups:
            for p in group["params"]:
                p.mul_(1 - group["lr"] * group.get("weight_decay", 0.0))


@planted
class OverflowSharedAmongOptimizers(Divides):
    def must_skip(self, optimizer):
        return self.any_overflow()


@planted
class LastOptimizerDecidesTheScale(Divides):
    def any_overflow(self):
        return list(self.overflows.values())[-1]


@planted
class BacksOffOncePerOptimizer(Divides):
    def lowered(self):
        return single(self.factor * self.down ** sum(self.overflows.values()))


@planted
class CountsEachOptimizerAsASuccess(Divides):
    def count_success(self):
        for _ in self.overflows:
            super().count_success()


@planted
class OverflowKeepsTheStreak(Divides):
    def back_off(self):
        self.factor = self.lowered()


@planted
class GrowthKeepsTheStreak(Divides):
    def count_success(self):
        self.streak += 1
        if self.streak >= self.interval:
            self.factor = self.raised()


@planted
class GrowsOneStepLate(Divides):
    def due(self):
        return self.streak > self.interval


@planted
class GrowsToInfinity(Divides):
    def raised(self):
        return single(self.factor * self.up)


@planted
class BacksOffByTheGrowthFactor(Divides):
    def lowered(self):
        return single(self.factor / self.up)


@planted
class NeverFallsBelowOne(Divides):
    def lowered(self):
        return max(super().lowered(), 1.0)


@planted
class AcceptsUnscaleTwice(Divides):
    def refuse_late_unscale(self, optimizer):
        if optimizer in self.stepped:
            raise RuntimeError("unscale_() after step()")


@planted
class AcceptsUnscaleAfterStep(Divides):
    def refuse_late_unscale(self, optimizer):
        if optimizer in self.stepped:
            self.stepped.remove(optimizer)
        else:
            super().refuse_late_unscale(optimizer)


@planted
class AcceptsStepTwice(Divides):
    def refuse_second_step(self, optimizer):
        pass


@planted
class StreakNotSaved(Divides):
    def state_dict(self):
        return super().state_dict() | {"streak": 0}


@planted
class ScaleNotRestored(Divides):
    def load_state_dict(self, state_dict):
        super().load_state_dict(state_dict | {"factor": self.factor})


@planted
class RuleNotRestored(Divides):
    """Shows when the fresh scaler was built with other settings than the saved one."""

    def load_state_dict(self, state_dict):
        super().load_state_dict(state_dict | {"rule": self.state_dict()["rule"]})
