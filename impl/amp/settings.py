"""The rule by which a loss scale moves, and the checks on its numbers."""

import math
from dataclasses import dataclass
from typing import get_type_hints

import numpy as np

from ..ops._checks import check_count, check_flag, check_number

_LARGEST_SCALE = float(np.finfo(np.float32).max)


@dataclass(frozen=True)
class Settings:
    init_loss_scaling: float
    incr_ratio: float
    decr_ratio: float
    incr_every_n_steps: int
    decr_every_n_nan_or_inf: int
    use_dynamic_loss_scaling: bool

    def __post_init__(self) -> None:
        check_scale("init_loss_scaling", self.init_loss_scaling)
        check_number("incr_ratio", self.incr_ratio)
        if not 1 < self.incr_ratio < math.inf:
            raise ValueError(f"incr_ratio must be finite and above 1, not {self.incr_ratio}")
        check_number("decr_ratio", self.decr_ratio)
        if not 0 < self.decr_ratio < 1:
            raise ValueError(f"decr_ratio must lie in (0, 1), not {self.decr_ratio}")
        check_count("incr_every_n_steps", self.incr_every_n_steps)
        check_count("decr_every_n_nan_or_inf", self.decr_every_n_nan_or_inf)
        check_flag("use_dynamic_loss_scaling", self.use_dynamic_loss_scaling)
        # A checkpoint holds Python's numbers, not NumPy's.
        for name, kind in get_type_hints(Settings).items():
            object.__setattr__(self, name, kind(getattr(self, name)))


def check_scale(name: str, scale: float) -> None:
    check_number(name, scale)
    # Below 1, dividing by the scale could overflow a gradient that had passed the finite check.
    if not 1 <= scale <= _LARGEST_SCALE:
        raise ValueError(f"{name} must be at least 1 and finite in float32, not {scale}")
