"""A kernel's replies to one sample, held to a user's reference."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from ...core.finding import Comparison, Finding, Outcome, Wrong, array_name
from ...core.seam import GRADIENT, Buffer, Reply
from ...inputs.sample import Sample
from ...oracle.arithmetic import joined, names_in
from ...oracle.cost import Meter
from ...oracle.skews import shows_a_slope
from ...oracle.verdict import Expected
from ..call.judge import judge_replies
from ..call.subject import KernelSubject
from .expectations import KernelExpectations
from .own_backward import OwnBackward
from .reference import Reading, Reference
from .ties import Ties

UNDECIDED = "rounding may change an index, a shape or a branch of the reference"
_FOLLOWED = "in some cases {} is past its allowed error, in the same way as the reference's own"
_OF_NUMBERS = (Wrong.VALUE, Wrong.SHAPE)
_TELLING_SLOPE = 0.25
_NOISE = 1e-5  # of the allowed error: all that the float64 run leaves of a gradient that cancels


@dataclass(frozen=True)
class Judge:
    subject: KernelSubject
    reference: Reference
    precision: str  # as the user named it
    meter: Meter

    def expectations(self, sample: Sample, reading: Reading | None = None) -> KernelExpectations:
        reading = replace(reading or Reading(), widens="loose" not in names_in(self.precision))
        return KernelExpectations(self.at_precision, sample, self.reference, reading, self.meter)

    @property
    def at_precision(self) -> KernelSubject:
        """With what the reference's own roundings allow."""
        forward, backward = (
            joined(self.precision, *["loose"] * each) for each in self.reference.facts.is_loose
        )
        return replace(self.subject, forward_precision=forward, backward_precision=backward)

    @property
    def of_nonfinite(self) -> "Judge":
        """For inputs with a NaN or an infinity, which it follows to wherever the reference takes them."""
        op = replace(self.subject.op, unspecified=(), nan_is_unspecified=False)
        return replace(self, subject=replace(self.subject, op=op))

    def outcome(
        self, sample: Sample, replies: Sequence[Reply], expectations: KernelExpectations | None = None
    ) -> Outcome:
        subject, expectations = self.at_precision, expectations or self.expectations(sample)
        replies = tuple(self._with_state(sample, reply) for reply in replies)

        def judged(expectations: KernelExpectations) -> Outcome:
            return judge_replies(subject, sample, replies, expectations)

        outcome, ties = judged(expectations), None
        if _has_wrong_numbers(outcome) and expectations.picks:
            ties = Ties(expectations, replies[0])
            outcome = judged(expectations := ties.followed())
        if _has_wrong_gradients(outcome) and ties and ties.gradients_differ():
            outcome = judged(expectations := expectations.unjudged(gradients=True))
        if _has_wrong_gradients(outcome):
            own = OwnBackward(self.reference, sample, replies[0])
            if lost := own.lost(expectations):
                outcome = judged(expectations := expectations.unjudged((), lost))
            if followed := own.followed(expectations):
                outcome = judged(expectations := expectations.around(followed))
                notes = (_FOLLOWED.format(array_name(GRADIENT, subject.op.inputs[i])) for i in followed)
                outcome = replace(outcome, notes=(*outcome.notes, *notes))
        if _has_wrong_numbers(outcome) and expectations.is_unsettled:
            return Outcome(declined=UNDECIDED)
        if outcome.findings or outcome.declined:
            return outcome
        return replace(outcome, comparisons=tuple(self._weighed(sample, outcome, expectations)))

    def _with_state(self, sample: Sample, reply: Reply) -> Reply:
        """State that the kernel has left as it was is judged too."""
        op = self.subject.op
        state = {
            i: x for i, x in enumerate(sample.inputs) if isinstance(x, Buffer) and op.inputs[i] in op.outputs
        }
        return reply if reply.raised else replace(reply, overwritten=state | dict(reply.overwritten))

    def _weighed(
        self, sample: Sample, outcome: Outcome, expectations: KernelExpectations
    ) -> Iterator[Comparison]:
        """Two kinds of array are evidence though their elements, one by one, are vague."""
        op, reply = self.subject.op, outcome.reply or Reply()
        arrays: dict[str, tuple[object, object]] = {
            name: (got, expectations.outputs()[i])
            for i, (name, got) in enumerate(zip(op.outputs, reply.outputs, strict=False))
        }
        for i, gradient in (reply.gradients or {}).items():
            arrays[array_name(GRADIENT, op.inputs[i])] = (
                gradient,
                expectations.gradients(len(reply.outputs))[i],
            )
        for each in outcome.comparisons:
            (got, expected), verdict = arrays.get(each.name, (None, None)), each.verdict
            if verdict and not verdict.is_evidence and isinstance(expected, Expected):
                if each.name not in op.outputs and outcome.is_evidence and _cancels(expected, sample.dtype):
                    verdict = replace(verdict, zero=True, vague=False)
                elif verdict.vague and isinstance(got, Buffer) and 2 * verdict.unjudged < verdict.size:
                    verdict = replace(
                        verdict, vague=not shows_a_slope(got.values(), expected, _TELLING_SLOPE)
                    )
            yield replace(each, verdict=verdict)


def _cancels(gradient: Expected, dtype: str) -> bool:
    """As that of a bias before a norm does, for any input. It is held to zero."""
    noise = 1.0 if dtype == "float64" else _NOISE
    return bool(
        np.isfinite(gradient.slack).all() and (np.abs(gradient.value) <= noise * gradient.slack).all()
    )


def _is_of_numbers(finding: Finding) -> bool:
    return finding.kind in _OF_NUMBERS


def _has_wrong_numbers(outcome: Outcome) -> bool:
    return bool(outcome.findings) and all(map(_is_of_numbers, outcome.findings))


def _has_wrong_gradients(outcome: Outcome) -> bool:
    return _has_wrong_numbers(outcome) and all(finding.role == GRADIENT for finding in outcome.findings)
