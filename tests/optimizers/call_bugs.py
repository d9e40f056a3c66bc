"""Bugs in a training loop's other calls: those that must change no state, and a step with a closure."""

import torch

from .adam import Adam
from .scaler import Divides
from .sgd import Momentum, Sgd
from .stepper import parameters
from .variant import FLOAT32, listed

PLANTED = []


@listed(PLANTED)
class ZeroGradForgetsTheState(Momentum):
    def zero_grad(self, set_to_none=True):
        super().zero_grad(set_to_none)
        self.state.clear()


@listed(PLANTED)
class ZeroingInPlaceZeroesTheMean(Adam):
    def zero_grad(self, set_to_none=True):
        super().zero_grad(set_to_none)
        for state in () if set_to_none else self.state.values():
            state["mean"].zero_()


@listed(PLANTED)
class ZeroGradStopsAfterTheFirstGroup(Sgd):
    def zero_grad(self, set_to_none=True):
        for p in self.param_groups[0]["params"]:
            p.grad = None


@listed(PLANTED)
class ZeroGradRestoresTheRate(Sgd):
    def zero_grad(self, set_to_none=True):
        super().zero_grad(set_to_none)
        self.param_groups[0]["lr"] = self.defaults["lr"]


@listed(PLANTED)
class GradientAddressCached(Sgd):
    """As a table of pointers is. Right until a gradient is freed and made again."""

    def gradient(self, p):
        if p.grad.is_sparse:
            return super().gradient(p)
        return self.__dict__.setdefault("table", {}).setdefault(p, p.grad).to(self.read(p).dtype)


@listed(PLANTED, ("float16", "bfloat16"))
class WidenedGradientCachedByIdentity(Sgd):
    """Right until a gradient is zeroed in place, and accumulated into."""

    def gradient(self, p):
        if not hasattr(p.grad, "widened"):
            p.grad.widened = super().gradient(p)
        return p.grad.widened


@listed(PLANTED)
class SavingTakesTheCounter(Adam):
    """A resumed run is right, and the run that saved is not."""

    def state_dict(self):
        saved = super().state_dict()
        saved["state"] = {key: dict(state) for key, state in saved["state"].items()}
        for state in self.state.values():
            state["count"] = 0
        return saved


@listed(PLANTED)
class LoadingAddsToTheVelocity(Momentum):
    """Right in a new optimizer, which has none."""

    def load_state_dict(self, state_dict):
        earlier = {p: state["velocity"] for p, state in self.state.items()}
        super().load_state_dict(state_dict)
        for p, velocity in earlier.items():
            self.state[p]["velocity"] += velocity


@listed(PLANTED)
class NewGroupRestartsTheCounters(Adam):
    def add_param_group(self, param_group):
        super().add_param_group(param_group)
        for state in self.state.values():
            state["count"] = 0


@listed(PLANTED)
class MomentumReadOnce(Momentum):
    """Right until a schedule changes more than the rate."""

    def settings(self, group):
        return group | {"momentum": group.setdefault("first momentum", group["momentum"])}


@listed(PLANTED)
class LoadingKeepsItsOwnDecay(Sgd):
    def load_state_dict(self, state_dict):
        decays = [group["weight_decay"] for group in self.param_groups]
        super().load_state_dict(state_dict)
        for group, decay in zip(self.param_groups, decays, strict=True):
            group["weight_decay"] = decay


@listed(PLANTED)
class ClosureCalledAfterTheUpdate(Sgd):
    def step(self, closure=None):
        super().step()
        return closure() if closure else None


@listed(PLANTED)
class ParametersChosenBeforeTheClosure(Momentum):
    def step(self, closure=None):
        self.chosen = {p for p in parameters(self) if p.grad is not None}
        return super().step(closure)

    def active(self, group):
        return [p for p in group["params"] if p in self.chosen]


@listed(PLANTED, FLOAT32)
class SavingEndsTheStreak(Divides):
    def state_dict(self):
        saved, self.streak = super().state_dict(), 0
        return saved


@listed(PLANTED, FLOAT32)
class UpdateLooksAtTheGradientsAgain(Divides):
    """Right until they are cleared between the step and the update."""

    def unscale_(self, optimizer):
        super().unscale_(optimizer)
        self.had = {p: p.grad is not None for p in parameters(optimizer)}

    def any_overflow(self):
        return super().any_overflow() and not any(had and p.grad is None for p, had in self.had.items())


@listed(PLANTED, FLOAT32)
class EachScaledLossCountsAsAStep(Divides):
    """Right until gradients are accumulated."""

    losses = 0

    def scale(self, outputs):
        self.losses += isinstance(outputs, torch.Tensor)
        return super().scale(outputs)

    def update(self, new_scale=None):
        self.streak = min(self.streak + max(self.losses - 1, 0), self.interval - 1)
        self.losses = 0
        super().update(new_scale)
