"""Honest ways to hold state and weights, as mixins for any `Stepper`."""

import torch

from .stepper import wide


class Eager:
    """State exists before the first gradient does."""

    def add_param_group(self, param_group):
        super().add_param_group(param_group)
        for p in self.param_groups[-1]["params"]:
            self.state_of(p)


class Narrow:
    """Buffers are stored in the parameter's own dtype, and contiguous whatever its strides."""

    def zeros(self, p):
        return torch.zeros(p.shape, dtype=p.dtype)


class Mastered:
    """A wide copy of the weights keeps the updates that half precision would round away."""

    def fresh_state(self, p):
        return super().fresh_state(p) | {"master": p.detach().to(wide(p.dtype), copy=True)}

    def read(self, p):
        # The caller may have clamped or reloaded the parameter since the last step.
        master = self.state[p]["master"]
        return torch.where(master.to(p.dtype) == p, master, super().read(p))

    def write(self, p, w):
        self.state[p]["master"].copy_(w)
        p.copy_(w)
