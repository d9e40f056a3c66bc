"""The search for faults in one subject: the planned cases, then drawn ones."""

import hashlib
from collections.abc import Iterator

from ..declaration import Op
from ..errors import require_one_of
from ..inputs.case import Case, Space
from ..inputs.draws import drawn
from ..inputs.plan import planned
from ..report import Result
from .bench import Where, set_up
from .faults import Faults
from .subject import Subject, place_subject
from .tally import Tally

DRAWS = {"quick": 15, "standard": 100, "deep": 1000}
_SEEDS_PER_CASE = 16  # a case derives a few more from its own


def all_cases(space: Space, effort: str, seed: int) -> Iterator[Case]:
    """They depend on the seed, the op and the dtype alone, and so not on what else runs, or where."""
    require_one_of("effort", effort, DRAWS)
    root = int.from_bytes(hashlib.sha256(f"{seed} {space.op.name} {space.dtype}".encode()).digest()[:6])
    recipes = planned(space, effort) + [case.choices for case in drawn(space, DRAWS[effort], root)]
    for number, choices in enumerate(recipes):
        yield space.case(choices, root + _SEEDS_PER_CASE * number)


def search(subject: Subject, *, where: Where | None = None, effort: str, seed: int) -> Result:
    bench = set_up(subject, where)
    tally, faults = Tally(subject), Faults(bench)
    for case in all_cases(bench.space, effort, seed):
        trial = bench.attempt(case)
        tally.add(trial)
        if trial:
            faults.add(case, trial)
    for note in bench.notes:
        tally.note(note)
    return tally.result(faults.failures())


def search_place(op: Op, dtype: str, place: str, *, effort: str, seed: int) -> Result:
    subject = place_subject(op, dtype, place)
    if subject is None:
        return Result(place, op.name, dtype, "unsupported", notes=(f"{place} has no {op.name}",))
    return search(subject, effort=effort, seed=seed)
