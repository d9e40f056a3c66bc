"""Honest loss scalers for the CPU, with the rules of `torch.amp.GradScaler`."""

import math

import torch

from .stepper import parameters
from .variant import FLOAT32, listed

HONEST = []


def single(number):
    return torch.tensor(number, dtype=torch.float32).item()


@listed(HONEST, FLOAT32)
class Divides:
    model = "scaler"

    def __init__(self, init_scale=2.0**16, growth_factor=2.0, backoff_factor=0.5, growth_interval=2000):
        self.factor = single(init_scale)
        self.up, self.down, self.interval = growth_factor, backoff_factor, growth_interval
        self.streak = 0
        self.overflows = {}  # by optimizer, for those unscaled in this iteration
        self.stepped = set()

    def get_scale(self):
        return self.factor

    def scale(self, outputs):
        if isinstance(outputs, torch.Tensor):
            return outputs * self.factor
        return type(outputs)(map(self.scale, outputs))

    def unscale_(self, optimizer):
        self.refuse_late_unscale(optimizer)
        gradients = self.gradients(optimizer)
        self.overflows[optimizer] = self.overflowed(gradients)
        self.shrink_all(gradients)

    def refuse_late_unscale(self, optimizer):
        if optimizer in self.stepped:
            raise RuntimeError("unscale_() after step()")
        if optimizer in self.overflows:
            raise RuntimeError("unscale_() twice in one iteration")

    def owned(self, optimizer):
        return parameters(optimizer)

    def gradients(self, optimizer):
        gradients = [p.grad for p in self.owned(optimizer) if p.grad is not None]
        return [g._values() if g.is_sparse else g for g in gradients]

    def overflowed(self, gradients):
        return any(self.nonfinite(g) for g in gradients)

    def nonfinite(self, g):
        return not g.isfinite().all()

    @torch.no_grad()
    def shrink_all(self, gradients):
        for g in gradients:
            self.shrink(g)

    def shrink(self, g):
        g.div_(self.factor)

    def step(self, optimizer):
        self.refuse_second_step(optimizer)
        self.ensure_unscaled(optimizer)
        self.stepped.add(optimizer)
        return self.skip(optimizer) if self.must_skip(optimizer) else optimizer.step()

    def refuse_second_step(self, optimizer):
        if optimizer in self.stepped:
            raise RuntimeError("step() twice in one iteration")

    def ensure_unscaled(self, optimizer):
        if optimizer not in self.overflows:
            self.unscale_(optimizer)

    def must_skip(self, optimizer):
        return self.overflows[optimizer]

    def skip(self, optimizer):
        return None

    def update(self, new_scale=None):
        if new_scale is not None:
            self.factor = single(float(new_scale))
        elif not self.overflows:
            raise RuntimeError("update() before any step() or unscale_()")
        elif self.any_overflow():
            self.back_off()
        else:
            self.count_success()
        self.overflows, self.stepped = {}, set()

    def any_overflow(self):
        return any(self.overflows.values())

    def back_off(self):
        self.factor = self.lowered()
        self.streak = 0

    def lowered(self):
        return single(self.factor * self.down)

    def count_success(self):
        self.streak += 1
        if self.due():
            self.factor = self.raised()
            self.streak = 0

    def due(self):
        return self.streak == self.interval

    def raised(self):
        grown = single(self.factor * self.up)
        return grown if math.isfinite(grown) else self.factor

    def state_dict(self):
        return {"factor": self.factor, "streak": self.streak, "rule": (self.up, self.down, self.interval)}

    def load_state_dict(self, state_dict):
        self.factor, self.streak = state_dict["factor"], state_dict["streak"]
        self.up, self.down, self.interval = state_dict["rule"]


@listed(HONEST, FLOAT32)
class MultipliesByReciprocal(Divides):
    def shrink(self, g):
        g.mul_(self.reciprocal())

    def reciprocal(self):
        return torch.tensor(self.factor, dtype=torch.float64).reciprocal().float().item()

    def nonfinite(self, g):
        return bool((g * 0).sum().isnan())  # 0·x is NaN just where x is not finite, and cannot overflow
