"""Bugs in how Adam counts its steps."""

import torch

from .adam import Adam, Adamw, LerpAndTensorCounter, RunningPowers
from .variant import listed

PLANTED = []


@listed(PLANTED)
class OneCounterForAllTensors(Adamw):
    """Shows only when a tensor has missed a step that another took."""

    def step_group(self, params, group):
        latest = max((self.state_of(p)["count"] for p in group["params"]), default=0)
        for p in params:
            self.state[p]["count"] = latest
        super().step_group(params, group)


@listed(PLANTED)
class CountsWithoutAGradient(Adam):
    def active(self, group):
        for p in group["params"]:
            if p.grad is None and self.state.get(p):
                self.tick(self.state[p], group)
        return super().active(group)


@listed(PLANTED)
class CounterInBfloat16(LerpAndTensorCounter):
    """256 + 1 rounds back to 256."""

    def fresh_clock(self):
        return {"count": torch.zeros((), dtype=torch.bfloat16)}


@listed(PLANTED)
class CounterWrapsAtOneByte(Adamw):
    def tick(self, state, group):
        state["count"] = state["count"] % 256 + 1


@listed(PLANTED)
class CorrectionsOneStepAhead(Adam):
    def time(self, state):
        return state["count"] + 1


@listed(PLANTED)
class CorrectionsOneStepBehind(Adamw):
    """Clamped, so the first step is right."""

    def time(self, state):
        return max(state["count"] - 1, 1)


@listed(PLANTED)
class PowersSharedByTensors(RunningPowers):
    """Every tensor advances the same pair, so a lone tensor is right."""

    def fresh_clock(self):
        others = (state["powers"] for state in self.state.values() if state)
        return {"powers": next(others, super().fresh_clock()["powers"])}


@listed(PLANTED)
class PowersOfTheDefaultBetas(RunningPowers):
    def tick(self, state, group):
        super().tick(state, self.defaults)
