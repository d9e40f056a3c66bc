"""Which elements a top-k, a sort or an argmax picks, and which others a kernel may pick at a tie."""

import itertools
import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field

import numpy as np

from ..core.formats import Array, Shape
from .model import Estimate

MOST_ALTERNATIVES = 16  # of one row
_MOST_PERMUTED = 4


@dataclass(frozen=True)
class Pick:
    """The k largest of each row, where each element may lie anywhere from `low` to `high`."""

    values: Array
    low: Array
    high: Array
    chosen: Array
    is_sorted: bool
    shape: Shape  # of the indices, with the axis of the rows last
    axis: int  # where that axis is in the op's result

    def allows(self, indices: Array, rows: Array | slice = slice(None)) -> Array:
        """For each of these rows, whether `indices` are a valid choice."""
        low, high = self.low[rows].copy(), self.high[rows]
        is_inside = ((indices >= 0) & (indices < low.shape[-1])).all(axis=-1)
        indices = np.where(is_inside[:, None], indices, 0)
        lows, highs = (np.take_along_axis(bound, indices, axis=-1) for bound in (low, high))
        np.put_along_axis(low, indices, -np.inf, axis=-1)
        is_valid = is_inside & (np.diff(np.sort(indices)) > 0).all(axis=-1) & (highs.min(-1) >= low.max(-1))
        return np.asarray(is_valid & ((highs >= _later_most(lows)).all(axis=-1) | (not self.is_sorted)))

    @property
    def rivals(self) -> Array:
        """The elements that may or may not be chosen."""
        taken = np.zeros(self.low.shape, bool)
        np.put_along_axis(taken, self.chosen, True, axis=-1)
        weakest = np.where(taken, self.low, np.inf).min(axis=-1, keepdims=True)
        strongest = np.where(taken, -np.inf, self.high).max(axis=-1, keepdims=True)
        return np.asarray(
            np.where(taken, self.low <= strongest, self.high >= weakest) & ~taken.all(-1, keepdims=True)
        )

    def swapped(self) -> Array:
        """The same elements, with each row's first pair that may change places changed."""
        low, high = (np.take_along_axis(bound, self.chosen, axis=-1) for bound in (self.low, self.high))
        may_swap, swapped = (low[:, :-1] <= high[:, 1:]) & self.is_sorted, self.chosen.copy()
        if (rows := np.flatnonzero(may_swap.any(axis=-1))).size:
            at = may_swap[rows].argmax(axis=-1)
            swapped[rows, at], swapped[rows, at + 1] = self.chosen[rows, at + 1], self.chosen[rows, at]
        return swapped

    def alternatives(self, row: int, rivals: Array, *, in_order: bool) -> tuple[list[Array], bool]:
        """Other valid choices for one row, and whether those are all."""
        chosen = self.chosen[row]
        sure = chosen[~rivals[chosen]]
        contenders, places = np.flatnonzero(rivals), len(chosen) - len(sure)
        is_complete = math.comb(len(contenders), places) <= MOST_ALTERNATIVES
        permutes = in_order and len(chosen) <= _MOST_PERMUTED

        def choices() -> Iterator[Array]:
            sets = itertools.combinations(contenders[::-1].tolist(), places)
            for others in itertools.islice(sets, MOST_ALTERNATIVES):
                picked = np.sort(np.array([*sure, *others], np.int64))
                picked = picked[np.argsort(-self.values[row, picked], kind="stable")]
                if permutes:
                    yield from map(np.array, itertools.permutations(picked))
                elif set(picked) != set(chosen):
                    yield picked

        found = np.array([each for each in choices() if (each != chosen).any()], np.int64).reshape(
            -1, len(chosen)
        )
        valid = list(found[self.allows(found, np.full(len(found), row))])
        is_complete &= len(valid) <= MOST_ALTERNATIVES and permutes == in_order
        return valid[:MOST_ALTERNATIVES], is_complete


def _later_most(values: Array) -> Array:
    return np.maximum.accumulate(values[:, ::-1], axis=-1)[:, ::-1]


@dataclass
class Choices:
    """Those of one run of a reference, in the order in which it makes them."""

    preferred: Mapping[int, Array] = field(default_factory=dict)  # each row is followed if it is valid
    made: list[Pick] = field(default_factory=list)
    # A mask or an integer that rounding could turn over has decided a shape or an index.
    is_unsettled: bool = False

    def largest(
        self, rows: Estimate, margin: float, count: int, axis: int, *, is_sorted: bool, is_stable: bool
    ) -> Array:
        """The indices of the `count` largest along the last axis. NaN is the largest of all."""
        shape = (*rows.value.shape[:-1], count)
        values = np.where(np.isnan(rows.value), np.inf, rows.value).reshape(-1, rows.value.shape[-1] or 1)
        order = values.argmax(-1)[:, None] if count == 1 else np.argsort(-values, kind="stable")[:, :count]
        if not math.prod(shape) or (is_stable and rows.exact):
            return order.reshape(shape)
        reach = (np.where(np.isinf(rows.error), np.inf, 0) if rows.exact else margin * rows.error).reshape(
            values.shape
        )
        low, high = (np.where(np.isinf(reach), side * np.inf, values + side * reach) for side in (-1, 1))
        pick = Pick(values, low, high, order, is_sorted, shape, axis)
        if (wanted := self.preferred.get(len(self.made))) is not None and wanted.shape == order.shape:
            order[...] = np.where(pick.allows(wanted)[:, None], wanted, order)
        self.made.append(pick)
        return order.reshape(shape)


def ranked(rows: Estimate, margin: float, preferred: Array) -> Array:
    """Each row's rising order, with NaN last. It starts as `preferred` does, where that is valid."""
    order = np.argsort(rows.value, stable=True)
    if (
        not preferred.size
        or preferred.shape[:-1] != order.shape[:-1]
        or preferred.shape[-1] > order.shape[-1]
    ):
        return order
    count, choices = preferred.shape[-1], Choices({0: preferred.reshape(-1, preferred.shape[-1])})
    falling = rows._replace(value=np.where(np.isnan(rows.value), -np.inf, -rows.value))
    first = choices.largest(falling, margin, count, -1, is_sorted=True, is_stable=False)
    places = np.argsort(order) + count
    np.put_along_axis(places, first, np.arange(count), axis=-1)
    return np.where((first == preferred).all(axis=-1, keepdims=True), np.argsort(places), order)
