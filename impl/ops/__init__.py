"""The ops. A name that ends in an underscore stores its result in its first operand."""

from .activations import (
    celu,
    elu,
    gelu,
    hardswish,
    leaky_relu,
    log_sigmoid,
    mish,
    relu,
    relu_,
    selu,
    sigmoid,
    silu,
    softplus,
    swiglu,
)
from .arithmetic import add, divide, maximum, minimum, multiply, pow, subtract
from .batch_normalization import batch_norm
from .convolution import conv2d
from .descent import momentum, sgd
from .elementary import abs, atan, cast, cos, erf, exp, expm1, log, log1p, reciprocal, rsqrt, sin, sqrt, tanh
from .exponential_sums import log_softmax, logsumexp, softmax, softmax_
from .gradient_scaling import check_finite_and_unscale, clip_by_global_norm, update_loss_scaling
from .indexing import embedding, gather, scatter_add, where
from .losses import bce_with_logits, cross_entropy, mse_loss
from .normalization import group_norm, group_norm_, instance_norm, layer_norm, rms_norm
from .optimizers import adam, adam_raw, adamw, sparse_adam
from .pooling import adaptive_avg_pool2d, avg_pool2d, max_pool2d
from .products import linear, matmul
from .reductions import argmax, cumsum, max, mean, min, sum, var
from .shapes import concat, expand, reshape, slice, transpose
from .transformer import attention, rope

__all__ = [
    "abs",
    "adam",
    "adam_raw",
    "adamw",
    "adaptive_avg_pool2d",
    "add",
    "argmax",
    "atan",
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
    "cos",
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
    "group_norm_",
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
    "reciprocal",
    "relu",
    "relu_",
    "reshape",
    "rms_norm",
    "rope",
    "rsqrt",
    "scatter_add",
    "selu",
    "sgd",
    "sigmoid",
    "silu",
    "sin",
    "slice",
    "softmax",
    "softmax_",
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
