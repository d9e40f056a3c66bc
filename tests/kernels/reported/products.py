"""matmul, addmm and linear_cross_entropy."""

import math

import numpy as np

from .. import fused_layers
from ..losses import CrossEntropy
from ..matmul import Matmul
from ..skeleton import Skeleton, require
from ..variant import backward_bug, forward_bug, honest
from .common import read_with


class Addmm(Skeleton):
    op = "addmm"
    storage_operand = 1

    def forward(self, bias, a, b, *, beta=1.0, alpha=1.0):
        require(a.ndim == b.ndim == 2, "a and b must be matrices")
        y = alpha * (self.load(a) @ self.load(b))
        return self.store(
            y + beta * np.broadcast_to(self.load(bias), y.shape) if self.reads_bias(beta) else y
        )

    def reads_bias(self, beta):
        return beta != 0


class LinearCrossEntropy(Skeleton):
    op = "linear_cross_entropy"

    def forward(self, x, weight, labels, **attrs):
        return fused_layers.linear_cross_entropy("plain", x, weight, labels, **attrs)

    def backward(self, cotangent, x, weight, labels, **attrs):
        x, weight = self.load(x), self.load(weight)
        dlogits, _ = CrossEntropy().vjp(cotangent, x @ weight.T, labels, **attrs)
        return self.store(dlogits @ weight), self.store(dlogits.T @ x), None


HONEST = [honest("epilogue", Addmm), honest("with-gradient", LinearCrossEntropy)]


class OneBatchStride:
    """All batch axes are walked with the stride of the innermost one (gradium-ai/xn#50)."""

    def matrices(self, a, b):
        return super().matrices(self.collapsed(a), self.collapsed(b))

    def collapsed(self, x):
        outer = [x.strides[-3] * math.prod(x.shape[axis + 1 : -2]) for axis in range(x.ndim - 3)]
        return x if x.flags.c_contiguous else read_with(x, (*outer, *x.strides[-3:]))


class AlwaysReadsBias:
    """A beta of 0 multiplies the bias, so its NaN and inf get through (flagos-ai/FlagGems#5755)."""

    def reads_bias(self, beta):
        return True


class CotangentTakenForScalar:
    """With no reduction, the first token's cotangent scales every token (linkedin/Liger-Kernel#968)."""

    def backward(self, cotangent, *tensors, **attrs):
        return super().backward(np.resize(np.ravel(cotangent)[:1], np.shape(cotangent)), *tensors, **attrs)


PLANTED = [
    forward_bug("one-batch-stride", OneBatchStride, Matmul),
    forward_bug("zero-beta-reads-bias", AlwaysReadsBias, Addmm),
    backward_bug("backward-cotangent-taken-for-scalar", CotangentTakenForScalar, LinearCrossEntropy),
]
