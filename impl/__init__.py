"""A small training library: real half-precision storage, autograd, layers, optimizers and fused kernels."""

from . import amp, nn, ops, optimizer, static
from .autograd import grad
from .batching.transform import vmap
from .checkpoint import load, restore, save
from .devices import Device, on
from .loader import DataLoader
from .nn import ParamAttr
from .parallel import DataParallel
from .parameter import L1Decay, L2Decay, Parameter
from .py_layer import PyLayer
from .recording import no_grad
from .seeding import seed
from .sparse import SparseRows, gather_rows
from .tensor import Tensor, to_tensor
from .tensor_files import CheckpointError

__all__ = [
    "CheckpointError",
    "DataLoader",
    "DataParallel",
    "Device",
    "L1Decay",
    "L2Decay",
    "ParamAttr",
    "Parameter",
    "PyLayer",
    "SparseRows",
    "Tensor",
    "amp",
    "gather_rows",
    "grad",
    "load",
    "nn",
    "no_grad",
    "on",
    "ops",
    "optimizer",
    "restore",
    "save",
    "seed",
    "static",
    "to_tensor",
    "vmap",
]
