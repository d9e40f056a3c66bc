"""What else can be said of a failing call: the wrong formulas that match it, a wider precision, a script."""

import warnings
from dataclasses import replace

from ...core.errors import UsageError
from ...core.finding import Finding, Wrong
from ...core.seam import COTANGENT, GRADIENT, INPUT, OUTPUT, STATE, Buffer, Request
from ...engine.check import ScriptPlan
from ...engine.failure import claim_for, found_again
from ...inputs.sample import Sample
from ...oracle.arithmetic import PRECISIONS, wider_precision
from ...oracle.verdict import judge
from ...places.scripts import orders
from ...places.scripts.orders import OneCall, Target
from ..compare import is_matched
from .judge import attempt, request_for
from .reference import Expectations
from .subject import KernelSubject


def passes_relaxed(subject: KernelSubject, sample: Sample) -> bool:
    """Whether the sample passes under the one wider precision that its dtype has."""
    wider = wider_precision(subject.dtype)
    if wider is None or subject.forward_precision == subject.backward_precision == wider:
        return False
    outcome = attempt(subject.at(wider), sample)
    return not outcome.findings and not outcome.declined


def how_to_relax(dtype: str, *, is_place: bool) -> str:
    if not (wider := wider_precision(dtype)):
        return ""
    how = f"if the backend declares it {wider}" if is_place else f'with precision="{wider}"'
    return f"passes {how}, which {PRECISIONS[wider].advice.format(dtype=dtype)}"


def matching_formulas(subject: KernelSubject, sample: Sample, finding: Finding) -> list[str]:
    """Those under which the array that `finding` is about would have passed."""
    op = subject.op
    if not op.lookalikes or not finding.is_wrong_number:
        return []
    reply = subject.run(request_for(subject, sample))[0]

    def matches(expectations: Expectations) -> bool:
        if finding.role == GRADIENT:
            position = op.inputs.index(finding.about)
            got = (reply.gradients or {}).get(position)
            expected = expectations.gradient(position, len(reply.outputs), got)
        else:
            position = subject.outputs.index(finding.about)
            got = reply.outputs[position] if position < len(reply.outputs) else None
            expected = expectations.outputs()[position]
        if not isinstance(got, Buffer) or got.shape != expected.value.shape:
            return False
        return is_matched(judge(got.values(), expected))

    names = []
    for name, formula in op.lookalikes.items():
        try:
            if matches(Expectations(replace(subject, op=op.with_formula(formula)), sample)):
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
