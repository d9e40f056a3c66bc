"""Fused CPU kernels.

Each takes its op's checked arrays in their storage type, with any strides, and returns the op's results, or
None to leave the call to the definition. The first float array is not empty.
Importing one imports Numba, so they are loaded by name on first use.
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
    "batch_norm": ".batch_norm",
    "batch_norm_backward": ".batch_norm",
    "check_finite_and_unscale": ".gradient_scaling",
    "clip_factor": ".gradient_scaling",
    "conv2d": ".convolution",
    "conv2d_backward": ".convolution",
    "group_norm": ".group_norm",
    "group_norm_backward": ".group_norm",
    "instance_norm": ".group_norm",
    "layer_norm": ".row_norms",
    "layer_norm_backward": ".row_norms",
    "max_pool2d": ".pooling",
    "max_pool2d_backward": ".pooling",
    "momentum_update": ".updates",
    "relu_backward": ".activations",
    "rms_norm": ".row_norms",
    "rms_norm_backward": ".row_norms",
    "sgd_update": ".updates",
    "softmax": ".softmax",
    "softmax_backward": ".softmax",
}


@cache
def fused_kernel(op: str) -> Callable[..., Arrays | None] | None:
    return getattr(import_module(_MODULES[op], __name__), op) if op in _MODULES else None
