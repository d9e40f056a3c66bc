"""Honest Adam and AdamW: p ← p − α(m/c₁)/(√(v/c₂) + ε), where cᵢ = 1 − βᵢᵗ."""

import math

import torch

from .stepper import Stepper
from .storage import Eager, Mastered, Narrow
from .variant import WIDE, listed

HONEST = []


@listed(HONEST)
class Adam(Stepper):
    """The paper's formulas, with moments in at least f32 and a Python int as the counter."""

    model = "adam"

    def __init__(self, params, lr=1e-3, betas=(0.9, 0.999), eps=1e-8, weight_decay=0.0):
        super().__init__(params, {"lr": lr, "betas": betas, "eps": eps, "weight_decay": weight_decay})

    def fresh_state(self, p):
        return {"mean": self.zeros(p), "square": self.zeros(p)} | self.fresh_clock()

    def fresh_clock(self):
        return {"count": 0}

    def update(self, w, g, state, group):
        w, g = self.decay(w, g, group)
        m, v = self.moments(state["mean"].to(g.dtype), state["square"].to(g.dtype), g, *group["betas"])
        self.keep(state, m, v)
        self.tick(state, group)
        return w - self.change(m, v, *self.corrections(state, group), group)

    def decay(self, w, g, group):
        return w, (g + group["weight_decay"] * w if group["weight_decay"] else g)

    def moments(self, m, v, g, beta1, beta2):
        return beta1 * m + (1 - beta1) * g, beta2 * v + (1 - beta2) * g * g

    def keep(self, state, m, v):
        state["mean"].copy_(m)
        state["square"].copy_(v)

    def tick(self, state, group):
        state["count"] += 1

    def time(self, state):
        return int(state["count"])

    def corrections(self, state, group):
        return [1 - beta ** self.time(state) for beta in group["betas"]]

    def change(self, m, v, c1, c2, group):
        return group["lr"] * (m / c1) / ((v / c2).sqrt() + group["eps"])


@listed(HONEST)
class LerpAndTensorCounter(Adam):
    def fresh_clock(self):
        return {"count": torch.zeros((), dtype=torch.float32)}

    def moments(self, m, v, g, beta1, beta2):
        return m.lerp(g, 1 - beta1), v.lerp(g.square(), 1 - beta2)


@listed(HONEST)
class FoldedStepSize(Eager, Adam):
    def change(self, m, v, c1, c2, group):
        root = math.sqrt(c2)
        return m / (v.sqrt() + group["eps"] * root) * (group["lr"] * root / c1)


@listed(HONEST)
class RunningPowers(Adam):
    def fresh_clock(self):
        return {"powers": torch.ones(2, dtype=torch.float64)}

    def tick(self, state, group):
        state["powers"] *= torch.tensor(group["betas"], dtype=torch.float64)

    def corrections(self, state, group):
        return (1 - state["powers"]).tolist()


@listed(HONEST, (*WIDE, "bfloat16"))
class NarrowMoments(Narrow, Adam):
    """Not for f16, where the square of a gradient of 1e-3 is stored as zero."""


@listed(HONEST)
class WithoutWeightDecay(Adam):
    def __init__(self, params, lr=1e-3, betas=(0.9, 0.999), eps=1e-8):
        Stepper.__init__(self, params, {"lr": lr, "betas": betas, "eps": eps})

    def decay(self, w, g, group):
        return w, g


@listed(HONEST)
class Adamw(Adam):
    model = "adamw"

    def __init__(self, params, lr=1e-3, betas=(0.9, 0.999), eps=1e-8, weight_decay=1e-2):
        super().__init__(params, lr, betas, eps, weight_decay)

    def decay(self, w, g, group):
        return w * (1 - group["lr"] * group["weight_decay"]), g


@listed(HONEST)
class MasterWeights(Mastered, Adamw):
    pass


@listed(HONEST)
class MasterIsTheTruth(MasterWeights):
    """Its master weights do not follow a write to the parameter."""

    def read(self, p):
        return self.state[p]["master"]


@listed(HONEST)
class KeepsDiagnostics(Adamw):
    """Its extra entries look like state, one even in shape, but the update never reads them."""

    def fresh_state(self, p):
        extras = {"last_gradient": self.zeros(p), "peak": torch.zeros(()), "kind": "dense", "size": p.numel()}
        return extras | super().fresh_state(p)

    def update(self, w, g, state, group):
        state["last_gradient"].copy_(g)
        state["peak"] = torch.maximum(state["peak"], g.norm().float())
        return super().update(w, g, state, group)

    def decay(self, w, g, group):
        return w - group["lr"] * group["weight_decay"] * w, g
