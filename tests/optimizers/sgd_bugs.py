"""Bugs in the formulas of SGD and momentum."""

from .sgd import Momentum, SeededByFirstGradient, Sgd
from .variant import listed

PLANTED = []


@listed(PLANTED)
class DecaysAfterTheStep(Sgd):
    def update(self, w, g, state, group):
        return (w - group["lr"] * g) * (1 - group["lr"] * group["weight_decay"])


@listed(PLANTED)
class VectorsAreNotDecayed(Sgd):
    def decayed(self, w, g, group):
        return super().decayed(w, g, group) if w.dim() > 1 else g


@listed(PLANTED)
class NesterovIgnored(Momentum):
    def direction(self, g, u, group):
        return u


@listed(PLANTED)
class NesterovUsesOldVelocity(Momentum):
    def direction(self, g, u, group):
        return super().direction(g, u - g, group) if group["nesterov"] else u


@listed(PLANTED)
class RateInsideTheBuffer(Momentum):
    """The same trajectory until the rate changes."""

    def update(self, w, g, state, group):
        g = group["lr"] * self.decayed(w, g, group)
        return super().update(w, g, state, group | {"lr": 1.0, "weight_decay": 0.0})


@listed(PLANTED)
class DecayBypassesTheBuffer(Momentum):
    def update(self, w, g, state, group):
        shrunk = w * (1 - group["lr"] * group["weight_decay"])
        return super().update(shrunk, g, state, group | {"weight_decay": 0.0})


@listed(PLANTED)
class DampenedAfterFirstStep(SeededByFirstGradient):
    def accumulate(self, g, state, group):
        return super().accumulate(g if state["trace"] is None else (1 - group["momentum"]) * g, state, group)
