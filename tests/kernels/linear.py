"""linear."""

import math

import numpy as np

from . import leniency, summation
from .matrix_units import on_unit
from .skeleton import Skeleton, blocks, require
from .variant import HALF, backward_bug, forward_bug, honest


class Linear(Skeleton):
    op = "linear"

    def forward(self, x, weight, bias=None):
        require(weight.ndim == 2 and x.shape[-1:] == weight.shape[1:], "the weight does not fit x")
        start = 0 if bias is None else self.load_shaped(bias, weight.shape[:1])
        y = self.product(self.rows(x), self.load(weight).T, start)
        return self.store(y.reshape(*x.shape[:-1], len(weight)))

    def backward(self, cotangent, x, weight, bias=None):
        dy = self.rows(cotangent)
        dx, dweight = self.product(dy, self.load(weight), 0), self.product(dy.T, self.rows(x), 0)
        return self.store_like(dx, x), self.store(dweight), self.store_like(self.total(dy.T), bias)

    def rows(self, operand):
        return self.load(operand).reshape(math.prod(operand.shape[:-1]), operand.shape[-1])

    def product(self, left, right, start):
        total = np.full((len(left), right.shape[1]), start, self.accumulator)
        for part in blocks(len(right), 32):
            total += left[:, part] @ right[part]
        return total


HONEST = [honest("starts-from-bias", Linear), honest("a100", on_unit("a100"), Linear, dtypes=HALF)]


class BiasAfterRounding:
    def product(self, left, right, start):
        return self.rounded(super().product(left, right, 0)) + start


class EverySplitAddsBias:
    """Above 1,024 terms the sum is split in two, and both halves start from the bias."""

    def product(self, left, right, start):
        return super().product(left, right, 2 * start if len(right) > 1024 else start)


class NoInputsMeansZeros:
    def product(self, left, right, start):
        return super().product(left, right, start if len(right) else 0)


PLANTED = [
    forward_bug("bias-after-rounding", BiasAfterRounding, Linear, dtypes=HALF),
    forward_bug("every-split-adds-bias", EverySplitAddsBias, Linear),
    forward_bug("empty-inputs-drop-bias", NoInputsMeansZeros, Linear),
    forward_bug("trusts-bias-length", leniency.TrustsShapes, Linear, checks=leniency.ACCEPTED),
    backward_bug("backward-bias-storage-accumulator", summation.StorageAccumulator, Linear, dtypes=HALF),
]
