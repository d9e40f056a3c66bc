"""One sample, run on a subject and judged."""

import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from functools import cache, partial

import numpy as np

from ..core.formats import FORMATS, Shape, cast
from ..core.seam import Buffer, Damage, Foreign, Reply, Request
from ..inputs.layouts import arrange
from ..inputs.sample import Sample
from ..oracle.verdict import Expected
from .advice import advice_for
from .comparison import CRASH, INVALID, Comparison, Finding, compare
from .expectations import Expectations
from .subject import Subject
from .ties import unshared_cotangent

_DEVICE_ASSERTION = re.compile("device-side assert|cudaErrorAssert")


@dataclass(frozen=True)
class Trial:
    comparisons: tuple[Comparison, ...] = ()
    findings: tuple[Finding, ...] = ()
    unsupported: str | None = None  # why the kernel declined
    notes: tuple[str, ...] = ()
    reply: Reply | None = field(default=None, repr=False)
    # Where wrong outputs ended the trial: it judges the state and the gradients all the same.
    sequel: Callable[[], "Trial"] | None = field(default=None, repr=False)

    def continued(self) -> "Trial":
        if self.sequel is None:
            return self
        rest = self.sequel()
        comparisons, findings = self.comparisons + rest.comparisons, self.findings + rest.findings
        return replace(self, comparisons=comparisons, findings=findings, sequel=None)

    @property
    def causes(self) -> list[Finding]:
        """The findings that do not follow from another: one about memory, and the first about results."""
        memory = [finding for finding in self.findings if finding.check == "memory"]
        return memory[:1] + [finding for finding in self.findings if finding.check != "memory"][:1]

    @property
    def crashed(self) -> bool:
        return any(finding.about == CRASH for finding in self.findings)

    @property
    def blind(self) -> bool:
        """Zeros in the first output of numbers would have passed."""
        verdicts = [comparison.verdict for comparison in self.comparisons if comparison.verdict]
        # A flag that is rightly false says nothing of the arrays beside it.
        verdict = next((verdict for verdict in verdicts if not verdict.of_booleans), None)
        return verdict is not None and verdict.blind


def attempt(subject: Subject, sample: Sample) -> Trial:
    replies = subject.run(request_for(subject, sample))
    return judge_replies(subject, sample, replies, Expectations(subject, sample))


def request_for(subject: Subject, sample: Sample) -> Request:
    op = subject.op
    # A vjp gets an array for every output. Autograd gets none for those that carry no gradient.
    cotangents = tuple(
        cotangent
        or (
            _filled(sample.output_shapes[i], subject.dtypes_for(i, sample)[0], 0) if subject.has_vjp else None
        )
        for i, cotangent in enumerate(sample.cotangents)
    )
    shapes = sample.output_shapes if subject.out else ()
    return Request(
        sample.inputs,
        sample.attrs,
        updated=tuple(op.inputs.index(name) for name in op.updated),
        wanted=sample.wanted,
        cotangents=cotangents,
        out=tuple(_filled(shape, subject.dtypes_for(i, sample)[0], np.nan) for i, shape in enumerate(shapes)),
        earlier_inputs=sample.earlier_inputs,
        repeated=sample.repeated,
        tiling=sample.tiling,
    )


def _filled(shape: Shape, dtype: str, value: float) -> Buffer:
    """In place of NaN, integers hold −1 and booleans true."""
    values = cast(np.full(shape, value if dtype in FORMATS else np.nan_to_num(value, nan=-1)), dtype)
    return Buffer.of(values, *arrange(shape, "contiguous"))


def judge_replies(
    subject: Subject, sample: Sample, replies: tuple[Reply, ...], expectations: Expectations
) -> Trial:
    if sample.invalid:
        return _judge_invalid(subject, sample, replies[0])
    trial = replace(_judge(subject, sample, expectations, replies[0]), reply=replies[0])
    if trial.findings or replies[-1] == replies[0]:
        return trial
    again = _judge(subject, sample, expectations, replies[-1])
    changed = tuple(
        replace(finding, check="determinism", headline=f"{finding.headline} when the call is repeated")
        for finding in again.findings
    )
    notes = () if changed else ("repeated calls differ, within the allowed error",)
    return replace(trial, findings=changed, notes=trial.notes + notes)


def _judge_invalid(subject: Subject, sample: Sample, reply: Reply) -> Trial:
    """Any exception is a right answer, and a crash is not. On a GPU, an assertion is how a kernel refuses."""
    findings = [_describe_damage(subject, damage) for damage in reply.damage]
    if reply.raised is None:
        findings.insert(0, Finding("error", INVALID, "an invalid call returned a result", sample.invalid))
    elif reply.raised.crashed and not _DEVICE_ASSERTION.search(reply.raised.message):
        detail = f"{sample.invalid}: {reply.raised.message}"
        findings.insert(0, Finding("error", CRASH, "an invalid call crashed the process", detail))
    return Trial(findings=tuple(findings), reply=reply)


def _judge(subject: Subject, sample: Sample, expectations: Expectations, reply: Reply) -> Trial:
    raised = reply.raised
    if raised and raised.unsupported and not raised.in_backward:
        return Trial(unsupported=raised.message)
    if subject.op.listed and not raised and len(reply.outputs) != len(expectations.outputs()):
        detail = f"it returned {len(reply.outputs)}, and this call has {len(expectations.outputs())}"
        return Trial(findings=(Finding("output", "outputs", "the number of outputs is wrong", detail),))
    comparisons, mishaps = (
        tuple(_compare_outputs(subject, sample, expectations, reply)),
        incidents(subject, reply),
    )
    trial = Trial(comparisons, (*_findings_in(comparisons), *mishaps))
    if (sample.wanted or reply.overwritten) and not (mishaps or raised):
        sequel = partial(_judge_beyond_outputs, subject, sample, expectations, reply)
        if not trial.findings:
            trial = replace(trial, sequel=sequel).continued()
        elif (
            reply.gradients is not None or not sample.wanted
        ):  # backward does not run from a malformed output
            trial = replace(trial, sequel=cache(sequel))
    notes = ["gradients not checked where backward declined"] if raised and raised.unsupported else []
    for name in () if raised else _unseen_state(subject, sample, expectations, reply):
        notes.append(f"the new {name} is not checked: it is neither returned nor stored in place")
    notes += advice_for(subject, reply) if trial.findings else ()
    return replace(trial, notes=tuple(notes))


def _judge_beyond_outputs(
    subject: Subject, sample: Sample, expectations: Expectations, reply: Reply
) -> Trial:
    state = tuple(_wrong_state(subject, expectations, reply))
    if state or not sample.wanted:
        return Trial(findings=state)
    gradients = tuple(_compare_gradients(subject, sample, expectations, reply))
    return Trial(gradients, _findings_in(gradients) or tuple(unshared_cotangent(subject, sample, reply)))


def _findings_in(comparisons: tuple[Comparison, ...]) -> tuple[Finding, ...]:
    return tuple(comparison.finding for comparison in comparisons if comparison.finding)


def _unseen_state(subject: Subject, sample: Sample, expectations: Expectations, reply: Reply) -> list[str]:
    """The state that this call should have changed, and of which the kernel showed nothing."""
    op, unseen = subject.op, []
    for i, name in enumerate(op.outputs[: len(expectations.outputs())]):
        if i >= len(reply.outputs) and name in op.updated and op.inputs.index(name) not in reply.overwritten:
            before = sample.inputs[op.inputs.index(name)]
            if (
                before
                and compare("state", name, before, expectations.outputs()[i], (), subject.arrays).finding
            ):
                unseen.append(name)
    return unseen


def incidents(subject: Subject, reply: Reply) -> list[Finding]:
    """What is wrong with a reply whatever its values: an exception, the number of outputs, stray writes."""
    findings = [_describe_damage(subject, damage) for damage in reply.damage]
    if reply.raised and reply.raised.crashed:
        findings.append(Finding("error", CRASH, "the process crashed", reply.raised.message))
    elif reply.raised and not reply.raised.unsupported:
        kind = reply.raised.message.partition(":")[0]
        stage = "backward" if reply.raised.in_backward else "the kernel"
        findings.append(Finding("error", f"{stage} {kind}", f"{stage} raised {kind}", reply.raised.message))
    elif not reply.raised and not 0 < len(reply.outputs) <= len(subject.outputs):
        detail = f"it returned {len(reply.outputs)}, and the op has {', '.join(subject.outputs)}"
        findings.append(Finding("output", "outputs", "the number of outputs is wrong", detail))
    return findings


def _compare_outputs(
    subject: Subject, sample: Sample, expectations: Expectations, reply: Reply
) -> Iterator[Comparison]:
    for i, (name, got) in enumerate(zip(subject.outputs, reply.outputs, strict=False)):
        yield compare(
            "output", name, got, expectations.output(i, got), subject.dtypes_for(i, sample), subject.arrays
        )


def _wrong_state(subject: Subject, expectations: Expectations, reply: Reply) -> Iterator[Finding]:
    """An input that the kernel overwrote must hold the output of the same name, returned or not."""
    for position, held in reply.overwritten.items():
        name = subject.op.inputs[position]
        if name not in subject.op.outputs:
            continue
        i = subject.op.outputs.index(name)
        if held in reply.outputs[i : i + 1]:
            continue
        if finding := compare("state", name, held, expectations.output(i, held), (), subject.arrays).finding:
            yield finding


def _compare_gradients(
    subject: Subject, sample: Sample, expectations: Expectations, reply: Reply
) -> Iterator[Comparison]:
    for position in sample.wanted:
        got = (reply.gradients or {}).get(position)
        yield compare_gradient(
            subject, sample, position, got, expectations.gradient(position, len(reply.outputs), got)
        )


def compare_gradient(
    subject: Subject, sample: Sample, position: int, got: Buffer | Foreign | None, expected: Expected
) -> Comparison:
    name, operand = subject.op.inputs[position], sample.inputs[position]
    assert operand
    # Autograd says None for a gradient that is zero.
    held = got or _filled(operand.shape, operand.dtype, 0)
    comparison = compare("gradient", name, held, expected, (operand.dtype,), subject.arrays)
    if got is None and comparison.finding:
        return Comparison(
            comparison.name, None, Finding("gradient", comparison.name, f"gradient of {name} is missing")
        )
    return comparison


def _describe_damage(subject: Subject, damage: Damage) -> Finding:
    if damage.group == "inputs":
        name = f"input {subject.op.inputs[damage.position]}"
    else:
        name = (
            f"{'output' if damage.group == 'out' else 'the cotangent of'} {subject.outputs[damage.position]}"
        )
    headline = (
        f"{name} was modified" if damage.inside else f"memory outside the elements of {name} was written"
    )
    return Finding("memory", name, headline)
