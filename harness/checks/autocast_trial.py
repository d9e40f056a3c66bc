"""One call under autocast, run and judged."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from ..core.formats import FORMATS, cast
from ..core.seam import Buffer, Reply, Request
from ..inputs.case import REFILLED, Space
from ..inputs.sample import Sample, expand
from ..places.regions import SITUATIONS
from .autocast_cases import CHAIN, FLOAT32, AutocastCase
from .comparison import Finding
from .expectations import Expectations
from .search import derive_seed
from .subject import Subject, place_subject
from .trial import Trial, attempt, judge_replies, request_for

LACKING = "the place does not have the op"


def changes_dtype(place: str, case: AutocastCase) -> bool:
    subject = place_subject(case.op, FLOAT32, place)
    if subject is None:
        return False
    sample = expand(case.op, Space(case.op, FLOAT32).case({}))
    outputs = subject.run(replace(request_for(subject, sample), region=case.region))[0].outputs
    return any(isinstance(output, Buffer) and output.dtype != FLOAT32 for output in outputs[:1])


def prepared(subject: Subject, case: AutocastCase, seed: int) -> tuple[Request, Sample, Sample]:
    """The place gets the operands as given. The reference gets them as the policy should have cast them.

    The second sample has the same values in the op's usual dtypes, for a call outside any region.
    """
    op, seed = case.op, derive_seed(seed, case.op.name)
    wide = "float64" if case.dtype == "float64" else FLOAT32
    choices = {"kernel.calls": REFILLED} if case.is_refilled else {}
    drawn, ours = (
        expand(op, Space(op, d, op.gradient_inputs).case(choices, seed)) for d in (wide, case.dtype)
    )
    floats = [
        i
        for i, b in enumerate(drawn.inputs)
        if b and op.role(op.inputs[i]) in ("storage", "mask") and b.dtype in FORMATS
    ]
    given, as_cast = list(drawn.inputs), list(drawn.inputs)
    for i in floats:
        given[i] = as_cast[i] = _converted(drawn.inputs[i], case.given[i != floats[0]])
        if case.dtype != wide and op.inputs[i] not in op.mixed:
            as_cast[i] = _converted(given[i], case.dtype)
    sample = replace(ours, inputs=tuple(as_cast), earlier_inputs=drawn.earlier_inputs)
    outside = [usual and _converted(b, usual.dtype) for b, usual in zip(as_cast, ours.inputs, strict=True)]
    request = replace(request_for(subject, sample), inputs=tuple(given), region=case.region)
    return request, sample, replace(ours, inputs=tuple(outside))


def attempt_in_region(place: str, case: AutocastCase, seed: int) -> Trial:
    if case.rule == CHAIN:
        return Trial(unsupported=f"{case.op.name} is left out: its primitives follow different rules")
    op, subject = case.op, place_subject(case.op, case.dtype, place)
    if subject is None:
        return Trial(unsupported=LACKING)
    request, sample, ours = prepared(subject, case, seed)
    reply = subject.run(request)[0]
    if finding := next(_wrong_dtypes(case, subject, sample, request.inputs, reply), None):
        return Trial(findings=(finding,))
    if not SITUATIONS[case.region.situation].has_gradient:
        sample = replace(sample, wanted=())
    # A float32 gradient of an operand that was cast has only the digits of the narrower type.
    gradients = reply.gradients and {
        i: _converted(got, operand.dtype)
        if isinstance(got, Buffer) and (operand := sample.inputs[i])
        else got
        for i, got in reply.gradients.items()
    }
    trial = judge_replies(
        subject, sample, (replace(reply, gradients=gradients),), Expectations(subject, sample)
    )
    if trial.findings and attempt(subject, ours).findings:
        return Trial(unsupported=f"{op.name} is left out in {case.dtype}: it fails outside a region too")
    return trial


def _wrong_dtypes(
    case: AutocastCase, subject: Subject, sample: Sample, given: Sequence[Buffer | None], reply: Reply
) -> Iterator[Finding]:
    name, expected = subject.outputs[0], subject.dtypes_for(0, sample)[0]
    for output in reply.outputs[:1]:
        if isinstance(output, Buffer) and case.op.role(name) == "storage" and output.dtype != expected:
            yield Finding(
                "output",
                name,
                "an output has the wrong dtype",
                f"{name} is {output.dtype}, expected {expected}",
            )
    # A functional vjp gives zeros where a tape gives nothing.
    flows = any(isinstance(got, Buffer) and got.values().any() for got in (reply.gradients or {}).values())
    if flows and not SITUATIONS[case.region.situation].has_gradient:
        yield Finding("gradient", name, "an output has a gradient under no_grad")
    for position, gradient in (reply.gradients or {}).items():
        operand, name = given[position], case.op.inputs[position]
        if operand and isinstance(gradient, Buffer) and gradient.dtype != operand.dtype:
            detail = f"d{name} is {gradient.dtype}, but {name} is {operand.dtype}"
            yield Finding("gradient", f"d{name}", "a gradient has the wrong dtype", detail)


def _converted(buffer: Buffer | None, dtype: str) -> Buffer:
    assert buffer
    return replace(buffer, dtype=dtype, data=cast(buffer.values(), dtype).tobytes())
