"""Running one of OpTest's checks on each place, or on two beside each other."""

import sys
import unittest
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import replace

import numpy as np

from ...checks.failure import Clues, clues_in, failure_for, unsaved_failure
from ...checks.pairing import Pair
from ...checks.provenance import with_provenance
from ...checks.subject import Subject, kernel_subject, place_subject
from ...checks.tally import Tally
from ...checks.trial import Trial, attempt, request_for
from ...core.errors import UsageError
from ...core.result import ConformanceError, Failure, Report, Result
from ...core.seam import Foreign
from ...inputs.case import COTANGENT
from ...inputs.operand import Operand
from ...inputs.sample import Sample, cotangents_for, plain_outputs
from ...places.lookup import (
    DEFAULT_PLACE,
    backend_classes,
    check_place,
    open_arrays,
    parsed,
    place_names,
    why_unavailable,
)
from .gradients import RANDOM_COTANGENTS
from .slots import CPUPlace, CUDAPlace, Setup

_NO_REFERENCE = "with no reference the default tolerance is generic: declare an Op, or state your own"
Place = str | CPUPlace | CUDAPlace
Check = Callable[[Subject, str], tuple[Trial, Sample]]


def on_each(places: Sequence[Place], setup: Setup, check: Check) -> Report:
    """With no places named, the available ones of the default backend that are not emulated."""
    __tracebackhide__ = True
    names = [str(place) for place in places] or [
        name
        for name in own_places(with_modes=not setup.kernel)  # a mode does not change a user's own callable
        if not (_is_emulated(name) or why_unavailable(name))
    ]
    report = Report(tuple(_result(name, setup, check) for name in names))
    if report.failures:
        raise ConformanceError(report)
    if not report.passed:
        raise unittest.SkipTest("; ".join(note for result in report.results for note in result.notes))
    return report


def own_places(*, with_modes: bool = True) -> list[str]:
    own = [name for name in place_names() if name.split(":")[0] == DEFAULT_PLACE.split(":")[0]]
    return [name for name in own if with_modes or not parsed(name)[2]]


def subject_on(place: str, setup: Setup, beside: Collection[str] = ()) -> Subject | Result:
    """Or the result that says why there is none. A test that asks for a GPU is skipped without one."""
    op, dtype, (_, device, _) = setup.op, setup.sample.dtype, parsed(place)

    def unsupported(note: str) -> Result:
        return Result(place, op.name, dtype, "unsupported", notes=(note,))

    if device != "cpu" and (reason := why_unavailable(place)):
        return unsupported(f"cannot run on {place}: {reason}")
    if not setup.kernel:
        return place_subject(op, dtype, place, beside=beside) or unsupported(f"{place} has no {op.name}")
    return _python_api(setup, check_place(place)) or unsupported(
        f"python_api does not work on {place}'s arrays"
    )


def _is_emulated(place: str) -> bool:
    backend, device, _ = parsed(place)
    return device in backend.emulated


def _result(name: str, setup: Setup, check: Check) -> Result:
    subject = subject_on(name, setup)
    if isinstance(subject, Result):
        return subject
    trial, sample = check(subject, name)
    tally = Tally(subject)
    tally.add(trial)
    if trial.unsupported:
        tally.note(trial.unsupported)
    for note in () if trial.findings else trial.notes:  # a failure shows its notes itself
        tally.warn(note)
    if not trial.findings and not trial.unsupported:
        tally.require_evidence()
    result = tally.result([_failure(setup, subject, sample, trial)] if trial.findings else [])
    return with_provenance(result) if subject.is_place else replace(result, emulated=_is_emulated(name))


def _failure(setup: Setup, subject: Subject, sample: Sample, trial: Trial) -> Failure:
    description = (
        sample.describe(setup.op) + f"; inputs rounded to {sample.dtype} by self.dtype" * setup.rounded
    )
    # A saved case is judged by the reference alone, so it is of use only where the reference objects.
    if setup.has_reference and (objections := attempt(subject, sample).findings):
        return failure_for(
            subject, sample, description, trial.findings, clues_in(subject, sample, objections[0])
        )
    failure = unsaved_failure(subject, description, trial.findings, Clues(trial.findings[0].footprint))
    return (
        failure if setup.has_reference else replace(failure, message=f"{failure.message}\n  {_NO_REFERENCE}")
    )


def _python_api(setup: Setup, place: str) -> Subject | None:
    """It gets the place's arrays or, if it is written for NumPy or an imported framework, those.

    None if it was written for the CPU, and the place is another device.
    """
    assert setup.kernel
    own, device, *_ = place.split(":")
    imported = [name for name, backend in backend_classes().items() if backend.requires in sys.modules]
    others = ["numpy", *imported] if place in own_places() else []
    errors, wrong_type = [], None
    for arrays in dict.fromkeys([own, *(name for name in others if _has_device(name, device))]):
        subject = kernel_subject(setup.op, setup.sample.dtype, setup.kernel, arrays=arrays, device=device)
        reply = subject.run(request_for(subject, setup.sample))[0]
        if reply.raised and reply.raised.message.startswith(("TypeError", "AttributeError")):
            errors.append(f"on {arrays} arrays: {reply.raised.message}")
        elif any(isinstance(output, Foreign) for output in reply.outputs):
            wrong_type = wrong_type or subject
        elif len(reply.outputs) > max(len(setup.op.outputs), 1) and not (
            setup.has_reference or setup.given_outputs
        ):
            raise UsageError(
                f"python_api returns {len(reply.outputs)} outputs; name them all in self.outputs"
            )
        else:
            return subject
    if device != "cpu":
        return None
    if wrong_type is None:
        raise UsageError("\n  ".join(["python_api cannot be called", *errors]))
    return wrong_type


def _has_device(arrays: str, device: str) -> bool:
    try:
        return open_arrays(arrays, device).device == device
    except UsageError:
        return False


def across(places: Sequence[Place], setup: Setup) -> Report:
    """The first place beside each other one. With fewer than two named, those of `impl` join them."""
    __tracebackhide__ = True
    if not setup.has_reference:
        raise UsageError(
            f"check_across_places needs a reference to say who is wrong; declare {setup.op.name} as an Op"
        )
    names = [str(place) for place in places]
    first, *others = dict.fromkeys(names if len(set(names)) > 1 else [*names, *own_places(with_modes=False)])
    report = Report(tuple(result for other in others for result in _compared(setup, (first, other))))
    if report.failures:
        raise ConformanceError(report)
    if not report.passed:
        raise unittest.SkipTest("; ".join(note for result in report.results for note in result.notes))
    return report


def _compared(setup: Setup, places: tuple[str, str]) -> list[Result]:
    first, second = (subject_on(place, setup, beside=places) for place in places)
    if not (isinstance(first, Subject) and isinstance(second, Subject)):
        return [found for found in (first, second) if isinstance(found, Result)]
    # The subject of a python_api goes by the function's name, which is the same on both.
    pair = Pair(replace(first, label=places[0]), replace(second, label=places[1]))
    failures: list[list[Failure]] = [[], []]
    for sample in _samples(setup):
        trials = attempt(pair.subjects[0], sample), attempt(pair.subjects[1], sample)
        if reason := trials[0].unsupported or trials[1].unsupported:
            for tally in pair.tallies:
                tally.note(reason)
            continue
        pair.add(trials)
        for side, (subject, trial) in enumerate(zip(pair.subjects, trials, strict=True)):
            pair.tallies[side].add(trial)
            if trial.findings:
                clues = replace(
                    clues_in(subject, sample, trial.findings[0]), remark=pair.remark(side, trials)
                )
                failures[side].append(
                    failure_for(subject, sample, sample.describe(setup.op), trial.findings, clues)
                )
        if any(failures):
            break
    if pair.tallies[0].cases and not any(failures):
        pair.tallies[0].require_evidence()
    return pair.results(failures)


def _samples(setup: Setup) -> Iterator[Sample]:
    op, sample = setup.op, setup.sample
    wanted = tuple(
        i for i, operand in enumerate(sample.inputs) if operand and op.inputs[i] in op.gradient_inputs
    )
    if not wanted:
        yield sample
        return
    shapes = [np.shape(output) for output in plain_outputs(op, sample)]
    for pattern in RANDOM_COTANGENTS:
        recipe = Operand(COTANGENT, (), sample.dtype, pattern)
        yield replace(sample, wanted=wanted, cotangents=cotangents_for(op, sample, shapes, recipe, seed=0))
