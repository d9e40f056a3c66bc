"""Running one of OpTest's checks on each place, or on two beside each other."""

import sys
import unittest
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from ...checks.call import Call, CallCheck, Given
from ...checks.call.judge import attempt, request_for
from ...checks.call.subject import KernelSubject, kernel_subject, place_subject
from ...checks.pair import Pair
from ...core.errors import UsageError
from ...core.finding import Outcome
from ...core.result import Report, Result
from ...core.seam import COTANGENT, Foreign
from ...engine.check import Failing, Fault, Record
from ...engine.evidence import Totals
from ...engine.search import judge, unsupported
from ...engine.subject import on_place
from ...inputs.operand import Operand
from ...inputs.sample import Sample, cotangents_for, plain_outputs
from ...known.filter import Gate
from ...places.lookup import (
    DEFAULT_PLACE,
    backend_classes,
    check_place,
    open_arrays,
    parsed,
    place_names,
    why_unavailable,
)
from .. import verdict_of
from .differences import by_differences
from .gradients import RANDOM_COTANGENTS
from .slots import CPUPlace, CUDAPlace, Setup

_NO_REFERENCE = "with no reference the default tolerance is generic: declare an Op, or state your own"
Place = str | CPUPlace | CUDAPlace
Judging = Callable[[KernelSubject, str], tuple[Outcome, Sample]]


def on_each(places: Sequence[Place], setup: Setup, check: Judging) -> Report:
    """With no places named, the available ones of the default backend that are not emulated."""
    __tracebackhide__ = True
    names = [str(place) for place in places] or [
        name
        for name in own_places(with_modes=not setup.kernel)  # a mode does not change a user's own callable
        if not (_is_emulated(name) or why_unavailable(name))
    ]
    report = Report(tuple(_result(name, setup, check) for name in names))
    return verdict_of(report, _skip)


def _skip(report: Report) -> unittest.SkipTest:
    return unittest.SkipTest("; ".join(note for result in report.results for note in result.notes))


def _result(place: str, setup: Setup, check: Judging) -> Result:
    subject = subject_on(place, setup)
    if isinstance(subject, Result):
        return subject
    (result,) = judge(
        [_TestCheck(subject, setup, partial(check, subject, place))], [_given(setup, setup.sample)]
    )
    return result


def _given(setup: Setup, sample: Sample) -> Given:
    rounded = f"; inputs rounded to {sample.dtype} by self.dtype" * setup.rounded
    return Given(sample, sample.describe(setup.op) + rounded)


class _TestCheck(CallCheck):
    """The test's call, held to its own values and tolerances where it states any."""

    def __init__(
        self, subject: KernelSubject, setup: Setup, check: Callable[[], tuple[Outcome, Sample]]
    ) -> None:
        super().__init__(subject)
        self._setup, self._check, self._judged_last = setup, check, setup.sample

    def attempt(self, case: Call, gate: Gate) -> Outcome:
        outcome, self._judged_last = self._check()
        return outcome

    def count(self, totals: Totals, case: Call, outcome: Outcome) -> None:
        totals.add(outcome)
        for note in () if outcome.findings else outcome.notes:  # a failure shows its notes itself
            totals.warn(note)

    def gradients_checked(self, totals: Totals) -> tuple[str, ...]:
        by_tape = super().gradients_checked(totals)
        return tuple(n for n in self.subject.op.inputs if n in by_tape or by_differences(n) in totals.arrays)

    def wider_precision(self, failing: Failing[Call], only: str = "") -> str:
        return ""  # `record` asks the reference

    def record(self, fault: Fault[Call], *, may_run: bool) -> Record:
        """A saved case is judged by the reference alone, so it is of use only where the reference objects."""
        if not self._setup.has_reference:
            return Record(fault.finding.footprint, advice=_NO_REFERENCE)
        case = _given(self._setup, self._judged_last)
        outcome = attempt(self.subject, case.sample) if may_run else fault.smallest.outcome
        if not outcome.findings:
            return Record(fault.finding.footprint)
        failing = Failing[Call](case, outcome, outcome.findings[0])
        objection = Fault(
            failing, failing, wider_precision=super().wider_precision(failing) if may_run else ""
        )
        return super().record(objection, may_run=may_run)


def own_places(*, with_modes: bool = True) -> list[str]:
    own = [name for name in place_names() if name.split(":")[0] == DEFAULT_PLACE.split(":")[0]]
    return [name for name in own if with_modes or not parsed(name)[2]]


def subject_on(place: str, setup: Setup, beside: Collection[str] = ()) -> KernelSubject | Result:
    """Or the result that says why there is none. A test that asks for a GPU is skipped without one."""
    op, dtype, (backend, device, _) = setup.op, setup.sample.dtype, parsed(place)

    absent = partial(unsupported, on_place(place, op.name, dtype))

    if not backend.traits(device).is_host and (reason := why_unavailable(place)):
        # The settings of a place that never started are no reason to skip.
        return replace(absent(), notes=(f"cannot run on {place}: {reason}",))
    if not setup.kernel:
        return place_subject(op, dtype, place, beside=beside) or absent(f"{place} has no {op.name}")
    return _python_api(setup, check_place(place)) or absent(f"python_api does not work on {place}'s arrays")


def _is_emulated(place: str) -> bool:
    backend, device, _ = parsed(place)
    return device in backend.emulated


def _python_api(setup: Setup, place: str) -> KernelSubject | None:
    """It gets the place's arrays or, if it is written for NumPy or an imported framework, those.

    None if it was written for the CPU, and the place is another device.
    """
    assert setup.kernel
    own, (own_backend, device, _) = place.partition(":")[0], parsed(place)
    imported = [name for name, backend in backend_classes().items() if backend.requires in sys.modules]
    others = ["numpy", *imported] if place in own_places() else []
    errors, wrong_type = [], None
    for arrays in dict.fromkeys([own, *(name for name in others if _has_device(name, device))]):
        subject = kernel_subject(setup.op, setup.sample.dtype, setup.kernel, arrays=arrays, device=device)
        reply = subject.run(request_for(subject, setup.sample))[0]
        if reply.raised and reply.raised.cause in ("TypeError", "AttributeError"):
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
    if not own_backend.traits(device).is_host:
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
    return verdict_of(report, _skip)


def _compared(setup: Setup, places: tuple[str, str]) -> list[Result]:
    first, second = (subject_on(place, setup, beside=places) for place in places)
    if not (isinstance(first, KernelSubject) and isinstance(second, KernelSubject)):
        return [found for found in (first, second) if isinstance(found, Result)]
    # The subject of a python_api goes by the function's name, which is the same on both.
    pair = Pair(replace(first, label=places[0]), replace(second, label=places[1]))
    cases = (_given(setup, sample) for sample in _samples(setup))
    return pair.results(judge(pair.sides, cases, watch=pair.watch))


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
