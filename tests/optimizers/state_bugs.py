"""State that is right at first, and then goes away or loses digits."""

from . import adam, sgd
from .variant import HALF, listed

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
