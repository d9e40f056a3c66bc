"""max and argmax."""

import numpy as np

from . import leniency
from .rowwise import DifferentiableReduction, Reduction
from .skeleton import blocks, require
from .variant import HALF, backward_bug, forward_bug, honest


class Max(DifferentiableReduction):
    op = "max"

    def value(self, rows):
        require(rows.shape[-1], "the maximum of nothing")
        peak = np.full(len(rows), self.identity(), rows.dtype)
        for part in blocks(rows.shape[-1], 64):
            peak = self.larger(peak, rows[:, part].max(axis=-1))
        return peak

    def identity(self):
        return -np.inf

    def larger(self, peak, challenger):
        return np.maximum(peak, challenger)

    def slopes(self, rows):
        return np.arange(rows.shape[-1]) == rows.argmax(axis=-1, keepdims=True)


class SplitsTies(Max):
    def slopes(self, rows):
        tied = (rows == self.value(rows)[:, None]).astype(rows.dtype)
        return tied / self.tie_count(tied)

    def tie_count(self, tied):
        return self.total(tied)[:, None]


class Argmax(Reduction):
    op = "argmax"

    def value(self, rows):
        require(rows.shape[-1], "the maximum of nothing")
        peak, winner = rows[:, 0], np.zeros(len(rows), np.int64)
        for part in blocks(rows.shape[-1], 64):
            challenger = rows[:, part].max(axis=-1)
            wins = self.beats(challenger, peak)
            peak = np.where(wins, challenger, peak)
            winner = np.where(wins, part.start + rows[:, part].argmax(axis=-1), winner)
        return winner

    def beats(self, challenger, peak):
        return (challenger > peak) | (np.isnan(challenger) & ~np.isnan(peak))

    def store(self, result):
        return np.array(result, np.int64)


HONEST = [
    honest("ties-to-first", Max),
    honest("ties-split", SplitsTies),
    honest("blocked", Argmax),
]


class StartsAtLowestFinite:
    def identity(self):
        return np.nextafter(self.storage(-np.inf), self.storage(0))


class LaterBlockReplacesNan:
    def larger(self, peak, challenger):
        return np.where(peak > challenger, peak, challenger)


class EveryTieGetsAll:
    def tie_count(self, tied):
        return 1


class LaterBlockWinsTies:
    def beats(self, challenger, peak):
        return super().beats(challenger, peak) | (challenger == peak)


class NanNeverWins:
    def beats(self, challenger, peak):
        return challenger > peak


class IndexInStorage:
    """The index travels beside the value, in the same type."""

    def store(self, result):
        return super().store(np.minimum(self.rounded(result), 2**31))


PLANTED = [
    forward_bug("starts-at-lowest-finite", StartsAtLowestFinite, Max),
    forward_bug("later-block-replaces-nan", LaterBlockReplacesNan, Max),
    forward_bug("wraps-axis", leniency.WrapsAxis, Max, checks=leniency.ACCEPTED),
    backward_bug("backward-every-tie-gets-all", EveryTieGetsAll, SplitsTies),
    forward_bug("later-block-wins-ties", LaterBlockWinsTies, Argmax),
    forward_bug("nan-never-wins", NanNeverWins, Argmax),
    forward_bug("index-in-storage", IndexInStorage, Argmax, dtypes=HALF),
]
