"""The reference's gradients as autograd computes them, by formulas that the trace cannot see.

They are never the truth. They show how inexact the reference is as written, and so a kernel may be.
"""

import math
from dataclasses import replace

import numpy as np

from ...core.finding import Comparison, Finding, Outcome, Wrong
from ...core.formats import Array
from ...core.seam import Buffer, Reply
from ...inputs.sample import Sample
from ...oracle.verdict import VAGUE
from ..call.judge import judge_replies
from ..call.reference import Expectations
from ..call.subject import KernelSubject
from .reference import Reference

_MARGIN = 2.0  # times as far past the allowed error


class OwnBackward:
    def __init__(self, reference: Reference, sample: Sample, reply: Reply) -> None:
        """`reply` is the kernel's."""
        arrays, cotangents = [x.values() for x in sample.inputs if x], sample.cotangents
        own = reference.plain_gradients(
            arrays, sample.wanted, [g.values() if g else None for g in cotangents]
        )
        self._sample, self._reply, self._own = sample, reply, own

    def lost(self) -> dict[int, Array]:
        """By input, where it gives NaN, as for where(x > 0, sqrt(x), 0), or overflows as the kernel does."""
        lost = {i: np.isnan(own) for i, own in self._own.items()}
        for i, own in self._own.items():
            got = (self._reply.gradients or {}).get(i)
            if isinstance(got, Buffer) and got.shape == own.shape:
                lost[i] = lost[i] | (np.isinf(own) & (own == got.values()))
        return lost

    def excusing(self, outcome: Outcome, subject: KernelSubject, expectations: Expectations) -> Outcome:
        """Without the findings in gradients for which it is about as far off."""
        if not (outcome.findings and self._own):
            return outcome
        gradients = {**(self._reply.gradients or {}), **{i: Buffer.of(g) for i, g in self._own.items()}}
        reply = replace(self._reply, gradients=gradients)
        own = judge_replies(subject, self._sample, (reply,), expectations).findings
        names = {subject.op.inputs[i] for i in self._own}
        excuses = {
            finding.name: other
            for finding in outcome.findings
            for other in own
            if other.about in names and _is_no_worse(finding, other)
        }
        notes = (
            f"in some cases {name} is past its allowed error, but no further than the reference's own"
            for name in excuses
        )
        return replace(
            outcome,
            comparisons=tuple(
                _excused(c, excuses[c.name]) if c.name in excuses else c for c in outcome.comparisons
            ),
            findings=tuple(finding for finding in outcome.findings if finding.name not in excuses),
            notes=(*outcome.notes, *notes),
        )


def _is_no_worse(finding: Finding, own: Finding) -> bool:
    if finding.name != own.name or {finding.kind, own.kind} != {Wrong.VALUE} or own.severity == math.inf:
        return False
    if (finding.miss is None) != (own.miss is None):
        return finding.miss is None  # a fault that only the whole tensor shows is the lesser
    return finding.severity <= _MARGIN * own.severity


def _excused(comparison: Comparison, own: Finding) -> Comparison:
    """It is evidence only as far as a wrong kernel would still have failed."""
    verdict = comparison.verdict
    assert verdict
    allowed = (verdict.tolerance or 0.0) * (_MARGIN * own.severity if own.miss else 1.0)
    verdict = replace(verdict, wrong=0, miss=None, skew=None, vague=verdict.vague or allowed > VAGUE)
    return Comparison(comparison.name, verdict, None)
