"""Long lists of tensors. A kernel takes a list in batches, and goes wrong at their borders."""

import itertools
from collections.abc import Iterator, Sequence

from ..core.choices import Choices, Kind
from .case import Case, Space, operand_of

# Prime, so that it keeps in step with no batch.
_PERIOD = 5
_PAST_A_CHUNK = 66_001
_NOT_FINITE = ("NaN last", "inf first", "-inf in the middle", "NaN first", "inf last")


def list_cases(space: Space, effort: str) -> Iterator[Case]:
    """For the large options that lengthen a list: an odd member at each position."""
    if lists := _lists(space):
        yield from map(space.case, _odd_members(lists, effort))


def long_lists(space: Space) -> list[Case]:
    """With no odd member, the shortest first."""
    return [each.case for each in _lists(space)]


def _lists(space: Space) -> list["_List"]:
    large = space.op.large if space.op.listed else {}
    lists = (_List(space, {name: option}) for name, options in large.items() for option in options)
    usual = len(space.case({}).operands)
    return sorted((each for each in lists if len(each.case.operands) > usual), key=lambda e: len(e.members))


class _List:
    def __init__(self, space: Space, option: Choices) -> None:
        self.option, self.case = option, space.case(option)
        self.members = [name for name in self.case.shapes if name in space.op.listed]
        self._sizes = {operand_of(d): n for n, d in self.case.dimensions.items() if d.kind is Kind.SIZE}

    def sized(self, members: Sequence[str], size: int) -> Choices:
        return {**self.option, **{self._sizes[name]: size for name in members if name in self._sizes}}

    def having(self, members: Sequence[str], kind: Kind, choice: object) -> Choices:
        return {**self.option, **{f"{name}.{kind.value}": choice for name in members}}

    def odd(self, members: Sequence[str]) -> list[Choices]:
        return [self.sized(members, 0), self.having(members, Kind.LAYOUT, "strided")]


def _odd_members(lists: Sequence[_List], effort: str) -> Iterator[Choices]:
    longest = lists[-1]
    members = longest.members
    borders = [len(each.members) - 1 for each in lists]
    for start in range(1 if effort == "quick" else _PERIOD):
        yield from longest.odd(members[start::_PERIOD])
    # One NaN hides another from a flag or a norm, so each position needs a case of its own.
    positions = borders[-1:] if effort == "quick" else range(len(members))
    for position, special in zip(positions, itertools.cycle(_NOT_FINITE)):
        holder = next((each for each in lists if len(each.members) > position + 1), longest)
        yield {**holder.having([members[position]], Kind.SPECIAL, special), "kernel.backward": False}
    if effort == "quick":
        return
    # A kernel may leave its fast path at the first odd member, so some come alone too.
    for position in range(len(members)) if effort == "deep" else borders:
        yield from longest.odd([members[position]])
    for each in lists:
        yield each.sized(each.members[-1:], 0)
        yield each.having(each.members[:1], Kind.SPECIAL, _NOT_FINITE[0])
        yield each.having(each.members[-1:], Kind.SPECIAL, _NOT_FINITE[0])
    yield longest.having(members[1::_PERIOD], Kind.LAYOUT, "offset")
    yield longest.having(members[1::_PERIOD], Kind.GRADIENT, False)
    yield longest.sized([members[borders[0]]], _PAST_A_CHUNK)
