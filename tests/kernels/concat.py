"""concat."""

from itertools import accumulate, takewhile

import numpy as np

from . import addressing, leniency
from .addressing import misreads
from .skeleton import Skeleton
from .variant import LATE, backward_bug, forward_bug, honest


class Concat(Skeleton):
    op = "concat"

    def forward(self, *xs, axis=0):
        axis = self.axis_index(axis, xs[0].ndim)
        before, after = xs[0].shape[:axis], xs[0].shape[axis + 1 :]
        pieces = [self.load_shaped(x, (*before, x.shape[axis], *after)) for x in xs]
        y = np.zeros((*before, sum(x.shape[axis] for x in xs), *after), self.accumulator)
        for piece, slot in zip(self.copied(pieces), self.slots(y, xs, axis), strict=False):
            slot[...] = piece
        return self.store(y)

    def backward(self, cotangent, *xs, axis=0):
        slots = self.slots(self.load(cotangent), xs, self.axis_index(axis, xs[0].ndim))
        return tuple(self.store(slot) for slot in slots)

    def copied(self, pieces):
        return pieces

    def slots(self, whole, xs, axis):
        lengths = [x.shape[axis] for x in xs]
        spans = zip(self.starts(lengths), lengths, strict=True)
        return [whole[(slice(None),) * axis + (slice(start, start + length),)] for start, length in spans]

    def starts(self, lengths):
        return accumulate(lengths[:-1], initial=0)


HONEST = [honest("copy-per-input", Concat)]


class EmptyInputEndsTheList:
    def copied(self, pieces):
        return takewhile(np.size, pieces)


class EveryStartMustBeInside:
    """An empty last input starts where the output ends."""

    def starts(self, lengths):
        if any(lengths) and not lengths[-1]:
            raise IndexError("an input starts outside the output")
        return super().starts(lengths)


class StartIsPreviousLength:
    """Right for two inputs."""

    def starts(self, lengths):
        return [0, *lengths[:-1]]


class SecondBatchStartsOver:
    def starts(self, lengths):
        return [*super().starts(lengths[:128]), *super().starts(lengths[128:])][: len(lengths)]


class OnlyFirstBatchCheckedForStrides(Concat):
    def forward(self, *xs, axis=0):
        if all(x.flags.c_contiguous for x in xs[:64]):
            xs = [x if x.flags.c_contiguous else addressing.as_contiguous(x) for x in xs]
        return super().forward(*xs, axis=axis)


PLANTED = [
    forward_bug("empty-input-ends-the-list", EmptyInputEndsTheList, Concat),
    forward_bug("raises-on-empty-last-input", EveryStartMustBeInside, Concat, checks=("error",)),
    forward_bug("ignores-last-input-transpose", misreads(-1, addressing.as_contiguous_if_dense), Concat),
    forward_bug("trusts-shapes", leniency.TrustsShapes, Concat, checks=leniency.ACCEPTED),
    backward_bug("backward-start-is-previous-length", StartIsPreviousLength, Concat),
    forward_bug("second-batch-starts-over", SecondBatchStartsOver, Concat, dtypes=LATE),
    forward_bug("only-first-batch-checked-for-strides", OnlyFirstBatchCheckedForStrides, Concat, dtypes=LATE),
]
