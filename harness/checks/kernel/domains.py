"""What plain runs of a reference show of the values that its inputs may take."""

import bisect
import math
from collections.abc import Callable, Iterator, Sequence
from functools import partial

import numpy as np

from ...core.formats import Array
from ...inputs.entries import is_settled
from .example import Call
from .reference import Reference, Rejected

_FEW, _PAST_ANY_TABLE = 4, 2**24


def with_entries(call: Call, reference: Reference) -> tuple[Call, list[str]]:
    """And the integer arguments that can take no other values than the example's.

    A constant mask may hold any booleans. Indices that are sorted and unique, or all alike, may lie anywhere
    in their table, whose end is where the reference starts to raise.
    """
    settled, attends = (
        [],
        any("attention" in step or step == "_safe_softmax" for step in reference.facts.steps),
    )
    call = call.changed(range(len(call.examples)), keeps_rows=attends)
    for i, each in enumerate(call.examples):
        if each.kind or each.is_fixed or each.domain or not each.is_discrete or not each.values.size:
            continue
        if each.dtype == "bool" and each.is_constant and each.values.ndim:
            call = call.changed([i], domain=(0, 1))
        elif each.dtype in ("int32", "int64") and is_settled(each.values):
            if each.values.min() >= 0 and (room := _room(call, reference, i)):
                call = call.changed([i], domain=(0, int(each.values.max()) + room))
            else:
                settled.append(each.name)
    return call, settled


def _room(call: Call, reference: Reference, position: int) -> int:
    """How far it can be shifted. 0 if there is no end to that, since then the reference checks nothing."""

    def runs(shift: int) -> bool:
        return (
            _nans(
                reference,
                [x.values + shift if i == position else x.values for i, x in enumerate(call.examples)],
            )
            < math.inf
        )

    if runs(_PAST_ANY_TABLE) or not runs(1):
        return 0
    return bisect.bisect(range(_PAST_ANY_TABLE), False, key=lambda shift: not runs(shift)) - 1


def with_domains(call: Call, reference: Reference) -> Call:
    """An input of one sign keeps it, and one below 1 stays there, if the reference otherwise gives NaN."""
    arrays = [each.values for each in call.examples]
    ranges = {
        i: (float(each.values.min()), float(each.values.max()))
        for i, each in enumerate(call.examples)
        if not (
            each.is_fixed
            or each.is_discrete
            or each.domain
            or not each.values.size
            or each.hidden is not None
        )
    }
    variances = [i for i in ranges if call.examples[i].name.endswith("running_var")]
    positive = [i for i, (low, high) in ranges.items() if low >= 0 and high > 0 and i not in variances]
    negative = [i for i, (low, high) in ranges.items() if low < 0 and high <= 0]
    if positive or negative:
        usual = _nans(reference, arrays)

        def breaks(change: Callable[[Array], Array], group: Sequence[int]) -> bool:
            changed = [change(x).astype(x.dtype) if i in group else x for i, x in enumerate(arrays)]
            return _nans(reference, changed) > usual

        flipped = list(_culprits(partial(breaks, np.negative), positive + negative))
        bounded = _culprits(partial(breaks, lambda x: x + 1.5), [i for i in positive if ranges[i][1] <= 1])
        call = call.changed((i for i in flipped if i in positive), domain=(0.0, math.inf))
        call = call.changed((i for i in flipped if i in negative), domain=(-math.inf, 0.0))
        for i in bounded:
            call = call.changed([i], domain=(0.0 if i in flipped else -math.inf, 1.0))
    return call.changed(variances, domain=(0.0, math.inf))


def _nans(reference: Reference, arrays: Sequence[Array]) -> float:
    try:
        return sum(int(np.count_nonzero(x != x)) for x in reference.plain(arrays))
    except Rejected:
        return math.inf


def _culprits(breaks: Callable[[Sequence[int]], bool], group: Sequence[int]) -> Iterator[int]:
    """By halves. Two changes may undo each other, so a few are each tried alone."""
    if len(group) <= _FEW:
        yield from (each for each in group if breaks([each]))
    elif breaks(group):
        yield from _culprits(breaks, group[: len(group) // 2])
        yield from _culprits(breaks, group[len(group) // 2 :])
