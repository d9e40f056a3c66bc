"""Running one of OpTest's checks on each place, and reporting on them together."""

import sys
import unittest
from collections.abc import Callable, Sequence

from ..checks.failure import Clues, clues_in, failure_for, message_for
from ..checks.subject import Subject, kernel_subject, place_subject
from ..checks.tally import Tally
from ..checks.trial import Trial, attempt, request_for
from ..errors import UsageError
from ..inputs.sample import Sample
from ..places.lookup import DEFAULT_PLACE, backend_classes, check_place, place_names
from ..places.seam import Foreign
from ..report import ConformanceError, Failure, Report, Result
from .paddle_names import CPUPlace, CUDAPlace
from .slots import Setup

_NO_REFERENCE = "with no reference the default tolerance is generic: declare an Op, or state your own"
Place = str | CPUPlace | CUDAPlace
Check = Callable[[Subject, str], tuple[Trial, Sample]]


def on_each(places: Sequence[Place], setup: Setup, check: Check) -> Report:
    """With no places named, those of the default backend."""
    __tracebackhide__ = True
    own_places = [name for name in place_names() if name.split(":")[0] == DEFAULT_PLACE.split(":")[0]]
    report = Report(tuple(_result(place, setup, check) for place in places or own_places))
    if report.failures:
        raise ConformanceError(report)
    if not report.passed:
        raise unittest.SkipTest("; ".join(note for result in report.results for note in result.notes))
    return report


def _result(place: Place, setup: Setup, check: Check) -> Result:
    op, dtype, name = setup.op, setup.sample.dtype, str(place)
    if isinstance(place, CUDAPlace) and name not in place_names():
        return Result(name, op.name, dtype, "unsupported", notes=(f"there is no place {name}",))
    subject = _python_api(setup, check_place(name)) if setup.kernel else place_subject(op, dtype, name)
    if subject is None:
        return Result(name, op.name, dtype, "unsupported", notes=(f"{name} has no {op.name}",))

    trial, sample = check(subject, name)
    tally = Tally(subject)
    tally.add(trial)
    if trial.unsupported:
        tally.note(trial.unsupported)
    for note in trial.notes:
        tally.warn(note)
    if not trial.findings and not trial.unsupported:
        tally.require_evidence()
    return tally.result([_failure(setup, subject, sample, trial)] if trial.findings else [])


def _failure(setup: Setup, subject: Subject, sample: Sample, trial: Trial) -> Failure:
    description = (
        sample.describe(setup.op) + f"; inputs rounded to {sample.dtype} by self.dtype" * setup.rounded
    )
    # A saved case is judged by the reference alone, so it is of use only where the reference objects.
    if setup.has_reference and (objections := attempt(subject, sample).findings):
        return failure_for(
            subject, sample, description, trial.findings, clues_in(subject, sample, objections[0])
        )
    message = message_for(subject, description, trial.findings, Clues(trial.findings[0].footprint))
    return Failure(
        trial.findings[0].check, message if setup.has_reference else f"{message}\n  {_NO_REFERENCE}"
    )


def _python_api(setup: Setup, place: str) -> Subject:
    """It gets the place's arrays or, if it is written for NumPy or an imported framework, those."""
    assert setup.kernel
    own, device, *_ = place.split(":")
    imported = [name for name, backend in backend_classes().items() if backend.requires in sys.modules]
    errors, wrong_type = [], None
    for arrays in dict.fromkeys([own, *(["numpy", *imported] if place == DEFAULT_PLACE else [])]):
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
    if wrong_type is None:
        raise UsageError("\n  ".join(["python_api cannot be called", *errors]))
    return wrong_type
