"""Lion, Muon and three of PyTorch's other rules: honest ones, and ones with a single planted bug."""

import torch

from .stepper import Stepper
from .variant import FLOAT32, WIDE, listed

HONEST, PLANTED = [], []


class Rule(Stepper):
    slots = ("moment1",)

    def __init__(self, params, **hyper):
        super().__init__(params, hyper)

    def gradient(self, p):
        return super().gradient(p).to_dense()

    def fresh_state(self, p):
        return {"step": 0, **{slot: self.zeros(p) for slot in self.slots}}


@listed(HONEST)
class Lion(Rule):
    model = "lion"

    def update(self, w, g, state, group):
        direction = self.direction(state["moment1"], g, *group["betas"])
        state["moment1"].lerp_(g, 1 - group["betas"][1])
        return w * (1 - group["lr"] * group["weight_decay"]) - group["lr"] * direction

    def direction(self, moment, g, beta1, beta2):
        return torch.lerp(moment, g, 1 - beta1).sign()


@listed(PLANTED)
class SignOfTheNewState(Lion):
    def direction(self, moment, g, beta1, beta2):
        return torch.lerp(moment, g, 1 - beta2).sign()


@listed(PLANTED)
class ZeroCountsAsNegative(Lion):
    def direction(self, moment, g, beta1, beta2):
        return torch.where(torch.lerp(moment, g, 1 - beta1) > 0, 1.0, -1.0).to(g.dtype)


@listed(PLANTED, FLOAT32)
class SignByDivision(Lion):
    def direction(self, moment, g, beta1, beta2):
        mixed = torch.lerp(moment, g, 1 - beta1)
        return mixed / (mixed.abs() + 1e-12)


@listed(HONEST, FLOAT32)
class Muon(Rule):
    model, coefficients = "muon", (3.4445, -4.775, 2.0315)

    def update(self, w, g, state, group):
        moment = state["moment1"].lerp_(g, 1 - group["momentum"])
        x = (self.ahead(g, moment, group["momentum"]) if group["nesterov"] else moment).bfloat16()
        x = x.T if len(w) > w.shape[1] else x
        x, (a, b, c) = x / x.norm().clamp(min=1e-7), self.coefficients
        for _ in range(self.rounds(group["ns_steps"])):
            gram = x @ x.T
            x = a * x + (b * gram + c * gram @ gram) @ x
        x = (x.T if len(w) > w.shape[1] else x).to(w.dtype)
        gain = self.gain(*w.shape) if group["adjust_lr_fn"] == "original" else 0.2 * max(w.shape) ** 0.5
        return w * (1 - group["lr"] * group["weight_decay"]) - group["lr"] * gain * x

    def ahead(self, g, moment, momentum):
        return g.lerp(moment, momentum)

    def rounds(self, asked):
        return asked

    def gain(self, rows, columns):
        return max(rows / max(columns, 1), 1) ** 0.5


@listed(PLANTED, FLOAT32)
class OneRoundShort(Muon):
    def rounds(self, asked):
        return asked - 1 if asked == 5 else asked


@listed(PLANTED, FLOAT32)
class GainOfTheTranspose(Muon):
    def gain(self, rows, columns):
        return super().gain(columns, rows)


@listed(PLANTED, FLOAT32)
class FivePercentTooFar(Muon):
    def gain(self, rows, columns):
        return 1.05 * super().gain(rows, columns)


@listed(PLANTED, FLOAT32)
class NoNesterov(Muon):
    def ahead(self, g, moment, momentum):
        return moment


@listed(PLANTED, FLOAT32)
class CoefficientMistyped(Muon):
    coefficients = (3.4445, -4.775, 2.0135)


@listed(HONEST, WIDE)
class PlainRmsprop(Rule):
    """It has no momentum and is never centred."""

    model, slots = "rmsprop", ("square_avg",)

    def __init__(self, params, *, lr, alpha, eps, weight_decay):
        super().__init__(params, lr=lr, alpha=alpha, eps=eps, weight_decay=weight_decay)

    def update(self, w, g, state, group):
        g = g + group["weight_decay"] * w
        return w - group["lr"] * g / self.root(
            state["square_avg"].lerp_(g * g, 1 - group["alpha"]), group["eps"]
        )

    def root(self, mean_square, eps):
        return mean_square.sqrt() + eps


@listed(PLANTED, WIDE)
class EpsilonUnderTheRoot(PlainRmsprop):
    def root(self, mean_square, eps):
        return (mean_square + eps).sqrt()


@listed(PLANTED, WIDE)
class RateDecaysOneStepEarly(Rule):
    model, slots = "adagrad", ("sum",)

    def update(self, w, g, state, group):
        g, state["step"] = g + group["weight_decay"] * w, state["step"] + 1
        rate = group["lr"] / (1 + state["step"] * group["lr_decay"])
        return w - rate * g / (state["sum"].add_(g * g).sqrt() + group["eps"])


@listed(PLANTED, FLOAT32)
class ScheduleLostOnResume(torch.optim.NAdam):
    model = "nadam"

    def load_state_dict(self, state_dict):
        super().load_state_dict(state_dict)
        for state in self.state.values():
            state["mu_product"] = torch.tensor(1.0)
