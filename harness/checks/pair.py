"""The same calls on two places. Each is held to the reference, and the two are held to each other."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from ..core.finding import Outcome
from ..core.formats import FORMATS, computed_in, widened
from ..core.result import Agreement, Result
from ..core.seam import Buffer, Reply
from ..engine.check import Failing, Fault, Record
from ..engine.evidence import Progress
from ..inputs.draws import all_cases
from ..known.filter import open_gate
from .call import Call, CallCheck, Given
from .call.subject import KernelSubject
from .call.thinning import thinned

_CLOSE = 16  # ulps; only for the wording of a failure, never for a verdict


class Pair:
    """For the engine's `compare` or `judge`: pass it `sides` and `watch`, and its results to `results`."""

    def __init__(self, first: KernelSubject, second: KernelSubject, **options: Any) -> None:
        self.sides = _Side(first, **options), _Side(second, **options)
        self.sides[0].other, self.sides[1].other = self.sides[::-1]
        if len({(id(s.op), s.convention, s.float32_attributes) for s in (first, second)}) == 1:
            self.sides[1].reference = self.sides[0].reference
        self._agreement: dict[str, Agreement] = {}

    def watch(self, case: Call, outcomes: Sequence[Outcome]) -> None:
        is_ordinary = isinstance(case, Given) or case.is_unit_scale
        settled = _well_determined(outcomes[0], self.sides[0].subject.dtype) if is_ordinary else set()
        for name, found in _agreements(self.sides, outcomes).items():
            agreement = found if name in settled else replace(found, ordinary_ulps=0.0)
            self._agreement[name] = self._agreement.get(name, Agreement()).merged(agreement)

    def results(self, results: Sequence[Result]) -> list[Result]:
        return [
            replace(result, compared_with=side.other.subject.label, agreement=self._agreement)
            for side, result in zip(self.sides, results, strict=True)
        ]


class _Side(CallCheck):
    other: "_Side"

    def plan(self, progress: Progress) -> Iterator[Call]:
        """With the gradients that both offer."""
        ours, theirs = self.scope, self.other.scope
        gradients = tuple(name for name in ours.space.gradients if name in theirs.space.gradients)
        base = {**theirs.space.base, **ours.space.base}
        space = replace(ours.space, gradients=gradients, base=base, settings=())
        self.scope, self.other.scope = replace(ours, space=space), replace(theirs, space=space)
        for side in (self, self.other):
            side.announce(progress)
        cases = list(all_cases(space, self.effort, self.seed))
        yield from thinned([self.scope, self.other.scope], cases, progress, self.effort, self.seed)

    def record(self, fault: Fault[Call], *, may_run: bool) -> Record:
        record = super().record(fault, may_run=may_run)
        return replace(record, remark=self._remark(fault.smallest)) if may_run else record

    def _remark(self, failing: Failing[Call]) -> str:
        """What the other place does with a case on which this one is wrong, whatever is listed for it."""
        other, outcome = self.other.subject.label, self.other.attempt(failing.case, open_gate)
        if outcome.declined:
            return f"{other} does not take this case"
        if not outcome.findings:
            return f"{other} is right on this case"
        wrong, found = failing.finding.name, _agreements((self, self.other), (failing.outcome, outcome))
        if wrong in found and any(finding.name == wrong for finding in outcome.findings):
            return f"{other} is wrong too, and {_how_alike(found[wrong])}"
        return f"{other} fails this case too: {outcome.findings[0].headline}"


def _agreements(sides: Sequence[_Side], outcomes: Sequence[Outcome]) -> dict[str, Agreement]:
    """For each output and gradient that both gave, under one name and in one shape and dtype."""
    ours, theirs = (
        dict(_named(side.subject, outcome.reply or Reply()))
        for side, outcome in zip(sides, outcomes, strict=True)
    )
    pairs = {name: (buffer, theirs[name]) for name, buffer in ours.items() if name in theirs}
    return {
        name: _between(a, b) for name, (a, b) in pairs.items() if (a.shape, a.dtype) == (b.shape, b.dtype)
    }


def _named(subject: KernelSubject, reply: Reply) -> Iterator[tuple[str, Buffer]]:
    gradients = {f"d{subject.op.inputs[i]}": gradient for i, gradient in (reply.gradients or {}).items()}
    for name, held in (*zip(subject.outputs, reply.outputs, strict=False), *gradients.items()):
        if isinstance(held, Buffer):
            yield name, held


def _between(first: Buffer, second: Buffer) -> Agreement:
    a, b = first.values().ravel(), second.values().ravel()
    if first.data == second.data:
        return Agreement(a.size)
    bits = f"u{a.itemsize}"
    differs = a.view(bits) != b.view(bits)
    if first.dtype not in FORMATS:
        return Agreement(a.size, int(differs.sum()))
    form, a, b = FORMATS[first.dtype], widened(a), widened(b)
    # Devices differ in the bits of a NaN, and no one depends on them.
    differs &= ~(np.isnan(a) & np.isnan(b))
    is_finite = np.isfinite(a) & np.isfinite(b)
    a, b = a[is_finite], b[is_finite]
    # Halved, so that the gap between two huge values is finite.
    half_gap, size = np.abs(a / 2 - b / 2), np.maximum(np.abs(a), np.abs(b))
    half_ulp = np.maximum(form.half_ulp(size), np.finfo(np.float64).smallest_subnormal)
    return Agreement(
        elements=differs.size,
        differing=int(differs.sum()),
        ulps=float((half_gap / half_ulp).max(initial=0)),
        ordinary_ulps=float(half_gap.max() / half_ulp.max()) if size.size else 0.0,
        non_finite=int((differs & ~is_finite).sum()),
    )


def _well_determined(outcome: Outcome, dtype: str) -> set[str]:
    """Elsewhere two honest results are mostly rounding noise, and their difference says nothing."""
    half_the_digits = math.sqrt(computed_in(dtype).unit_roundoff)
    verdicts = {comparison.name: comparison.verdict for comparison in outcome.comparisons}
    return {
        name for name, v in verdicts.items() if v and not v.blind and (v.tolerance or 0) <= half_the_digits
    }


def _how_alike(agreement: Agreement) -> str:
    if agreement.is_bit_identical:
        return "the two agree bit for bit: comparing them alone would have passed"
    if 0 < agreement.ordinary_ulps <= _CLOSE and not agreement.non_finite:
        return f"the two agree to {agreement.ordinary_ulps:.2g} ulps: comparing them alone would have passed"
    return "the two differ"
