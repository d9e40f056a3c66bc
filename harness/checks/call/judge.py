"""One sample, run on a subject and judged."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import replace
from functools import cache, partial
from typing import Any

import numpy as np

from ...core.finding import Comparison, Finding, Miss, Outcome, Wrong
from ...core.formats import FORMATS, SMALL_FLOATS, Array, Shape, cast, widened
from ...core.op import Op
from ...core.seam import (
    COTANGENT,
    GRADIENT,
    INPUT,
    OUTPUT,
    STATE,
    Buffer,
    Damage,
    Foreign,
    Reply,
    Request,
)
from ...inputs.case import Case, share_values
from ...inputs.layouts import arrange
from ...inputs.sample import Sample, expand, rearranged, views
from ...oracle.model import ErrorModel
from ...oracle.verdict import Expected
from ..compare import compare, findings_in
from .advice import advice
from .reference import Expectations
from .subject import KernelSubject

_DEVICE_ASSERTION = re.compile("device-side assert|cudaErrorAssert")
# Just under the most that glibc's threshold for mapping memory will follow.
_LARGEST_REUSED_BLOCK = 31 * 2**20


class ReferenceCache:
    """Samples that differ only in layout share one run of the reference, as do subjects of one convention."""

    def __init__(self) -> None:
        reuse_large_temporaries()
        self._latest: tuple[Case, Sample] | None = None
        self._content: Any = None
        self._known: dict[tuple[str, str], tuple[Expectations, list[tuple[tuple[Reply, ...], Outcome]]]] = {}

    def sample(self, op: Op, case: Case) -> Sample:
        if self._latest is None or not share_values(case, self._latest[0]):
            self._latest = case, expand(op, case)
        elif self._latest[0] is not case:
            self._latest = case, rearranged(op, case, self._latest[1])
        return self._latest[1]

    def attempt(self, subject: KernelSubject, sample: Sample) -> Outcome:
        replies = subject.run(request_for(subject, sample))
        arrays = [b and (b.dtype, b.shape, b.data) for b in (*sample.inputs, *sample.cotangents)]
        content = (arrays, sample.dtype, repr(sample.attrs), sample.wanted, sample.invalid)
        if content != self._content:
            self._content, self._known = content, {}
        precision = subject.forward_precision, subject.backward_precision
        if precision not in self._known:
            self._known[precision] = Expectations(subject, sample), []
        expectations, judged = self._known[precision]
        outcome = next((outcome for earlier, outcome in judged if earlier == replies), None)
        if outcome is None:
            outcome = judge_replies(subject, sample, replies, expectations)
            judged.append((replies, outcome))
        return outcome


def reuse_large_temporaries() -> None:
    """Once it has freed a block of some size, glibc keeps smaller ones instead of faulting in new pages."""
    np.empty(_LARGEST_REUSED_BLOCK, np.uint8)


def attempt(subject: KernelSubject, sample: Sample) -> Outcome:
    replies = subject.run(request_for(subject, sample))
    return judge_replies(subject, sample, replies, Expectations(subject, sample))


def request_for(subject: KernelSubject, sample: Sample) -> Request:
    op = subject.op
    # A vjp gets an array for every output. Autograd gets none for those that carry no gradient.
    cotangents = tuple(
        cotangent
        or (
            _filled(sample.output_shapes[i], subject.dtypes_for(i, sample)[0], 0) if subject.has_vjp else None
        )
        for i, cotangent in enumerate(sample.cotangents)
    )
    if subject.promotes:
        cotangents = tuple(
            g and Buffer.of(cast(g.values(), subject.dtypes_for(i, sample)[0]), g.strides, g.offset)
            for i, g in enumerate(cotangents)
        )
    shapes = sample.output_shapes if subject.out else ()
    return Request(
        sample.inputs,
        sample.attrs,
        updated=tuple(i for i, name in enumerate(op.inputs[: len(sample.inputs)]) if name in op.updated),
        wanted=sample.wanted,
        cotangents=cotangents,
        out=tuple(_filled(shape, subject.dtypes_for(i, sample)[0], np.nan) for i, shape in enumerate(shapes)),
        earlier_inputs=sample.earlier_inputs,
        repeated=sample.repeated,
        tiling=sample.tiling,
        setting=sample.setting,
    )


def _filled(shape: Shape, dtype: str, value: float) -> Buffer:
    """In place of NaN, integers hold −1 and booleans true."""
    values = cast(
        np.full(shape, value if dtype in FORMATS | SMALL_FLOATS else np.nan_to_num(value, nan=-1)), dtype
    )
    return Buffer.of(values, *arrange(shape, "contiguous"))


def judge_replies(
    subject: KernelSubject, sample: Sample, replies: tuple[Reply, ...], expectations: Expectations
) -> Outcome:
    if sample.invalid:
        return _judge_invalid(subject, sample, replies[0])
    outcome = _judge(subject, sample, expectations, replies[0])
    if outcome.findings or replies[-1] == replies[0]:
        return outcome
    if sample.tiling:
        extremes = (judge_replies(subject, sample, (reply,), expectations) for reply in replies[1:])
        return next((extreme for extreme in extremes if extreme.findings), outcome)
    again = _judge(subject, sample, expectations, replies[-1])
    changed = tuple(replace(finding, is_repeated=True) for finding in again.findings)
    notes = () if changed else ("repeated calls differ, within the allowed error",)
    return replace(outcome, findings=changed, notes=outcome.notes + notes)


def _judge_invalid(subject: KernelSubject, sample: Sample, reply: Reply) -> Outcome:
    """Any exception is a right answer, and a crash is not. On a GPU, an assertion is how a kernel refuses."""
    findings = [_describe_damage(subject, damage) for damage in reply.damage]
    if reply.raised is None:
        findings.insert(0, Finding(Wrong.ACCEPTED, OUTPUT, detail=sample.invalid))
    elif reply.raised.crashed and not _DEVICE_ASSERTION.search(reply.raised.message):
        detail = f"{sample.invalid}: {reply.raised.message}"
        findings.insert(0, Finding(Wrong.INVALID_CRASH, OUTPUT, reply.raised.cause, detail))
    return Outcome(findings=tuple(findings), reply=reply)


def _judge(subject: KernelSubject, sample: Sample, expectations: Expectations, reply: Reply) -> Outcome:
    raised = reply.raised
    if raised and raised.unsupported and not raised.in_backward:
        return Outcome(declined=raised.message, reply=reply)
    expectations = expectations.following(reply)
    if subject.op.listed and not raised and len(reply.outputs) != len(expectations.outputs()):
        detail = f"it returned {len(reply.outputs)}, and this call has {len(expectations.outputs())}"
        return Outcome(findings=(Finding(Wrong.COUNT, OUTPUT, "outputs", detail),), reply=reply)
    comparisons, mishaps = (
        tuple(_compare_outputs(subject, sample, expectations, reply)),
        incidents(subject, reply),
    )
    findings = (*findings_in(comparisons), *mishaps, *shared_memory(subject, sample, reply))
    is_whole, sequel = not raised and all(mishap.check == "memory" for mishap in mishaps), None
    if is_whole and (sample.wanted or (reply.overwritten and not mishaps)):
        beyond = partial(_judge_beyond_outputs, subject, sample, expectations, reply)
        if not findings:
            rest = beyond()
            comparisons, findings = comparisons + rest.comparisons, rest.findings
        # Backward does not run from a malformed output.
        elif reply.gradients is not None or not sample.wanted:
            sequel = cache(beyond)
    notes = ["gradients not checked where backward declined"] if raised and raised.unsupported else []
    unseen = [
        f"the new {name} is not checked: it is neither returned nor stored in place"
        for name in (() if raised else _unseen_state(subject, sample, expectations, reply))
    ]
    notes += advice(subject, findings, reply) if findings else ()
    lacking = tuple(f"{why}; do either" for why in unseen)
    return Outcome(
        comparisons, findings, notes=(*notes, *unseen), lacking=lacking, reply=reply, sequel=sequel
    )


def shared_memory(subject: KernelSubject, sample: Sample, reply: Reply) -> Iterator[Finding]:
    for role, position in reply.spoilt:
        names = subject.outputs if role == OUTPUT else subject.op.inputs
        if position < len(names):
            yield Finding(Wrong.SPOILT, role, names[position], "each call must return memory of its own")
    are_views = (subject.views or views(subject.op, sample)) if reply.aliased else []
    for position, (name, is_view) in enumerate(zip(subject.outputs, are_views, strict=False)):
        if position in reply.aliased and not is_view:
            yield Finding(
                Wrong.ALIASED, OUTPUT, name, "the op is no view, so a write to one must spare the other"
            )


def _judge_beyond_outputs(
    subject: KernelSubject, sample: Sample, expectations: Expectations, reply: Reply
) -> Outcome:
    state = tuple(_compare_state(subject, expectations, reply))
    if not sample.wanted:
        return Outcome(state, findings_in(state))
    gradients = tuple(_compare_gradients(subject, sample, expectations, reply))
    findings = findings_in(gradients) or tuple(_unshared_cotangent(subject, sample, reply))
    return Outcome(state + gradients, (*findings_in(state), *findings))


def _unseen_state(
    subject: KernelSubject, sample: Sample, expectations: Expectations, reply: Reply
) -> list[str]:
    """The state that this call should have changed, and of which the kernel showed nothing."""
    op, unseen = subject.op, []
    for i, name in enumerate(op.outputs[: len(expectations.outputs())]):
        if i >= len(reply.outputs) and name in op.updated and op.inputs.index(name) not in reply.overwritten:
            before = sample.inputs[op.inputs.index(name)]
            moved = (
                before and compare(STATE, name, before, expectations.outputs()[i], (), subject.arrays).finding
            )
            # An output of another shape, such as Adam's empty global powers, is no new value of the state.
            if moved and moved.kind is not Wrong.SHAPE:
                unseen.append(name)
    return unseen


def incidents(subject: KernelSubject, reply: Reply) -> list[Finding]:
    """What is wrong with a reply whatever its values: an exception, the number of outputs, stray writes."""
    findings = [_describe_damage(subject, damage) for damage in reply.damage]
    findings += map(Finding.of_setting, reply.settings)
    if reply.raised and (reply.raised.crashed or not reply.raised.unsupported):
        findings.append(
            Finding.of_raised(reply.raised, "backward" if reply.raised.in_backward else "the kernel")
        )
    elif not reply.raised and not 0 < len(reply.outputs) <= len(subject.outputs):
        detail = f"it returned {len(reply.outputs)}, and the op has {', '.join(subject.outputs)}"
        findings.append(Finding(Wrong.COUNT, OUTPUT, "outputs", detail))
    return findings


def _compare_outputs(
    subject: KernelSubject, sample: Sample, expectations: Expectations, reply: Reply
) -> Iterator[Comparison]:
    for i, (name, got) in enumerate(zip(subject.outputs, reply.outputs, strict=False)):
        expected, dtypes = expectations.outputs()[i], subject.dtypes_for(i, sample)
        yield compare(OUTPUT, name, got, expected, dtypes, subject.arrays, device=subject.reference_device)


def _compare_state(subject: KernelSubject, expectations: Expectations, reply: Reply) -> Iterator[Comparison]:
    """An input that the kernel overwrote must hold the output of the same name, returned or not."""
    for position, held in reply.overwritten.items():
        name = subject.op.inputs[position]
        if name not in subject.op.outputs:
            continue
        i = subject.op.outputs.index(name)
        if held not in reply.outputs[i : i + 1]:
            yield compare(STATE, name, held, expectations.outputs()[i], (), subject.arrays)


def _compare_gradients(
    subject: KernelSubject, sample: Sample, expectations: Expectations, reply: Reply
) -> Iterator[Comparison]:
    for position in sample.wanted:
        got = (reply.gradients or {}).get(position)
        yield compare_gradient(
            subject, sample, position, got, expectations.gradients(len(reply.outputs))[position]
        )


def compare_gradient(
    subject: KernelSubject, sample: Sample, position: int, got: Buffer | Foreign | None, expected: Expected
) -> Comparison:
    name, operand = subject.op.inputs[position], sample.inputs[position]
    assert operand
    # Autograd says None for a gradient that is zero.
    held = got or _filled(operand.shape, operand.dtype, 0)
    comparison = compare(GRADIENT, name, held, expected, (operand.dtype,), subject.arrays)
    if got is None and comparison.finding:
        return Comparison(comparison.name, None, Finding(Wrong.MISSING, GRADIENT, name))
    return comparison


def _describe_damage(subject: KernelSubject, damage: Damage) -> Finding:
    role = {"inputs": INPUT, "out": OUTPUT, "cotangents": COTANGENT}[damage.group]
    names = subject.op.inputs if role == INPUT else subject.outputs
    return Finding(Wrong.MODIFIED if damage.inside else Wrong.STRAY_WRITE, role, names[damage.position])


def _unshared_cotangent(subject: KernelSubject, sample: Sample, reply: Reply) -> Iterator[Finding]:
    """At a tie each rival may take any share, but the shares make a whole."""
    op = subject.op
    if not (op.selects and sample.wanted) or len(sample.wanted) < len(op.gradient_inputs):
        return
    returned = (reply.gradients or {}).values()
    gradients, cotangents = _flat(returned), _flat(sample.cotangents)
    if not all(np.isfinite(part).all() for part in (gradients, _flat(sample.inputs))):
        return
    model = ErrorModel(FORMATS[sample.dtype], subject.backward_precision)
    # The worst case of any order of addition: a lost or doubled share shows in small cases.
    summing = (model.k * model.compute.unit_roundoff + cotangents.size * model.ua) * np.abs(cotangents).sum()
    stored = [(FORMATS[b.dtype], _flat([b])) for b in returned if isinstance(b, Buffer)]
    allowed = summing + 2 * sum((form.half_ulp(values) + form.floor).sum() for form, values in stored)
    if abs(gradients.sum() - cotangents.sum()) > allowed:
        name, miss = (
            op.inputs[sample.wanted[0]],
            Miss((), float(gradients.sum()), float(cotangents.sum()), allowed),
        )
        detail = f"the gradients add up to {miss.actual:.4g}, and the cotangent to {miss.expected:.4g}"
        yield Finding(Wrong.UNSHARED, GRADIENT, name, detail, miss=miss)


def _flat(buffers: Iterable[object]) -> Array:
    return np.concatenate([[], *(widened(b.values()).ravel() for b in buffers if isinstance(b, Buffer))])
