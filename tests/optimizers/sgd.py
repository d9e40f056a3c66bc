"""Honest SGD: g ← g + λp, u ← μu + g, then p ← p − αu, or p − α(g + μu) with Nesterov."""

import torch

from .stepper import Stepper, wide
from .storage import Eager, Mastered, Narrow
from .variant import listed

HONEST = []


@listed(HONEST)
class Sgd(Stepper):
    model = "sgd"

    def __init__(self, params, lr=1e-3, weight_decay=0.0):
        super().__init__(params, {"lr": lr, "weight_decay": weight_decay})

    def update(self, w, g, state, group):
        return w - group["lr"] * self.decayed(w, g, group)

    def decayed(self, w, g, group):
        return g + group["weight_decay"] * w if group["weight_decay"] else g


@listed(HONEST)
class ShrinksThenSteps(Sgd):
    def update(self, w, g, state, group):
        return torch.add(w * (1 - group["lr"] * group["weight_decay"]), g, alpha=-group["lr"])


@listed(HONEST)
class MasterWeights(Mastered, Sgd):
    pass


@listed(HONEST)
class Momentum(Sgd):
    model = "momentum"

    def __init__(self, params, lr=1e-3, momentum=0.0, weight_decay=0.0, nesterov=False):
        defaults = {"lr": lr, "momentum": momentum, "weight_decay": weight_decay, "nesterov": nesterov}
        Stepper.__init__(self, params, defaults)

    def fresh_state(self, p):
        return {"velocity": self.zeros(p)}

    def update(self, w, g, state, group):
        g = self.decayed(w, g, group)
        if group["momentum"]:
            g = self.direction(g, self.accumulate(g, state, group), group)
        return w - group["lr"] * g

    def accumulate(self, g, state, group):
        u = group["momentum"] * state["velocity"].to(g.dtype) + g
        state["velocity"].copy_(u)
        return u

    def direction(self, g, u, group):
        return g + group["momentum"] * u if group["nesterov"] else u


@listed(HONEST)
class EagerNarrowBuffer(Eager, Narrow, Momentum):
    pass


@listed(HONEST)
class SeededByFirstGradient(Momentum):
    def fresh_state(self, p):
        return {"trace": None, "rank": p.dim()}

    def accumulate(self, g, state, group):
        if state["trace"] is None:
            state["trace"] = self.seed(g)
        else:
            state["trace"].mul_(group["momentum"]).add_(g)
        return state["trace"]

    def seed(self, g):
        return g.clone()


@listed(HONEST)
class Flattened(Momentum):
    """Tensors of one dtype are joined into one buffer, stepped together and scattered back."""

    def step_group(self, params, group):
        for bucket in self.buckets(params):
            dtype = wide(bucket[0].dtype)
            velocities = [self.state_of(p)["velocity"] for p in bucket]
            w, g, u = (self.join(part, dtype) for part in (bucket, [p.grad for p in bucket], velocities))
            self.scatter(self.update(w, g, {"velocity": u}, group), bucket)
            self.scatter(u, velocities)

    def buckets(self, params):
        dtypes = dict.fromkeys(p.dtype for p in params)
        return [[p for p in params if p.dtype == dtype] for dtype in dtypes]

    def join(self, tensors, dtype):
        return torch.cat([tensor.reshape(-1).to(dtype) for tensor in tensors])

    def scatter(self, flat, tensors):
        for tensor, piece in zip(tensors, flat.split([t.numel() for t in tensors]), strict=True):
            tensor.copy_(piece.view(tensor.shape))


@listed(HONEST, precision="loose")
class RoundsEveryOperation(Narrow, Momentum):
    def read(self, p):
        return p.detach()

    def gradient(self, p):
        # Not even a loose step may add up duplicates in half precision.
        return super().gradient(p).to_dense().to(p.dtype) if p.grad.is_sparse else p.grad
