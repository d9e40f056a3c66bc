"""Holding a place's autocast to its declared policy: each op's dtype, values and gradients, and regions."""

import hashlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial

from ..declaration import Op
from ..dtypes import FORMATS, cast
from ..inert import command_line
from ..inputs.case import REFILLED, Space
from ..inputs.sample import Sample, expand
from ..known.conditions import Facts, facts_from
from ..known.drafting import Sighting
from ..known.listing import Listing
from ..known.lists import Known, listing_for
from ..known.questions import row_of
from ..places.lookup import parsed, worker_options
from ..places.regions import INSIDE, SITUATIONS
from ..places.scripts import orders
from ..places.seam import Buffer, Region, Reply, Request
from ..places.training import Training
from ..registry import catalogue
from ..report import Coverage, Failure, Result
from .comparison import Finding
from .expectations import Expectations
from .failure import FOLDER
from .listed import symptom_of
from .screen import Screen
from .scripting import Plan, action_for, claim_for, with_script
from .search import derive_seed
from .selection import AUTOCAST_SUITE
from .status import status_for
from .subject import Subject, place_subject
from .trial import Trial, attempt, judge_replies, request_for

LOW, FLOAT32, WIDEST, INPUT, CHAIN = "low", "float32", "widest", "input", "chain"
_LACKING = "the place does not have the op"


@dataclass(frozen=True)
class _Case:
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


def search_autocast(place: str, dtype: str, *, seed: int, known: Known | None = None) -> Result:
    backend, device, _ = parsed(place)
    cases = list(_cases(backend.training, device, dtype)) if backend.training else []
    proofs = (case for case in cases if case.rule == LOW and case.given == (FLOAT32, FLOAT32))
    if not any(_changes_dtype(place, case) for case in proofs if case.region.situation == INSIDE):
        note = f"autocast is inactive on {place}: no op turned float32 into {dtype}"
        return Result(place, AUTOCAST_SUITE, dtype, "unsupported", notes=(note,))

    screen = Screen(listing_for(known, place, AUTOCAST_SUITE, dtype))
    trials = [
        (case, screen.judged(case.facts, partial(_attempt, place, case, seed), case.facts)) for case in cases
    ]
    judged = [(case, trial) for case, trial in trials if not trial.unsupported]
    faults, listed = _by_cause([failed for failed in judged if failed[1].findings]), screen.listing.outcomes()
    abouts = [alike[0][1].findings[0].about for alike in faults]
    reasons = (trial.unsupported for _, trial in trials if trial.unsupported not in (None, _LACKING))
    return Result(
        place,
        AUTOCAST_SUITE,
        dtype,
        status=status_for(failed=bool(faults), abouts=abouts, is_judged=bool(judged), known=listed),
        cases=len(judged),
        failures=tuple(_failure(place, seed, alike, screen.listing) for alike in faults),
        blind=sum(trial.blind for _, trial in judged),
        left_out=len(trials) - len(judged),
        notes=(*dict.fromkeys(filter(None, reasons)), *screen.listing.notes()),
        known=listed,
        coverage=_coverage([case for case, _ in judged]) if judged else None,
    )


def _coverage(cases: Sequence[_Case]) -> Coverage:
    """Each op runs on its plain case, so only the regions and the dtypes vary."""
    tried = {
        "op": [case.op.name for case in cases],
        "level": [case.region.level for case in cases],
        "situation": [case.region.situation for case in cases],
    }
    return Coverage(
        dtypes=tuple(dict.fromkeys(dtype for case in cases for dtype in case.given)),
        attributes={name: tuple(dict.fromkeys(values)) for name, values in tried.items()},
    )


def _by_cause(failed: list[tuple[_Case, Trial]]) -> list[list[tuple[_Case, Trial]]]:
    """An op that is wrong in a plain region would be wrong in every other situation too."""
    faults: dict[object, list[tuple[_Case, Trial]]] = {}
    broken: dict[str, object] = {}
    for case, trial in sorted(failed, key=lambda pair: pair[0].region.situation != INSIDE):
        cause: object = (case.op.name, trial.findings[0].key)
        if case.region.situation == INSIDE:
            broken.setdefault(case.op.name, cause)
        else:
            cause = broken.get(case.op.name, case.region.situation)
        faults.setdefault(cause, []).append((case, trial))
    return list(faults.values())


def _cases(training: type[Training], device: str, low: str) -> Iterator[_Case]:
    case = partial(_Case, spares_float64=training.autocast_spares_float64)
    for level, policy in training.autocast_policies(device).items():
        inside = Region(level, low, INSIDE)
        for op in catalogue().values():
            rule = policy.get(op.name, policy.get("*", INPUT)) if op.gradient_inputs else INPUT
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


def _changes_dtype(place: str, case: _Case) -> bool:
    subject = place_subject(case.op, FLOAT32, place)
    if subject is None:
        return False
    sample = expand(case.op, Space(case.op, FLOAT32).case({}))
    outputs = subject.run(replace(request_for(subject, sample), region=case.region))[0].outputs
    return any(isinstance(output, Buffer) and output.dtype != FLOAT32 for output in outputs[:1])


def _prepared(subject: Subject, case: _Case, seed: int) -> tuple[Request, Sample, Sample]:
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


def _attempt(place: str, case: _Case, seed: int) -> Trial:
    if case.rule == CHAIN:
        return Trial(unsupported=f"{case.op.name} is left out: its primitives follow different rules")
    op, subject = case.op, place_subject(case.op, case.dtype, place)
    if subject is None:
        return Trial(unsupported=_LACKING)
    request, sample, ours = _prepared(subject, case, seed)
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
    case: _Case, subject: Subject, sample: Sample, given: Sequence[Buffer | None], reply: Reply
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


def _failure(place: str, seed: int, alike: list[tuple[_Case, Trial]], listing: Listing) -> Failure:
    case, finding = alike[0][0], alike[0][1].findings[0]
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
        *(word for option in worker_options(place).items() for word in option),
    ]
    lines = [
        f"{AUTOCAST_SUITE} {dtype} on {place}: {finding.headline}",
        case.describe(),
        *finding.detail.splitlines(),
    ]
    message = "\n  ".join(lines)
    path = FOLDER / f"{AUTOCAST_SUITE}-{hashlib.sha256(f'{seed} {message}'.encode()).hexdigest()[:8]}.py"
    plan = partial(_plan, place, case, seed, alike[0][1])
    failure = Failure(finding.check, message, len(alike), case=case.describe(), picture=finding.picture)
    failure = with_script(failure, place, path, plan)
    sightings = [Sighting(row_of(c.facts()), list(map(symptom_of, trial.findings))) for c, trial in alike]
    draft = listing.draft(sightings, ("op", "situation"))
    return replace(failure.with_rerun(command_line(command)), draft=draft)


def _plan(place: str, case: _Case, seed: int, trial: Trial) -> Plan:
    subject, finding = place_subject(case.op, case.dtype, place), trial.findings[0]
    assert subject
    request, sample, _ = _prepared(subject, case, seed)
    if not SITUATIONS[case.region.situation].has_gradient and finding.check == "gradient":
        raise orders.CannotWrite("a script cannot check this kind of fault")
    # A gradient has the dtype of its operand as given, and not as cast.
    if finding.check == "gradient" and "wrong dtype" in finding.headline:
        sample = replace(sample, inputs=request.inputs)
    claim = claim_for(subject, sample, finding, lambda: trial.reply or subject.run(request)[0])
    return action_for(subject, request, finding), claim
