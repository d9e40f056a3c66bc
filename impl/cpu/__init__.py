"""Fused CPU kernels.

Each takes its op's checked arrays in their storage type, with any strides, and returns the op's results. The
first float array is not empty. Importing one imports Numba, so they are loaded by name on first use.
"""

from collections.abc import Callable
from functools import cache
from importlib import import_module

from ..definition import Arrays

_MODULES = {
    "adam": ".updates",
    "adam_raw": ".updates",
    "adam_update": ".updates",
    "adamw": ".updates",
    "check_finite_and_unscale": ".gradient_scaling",
    "clip_factor": ".gradient_scaling",
    "group_norm": ".group_norm",
    "group_norm_backward": ".group_norm",
    "instance_norm": ".group_norm",
    "momentum_update": ".updates",
    "sgd_update": ".updates",
}


@cache
def fused_kernel(op: str) -> Callable[..., Arrays] | None:
    return getattr(import_module(_MODULES[op], __name__), op) if op in _MODULES else None
