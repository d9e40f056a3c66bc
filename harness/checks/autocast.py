"""Holding a place's autocast to its declared policy: each op's dtype, values and gradients, and regions."""

import shlex
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace

from ..declaration import Op
from ..dtypes import FORMATS, cast
from ..inputs.case import REFILLED, Space
from ..inputs.sample import Sample, expand
from ..places.lookup import parsed
from ..places.regions import INSIDE, SITUATIONS
from ..places.seam import Buffer, Region, Reply
from ..registry import catalogue
from ..report import Failure, Result
from .comparison import CRASH, Finding
from .expectations import Expectations
from .search import derive_seed
from .selection import AUTOCAST_SUITE
from .subject import Subject, place_subject
from .trial import Trial, attempt, judge_replies, request_for

LOW, FLOAT32, WIDEST, INPUT = "low", "float32", "widest", "input"


@dataclass(frozen=True)
class _Case:
    op: Op
    region: Region
    rule: str
    given: tuple[str, str]  # the dtype of the first float operand, and that of the others
    is_refilled: bool = False

    @property
    def dtype(self) -> str:
        """The one in which the op should run."""
        if self.rule == INPUT or self.given[0] == "float64" or not SITUATIONS[self.region.situation].is_cast:
            return self.given[0]
        # Operands that mixed precision keeps in float32 do not widen a call.
        widest = FLOAT32 if FLOAT32 in self.given[: 1 if self.op.mixed else 2] else self.region.dtype
        return {LOW: self.region.dtype, FLOAT32: FLOAT32, WIDEST: widest}[self.rule]

    def describe(self) -> str:
        first, others = self.given
        operands = f"{first} operands" if first == others else f"a {first} operand and then {others} ones"
        refilled = ", after other values in the same tensors" * self.is_refilled
        return f"{self.op.name} of {operands}, {self.region.situation}, at {self.region.level}{refilled}"


def search_autocast(place: str, dtype: str, *, seed: int) -> Result:
    backend, device, _ = parsed(place)
    cases = list(_cases(backend.training.autocast_policies(device) if backend.training else {}, dtype))
    proofs = (case for case in cases if case.rule == LOW and case.given == (FLOAT32, FLOAT32))
    if not any(_changes_dtype(place, case) for case in proofs if case.region.situation == INSIDE):
        note = f"autocast is inactive on {place}: no op turned float32 into {dtype}"
        return Result(place, AUTOCAST_SUITE, dtype, "unsupported", notes=(note,))

    trials = [(case, _attempt(place, case, derive_seed(seed, case.op.name))) for case in cases]
    judged = [(case, trial) for case, trial in trials if trial and not trial.unsupported]
    faults: dict[object, list[tuple[_Case, Finding]]] = {}
    # An op that is wrong in a plain region would be wrong in every other situation too.
    broken = {case.op.name for case, trial in judged if trial.findings and case.region.situation == INSIDE}
    for case, trial in judged:
        is_plain = case.region.situation == INSIDE
        if trial.findings and (is_plain or case.op.name not in broken):
            cause = (case.op.name, trial.findings[0].key) if is_plain else case.region.situation
            faults.setdefault(cause, []).append((case, trial.findings[0]))
    only_crashes = all(alike[0][1].about == CRASH for alike in faults.values())
    return Result(
        place,
        AUTOCAST_SUITE,
        dtype,
        status="passed" if not faults else "crashed" if only_crashes else "failed",
        cases=len(judged),
        failures=tuple(_failure(place, seed, *alike[0], len(alike)) for alike in faults.values()),
        blind=sum(trial.blind for _, trial in judged),
        left_out=len(trials) - len(judged),
        notes=tuple(dict.fromkeys(trial.unsupported for _, trial in trials if trial and trial.unsupported)),
    )


def _cases(policies: Mapping[str, Mapping[str, str]], low: str) -> Iterator[_Case]:
    for level, policy in policies.items():
        inside = Region(level, low, INSIDE)
        for op in catalogue().values():
            rule = policy.get(op.name, policy.get("*", INPUT)) if op.gradient_inputs else INPUT
            mixes = rule != INPUT and len(op.gradient_inputs) > 1
            given = [(dtype, dtype) for dtype in (FLOAT32, low, "float64")]
            given += [(low, FLOAT32)] * (mixes or bool(op.mixed)) + [(FLOAT32, low)] * mixes
            yield from (_Case(op, inside, rule, dtypes) for dtypes in given)
            if rule == LOW and op.name in policy:
                plain = _Case(op, inside, rule, (FLOAT32, FLOAT32))
                yield replace(plain, is_refilled=True)
                others = (situation for situation in SITUATIONS if situation != INSIDE)
                yield from (replace(plain, region=inside._replace(situation=other)) for other in others)


def _changes_dtype(place: str, case: _Case) -> bool:
    subject = place_subject(case.op, FLOAT32, place)
    if subject is None:
        return False
    sample = expand(case.op, Space(case.op, FLOAT32).case({}))
    outputs = subject.run(replace(request_for(subject, sample), region=case.region))[0].outputs
    return any(isinstance(output, Buffer) and output.dtype != FLOAT32 for output in outputs[:1])


def _attempt(place: str, case: _Case, seed: int) -> Trial | None:
    """The place gets the operands as given. The reference gets them as the policy should have cast them."""
    op, subject = case.op, place_subject(case.op, case.dtype, place)
    if subject is None:
        return None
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
    reply = subject.run(replace(request_for(subject, sample), inputs=tuple(given), region=case.region))[0]
    if finding := next(_wrong_dtypes(case, subject, sample, given, reply), None):
        return Trial(findings=(finding,))
    if not SITUATIONS[case.region.situation].has_gradient:
        sample = replace(sample, wanted=())
    # A float32 gradient of an operand that was cast has only the digits of the narrower type.
    gradients = reply.gradients and {
        i: _converted(got, operand.dtype) if isinstance(got, Buffer) and (operand := as_cast[i]) else got
        for i, got in reply.gradients.items()
    }
    trial = judge_replies(
        subject, sample, (replace(reply, gradients=gradients),), Expectations(subject, sample)
    )
    if trial.findings and attempt(subject, ours).findings:
        return Trial(unsupported=f"{op.name} is left out in {case.dtype}: it fails outside a region too")
    return trial


def _wrong_dtypes(
    case: _Case, subject: Subject, sample: Sample, given: list[Buffer | None], reply: Reply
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
    if reply.gradients is not None and not SITUATIONS[case.region.situation].has_gradient:
        yield Finding("gradient", name, "an output has a gradient under no_grad")
    for position, gradient in (reply.gradients or {}).items():
        operand, name = given[position], case.op.inputs[position]
        if operand and isinstance(gradient, Buffer) and gradient.dtype != operand.dtype:
            detail = f"d{name} is {gradient.dtype}, but {name} is {operand.dtype}"
            yield Finding("gradient", name, "a gradient has the wrong dtype", detail)


def _converted(buffer: Buffer | None, dtype: str) -> Buffer:
    assert buffer
    return replace(buffer, dtype=dtype, data=cast(buffer.values(), dtype).tobytes())


def _failure(place: str, seed: int, case: _Case, finding: Finding, count: int) -> Failure:
    dtype = case.region.dtype
    command = [
        "opproof",
        "run",
        "--place",
        place,
        "--op",
        AUTOCAST_SUITE,
        "--dtype",
        dtype,
        "--seed",
        str(seed),
    ]
    lines = [
        f"{AUTOCAST_SUITE} {dtype} on {place}: {finding.headline}",
        case.describe(),
        *finding.detail.splitlines(),
        f"rerun: {shlex.join(command)}",
    ]
    return Failure(finding.check, "\n  ".join(lines), cases=count)
