"""var."""

from .norms import OnePassVariance, Welford
from .rowwise import DifferentiableReduction
from .variant import WIDE, backward_bug, forward_bug, honest


class Var(DifferentiableReduction):
    """A mixin supplies `moments`, as for the norms."""

    op = "var"

    def value(self, rows, correction=1):
        _, biased = self.moments(rows[None])
        return biased[0] * (rows.shape[-1] / self.freedom(rows, correction))

    def slopes(self, rows, correction=1):
        mean, _ = self.moments(rows[None])
        return (rows - mean.T) * (2 / self.freedom(rows, correction))

    def freedom(self, rows, correction):
        return self.accumulator(max(rows.shape[-1] - correction, 0))


HONEST = [honest("welford", Welford, Var)]


class AlwaysUnbiased:
    def freedom(self, rows, correction):
        return super().freedom(rows, 1)


PLANTED = [
    forward_bug("one-pass", OnePassVariance, Welford, Var, dtypes=WIDE),
    backward_bug("backward-ignores-correction", AlwaysUnbiased, Welford, Var),
]
