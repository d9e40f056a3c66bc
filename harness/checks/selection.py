"""Which places, ops, suites and dtypes a run covers."""

import itertools
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from ..core.catalogue import catalogue, optimizer_models
from ..core.errors import UsageError, require_one_of
from ..core.formats import FORMATS, HALVES, float_name
from ..places.lookup import DEFAULT_PLACE, check_place, place_names, require_use_for_python

# How many cases are drawn at random, after the planned ones.
DRAWS = {"quick": 15, "standard": 100, "deep": 1000}
OPTIMIZER_PREFIX, SCALER_SUITE, AUTOCAST_SUITE = "optimizer.", "amp.grad_scaler", "amp.autocast"

Target = tuple[str, str, str]  # a place, an op or a suite, and a dtype


def suite_names() -> list[str]:
    """What is selected and reported as an op is, without being one."""
    return [*(OPTIMIZER_PREFIX + name for name in optimizer_models()), SCALER_SUITE, AUTOCAST_SUITE]


@dataclass(frozen=True)
class Selection:
    """All that one run covers, however it is split."""

    places: tuple[str, ...]
    ops: tuple[str, ...]
    dtypes: tuple[str, ...]
    against: str | None = None
    huge: bool = False

    @classmethod
    def of(
        cls,
        places: Sequence[str],
        ops: Sequence[str],
        dtypes: Sequence[str],
        against: str | None = None,
        *,
        huge: bool = False,
    ) -> "Selection":
        """Once each name has been checked. An empty filter means the default.

        Beside the place `against`, only ops can be compared.
        """
        for place in (*places, *([against] if against else ())):
            require_one_of("place", place, place_names())
        if against and (suites := [name for name in ops if name in suite_names()]):
            raise UsageError(f"{suites[0]} is a suite, and only ops can be compared; run it on each place")
        known = [*catalogue(), *(() if against else suite_names())]
        chosen = (
            places or [DEFAULT_PLACE],
            [require_one_of("op", op, known) for op in ops] or known,
            [float_name(dtype) for dtype in dtypes] or FORMATS,
        )
        places, ops, dtypes = (tuple(dict.fromkeys(names)) for names in chosen)
        selection = cls(places, ops, dtypes, against, huge)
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


def checked_request(dtypes: Iterable[object] | None, where: object, effort: str) -> list[str]:
    """The names of the dtypes, once the arguments that every check takes have been checked."""
    require_one_of("effort", effort, DRAWS)
    if where is not None and not callable(where):
        raise UsageError(f"where must be a function of a case, not {type(where).__name__}")
    is_several = isinstance(dtypes, Iterable) and not isinstance(dtypes, str)
    listed: Iterable[object] = FORMATS if dtypes is None else dtypes if is_several else [dtypes]
    names = list(dict.fromkeys(map(float_name, listed)))
    if not names:
        raise UsageError("nothing to check: dtypes is empty")
    return names


def checked_pair(first: object, second: object) -> tuple[str, str]:
    places = check_place(str(first)), check_place(str(second))
    if places[0] == places[1]:
        raise UsageError(f"nothing to compare: both places are {places[0]}")
    return places
