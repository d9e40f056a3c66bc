"""A kernel may break a tie in a top-k, a sort or an argmax its own way. This finds out which way it did.

Every choice that is tried is valid, so whatever passes is right. A failure stands where all were tried.
"""

from collections.abc import Iterator, Sequence
from contextlib import suppress

import numpy as np

from ...core.formats import FORMATS, Array
from ...core.seam import Buffer, Reply
from ...oracle.choices import Pick
from ...oracle.trace import in_full
from ...oracle.verdict import Expected, excess
from .expectations import KernelExpectations

_MOST_RUNS = 40


class Ties:
    def __init__(self, start: KernelExpectations, reply: Reply) -> None:
        self._got = [x.values() if isinstance(x, Buffer) else np.zeros(0) for x in reply.outputs]
        self._now, self._runs, self._returned = start.choosing({}), 0, len(reply.outputs)
        self._preferred: dict[int, Array] = {}
        self._told: set[int] = set()  # the picks whose indices the kernel returns
        self._alike: list[dict[int, Array]] = []  # other choices under which the outputs pass as well

    def followed(self) -> KernelExpectations:
        """Under the kernel's own choices, with no judgement on what depends on one that was not found."""
        doubts, position = list[list[Array]](), 0
        open_ = [np.zeros(x.shape, bool) for x in self._got]
        while position < len(self._now.picks):
            self._follow_outputs(position)
            if position not in self._told and (found := self._search(position)):
                reached, unsearched = found
                open_ = [a | b for a, b in zip(open_, unsearched, strict=True)]
                doubts.append(reached)
            position += 1
        # Two picks that reach one element were not tried in every combination.
        for i, masks in enumerate(zip(*doubts, strict=True)):
            open_[i] |= np.sum(masks, axis=0) > 1
        wrong = self._wrong(self._now)
        is_lost = any((a & b).any() for a, b in zip(open_, wrong, strict=True))
        return self._now.unjudged(open_, gradients=True) if is_lost else self._now

    def gradients_differ(self) -> bool:
        """Between choices that the outputs do not tell apart."""
        ours = self._now.gradients(self._returned)
        for preferred in self._alike:
            theirs = self._now.choosing(self._preferred | preferred).gradients(self._returned)
            if any(_differ(ours[i], theirs[i]).any() for i in ours):
                return True
        return False

    def _follow_outputs(self, position: int) -> None:
        pick = self._now.picks[position]
        for indices, is_told in self._proposals(pick):
            if (is_valid := pick.allows(indices)).any():
                changed = np.where(is_valid[:, None], indices, pick.chosen)
                trial = self._now if (changed == pick.chosen).all() else self._tried({position: changed})
                if _count(self._wrong(trial)) <= _count(self._wrong(self._now)):
                    self._now, self._preferred[position] = trial, changed
                    self._told |= {position} if is_told and is_valid.all() else set()
                    if position in self._told:
                        return

    def _proposals(self, pick: Pick) -> Iterator[tuple[Array, bool]]:
        """From each output of the right size: its indices, or for values in no order, their order."""
        for got in sorted(
            (x for x in self._got if x.size == pick.chosen.size), key=lambda x: x.dtype.kind != "i"
        ):
            rows = got.reshape(pick.chosen.shape)
            with suppress(ValueError):
                rows = (
                    np.moveaxis(got, pick.axis, -1).reshape(rows.shape)
                    if got.ndim == len(pick.shape)
                    else rows
                )
            if got.dtype.kind in "iu":
                yield rows.astype(np.int64), True
            elif str(got.dtype) in FORMATS and not pick.is_sorted:
                for sign in (-1, 1):
                    ranks = np.argsort(
                        np.argsort(sign * rows.astype(np.float64), kind="stable"), kind="stable"
                    )
                    yield np.take_along_axis(pick.chosen, ranks, axis=-1), False

    def _search(self, position: int) -> tuple[list[Array], list[Array]] | None:
        """By output: the elements that this pick's ties reach, and those for which not all were tried."""
        pick, start = self._now.picks[position], self._now
        rivals, swapped = pick.rivals, pick.swapped()
        may_swap = (swapped != pick.chosen).any(axis=-1)
        in_order = bool(may_swap.any()) and _count(self._varies(start, self._tried({position: swapped}))) > 0
        self._alike += [{position: swapped}] * bool(may_swap.any() and not in_order)
        is_doubted = rivals.any(axis=-1) | (may_swap & in_order)
        if not is_doubted.any():
            return None
        others, is_complete = dict[int, list[Array]](), ~is_doubted
        for row in np.flatnonzero(is_doubted).tolist():
            others[row], is_complete[row] = pick.alternatives(row, rivals[row], in_order=in_order)
            others[row] += [swapped[row]] * bool(in_order and may_swap[row] and not is_complete[row])
        best, fewest = pick.chosen.copy(), _by_row(self._wrong(start), len(is_doubted))
        varied = [np.zeros(x.shape, bool) for x in self._got]
        for turn in range(max(map(len, others.values()))):
            if self._runs >= _MOST_RUNS:
                is_complete &= ~is_doubted
                varied = varied if turn else [~mask for mask in varied]
                break
            chosen = pick.chosen.copy()
            for row, choices in others.items():
                chosen[row] = choices[turn] if turn < len(choices) else chosen[row]
            trial = self._tried({position: chosen})
            varied = [a | b for a, b in zip(varied, self._varies(start, trial), strict=True)]
            counts = _by_row(self._wrong(trial), len(best))
            self._alike.append({position: np.where((counts <= fewest)[:, None], chosen, best)})
            best[counts < fewest], fewest = chosen[counts < fewest], np.minimum(counts, fewest)
            if not (fewest[is_doubted & is_complete].any() or start.has_gradients) and _count(varied):
                break
        if (best != pick.chosen).any():
            self._now, self._preferred[position] = self._tried({position: best}), best
        return _reach(varied, is_doubted, is_complete)

    def _tried(self, preferred: dict[int, Array]) -> KernelExpectations:
        self._runs += 1
        return self._now.choosing(self._preferred | preferred)

    def _wrong(self, expectations: KernelExpectations) -> list[Array]:
        pairs = zip(self._got, map(in_full, expectations.outputs()), strict=False)
        return [excess(x, y)[2] > 1 if x.shape == y.shape else np.ones(x.shape, bool) for x, y in pairs]

    def _varies(self, a: KernelExpectations, b: KernelExpectations) -> list[Array]:
        triples = zip(self._got, map(in_full, a.outputs()), map(in_full, b.outputs()), strict=False)
        return [
            _differ(y, z) if x.shape == y.shape == z.shape else np.ones(x.shape, bool) for x, y, z in triples
        ]


def _differ(a: Expected, b: Expected) -> Array:
    with np.errstate(all="ignore"):
        return np.asarray(np.abs(a.value - b.value) > np.minimum(a.slack, b.slack) / 8)


def _count(masks: Sequence[Array]) -> int:
    return sum(int(np.count_nonzero(mask)) for mask in masks)


def _by_row(masks: Sequence[Array], rows: int) -> Array:
    """An output that has no row for each counts for all."""
    counts = (mask.sum() if mask.size % rows else mask.reshape(rows, -1).sum(axis=-1) for mask in masks)
    return np.asarray(sum(counts, np.zeros(rows, np.int64)))


def _reach(varied: Sequence[Array], is_doubted: Array, is_complete: Array) -> tuple[list[Array], list[Array]]:
    reached, unsearched, rows = [], [], len(is_doubted)
    for mask in varied:
        has_rows = mask.size % rows == 0 and not mask.reshape(rows, -1)[~is_doubted].any()
        if has_rows and mask.any():
            both = [
                np.repeat(part, mask.size // rows).reshape(mask.shape) for part in (is_doubted, ~is_complete)
            ]
        else:
            is_searched = np.count_nonzero(is_doubted) == 1 and is_complete.all()
            both = [np.full(mask.shape, mask.any()), np.full(mask.shape, mask.any() and not is_searched)]
        reached.append(both[0])
        unsearched.append(both[1])
    return reached, unsearched
