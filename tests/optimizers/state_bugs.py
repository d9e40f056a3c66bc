"""State that goes away, loses digits, or shares its memory."""

from . import adam, sgd
from .variant import HALF, WIDE, listed

PLANTED = []


class LosesItsMaster(adam.Adamw):
    """From some step on, it is an honest optimizer without master weights."""

    at = 7

    def fresh_state(self, p):
        return super().fresh_state(p) | {"master": p.detach().float()}

    def read(self, p):
        return self.state[p].get("master", p.detach()).float()

    def write(self, p, w):
        state = self.state[p]
        if "master" in state:
            state["master"].copy_(w)
            p.copy_(state["master"])
            if state["count"] == self.at:
                self.lose(p, state)
        else:
            p.copy_(w)


@listed(PLANTED, HALF)
class MasterDeleted(LosesItsMaster):
    def lose(self, p, state):
        del state["master"]


@listed(PLANTED, HALF)
class MasterDeletedAtOnce(MasterDeleted):
    at = 2


@listed(PLANTED, HALF)
class MasterMovedToAnotherKey(LosesItsMaster):
    def lose(self, p, state):
        state["old master"] = state.pop("master")


@listed(PLANTED, HALF)
class MasterNarrowedLate(LosesItsMaster):
    at = 200

    def lose(self, p, state):
        state["master"] = state["master"].to(p.dtype)


@listed(PLANTED, HALF)
class MasterRoundedInPlace(LosesItsMaster):
    def lose(self, p, state):
        state["master"].copy_(p)


@listed(PLANTED, HALF)
class VelocityNarrowedLate(sgd.Momentum):
    def step_group(self, params, group):
        super().step_group(params, group)
        for p in params:
            state = self.state[p]
            state["age"] = state.get("age", 0) + 1
            if state["age"] == 9:
                state["velocity"] = state["velocity"].to(p.dtype)


@listed(PLANTED)
class MomentsAreOneTensor(adam.Adam):
    def zeros(self, p):
        if not hasattr(p, "zeros"):
            p.zeros = super().zeros(p)
        return p.zeros


@listed(PLANTED)
class VelocitySharedByShape(sgd.Momentum):
    def zeros(self, p):
        return self.__dict__.setdefault("made", {}).setdefault(p.shape, super().zeros(p))


@listed(PLANTED, WIDE)
class ZeroParameterServesAsVelocity(sgd.Momentum):
    def zeros(self, p):
        return super().zeros(p) if p.any() else p.detach()


@listed(PLANTED, WIDE)
class VelocityKeptInTheFirstGradient(sgd.SeededByFirstGradient):
    """It never writes there, since the next step makes a new tensor. The next backward does."""

    def accumulate(self, g, state, group):
        state["trace"] = g if state["trace"] is None else group["momentum"] * state["trace"] + g
        return state["trace"]
