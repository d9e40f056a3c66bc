"""Fused CUDA kernels, for a card or for the emulator.

Each takes a `Runtime` and then its op's checked device arrays in their storage type, with any strides, and
returns the op's results. The first float array is not empty. They are loaded by name on first use.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from importlib import import_module
from typing import TYPE_CHECKING

from .runtime import runtime_for

if TYPE_CHECKING:
    from ..definition import Arrays
    from ..devices import Device

_MODULES = {
    "adam": ".adam",
    "adam_raw": ".adam",
    "adam_update": ".adam",
    "adamw": ".adam",
    "advance_powers": ".adam",
    "check_finite_and_unscale": ".gradient_scaling",
    "group_norm": ".group_norm",
    "group_norm_backward": ".group_norm",
    "instance_norm": ".group_norm",
    "layer_norm": ".row_norms",
    "layer_norm_backward": ".row_norms",
    "rms_norm": ".row_norms",
    "rms_norm_backward": ".row_norms",
    "softmax": ".softmax",
    "softmax_backward": ".softmax",
    "sparse_adam": ".adam",
}


def fused_kernel(device: Device, op: str) -> Callable[..., Arrays] | None:
    if op not in _MODULES:
        return None
    return partial(getattr(import_module(_MODULES[op], __name__), op), runtime_for(device))
