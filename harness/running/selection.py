"""Which places, ops, suites and dtypes a run covers, and how that is split into shards."""

import itertools
import json
import re
from collections.abc import Iterable, Sequence
from dataclasses import asdict, dataclass

import msgspec

from ..api.places import checked_pair
from ..core.catalogue import AUTOCAST_SUITE, catalogue, suite_names
from ..core.errors import UsageError, require_one_of
from ..core.formats import DEFAULT_DTYPES, HALVES, dtype_name
from ..places.lookup import DEFAULT_PLACE, check_place, known_place, require_use_for_python

Target = tuple[str, str, str]  # a place, an op or a suite, and a dtype
Shard = tuple[int, int]  # which one, from 1, and of how many


@dataclass(frozen=True)
class Selection:
    """All that one run covers, however it is split."""

    places: tuple[str, ...]
    ops: tuple[str, ...]
    dtypes: tuple[str, ...]
    against: str | None = None
    huge: bool = False
    forward_only: bool = False

    @classmethod
    def of(
        cls,
        places: Sequence[str],
        ops: Sequence[str],
        dtypes: Sequence[str],
        against: str | None = None,
        *,
        huge: bool = False,
        forward_only: bool = False,
    ) -> "Selection":
        """Once each name has been checked. An empty filter means the default.

        Beside the place `against`, only ops can be compared.
        """
        for place in (*places, *([against] if against else ())):
            known_place(place)
        if against and (suites := [name for name in ops if name in suite_names()]):
            raise UsageError(f"{suites[0]} is a suite, and only ops can be compared; run it on each place")
        known = [*catalogue(), *(() if against else suite_names())]
        chosen = (
            places or [DEFAULT_PLACE],
            [require_one_of("op", op, known) for op in ops] or known,
            [dtype_name(dtype) for dtype in dtypes] or DEFAULT_DTYPES,
        )
        places, ops, dtypes = (tuple(dict.fromkeys(names)) for names in chosen)
        selection = cls(places, ops, dtypes, against, huge, forward_only)
        if not selection.targets:
            raise UsageError(f"nothing to check: {AUTOCAST_SUITE} casts to {' or '.join(HALVES)}")
        return selection

    @property
    def targets(self) -> list[Target]:
        every = itertools.product(self.places, self.ops, self.dtypes)
        return [target for target in every if target[1] != AUTOCAST_SUITE or target[2] in HALVES]

    @property
    def all_places(self) -> list[str]:
        return [*self.places, *([self.against] if self.against else [])]

    def results_for(self, targets: Iterable[Target]) -> set[Target]:
        """A comparison has a result for each side."""
        sides = [self.against] if self.against else []
        return {(side, op, dtype) for place, op, dtype in targets for side in (place, *sides)}

    def require_runnable(self) -> None:
        """On this machine."""
        for place in self.places:
            checked_pair(place, self.against) if self.against else check_place(place)
        require_use_for_python(self.all_places)


def parse_shard(text: str) -> Shard:
    found = re.fullmatch(r"\s*(\d{1,6})\s*/\s*(\d{1,6})\s*", text)
    if not (found and 1 <= int(found[1]) <= int(found[2])):
        raise UsageError(f"a shard is I/N, with I from 1 to N, as in 2/3, and not {text!r}")
    return int(found[1]), int(found[2])


def targets_of(selection: Selection, shard: Shard | None) -> list[Target]:
    """They are dealt like cards, so a costly op is spread over the shards, and so is each dtype."""
    if shard is None:
        return selection.targets
    pack: list[Target] = []
    for turn, (_, of_op) in enumerate(itertools.groupby(sorted(selection.targets), lambda t: t[:2])):
        hand = list(of_op)
        # A cut that varies with no short period, or some count of shards would fall in step with it.
        cut = int(turn * 0.618 * len(hand)) % len(hand)
        pack += hand[cut:] + hand[:cut]
    ours = set(pack[shard[0] - 1 :: shard[1]])
    return [target for target in selection.targets if target in ours]


def selection_text(selection: Selection) -> str:
    """The same in whatever order the flags came. It is whole, so that a merge can name what is missing."""
    fields = {name: sorted(set(v)) if isinstance(v, tuple) else v for name, v in asdict(selection).items()}
    return json.dumps(fields, separators=(",", ":"))


def selection_from(text: str) -> Selection:
    try:
        return msgspec.json.decode(text, type=Selection)
    except msgspec.MsgspecError as error:
        raise UsageError(f"its selection is damaged: {error}") from error
