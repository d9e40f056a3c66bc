"""Trying a subject's saved cases again, under the limits and the lists that its search has."""

from collections.abc import Iterable
from dataclasses import replace
from functools import cache, partial
from pathlib import Path

from ..core.op import Op
from ..core.result import Failure
from ..core.seam import Buffer
from ..inputs.case import COTANGENT, ONCE, REFILLED, REPEATED, Case
from ..inputs.layouts import LAYOUTS, arrange
from ..inputs.operand import Operand
from ..inputs.sample import Sample
from ..known.drafting import draft_for
from ..known.lists import Known, listing_for
from .bench import Where, set_up
from .failure import clues_in, failure_for
from .listed import call_facts, symptom_of
from .replay import fitted
from .retried import LISTED, PASSES, REFUSED_BY_WHERE, Retried, retry_each
from .saved import load
from .screen import Screen
from .subject import Subject
from .trial import Trial, attempt


def retry_cases(
    subject: Subject, paths: Iterable[Path], *, where: Where | None = None, huge: bool, known: Known | None
) -> list[Retried]:
    """Those that still fail."""
    op = subject.op
    gradients = cache(lambda: set_up(subject, where).space.gradients)

    def retry(path: Path) -> Retried | str:
        saved = load(path)
        sample = fitted(op, saved.sample)
        if sample.tiling and not huge:
            return "is left out, as a huge call"
        if where and not _allows(where, _case_of(op, sample)):
            return REFUSED_BY_WHERE
        if any(op.inputs[position] not in gradients() for position in sample.wanted):
            return "is left out, as its gradient is not checked"
        screen = Screen(listing_for(known, subject.label, op.name, subject.dtype))
        trial = screen.explored(partial(call_facts, op, sample), partial(attempt, subject, sample))
        if trial is None:
            return LISTED
        if trial.unsupported:
            return f"is left out: {trial.unsupported}"
        if not trial.findings:
            return PASSES
        failure = partial(_failure, subject, sample, saved.description, trial, known)
        return Retried(path, trial.findings[0], failure)

    return retry_each(paths, f"{op.name} {subject.dtype} on {subject.label}", retry)


def layout_name(buffer: Buffer) -> str:
    """The first that has its strides, so "contiguous" wherever that is true."""
    placed = buffer.strides, buffer.offset
    return next((name for name in LAYOUTS if arrange(buffer.shape, name) == placed), "strided")


def _case_of(op: Op, sample: Sample) -> Case:
    """For `where` to look at. The file has no recipe, so the values are given."""

    def operand(name: str, buffer: Buffer | None) -> Operand | None:
        if buffer is None:
            return None
        values = tuple(buffer.values().ravel().tolist())
        return Operand(name, buffer.shape, buffer.dtype, values, layout_name(buffer))

    return Case(
        sample.dtype,
        sample.attrs,
        tuple(map(operand, op.inputs, sample.inputs)),
        operand(COTANGENT, next(filter(None, sample.cotangents), None)),
        wanted=tuple(op.inputs[position] for position in sample.wanted),
        calls=REFILLED if sample.earlier_inputs else REPEATED if sample.repeated else ONCE,
        seed=0,
        choices={},
        dimensions={},
        invalid=sample.invalid,
    )


def _allows(where: Where, case: Case) -> bool:
    try:
        return bool(where(case))
    except LookupError:  # it was written for the search's valid cases, and may ask for what this one lacks
        return False


def _failure(
    subject: Subject, sample: Sample, description: str, trial: Trial, known: Known | None
) -> Failure:
    clues = clues_in(subject, sample, trial.findings[0])
    failure = failure_for(subject, sample, description, trial.findings, clues)
    if known is None:
        return failure
    inputs = zip(subject.op.inputs, sample.inputs, strict=False)
    shapes = " and ".join(f"{name}.shape == {buffer.shape}" for name, buffer in inputs if buffer)
    when = f"invalid == {sample.invalid!r}" if sample.invalid else "huge" if sample.tiling else shapes
    return replace(failure, draft=draft_for(list(map(symptom_of, trial.findings)), when))
