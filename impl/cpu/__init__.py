"""Fused CPU kernels.

Each takes its op's checked, non-empty arrays in their storage type, with any strides, and returns the op's
results. Importing one imports Numba, so they are loaded by name on first use.
"""

from collections.abc import Callable
from functools import cache
from importlib import import_module

from ..definition import Arrays

_MODULES = {
    "adam": ".adam",
    "adam_raw": ".adam",
    "group_norm": ".group_norm",
    "group_norm_backward": ".group_norm",
    "instance_norm": ".group_norm",
}


@cache
def fused_kernel(op: str) -> Callable[..., Arrays] | None:
    return getattr(import_module(_MODULES[op], __name__), op) if op in _MODULES else None
