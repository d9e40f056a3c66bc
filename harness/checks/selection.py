"""Which places, ops, suites and dtypes a run covers."""

import itertools
from collections.abc import Iterable, Sequence

from ..dtypes import FORMATS, float_name
from ..errors import UsageError, require_one_of
from ..places.lookup import DEFAULT_PLACE, check_place, require_use_for_python
from ..registry import catalogue, optimizer_models

# How many cases are drawn at random, after the planned ones.
DRAWS = {"quick": 15, "standard": 100, "deep": 1000}
OPTIMIZER_PREFIX, SCALER_SUITE, AUTOCAST_SUITE = "optimizer.", "amp.grad_scaler", "amp.autocast"
_HALVES = ("float16", "bfloat16")


def suite_names() -> list[str]:
    """What is selected and reported as an op is, without being one."""
    return [*(OPTIMIZER_PREFIX + name for name in optimizer_models()), SCALER_SUITE, AUTOCAST_SUITE]


def select(
    places: Sequence[str], ops: Sequence[str], dtypes: Sequence[str], effort: str, against: str | None = None
) -> list[tuple[str, str, str]]:
    """Every (place, op, dtype), once each name has been checked. An empty filter means the default.

    Beside the place `against`, only ops can be compared.
    """
    require_one_of("effort", effort, DRAWS)
    chosen_places = [check_place(place) for place in places] or [DEFAULT_PLACE]
    chosen_dtypes = [float_name(dtype) for dtype in dtypes] or list(FORMATS)
    for place in chosen_places if against else ():
        checked_pair(place, against)
    require_use_for_python([*chosen_places, *([against] if against else [])])
    if against and (suites := [name for name in ops if name in suite_names()]):
        raise UsageError(f"{suites[0]} is a suite, and only ops can be compared; run it on each place")
    known = [*catalogue(), *(() if against else suite_names())]
    chosen_ops = [require_one_of("op", op, known) for op in ops] or known
    targets = dict.fromkeys(itertools.product(chosen_places, chosen_ops, chosen_dtypes))
    if kept := [target for target in targets if target[1] != AUTOCAST_SUITE or target[2] in _HALVES]:
        return kept
    raise UsageError(f"nothing to check: {AUTOCAST_SUITE} casts to {' or '.join(_HALVES)}")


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
