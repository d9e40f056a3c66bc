"""A small tensor library: ops with real half-precision storage, reverse-mode autograd and fused kernels."""

from . import ops
from .autograd import grad
from .tape import no_grad
from .tensor import Tensor, to_tensor

__all__ = ["Tensor", "grad", "no_grad", "ops", "to_tensor"]
