"""Holding a place's autocast to its declared policy. Each case is a call in a region."""

import sys
from collections.abc import Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from ..core.catalogue import AUTOCAST_SUITE, catalogue
from ..core.finding import Facts, Finding, LazyFacts, Outcome, Wrong, array_name
from ..core.formats import FORMATS, cast
from ..core.op import Op
from ..core.seam import GRADIENT, OUTPUT, Buffer, Region, Reply, Request
from ..engine.check import Check, Diagnosis, Explore, Failing, Fault, Record, ScriptPlan
from ..engine.declared import AUTOCAST_RULES, OTHER_OPS, declared_for
from ..engine.evidence import Progress, Totals
from ..engine.subject import on_place
from ..inputs.case import REFILLED, Space
from ..inputs.draws import derive_seed
from ..inputs.sample import Sample, expand
from ..known.conditions import facts_from
from ..known.filter import LEFT_OUT, Gate
from ..places.lookup import parsed
from ..places.regions import INSIDE, SITUATIONS
from ..places.training import Training
from .call.clues import script_of_request
from .call.judge import attempt, judge_replies, request_for
from .call.reference import Expectations
from .call.subject import KernelSubject, place_subject

LOW, FLOAT32, WIDEST, INPUT, CHAIN = AUTOCAST_RULES
_LACKING = "the place does not have the op"


@dataclass(frozen=True)
class AutocastCase:
    op: Op
    region: Region
    rule: str
    given: tuple[str, str]  # the dtype of the first float operand, and that of the others
    spares_float64: bool
    is_refilled: bool = False

    @property
    def dtype(self) -> str:
        """The one in which the op should run."""
        is_spared = self.given[0] == "float64" and (self.spares_float64 or self.rule == WIDEST)
        if self.rule == INPUT or is_spared or not SITUATIONS[self.region.situation].is_cast:
            return self.given[0]
        # Operands that mixed precision keeps in float32 do not widen a call.
        widest = FLOAT32 if FLOAT32 in self.given[: 1 if self.op.mixed else 2] else self.region.dtype
        return {LOW: self.region.dtype, FLOAT32: FLOAT32, WIDEST: widest}[self.rule]

    def facts(self) -> Facts:
        operands = {"first_dtype": self.given[0], "other_dtype": self.given[1], "refilled": self.is_refilled}
        region = {"situation": self.region.situation, "level": self.region.level}
        return facts_from({"op": self.op.name, **region, **operands})

    def describe(self) -> str:
        first, others = self.given
        operands = f"{first} operands" if first == others else f"a {first} operand and then {others} ones"
        refilled = ", after other values in the same tensors" * self.is_refilled
        return f"{self.op.name} of {operands}, {self.region.situation}, at {self.region.level}{refilled}"


class AutocastCheck(Check[AutocastCase]):
    most_faults = sys.maxsize  # each op's rule is a cause of its own

    def __init__(self, place: str, dtype: str, seed: int) -> None:
        self.subject, self._seed = on_place(place, AUTOCAST_SUITE, dtype), seed

    def plan(self, progress: Progress) -> Iterator[AutocastCase]:
        place, dtype, training = (
            self.subject.label,
            self.subject.dtype,
            parsed(self.subject.label)[0].training,
        )
        declared = declared_for(place)
        policies = dict(training.autocast_policies(self.subject.device)) if training else {}
        if declared.autocast:
            policies["O1"] = declared.autocast
            rules = ", ".join(f"{op} {rule}" for op, rule in declared.autocast.items())
            progress.note(f"{Path(declared.file).name} declares the policy: {rules}")
        if training and not policies and not parsed(place)[0].is_listed(self.subject.device):
            progress.note(f"the autocast policy of {place} is not known; state it with --declared")
            return
        cases = list(_policy_cases(training, policies, dtype)) if training else []
        proofs = (case for case in cases if case.rule == LOW and case.given == (FLOAT32, FLOAT32))
        if any(_changes_dtype(place, case) for case in proofs if case.region.situation == INSIDE):
            yield from sorted(cases, key=lambda case: case.region.situation != INSIDE)
        else:
            progress.note(f"autocast is inactive on {place}: no op turned float32 into {dtype}")

    def attempt(self, case: AutocastCase, gate: Gate) -> Outcome:
        if not gate([case.facts]):
            return Outcome(declined=LEFT_OUT)
        return _attempt_in_region(self.subject.label, case, self._seed)

    def count(self, totals: Totals, case: AutocastCase, outcome: Outcome) -> None:
        """The arrays of different ops add up by their roles. Only the regions and the dtypes vary."""
        gradients = {array_name(GRADIENT, name) for name in case.op.gradient_inputs}
        by_role = (replace(c, name=GRADIENT if c.name in gradients else OUTPUT) for c in outcome.comparisons)
        totals.add(Outcome(tuple(by_role), declined=outcome.declined))
        if not outcome.declined:
            totals.covered.add_dtypes(case.given)
            region = {"level": case.region.level, "situation": case.region.situation}
            totals.covered.add_names({"op": case.op.name, **region})
        elif outcome.declined != _LACKING:
            totals.note(outcome.declined)

    def varied(self, case: AutocastCase) -> Mapping[str, Hashable]:
        return {"level": case.region.level, "situation": case.region.situation}

    def facts(self, case: AutocastCase, outcome: Outcome) -> Sequence[LazyFacts]:
        return [case.facts]

    def blame(
        self,
        faults: Sequence[Fault[AutocastCase]],
        failing: Failing[AutocastCase],
        explore: Explore[AutocastCase],
    ) -> Fault[AutocastCase] | Failing[AutocastCase]:
        """An op that is wrong in a plain region would be wrong in every other situation too."""
        case = failing.case
        causes = [fault for fault in faults if fault.diagnosis.triggers == {"op": case.op.name}]
        if case.region.situation == INSIDE:
            causes = [fault for fault in causes if _way(fault.finding) == _way(failing.finding)]
        causes += [
            fault for fault in faults if fault.diagnosis.triggers == {"situation": case.region.situation}
        ]
        return causes[0] if causes else failing

    def diagnose(
        self, first: Failing[AutocastCase], smallest: Failing[AutocastCase], explore: Explore[AutocastCase]
    ) -> Diagnosis:
        op, situation = first.case.op.name, first.case.region.situation
        return Diagnosis({"op": op} if situation == INSIDE else {"situation": situation}, ("op", "situation"))

    def describe(self, failing: Failing[AutocastCase]) -> str:
        return failing.case.describe()

    def record(self, fault: Fault[AutocastCase], *, may_run: bool) -> Record:
        place, case = self.subject.label, fault.smallest.case

        def script() -> ScriptPlan:
            subject = place_subject(case.op, case.dtype, place)
            assert subject
            return script_of_request(subject, prepared(subject, case, self._seed)[0], fault.finding)

        target = ["--place", place, "--op", AUTOCAST_SUITE, "--dtype", self.subject.dtype]
        command = ["opproof", "run", *target, "--seed", str(self._seed), *self.subject.rerun_options]
        return Record(script=script, command=command)


def _way(finding: Finding) -> tuple[object, ...]:
    """Which operand's gradient has the wrong dtype depends on the dtypes given, and not on the cause."""
    return finding.check, finding.kind, finding.label


def _policy_cases(
    training: type[Training], policies: Mapping[str, Mapping[str, str]], low: str
) -> Iterator[AutocastCase]:
    case = partial(AutocastCase, spares_float64=training.autocast_spares_float64)
    for level, policy in policies.items():
        inside = Region(level, low, INSIDE)
        for op in catalogue().values():
            rule = policy.get(op.name, policy.get(OTHER_OPS, INPUT))
            rule = rule if op.gradient_inputs or rule == CHAIN else INPUT
            mixes = rule != INPUT and len(op.gradient_inputs) > 1
            given = [(dtype, dtype) for dtype in (FLOAT32, low, "float64")]
            given += [(low, FLOAT32)] * (mixes or bool(op.mixed)) + [(FLOAT32, low)] * mixes
            yield from (case(op, inside, rule, dtypes) for dtypes in given)
            if rule == LOW and op.name in policy:
                plain = case(op, inside, rule, (FLOAT32, FLOAT32))
                yield replace(plain, is_refilled=True)
                others = (name for name in _situations(training) if name != INSIDE)
                yield from (replace(plain, region=inside._replace(situation=other)) for other in others)


def _situations(training: type[Training]) -> list[str]:
    return [name for name in SITUATIONS if training.autocast_is_per_thread or "thread" not in name]


def _changes_dtype(place: str, case: AutocastCase) -> bool:
    subject = place_subject(case.op, FLOAT32, place)
    if subject is None:
        return False
    sample = expand(case.op, Space(case.op, FLOAT32).case({}))
    outputs = subject.run(replace(request_for(subject, sample), region=case.region))[0].outputs
    return any(isinstance(output, Buffer) and output.dtype != FLOAT32 for output in outputs[:1])


def prepared(subject: KernelSubject, case: AutocastCase, seed: int) -> tuple[Request, Sample, Sample]:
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


def _attempt_in_region(place: str, case: AutocastCase, seed: int) -> Outcome:
    if case.rule == CHAIN:
        return Outcome(declined=f"{case.op.name} is left out: its primitives follow different rules")
    op, subject = case.op, place_subject(case.op, case.dtype, place)
    if subject is None:
        return Outcome(declined=_LACKING)
    request, sample, ours = prepared(subject, case, seed)
    reply = subject.run(request)[0]
    if finding := next(_wrong_dtypes(case, subject, sample, request.inputs, reply), None):
        return Outcome(findings=(finding,))
    if not SITUATIONS[case.region.situation].has_gradient:
        sample = replace(sample, wanted=())
    # A float32 gradient of an operand that was cast has only the digits of the narrower type.
    gradients = reply.gradients and {
        i: _converted(got, operand.dtype)
        if isinstance(got, Buffer) and (operand := sample.inputs[i])
        else got
        for i, got in reply.gradients.items()
    }
    outcome = judge_replies(
        subject, sample, (replace(reply, gradients=gradients),), Expectations(subject, sample)
    )
    if outcome.findings and attempt(subject, ours).findings:
        return Outcome(declined=f"{op.name} is left out in {case.dtype}: it fails outside a region too")
    return outcome


def _wrong_dtypes(
    case: AutocastCase, subject: KernelSubject, sample: Sample, given: Sequence[Buffer | None], reply: Reply
) -> Iterator[Finding]:
    name, expected = subject.outputs[0], subject.dtypes_for(0, sample)[0]
    for output in reply.outputs[:1]:
        if isinstance(output, Buffer) and case.op.role(name) == "storage" and output.dtype != expected:
            yield Finding(
                Wrong.DTYPE,
                OUTPUT,
                name,
                f"{name} is {output.dtype}, expected {expected}",
                "an output",
                dtype=expected,
            )
    # A functional vjp gives zeros where a tape gives nothing.
    flows = any(isinstance(got, Buffer) and got.values().any() for got in (reply.gradients or {}).values())
    if flows and not SITUATIONS[case.region.situation].has_gradient:
        yield Finding(Wrong.ATTACHED, GRADIENT, name, title="an output", when="under no_grad")
    for position, gradient in (reply.gradients or {}).items():
        operand, name = given[position], case.op.inputs[position]
        if operand and isinstance(gradient, Buffer) and gradient.dtype != operand.dtype:
            detail = f"d{name} is {gradient.dtype}, but {name} is {operand.dtype}"
            yield Finding(Wrong.DTYPE, GRADIENT, name, detail, "a gradient", dtype=operand.dtype)


def _converted(buffer: Buffer | None, dtype: str) -> Buffer:
    assert buffer
    return replace(buffer, dtype=dtype, data=cast(buffer.values(), dtype).tobytes())
