"""The search for faults in one subject: the planned cases, then drawn ones."""

import hashlib
from collections.abc import Iterator
from dataclasses import replace

from ..declaration import Op
from ..inputs.case import Case, Space
from ..inputs.draws import drawn
from ..inputs.plan import planned
from ..report import Result
from .bench import Where, set_up
from .faults import Faults
from .selection import DRAWS
from .subject import Subject, place_subject
from .tally import Tally


def all_cases(space: Space, effort: str, seed: int) -> Iterator[Case]:
    """They depend on the seed, the op and the dtype alone, and so not on what else runs, or where."""
    root = _derive(seed, space.op.name, space.dtype)
    for case in planned(space, effort) + drawn(space, DRAWS[effort], root):
        # By recipe and not by position, so that a case keeps its values when the plan grows.
        yield replace(case, seed=_derive(root, case.seed, case.choices))


def _derive(*parts: object) -> int:
    return int.from_bytes(hashlib.sha256(repr(parts).encode()).digest()[:6])


def search(subject: Subject, *, where: Where | None = None, effort: str, seed: int) -> Result:
    bench = set_up(subject, where)
    tally, faults = Tally(subject), Faults(bench)
    # A gradient that is not wanted reaches a kernel as a null pointer, a common way to crash. A user's kernel
    # shares this process, so those cases come last, and are not risked once there is a failure to report.
    for case in sorted(all_cases(bench.space, effort, seed), key=lambda case: case.withholds_a_gradient):
        if case.withholds_a_gradient and faults and not subject.is_place:
            tally.note("subsets of the gradients are tried only while nothing has failed")
            break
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
