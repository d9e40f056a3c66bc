"""add, pow, maximum and where."""

import numpy as np

from . import addressing, summation
from .addressing import misreads
from .skeleton import Skeleton
from .variant import HALF, backward_bug, forward_bug, honest


class Binary(Skeleton):
    """`a` and `b` are the last two operands. Any before them have no gradient."""

    storage_operand = -1

    def forward(self, *operands):
        return self.store(self.value(*self.broadcast(operands)))

    def backward(self, cotangent, *operands):
        *selectors, a, b = operands
        da, db = self.gradients(self.load(cotangent), *self.broadcast(operands))
        da, db = self.total_to(da, a.shape), self.total_to(db, b.shape)
        return *(None for _ in selectors), self.store(da), self.store(db)

    def broadcast(self, operands):
        shape = np.broadcast_shapes(*(operand.shape for operand in operands))
        return [self.expanded(self.load(operand), shape) for operand in operands]

    def expanded(self, values, shape):
        return np.broadcast_to(values, shape)


class Add(Binary):
    op = "add"

    def value(self, a, b):
        return a + b

    def gradients(self, dy, a, b):
        return dy, dy


class Pow(Binary):
    op = "pow"

    def value(self, a, b):
        # NumPy takes a square root for a lone exponent of ½, which is not C's answer at −∞.
        return np.power(a.flatten(), b.flatten()).reshape(a.shape)

    def gradients(self, dy, a, b):
        by_exponent = np.where((a == 0) & (b >= 0), 0, self.value(a, b) * np.log(a))
        return dy * self.by_base(a, b), dy * by_exponent

    def by_base(self, a, b):
        return np.where(b == 0, 0, b * self.value(a, b - 1))


class Maximum(Binary):
    op = "maximum"
    tie_shares = 1, 0

    def value(self, a, b):
        return np.where((a > b) | np.isnan(a), a, b)

    def gradients(self, dy, a, b):
        of_a, of_b = self.tie_shares
        return np.where(a == b, of_a * dy, dy * (a > b)), np.where(a == b, of_b * dy, dy * (b > a))


def shares_ties(of_a, of_b):
    class SharesTies:
        tie_shares = of_a, of_b

    return SharesTies


class Where(Binary):
    op = "where"

    def value(self, condition, a, b):
        return np.where(condition, a, b)

    def gradients(self, dy, condition, a, b):
        return np.where(condition, dy, 0), np.where(condition, 0, dy)


HONEST = [
    honest("32-lanes", summation.ThirtyTwoLanes, Add),
    honest("libm", Pow),
    honest("ties-to-first", Maximum),
    honest("ties-split", shares_ties(0.5, 0.5), Maximum),
    honest("8-lanes", summation.EightLanes, Where),
]


class BroadcastsByModulo:
    """Reads element i mod n, which is right only when the missing axes lead."""

    def expanded(self, values, shape):
        return np.resize(values, shape)


class ThroughLogarithm:
    def value(self, a, b):
        return np.where(a < 0, np.exp(b * np.log(a)), super().value(a, b))


class DividesOutputByBase:
    def by_base(self, a, b):
        return b * self.value(a, b) / a


class NanOnlyFromSecond:
    def value(self, a, b):
        return np.where(a > b, a, b)


class Blends:
    """The branch not taken leaks through 0·NaN and 0·inf."""

    def value(self, condition, a, b):
        return condition * a + (1 - condition) * b


PLANTED = [
    forward_bug("broadcasts-by-modulo", BroadcastsByModulo, summation.ThirtyTwoLanes, Add),
    backward_bug(
        "backward-storage-accumulator",
        summation.StorageAccumulator,
        summation.ThirtyTwoLanes,
        Add,
        dtypes=HALF,
    ),
    backward_bug("backward-overlaps-tail", summation.OverlapsTail, summation.EightLanes, Where),
    forward_bug("nan-for-negative-base", ThroughLogarithm, Pow),
    backward_bug("backward-nan-at-zero-base", DividesOutputByBase, Pow),
    forward_bug("nan-only-from-second", NanOnlyFromSecond, Maximum),
    backward_bug("backward-ties-to-both", shares_ties(1, 1), Maximum),
    backward_bug("backward-ties-to-neither", shares_ties(0, 0), Maximum),
    forward_bug("blends", Blends, summation.EightLanes, Where),
    forward_bug(
        "ignores-condition-transpose",
        misreads(0, addressing.as_contiguous_if_dense),
        summation.EightLanes,
        Where,
    ),
]
