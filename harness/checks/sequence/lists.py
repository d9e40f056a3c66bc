"""Long lists of parameters, with odd ones among them.

A multi-tensor kernel takes its tensors a batch at a time, and goes wrong where one batch ends.
"""

from collections.abc import Collection, Iterator
from dataclasses import replace
from typing import Any

from ...places import calls
from .case import CallSequence, Event
from .profile import Profile

_MANY = {"quick": 66, "standard": 130, "deep": 700}
_BATCHES = (24, 30, 32, 36, 48, 64, 110)  # PyTorch's and Apex's, by the arrays that each tensor has; and 32
_EMPTY: dict[str, Any] = {"shape": (0,)}
_OVERFLOW = "-inf in the middle"
_OVERFLOWS_IN_A_ROW = 8  # each halves the scale


def optimizer_lists(profile: Profile, effort: str) -> Iterator[CallSequence]:
    many = _MANY[effort]
    gaps = (range(0, many, 2), range(1, many, 2))
    plain = _listed(profile, many)
    # The first stands alone, since some frameworks decline a missing gradient.
    yield plain.then(Event(times=2))
    if profile.model.takes_matrices:  # those are stepped one by one
        return
    yield plain.then(*[Event(), _without([1])] * (effort != "quick"), *map(_without, gaps))
    yield from (sequence.then(Event()) for sequence in _with_odd_ones(profile, effort))


def scaler_lists(profile: Profile, effort: str) -> Iterator[CallSequence]:
    """No step is taken: `unscale_` shows each gradient, and a skipped step shows an overflow."""
    many = _MANY[effort]
    plain, rest = _listed(profile, many), (Event(calls.UNSCALE), Event(calls.UPDATE))
    yield plain.then(Event(calls.BACKWARD), *rest, _overflow_in(0), _overflow_in(many - 1))
    for first in range(2):
        gap = _without(range(first, many, 2))
        overflow = replace(gap, overflows={f"p{many - 1 - first}": _OVERFLOW})
        yield plain.then(replace(gap, verb=calls.BACKWARD), *rest, overflow)
    for sequence in _with_odd_ones(profile, "deep" if effort == "deep" else "quick"):
        last = max(i for i, parameter in enumerate(sequence.parameters) if 0 not in parameter.shape)
        yield sequence.then(Event(calls.BACKWARD), *rest, _overflow_in(last))
    if effort == "quick":
        runs = [range(batch - 1, batch + 1) for batch in _BATCHES]
    else:
        runs = [range(i, i + _OVERFLOWS_IN_A_ROW) for i in range(0, _BATCHES[-1], _OVERFLOWS_IN_A_ROW)]
    for positions in runs:
        yield _listed(profile, positions.stop + 1).then(*map(_overflow_in, positions))


def _with_odd_ones(profile: Profile, effort: str) -> Iterator[CallSequence]:
    many = _MANY[effort]
    # One of these sends a whole list down a slower path, so they also come alone.
    unlike: list[dict[str, Any]] = [{"shape": (4, 8), "layout": "transposed"}]
    unlike += [{"dtype": profile.companion}] * bool(profile.companion)
    for traits in (_EMPTY, *unlike):
        yield from (_listed(profile, many, range(first, many, 2), traits) for first in range(2))
    yield from (_listed(profile, many, [many - 2], traits) for traits in unlike)
    if effort == "quick":
        return
    yield _listed(profile, many, [1], _EMPTY)
    for batch in _BATCHES:
        yield from (_listed(profile, batch), _listed(profile, batch + 1, [batch], _EMPTY))
        for traits in unlike:
            yield from (_listed(profile, batch + 1, [position], traits) for position in (batch - 1, batch))


def _listed(
    profile: Profile, length: int, odd: Collection[int] = (), traits: dict[str, Any] | None = None
) -> CallSequence:
    return profile.sequence(
        *(profile.parameter(i, **(traits if traits and i in odd else {})) for i in range(length))
    )


def _without(positions: Collection[int]) -> Event:
    return Event(gradients={f"p{i}": None for i in positions})


def _overflow_in(position: int) -> Event:
    return Event(overflows={f"p{position}": _OVERFLOW})
