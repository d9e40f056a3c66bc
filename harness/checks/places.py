"""`compare_places`: one op's cases on two places."""

from collections.abc import Iterable
from dataclasses import replace
from functools import partial

from ..core.catalogue import find_op
from ..core.errors import UsageError, require_one_of
from ..core.op import Op
from ..core.result import ConformanceError, Report, Result
from ..inputs.case import Case
from ..known.lists import Known, listing_for
from ..oracle.model import MARGINS
from .bench import Bench, Where, set_up
from .faults import Faults
from .pairing import Pair
from .screen import Screen
from .search import all_cases, derive_seed
from .selection import checked_pair, checked_request
from .subject import Subject, place_subject
from .thinning import thinned
from .trial import Trial


def compare_places(
    op: str | Op,
    first: str,
    second: str,
    *,
    dtypes: Iterable[object] | None = None,
    precision: str = "strict",
    where: Where | None = None,
    effort: str = "standard",
    seed: int = 0,
) -> Report:
    """Run the same cases on two places, outputs and gradients, and hold each place to the reference.

    The report has a result for each place and dtype, whose `agreement` says how closely the two agree. Raises
    ConformanceError if either is wrong, even where they agree, and ValueError if nothing could be compared.
    """
    __tracebackhide__ = True
    declaration, names = find_op(op), checked_request(dtypes, where, effort)
    require_one_of("precision", precision, MARGINS)
    places = checked_pair(first, second)
    search = partial(
        search_pair, declaration, places, precision=precision, where=where, effort=effort, seed=seed
    )
    report = Report(tuple(result for name in names for result in search(name)), seed, effort)
    if report.failures:
        raise ConformanceError(report)
    if not report.passed:
        raise UsageError(f"nothing to compare: no case ran on both places\n{report}")
    return report


def search_pair(
    op: Op,
    places: tuple[str, str],
    dtype: str,
    *,
    precision: str = "strict",
    where: Where | None = None,
    effort: str,
    seed: int,
    known: Known | None = None,
) -> list[Result]:
    subjects = [place_subject(op, dtype, place, beside=places) for place in places]
    if not (subjects[0] and subjects[1]):
        notes = tuple(
            f"{p} has no {op.name}" for p, subject in zip(places, subjects, strict=True) if not subject
        )
        return [
            Result(place, op.name, dtype, "unsupported", notes=notes, compared_with=other)
            for place, other in (places, places[::-1])
        ]
    listings = [listing_for(known, place, op.name, dtype) for place in places]
    benches = _on_common_ground(
        set_up(_at(precision, subjects[0]), where, listings[0]),
        set_up(_at(precision, subjects[1]), where, listings[1]),
    )
    pair = Pair(benches[0].subject, benches[1].subject, listings)

    def remark(side: int, case: Case) -> str:
        first, second = (replace(bench, screen=Screen()).attempt(case) or Trial() for bench in benches)
        return pair.remark(side, (first, second))

    faults = [Faults(bench, remark=partial(remark, side)) for side, bench in enumerate(benches)]
    cases = list(all_cases(benches[0].space, effort, seed))
    for case in thinned(benches, cases, pair.tallies, effort, derive_seed(seed, op.name, dtype)):
        first, second = (bench.examine(case) for bench in benches)
        if not (first and second) or first.unsupported or second.unsupported:
            for tally in pair.tallies:
                tally.add(None)
            continue
        pair.add((first, second), is_ordinary=case.is_unit_scale)
        for tally, found, trial in zip(pair.tallies, faults, (first, second), strict=True):
            tally.add(trial, case)
            found.add(case, trial)
    for tally in pair.tallies:
        for note in (*benches[0].notes, *benches[1].notes):
            tally.note(note)
    return pair.results([found.failures() for found in faults])


def _at(precision: str, subject: Subject) -> Subject:
    """Strict leaves in force what the backend declares."""
    if precision == "strict":
        return subject
    return replace(subject, forward_precision=precision, backward_precision=precision)


def _on_common_ground(first: Bench, second: Bench) -> tuple[Bench, Bench]:
    """With the gradients that both offer, and with one run of the reference if it serves both."""
    gradients = tuple(name for name in first.space.gradients if name in second.space.gradients)
    space = replace(first.space, gradients=gradients, base={**second.space.base, **first.space.base})
    is_alike = (
        len({(id(s.op), s.convention, s.float32_attributes) for s in (first.subject, second.subject)}) == 1
    )
    return replace(first, space=space), replace(
        second, space=space, examiner=(first if is_alike else second).examiner
    )
