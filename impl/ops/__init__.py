"""The ops. A name that ends in an underscore stores its result in its first operand."""

from .activations import gelu, relu, relu_, softmax, softmax_
from .arithmetic import add, divide, multiply, subtract
from .linear import matmul
from .normalization import group_norm, group_norm_, layer_norm
from .optimizers import adam, adam_raw
from .reductions import mean, sum

__all__ = [
    "adam",
    "adam_raw",
    "add",
    "divide",
    "gelu",
    "group_norm",
    "group_norm_",
    "layer_norm",
    "matmul",
    "mean",
    "multiply",
    "relu",
    "relu_",
    "softmax",
    "softmax_",
    "subtract",
    "sum",
]
