"""What else can be said of a failing call: the wrong formulas that match it, a wider precision, a script."""

import warnings
from collections.abc import Iterator
from dataclasses import replace

from ...core.errors import UsageError
from ...core.finding import Finding, Wrong
from ...core.formats import EIGHT_BIT_FLOATS, FORMATS, computed_in
from ...core.seam import COTANGENT, GRADIENT, INPUT, OUTPUT, STATE, Buffer, Request
from ...engine.check import ScriptPlan
from ...engine.failure import claim_for, found_again
from ...inputs.sample import Sample
from ...oracle.arithmetic import PRECISIONS, joined, wider_precisions
from ...oracle.graph import Step
from ...oracle.model import ErrorModel
from ...oracle.products import is_fp8
from ...oracle.screening import LargeResult
from ...oracle.trace import Trace
from ...oracle.verdict import Expected
from ...places.scripts import orders
from ...places.scripts.orders import OneCall, Target
from ..compare import compare, is_matched
from .judge import attempt, request_for
from .reference import Expectations
from .subject import KernelSubject

_ENOUGH_TO_TELL = 4096  # values


def wider_precision(subject: KernelSubject, sample: Sample, only: str = "") -> str:
    """The first under which the sample passes, of those that bear on its op. Empty if there is none."""
    for name in [only] if only else _bearing_on(subject, sample):
        forward, backward = (
            joined(each, name) for each in (subject.forward_precision, subject.backward_precision)
        )
        if (forward, backward) != (subject.forward_precision, subject.backward_precision):
            outcome = attempt(
                replace(subject, forward_precision=forward, backward_precision=backward), sample
            )
            if not outcome.findings and not outcome.declined:
                return name
    return ""


def _bearing_on(subject: KernelSubject, sample: Sample) -> Iterator[str]:
    model = ErrorModel(computed_in(sample.dtype))
    steps = Trace(subject.op, model, sample.arrays(), sample.attrs, records=True).steps()
    used = {step.primitive for step in steps}
    for name in wider_precisions(subject.dtype):
        row = PRECISIONS[name]
        is_about_products = row.product_bits or row.sum_bits or row.mixes_tiles
        if (is_about_products and "matmul" not in used) or (row.tanh_error and "tanh" not in used):
            continue
        if (row.mixes_tiles and not any(map(_makes_windows, steps))) or (
            row.sum_bits and not _has_fp8(model, sample)
        ):
            continue
        yield name


def _makes_windows(step: Step) -> bool:
    is_indexed = step.primitive == "index" and step.result.value.ndim >= step.inputs[0].result.value.ndim + 2
    return is_indexed or step.primitive == "windows"


def _has_fp8(model: ErrorModel, sample: Sample) -> bool:
    floats = (
        b.values().flat[:_ENOUGH_TO_TELL]
        for b in sample.inputs
        if b and b.dtype in (*FORMATS, *EIGHT_BIT_FLOATS)
    )
    return sum(is_fp8(model.tensor(values, stored=True)) for values in floats) >= 2


def how_to_relax(wider: str, declared: str, dtype: str, *, is_place: bool) -> str:
    if not wider:
        return ""
    both = joined(declared, wider)
    how = f"if the backend declares it {wider}" if is_place else f'with precision="{both}"'
    return f"passes {how}, which {PRECISIONS[wider].advice.format(dtype=dtype)}"


def matching_formulas(subject: KernelSubject, sample: Sample, finding: Finding) -> list[str]:
    """Those under which the array that `finding` is about would have passed."""
    op = subject.op
    if not op.lookalikes or not finding.is_wrong_number:
        return []
    reply = subject.run(request_for(subject, sample))[0]

    def matches(expectations: Expectations) -> bool:
        expected: Expected | LargeResult
        if finding.role == GRADIENT:
            position = op.inputs.index(finding.about)
            got = (reply.gradients or {}).get(position)
            expected = expectations.gradients(len(reply.outputs))[position]
        else:
            position = subject.outputs.index(finding.about)
            got = reply.outputs[position] if position < len(reply.outputs) else None
            expected = expectations.outputs()[position]
        return isinstance(got, Buffer) and is_matched(
            compare(OUTPUT, "", got, expected, (), subject.arrays).verdict
        )

    names = []
    for name, formula in op.lookalikes.items():
        try:
            if matches(Expectations(replace(subject, op=op.with_formula(formula)), sample).following(reply)):
                names.append(name)
        except UsageError as error:
            # The failure that was found matters more than its name.
            warnings.warn(
                f"the lookalike {name!r} of {op.name} cannot be run: {error.__cause__ or error}", stacklevel=2
            )
    return names


def script_of_sample(subject: KernelSubject, sample: Sample, finding: Finding) -> ScriptPlan:
    # A fault that needs no second call is shown without one.
    request = replace(request_for(subject, sample), repeated=finding.is_repeated)
    if finding.check not in ("error", "memory"):
        finding = found_again(finding, attempt(subject, sample))
    return script_of_request(subject, request, finding)


def script_of_request(subject: KernelSubject, request: Request, finding: Finding) -> ScriptPlan:
    op, is_forward = subject.op, finding.check in (OUTPUT, STATE)
    is_forward |= finding.kind is Wrong.RAISED and finding.role == OUTPUT
    call = OneCall(op.name, request, op.inputs, len(subject.outputs), not is_forward)
    if finding.kind is Wrong.UNSHARED and (miss := finding.miss):
        # A share is lost or doubled whole, so half the gap tells that from rounding.
        rivals = tuple(Target(f"d{op.inputs[i]}", GRADIENT, i) for i in request.wanted)
        return call, orders.AddUp(rivals, miss.expected, abs(miss.actual - miss.expected) / 2)
    if finding.role == COTANGENT:
        return call, claim_for(finding, Target("the cotangent", COTANGENT, 0))
    role, names = INPUT if finding.role == STATE else finding.role, op.inputs
    names = subject.outputs if role == OUTPUT else names
    target = Target(finding.name, role, names.index(finding.about)) if finding.about in names else None
    return call, claim_for(finding, target)
