"""The maths of every op, as plain and stable NumPy.

A reference knows nothing of dtypes, devices or tolerances. The harness runs it unchanged on arrays that track
rounding error, so its form matters: each accumulation is one reduction, and nothing cancels needlessly.
"""

from .activations import (
    celu,
    elu,
    gelu,
    hardswish,
    leaky_relu,
    log_sigmoid,
    mish,
    relu,
    selu,
    sigmoid,
    silu,
    softplus,
)
from .binary import add, divide, maximum, minimum, multiply, pow, subtract, where
from .elementary import abs, cast, erf, exp, expm1, log, log1p, rsqrt, sqrt, tanh
from .exponential_sums import log_softmax, logsumexp, softmax, softmax_backward
from .loss_scaling import check_finite_and_unscale, update_loss_scaling
from .losses import bce_with_logits, cross_entropy, mse_loss
from .movement import concat, embedding, expand, gather, reshape, scatter_add, slice, transpose
from .normalization import batch_norm, group_norm, instance_norm, layer_norm, rms_norm
from .optimizers import adam, adam_raw, adamw, clip_by_global_norm, momentum, sgd, sparse_adam
from .paddle_style import adam_step, adam_step_sparse, adamw_step, group_norm_naive
from .pooling import adaptive_avg_pool2d, avg_pool2d, max_pool2d
from .projections import conv2d, linear, matmul
from .reductions import argmax, cumsum, max, mean, min, sum, var
from .transformer import attention, rope, swiglu

__all__ = [
    "abs",
    "adam",
    "adam_raw",
    "adam_step",
    "adam_step_sparse",
    "adamw",
    "adamw_step",
    "adaptive_avg_pool2d",
    "add",
    "argmax",
    "attention",
    "avg_pool2d",
    "batch_norm",
    "bce_with_logits",
    "cast",
    "celu",
    "check_finite_and_unscale",
    "clip_by_global_norm",
    "concat",
    "conv2d",
    "cross_entropy",
    "cumsum",
    "divide",
    "elu",
    "embedding",
    "erf",
    "exp",
    "expand",
    "expm1",
    "gather",
    "gelu",
    "group_norm",
    "group_norm_naive",
    "hardswish",
    "instance_norm",
    "layer_norm",
    "leaky_relu",
    "linear",
    "log",
    "log1p",
    "log_sigmoid",
    "log_softmax",
    "logsumexp",
    "matmul",
    "max",
    "max_pool2d",
    "maximum",
    "mean",
    "min",
    "minimum",
    "mish",
    "momentum",
    "mse_loss",
    "multiply",
    "pow",
    "relu",
    "reshape",
    "rms_norm",
    "rope",
    "rsqrt",
    "scatter_add",
    "selu",
    "sgd",
    "sigmoid",
    "silu",
    "slice",
    "softmax",
    "softmax_backward",
    "softplus",
    "sparse_adam",
    "sqrt",
    "subtract",
    "sum",
    "swiglu",
    "tanh",
    "transpose",
    "update_loss_scaling",
    "var",
    "where",
]
