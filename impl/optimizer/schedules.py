"""Learning rates that depend on how often `step` was called."""

import math
from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import Any

from ..ops._checks import check_count
from ..tracing.context import refuse_under_capture
from .checks import amount, check_keys, check_kind, positive


class LRScheduler(ABC):
    """A subclass computes `get_lr` from `last_epoch`, the number of calls of `step`, and from `base_lr`."""

    def __init__(self, learning_rate: float) -> None:
        self.base_lr = amount("learning_rate", learning_rate)
        self.last_epoch = 0

    @abstractmethod
    def get_lr(self) -> float: ...

    def step(self) -> None:
        """Move on by one. An optimizer never calls this."""
        refuse_under_capture("a schedule's step()")
        self.last_epoch += 1

    def state_dict(self) -> dict[str, Any]:
        return {"kind": type(self).__name__, "last_epoch": self.last_epoch}

    def set_state_dict(self, state: Mapping[str, Any]) -> None:
        check_keys("schedule", state, self.state_dict())
        check_kind("schedule.kind", state["kind"], type(self).__name__)
        check_count("schedule.last_epoch", state["last_epoch"], least=0)
        self.last_epoch = int(state["last_epoch"])


class CosineAnnealingDecay(LRScheduler):
    """eta_min + (learning_rate − eta_min)·(1 + cos(πt / T_max))/2, which rises again after T_max."""

    def __init__(self, learning_rate: float, T_max: int, eta_min: float = 0.0) -> None:
        super().__init__(learning_rate)
        check_count("T_max", T_max)
        self.T_max, self.eta_min = T_max, amount("eta_min", eta_min)

    def get_lr(self) -> float:
        share = (1 + math.cos(math.pi * self.last_epoch / self.T_max)) / 2
        return self.base_lr * share + self.eta_min * (1 - share)


class NoamDecay(LRScheduler):
    """learning_rate / √d_model · min(1/√t, t / warmup_steps^1.5), which is 0 before the first `step`."""

    def __init__(self, d_model: float, warmup_steps: int, learning_rate: float = 1.0) -> None:
        super().__init__(learning_rate)
        check_count("warmup_steps", warmup_steps)
        self.d_model, self.warmup_steps = positive("d_model", d_model), warmup_steps

    def get_lr(self) -> float:
        peak = self.base_lr / math.sqrt(self.d_model * self.warmup_steps)
        progress = self.last_epoch / self.warmup_steps
        return peak * progress if progress <= 1 else peak / math.sqrt(progress)
