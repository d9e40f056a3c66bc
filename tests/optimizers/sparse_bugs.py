"""Bugs in lazy Adam: duplicates, which rows move, and what counts as a step."""

import torch

from .adam import Adam
from .sparse_adam import MaskedWithRunningPowers, SparseAdam, entries, table_shape
from .variant import HALF, listed

PLANTED = []


@listed(PLANTED)
class LastDuplicateWins(SparseAdam):
    def merge(self, rows, values):
        last = list({row: k for k, row in enumerate(rows.tolist())}.values())
        return rows[last], values[last]


@listed(PLANTED)
class DuplicatesAveraged(SparseAdam):
    def merge(self, rows, values):
        unique, sums = super().merge(rows, values)
        return unique, sums / rows.unique(return_counts=True)[1][:, None]


@listed(PLANTED)
class OnlyAdjacentDuplicatesSummed(SparseAdam):
    """Takes the indices to be sorted; of a row's separate runs, the last wins."""

    def merge(self, rows, values):
        heads, runs = rows.unique_consecutive(return_inverse=True)
        return LastDuplicateWins.merge(self, heads, super().merge(runs, values)[1])


@listed(PLANTED)
class DuplicatesSquaredBeforeSumming(SparseAdam):
    def merge(self, rows, values):
        self.squares = super().merge(rows, values.square())[1]
        return super().merge(rows, values)

    def moments(self, m, v, g, beta1, beta2):
        return beta1 * m + (1 - beta1) * g, beta2 * v + (1 - beta2) * self.squares


@listed(PLANTED, HALF)
class DuplicatesSummedInHalfPrecision(SparseAdam):
    """A row listed thousands of times stops growing."""

    def step_group(self, params, group):
        for p in params:
            rows, values = entries(p)
            unique, slots = rows.unique(return_inverse=True)
            sums = torch.zeros(len(unique), values.shape[1], dtype=p.dtype)
            for slot, value in zip(slots.tolist(), values.to(p.dtype), strict=True):
                sums[slot] += value
            self.step_rows(p, unique, sums.to(values.dtype), group)


@listed(PLANTED)
class ListedZeroRowsSkipped(SparseAdam):
    def merge(self, rows, values):
        rows, sums = super().merge(rows, values)
        nonzero = sums.any(dim=1)
        return rows[nonzero], sums[nonzero]


@listed(PLANTED)
class NotLazy(SparseAdam):
    def step_rows(self, p, rows, g, group):
        dense = g.new_zeros(table_shape(p)).index_copy(0, rows, g)
        super().step_rows(p, torch.arange(len(dense)), dense, group)


@listed(PLANTED)
class UnlistedMomentsDecay(MaskedWithRunningPowers):
    """The unlisted weights stay put, so this shows only when their rows come back."""

    def moments(self, m, v, g, beta1, beta2):
        self.unmasked = super().moments(m, v, g, beta1, beta2)
        return self.unmasked

    def keep(self, state, m, v):
        super().keep(state, *self.unmasked)


@listed(PLANTED)
class NoEntriesNoCount(SparseAdam):
    def step_rows(self, p, rows, g, group):
        if len(rows):
            super().step_rows(p, rows, g, group)


@listed(PLANTED)
class PowersAdvancedTooEarly(MaskedWithRunningPowers):
    def corrections(self, state, group):
        return [
            1 - power * beta for power, beta in zip(state["powers"].tolist(), group["betas"], strict=True)
        ]


@listed(PLANTED)
class EpsilonOfDenseAdam(SparseAdam):
    def change(self, m, v, c1, c2, group):
        return Adam.change(self, m, v, c1, c2, group)
