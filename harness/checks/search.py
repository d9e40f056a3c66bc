"""The search for faults in one subject: the planned cases, then drawn ones."""

import hashlib
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from ..core.op import Op
from ..core.result import Failure, Result
from ..inputs.case import Case, Space
from ..inputs.draws import drawn
from ..inputs.huge import huge_sample
from ..inputs.plan import planned
from ..inputs.sample import Sample, expand, is_rejected
from ..known.drafting import draft_for
from ..known.lists import Known, listing_for
from .bench import Bench, Where, set_up
from .failure import Clues, failure_for
from .faults import Faults
from .listed import symptom_of
from .selection import DRAWS
from .status import spoils_the_process
from .subject import Subject, place_subject
from .tally import Tally
from .thinning import thinned
from .trial import Trial


def all_cases(space: Space, effort: str, seed: int) -> Iterator[Case]:
    """They depend on the seed, the op and the dtype alone, and so not on what else runs, or where."""
    root = derive_seed(seed, space.op.name, space.dtype)
    # Cases of one content follow each other, so that the reference runs once for them all.
    by_content: dict[Any, list[Case]] = defaultdict(list)
    for case in planned(space, effort):
        by_content[case.content].append(case)
    for content, alike in by_content.items():
        # By recipe and not by position, so that a case keeps its values when the plan grows.
        shared = derive_seed(root, content)
        yield from (replace(case, seed=shared, is_planned=True) for case in alike)
    for case in drawn(space, DRAWS[effort], root):
        yield replace(case, seed=derive_seed(root, case.seed, case.choices))


def derive_seed(*parts: object) -> int:
    return int.from_bytes(hashlib.sha256(repr(parts).encode()).digest()[:6])


def search(
    subject: Subject,
    *,
    where: Where | None = None,
    effort: str,
    seed: int,
    huge: bool = False,
    known: Known | None = None,
) -> Result:
    """With `known`, even an empty one, each failure carries a draft of an entry for it."""
    bench = set_up(subject, where, listing_for(known, subject.label, subject.op.name, subject.dtype))
    tally, faults = Tally(subject, bench.screen.listing), Faults(bench)
    if bench.is_lacking:
        return replace(tally.result([]), notes=bench.notes)
    # An unwanted gradient reaches a kernel as a null pointer, and an invalid call may send it out of bounds.
    # A user's kernel may share this process, so these come last, and are not risked once there is a failure.
    cases = sorted(all_cases(bench.space, effort, seed), key=lambda case: case.withholds_a_gradient)
    for case in thinned([bench], cases, [tally], effort, derive_seed(seed, subject.op.name, subject.dtype)):
        if case.withholds_a_gradient and faults and not subject.is_isolated:
            tally.note("subsets of the gradients are tried only while nothing has failed")
            break
        trial = bench.examine(case)
        tally.add(trial, case)
        if trial and spoils_the_process(trial.findings, is_isolated=subject.is_isolated):
            tally.note(
                "the device is unusable in this process, so nothing was shrunk and no other fault is shown"
            )
            sample = expand(subject.op, case)
            return tally.result([failure_for(subject, sample, case.describe(), trial.findings, Clues())])
        if trial:
            faults.add(case, trial)
    failures = faults.failures()
    if tally.cases and (subject.is_isolated or not failures):
        failures += _invalid_calls(bench, tally)
    if huge and tally.cases and not failures:
        failures += _huge_call(bench, tally, derive_seed(seed, subject.op.name))
    for note in bench.notes:
        tally.note(note)
    return tally.result(failures)


def _invalid_calls(bench: Bench, tally: Tally) -> Iterator[Failure]:
    """A kernel with limits gets its own plain call, spoilt, if that is still invalid."""
    op = bench.subject.op
    declared = replace(bench.space, base={}).invalid_cases()
    for usual, within_limits in zip(declared, bench.space.invalid_cases(), strict=True):
        case = within_limits if is_rejected(op, within_limits) else usual
        try:
            is_allowed = bench.allows(case)
        except LookupError:  # `where` was written for valid calls, and may index by an axis that is not there
            is_allowed = False
        if not is_allowed:
            tally.note(f"`where` leaves out an invalid call: {case.invalid}")
            continue
        if bench.subject.caller and bench.subject.caller.refusal():
            return
        shares_a_gpu = bench.subject.device == "cuda" and not bench.subject.is_isolated
        if shares_a_gpu and any(op.role(name) == "index" for name in op.invalid[case.invalid]):
            tally.note(f"not tried, since a device-side assertion would spoil this process: {case.invalid}")
            continue
        sample = expand(op, case)
        trial = bench.examine_sample(sample)
        if trial.unsupported:
            tally.note(f"not tried, as {trial.unsupported}: {case.invalid}")
            continue
        tally.add_invalid(trial)
        if trial.findings:
            yield _lone_failure(bench, sample, case.describe(), trial, f"invalid == {case.invalid!r}")
        # An assertion on the device is a right answer, which spoils it all the same.
        if (
            trial.reply
            and trial.reply.raised
            and trial.reply.raised.crashed
            and not bench.subject.is_isolated
        ):
            return


def _huge_call(bench: Bench, tally: Tally, seed: int) -> Iterator[Failure]:
    found = huge_sample(bench.space, seed)
    if found is None or not bench.allows(found[0]):
        tally.note(
            f"no huge call: {'`where` refuses it' if found else 'the rows of this op are not independent'}"
        )
        return
    case, sample = found
    trial = bench.examine_sample(sample)
    if trial.unsupported:
        tally.note(f"no huge call: {trial.unsupported}")
        return
    tally.add(trial, case)
    tally.huge_calls += 1
    if trial.findings and sample.tiling:
        description = (
            f"{case.describe()}; these rows {sample.tiling.copies:,} times, judged on a sample of rows"
        )
        yield _lone_failure(bench, sample, description, trial, "huge")


def _lone_failure(bench: Bench, sample: Sample, description: str, trial: Trial, when: str) -> Failure:
    """For a call that has no neighbours to shrink to. `when` is the condition that singles it out."""
    failure = failure_for(
        bench.subject, sample, description, trial.findings, Clues(trial.findings[0].footprint)
    )
    return replace(failure, draft=draft_for(list(map(symptom_of, trial.findings)), when))


def search_place(
    op: Op, dtype: str, place: str, *, effort: str, seed: int, huge: bool = False, known: Known | None = None
) -> Result:
    subject = place_subject(op, dtype, place)
    if subject is None:
        return Result(place, op.name, dtype, "unsupported", notes=(f"{place} has no {op.name}",))
    return search(subject, effort=effort, seed=seed, huge=huge, known=known)
