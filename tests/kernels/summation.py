"""Ways to add up the last axis, right and wrong."""

import numpy as np

from .skeleton import LONGEST_RUN, blocks, runs


def running_total(terms):
    """Serial within each run, and then over the runs."""
    if terms.shape[-1] > LONGEST_RUN:
        terms = np.stack([serial_total(terms[..., run]) for run in runs(terms.shape[-1])], axis=-1)
    return serial_total(terms)


def serial_total(terms):
    """Adds left to right, rounding to the terms' dtype at every step."""
    if terms.shape[-1] == 0:
        return np.zeros(terms.shape[:-1], terms.dtype)
    return np.add.accumulate(terms, axis=-1, dtype=terms.dtype)[..., -1]


class Sequential:
    def total(self, terms):
        return running_total(terms)


class Reversed:
    def total(self, terms):
        return running_total(terms[..., ::-1])


class EightLanes:
    lanes = 8

    def total(self, terms):
        vectors = terms.shape[-1] // self.lanes
        if not vectors:
            return running_total(terms)
        body, tail = np.split(terms, [vectors * self.lanes], axis=-1)
        per_lane = running_total(body.reshape(*terms.shape[:-1], vectors, self.lanes).swapaxes(-1, -2))
        return per_lane.sum(axis=-1) + self.tail_total(terms, tail)

    def tail_total(self, terms, tail):
        return running_total(tail)


class ThirtyTwoLanes(EightLanes):
    lanes = 32


class AtomicOrder:
    """Block totals arrive in a new order on every call, so repeats differ by rounding."""

    def __init__(self):
        self.scheduler = np.random.default_rng(0)

    def total(self, terms):
        total = np.zeros(terms.shape[:-1], terms.dtype)
        parts = blocks(terms.shape[-1], 64)
        for index in self.scheduler.permutation(len(parts)):
            total = total + super().total(terms[..., parts[index]])
        return total


class SerialThroughout:
    """Drifts over millions of terms. No generated case is long enough to show that."""

    def total(self, terms):
        return serial_total(terms)


class StorageAccumulator:
    def total(self, terms):
        return running_total(terms.astype(self.storage)).astype(self.accumulator)


class StorageAtomics:
    def scatter(self, target, offsets, terms):
        narrow = target.astype(self.storage)
        np.add.at(narrow, offsets, terms.astype(self.storage))
        target[:] = narrow


class LastWriteWins:
    """A read, an add and a write in place of an atomic add."""

    def scatter(self, target, offsets, terms):
        target[offsets] += terms


class Float32Accumulator:
    def total(self, terms):
        return super().total(terms.astype(np.float32)).astype(self.accumulator)


class PartialsInStorage:
    """Each block is added up properly, but its total waits in a buffer of the storage type."""

    def total(self, terms):
        parts = blocks(terms.shape[-1], 1024)
        if len(parts) < 2:
            return super().total(terms)
        return sum(self.rounded(terms[..., part].sum(axis=-1)) for part in parts)


class DropsTail(ThirtyTwoLanes):
    def tail_total(self, terms, tail):
        return 0


class OverlapsTail(EightLanes):
    """The last vector is moved back to end with the row, and the overlap is not masked."""

    def tail_total(self, terms, tail):
        return running_total(terms[..., -self.lanes :]) if tail.shape[-1] else 0


class DropsLoneLastTerm:
    """The wide path counts its blocks from n − 1, so it misses a last block of one term."""

    def total(self, terms):
        length = terms.shape[-1]
        return super().total(terms[..., :-1] if length > 512 and length % 512 == 1 else terms)


class StopsAt4096:
    def total(self, terms):
        return super().total(terms[..., :4096])


class LosesAnUpdate:
    """A race: now and then the first block's total is overwritten."""

    def __init__(self):
        self.scheduler = np.random.default_rng(0)

    def total(self, terms):
        raced = terms.shape[-1] > 64 and self.scheduler.random() < 0.25
        return super().total(terms[..., 64:] if raced else terms)
