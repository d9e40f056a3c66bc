"""Bugs in which parameters are stepped, and with whose settings."""

from itertools import takewhile

import torch

from .adam import Adam, Adamw
from .sgd import Momentum, Sgd
from .variant import listed

PLANTED = []


@listed(PLANTED)
class FirstGroupsSettingsForAll(Momentum):
    def settings(self, group):
        return self.param_groups[0]


@listed(PLANTED)
class FirstGroupsEpsilonForAll(Adam):
    def settings(self, group):
        return group | {"eps": self.param_groups[0]["eps"]}


@listed(PLANTED)
class GroupDecayIgnored(Adamw):
    def settings(self, group):
        return group | {"weight_decay": self.defaults["weight_decay"]}


@listed(PLANTED)
class RateCachedAtFirstStep(Adam):
    def settings(self, group):
        return group | {"lr": group.setdefault("cached_lr", group["lr"])}


@listed(PLANTED)
class RateLagsOneStep(Sgd):
    def settings(self, group):
        lr, group["previous_lr"] = group.get("previous_lr", group["lr"]), group["lr"]
        return group | {"lr": lr}


@listed(PLANTED)
class ZeroRateFreezesTheMoments(Adam):
    """A warm-up from zero must still feed the moments."""

    def active(self, group):
        return super().active(group) if group["lr"] else []


@listed(PLANTED)
class ZeroGradientSkipped(Adamw):
    def active(self, group):
        return [p for p in super().active(group) if p.grad.any()]


@listed(PLANTED)
class MissingGradientTakenAsZero(Momentum):
    def active(self, group):
        return group["params"]

    def gradient(self, p):
        return torch.zeros_like(self.read(p)) if p.grad is None else super().gradient(p)


@listed(PLANTED)
class DecaysWithoutAGradient(Adamw):
    def active(self, group):
        for p in group["params"]:
            if p.grad is None:
                self.write(p, self.decay(self.read(p), None, group)[0])
        return super().active(group)


@listed(PLANTED)
class MissingGradientEndsTheLoop(Sgd):
    def active(self, group):
        return list(takewhile(lambda p: p.grad is not None, group["params"]))


@listed(PLANTED)
class EmptyTensorEndsTheLoop(Adam):
    def active(self, group):
        return list(takewhile(torch.numel, super().active(group)))


@listed(PLANTED)
class RankZeroSkipped(Momentum):
    def active(self, group):
        return [p for p in super().active(group) if p.shape]


@listed(PLANTED)
class StateIndexedAmongActiveTensors(Momentum):
    """After a missing gradient, a tensor takes the buffer of an earlier one of its shape and dtype."""

    def step_group(self, params, group):
        for p, owner in zip(params, group["params"], strict=False):
            fits = (owner.shape, owner.dtype) == (p.shape, p.dtype)
            state = self.state_of(owner if fits else p)
            self.write(p, self.update(self.read(p), self.gradient(p), state, group))
