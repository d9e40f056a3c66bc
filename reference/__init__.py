"""The maths of every op, as plain and stable NumPy.

A reference knows nothing of dtypes, devices or tolerances. The harness runs it unchanged on arrays that track
rounding error, so its form matters: each accumulation is one reduction, and nothing cancels needlessly.
"""

from .activations import gelu, relu, softmax, softmax_backward
from .linear import matmul
from .normalization import group_norm, layer_norm
from .optimizers import adam, adam_raw
from .paddle_style import adam_step, adam_step_sparse, adamw_step, group_norm_naive
from .reductions import mean, sum

__all__ = [
    "adam",
    "adam_raw",
    "adam_step",
    "adam_step_sparse",
    "adamw_step",
    "gelu",
    "group_norm",
    "group_norm_naive",
    "layer_norm",
    "matmul",
    "mean",
    "relu",
    "softmax",
    "softmax_backward",
    "sum",
]
