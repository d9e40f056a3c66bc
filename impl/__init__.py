"""A small training library: real half-precision storage, autograd, layers, optimizers and fused kernels."""

from . import nn, ops
from .autograd import grad
from .checkpoint import CheckpointError, load, restore, save
from .nn import ParamAttr
from .parameter import L1Decay, L2Decay, Parameter
from .seeding import seed
from .sparse import SparseRows
from .tape import no_grad
from .tensor import Tensor, to_tensor

__all__ = [
    "CheckpointError",
    "L1Decay",
    "L2Decay",
    "ParamAttr",
    "Parameter",
    "SparseRows",
    "Tensor",
    "grad",
    "load",
    "nn",
    "no_grad",
    "ops",
    "restore",
    "save",
    "seed",
    "to_tensor",
]
