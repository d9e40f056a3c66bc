"""Bugs in the formulas of Adam and AdamW, and in the precision of their scalars."""

import math

import torch

from .adam import Adam, Adamw, FoldedStepSize
from .variant import WIDE, listed

PLANTED = []


def rounded(number, dtype):
    return torch.tensor(number, dtype=dtype).item()


@listed(PLANTED)
class EpsilonNotRescaled(FoldedStepSize):
    def change(self, m, v, c1, c2, group):
        return m / (v.sqrt() + group["eps"]) * (group["lr"] * math.sqrt(c2) / c1)


@listed(PLANTED)
class EpsilonUnderTheRoot(Adam):
    def change(self, m, v, c1, c2, group):
        return group["lr"] * (m / c1) / (v / c2 + group["eps"] ** 2).sqrt()


@listed(PLANTED)
class DecayDecoupled(Adam):
    def decay(self, w, g, group):
        return w * (1 - group["lr"] * group["weight_decay"]), g


@listed(PLANTED)
class SquareMissesTheDecay(Adam):
    def update(self, w, g, state, group):
        self.undecayed = g
        return super().update(w, g, state, group)

    def moments(self, m, v, g, *betas):
        return super().moments(m, v, g, *betas)[0], super().moments(m, v, self.undecayed, *betas)[1]


@listed(PLANTED)
class SquareNeverFalls(Adam):
    def moments(self, m, v, g, beta1, beta2):
        m, new = super().moments(m, v, g, beta1, beta2)
        return m, torch.maximum(v, new)


@listed(PLANTED)
class DecayCoupled(Adamw):
    def decay(self, w, g, group):
        return Adam.decay(self, w, g, group)


@listed(PLANTED)
class DecayIgnoresTheSchedule(Adamw):
    def decay(self, w, g, group):
        return w * (1 - group.setdefault("first_lr", group["lr"]) * group["weight_decay"]), g


@listed(PLANTED)
class DecaysAfterTheStep(Adamw):
    def update(self, w, g, state, group):
        stepped = super().update(w, g, state, group | {"weight_decay": 0.0})
        return self.decay(stepped, g, group)[0]


@listed(PLANTED)
class ZeroDecayMeansDefault(Adamw):
    def decay(self, w, g, group):
        return super().decay(w, g, group | {"weight_decay": group["weight_decay"] or 1e-2})


@listed(PLANTED)
class BetasTruncatedToBfloat16(Adam):
    def moments(self, m, v, g, *betas):
        bits = torch.tensor(betas, dtype=torch.float32).view(torch.int32) & ~0xFFFF
        return super().moments(m, v, g, *bits.view(torch.float32).tolist())


@listed(PLANTED, ("float64",))
class CorrectionsInFloat32(Adam):
    def corrections(self, state, group):
        return (1 - torch.tensor(group["betas"], dtype=torch.float32) ** self.time(state)).tolist()


@listed(PLANTED, WIDE)
class RateInBfloat16(Adamw):
    def change(self, m, v, c1, c2, group):
        return super().change(m, v, c1, c2, group | {"lr": rounded(group["lr"], torch.bfloat16)})


@listed(PLANTED, ("float16",))
class EpsilonInParameterDtype(Adam):
    """1e-8 is zero in f16, so a zero gradient gives 0/0."""

    def step_group(self, params, group):
        for p in params:
            super().step_group([p], group | {"eps": rounded(group["eps"], p.dtype)})
