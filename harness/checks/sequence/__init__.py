"""The check of an optimizer object or a loss scaler: each case is a sequence of calls."""

from collections.abc import Callable, Collection, Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain
from pathlib import Path
from typing import TypeAlias

from ...core.catalogue import OPTIMIZER_PREFIX, SCALER_SUITE, OptimizerModel, optimizer_models
from ...core.finding import Finding, LazyFacts, Outcome, Verdict, Wrong
from ...core.seam import GRADIENT, INPUT, STATE
from ...engine.check import REFUSED_BY_WHERE, Check, Diagnosis, Explore, Failing, Fault, Record, ScriptPlan
from ...engine.evidence import Covered, Progress, Totals
from ...engine.failure import claim_for, found_again
from ...engine.saved import FOLDER
from ...inputs.draws import derive_seed
from ...known.facts import GRAD, SCALE
from ...known.filter import LEFT_OUT, Gate, open_gate
from ...oracle.arithmetic import joined, wider_precisions
from ...places import calls
from ...places.calls import Call, Observation, Start
from ...places.scripts import orders
from ...places.scripts.orders import CannotWrite, Claim, ManyCalls, Target
from ..call.clues import how_to_relax
from ..call.scope import Where
from . import saved as saving
from .case import PLAIN_VALUES, TRAIN, CallSequence
from .facts import SequenceFacts
from .judge import SequenceJudge
from .machines import OptimizerMachine, ScalerMachine, drawn_sequences
from .plan import optimizer_plan, scaler_plan, skipped_steps
from .profile import Profile, allowed, plain_profile, probe_sequence, probed
from .saved import SavedSequence
from .shrinking import needs, simpler, trigger_facts
from .subject import OptimizerSubject

DRAWN_SEQUENCES = {"quick": 5, "standard": 30, "deep": 500}
_MOST_CARRIED_STEPS = 8
_CALLS_FOR_A_CRASH = 1000  # it costs a new process
_BYTES_FOR_A_CALL = 2**15  # of parameters, that take as long to judge as a small call

AnySequence: TypeAlias = CallSequence | SavedSequence


@dataclass(frozen=True, kw_only=True)
class _Ran(Outcome):
    judge: SequenceJudge
    case: AnySequence  # as far as the event in which something went wrong
    typical: Sequence[LazyFacts]

    @property
    def main(self) -> Verdict | None:
        return self.judge.main

    @property
    def blind(self) -> bool:
        """An optimizer that does nothing would have passed, and so would a scaler, if that is the subject."""
        return self.main is None or self.main.blind

    @property
    def cost(self) -> int:
        params = self.judge.start.params
        weight = max(1, len(params) // 2) + sum(len(param.data) for param in params) // _BYTES_FOR_A_CALL
        return (len(self.judge.made) + 1) * weight + _CALLS_FOR_A_CRASH * self.crashed


class SequenceCheck(Check[AnySequence]):
    """A scaler's plan runs with the first of `models` that the subject has, and its machine with each."""

    subject: OptimizerSubject
    shrinking_budget = 8000
    cure_for_declines = "see the notes on what was left out"

    def __init__(
        self,
        subject: OptimizerSubject,
        models: Iterable[OptimizerModel],
        *,
        dtypes: Collection[str] = (),
        where: Where | None = None,
        effort: str = "standard",
        seed: int = 0,
    ) -> None:
        """If float32 is among the `dtypes` being checked, it joins the others, as in mixed precision."""
        self.subject, self._models = subject, {model.name: model for model in models}
        self._companion = "float32" if subject.dtype != "float32" and "float32" in dtypes else None
        self._where, self._effort, self._seed = where, effort, derive_seed(seed, subject.name, subject.dtype)
        self._profiles: dict[str, Profile | None] = {}
        self._refusals: set[str] = set()
        self._wrong = 0  # listed or not
        self._declined: list[CallSequence] = []  # since the plan last looked

    def profile(self, model: OptimizerModel) -> Profile | None:
        """None if `where` refuses every parameter."""
        if model.name not in self._profiles:
            plain = plain_profile(self.subject, model, self.subject.dtype, self._where)
            profile = plain and probed(self.subject, replace(plain, companion=self._companion), self._where)
            self._profiles[model.name] = profile
        return self._profiles[model.name]

    def plan(self, progress: Progress) -> Iterator[CallSequence]:
        """A sequence that is declined runs again with plain values, to see whether they were the reason."""
        for sequence in self._sequences(progress):
            self._declined.clear()
            yield sequence
            if self._declined and (plain := self._declined[0].with_plain_values()) != self._declined[0]:
                yield plain

    def _sequences(self, progress: Progress) -> Iterator[CallSequence]:
        profiles, notes = [], []
        models = [m for m in self._models.values() if m.tries_scalers or self.subject.name != SCALER_SUITE]
        for profile in filter(None, map(self.profile, models)):
            if reason := self._refusal(probe_sequence(profile, self._where)):
                notes.append(reason)
            elif profile.unseen_slots:
                yield from self._without_state(profile, progress)
            else:
                profiles.append(profile)
                for role in profile.keys if self.subject.name != SCALER_SUITE else ():
                    progress.require(role, f"no step showed {role}, which its state held when it was probed")
                notes += profile.notes
                precision = self.subject.precision(profile.model.step.name, profile.dtype)
                if self.subject.is_place and precision == "loose":
                    notes.append(f"the step is declared {precision}")
        if self.subject.name != SCALER_SUITE or not profiles:
            progress.note(*notes)
            for profile in profiles:
                yield from self._seeded(chain(optimizer_plan(profile, self._effort), skipped_steps(profile)))
                yield from self._drawn(OptimizerMachine, profile, DRAWN_SEQUENCES[self._effort])
        elif reason := self._refusal(next(skipped_steps(profiles[0]))):
            progress.note(reason)
        else:
            progress.require(SCALE, "no update of the loss scale was judged")
            yield from self._seeded(scaler_plan(profiles[0], self._effort))
            for profile in profiles:
                yield from self._seeded(skipped_steps(profile))
                yield from self._drawn(
                    ScalerMachine, profile, -(-DRAWN_SEQUENCES[self._effort] // len(profiles))
                )

    def _refusal(self, plainest: CallSequence) -> str | None:
        reason = self.attempt(plainest, open_gate).declined
        return reason and (reason.removeprefix("NotImplementedError: ").partition("\n")[0] or reason)

    def _without_state(self, profile: Profile, progress: Progress) -> Iterator[CallSequence]:
        """Wrong state matches no slot. It shows in the parameters, while its error can be carried along."""
        plan, wrong_before, slot = optimizer_plan(profile, "quick"), self._wrong, profile.unseen_slots[0]
        yield from self._seeded(
            s for s in plan if sum(event.times for event in s.events) <= _MOST_CARRIED_STEPS
        )
        if self._wrong == wrong_before:
            progress.lack(
                f"short runs of {self.subject.label} are right in {profile.dtype}, but no entry of its state "
                f"holds {slot}; if one should, name it with state={{{slot!r}: KEY}}"
            )

    def _seeded(self, sequences: Iterable[CallSequence]) -> Iterator[CallSequence]:
        return (replace(each, seed=derive_seed(self._seed, each.describe())) for each in sequences)

    def _drawn(self, machine: type[OptimizerMachine], profile: Profile, count: int) -> list[CallSequence]:
        drawn = drawn_sequences(machine, profile, count, derive_seed(self._seed, profile.model.name))
        return [sequence for sequence in drawn if allowed(sequence, self._where).parameters]

    def attempt(self, case: AnySequence, gate: Gate) -> Outcome:
        outcome = self._run(self.subject, case, gate)
        self._wrong += bool(outcome.findings)
        return outcome

    def _run(self, subject: OptimizerSubject, case: AnySequence, gate: Gate = open_gate) -> Outcome:
        facts = SequenceFacts(subject.drive, gate)
        subject = replace(subject, drive=facts)
        if isinstance(case, SavedSequence):
            judge = SequenceJudge(subject, self._models[case.start.model], case.keys, case.start, case.names)
            for call in case.calls:
                judge.make(call)
        elif (case := allowed(case, self._where)).parameters:
            names = [parameter.name for parameter in case.parameters]
            judge = SequenceJudge(subject, case.model, self._profile_of(case).keys, case.start(), names)
            case = judge.follow(case)
        else:
            return Outcome(declined=REFUSED_BY_WHERE)
        findings = (judge.finding,) if judge.finding else ()
        return _Ran(
            tuple(judge.comparisons), findings, judge.declined, judge=judge, case=case, typical=facts.typical
        )

    def _profile_of(self, sequence: CallSequence) -> Profile:
        profile = self.profile(sequence.model)
        assert profile
        return profile

    def count(self, totals: Totals, case: AnySequence, outcome: Outcome) -> None:
        totals.add(outcome)
        if not isinstance(outcome, _Ran):
            return
        if not outcome.declined:
            totals.calls += len(outcome.judge.made)
            if isinstance(outcome.case, CallSequence):
                _cover(totals.covered, outcome.case, outcome.judge.made)
            return
        if outcome.declined != LEFT_OUT and self.signature(case) is not None:
            assert isinstance(case, CallSequence)
            self._declined.append(allowed(case, self._where))
        if (kind := outcome.declined.partition(":")[0]) not in self._refusals:
            self._refusals.add(kind)
            totals.note(f"left out: {outcome.declined.splitlines()[0]}")

    def varied(self, case: AnySequence) -> Mapping[str, Hashable]:
        """Evidence may come from any group, so it counts only if there is one. A rate of 0 can give none."""
        if isinstance(case, SavedSequence) or len(case.groups) > 1:
            return {}
        if self.subject.name == SCALER_SUITE:
            return dict(case.scaler or {})
        hyper = case.hypers[case.groups[0]]
        return {} if hyper.get("lr") == 0 else {**hyper, **case.options}

    def signature(self, case: AnySequence) -> Hashable | None:
        """An overflow skips the step that may refuse a sparse gradient, so there the values do decide."""
        if isinstance(case, SavedSequence) or (case.scaler and any(p.is_sparse for p in case.parameters)):
            return None
        plain = allowed(case, self._where).with_plain_values()
        events = [replace(event, seed=None) for event in plain.events]
        return repr(
            (
                plain.model.name,
                plain.parameters,
                plain.hypers,
                plain.options,
                plain.scaler,
                plain.is_split,
                events,
            )
        )

    def facts(self, case: AnySequence, outcome: Outcome) -> Sequence[LazyFacts]:
        return outcome.typical if isinstance(outcome, _Ran) else ()

    def singled_out(self, failing: Failing[AnySequence]) -> str | None:
        if isinstance(failing.case, CallSequence):
            return None
        facts = failing.outcome.suspects[0]()
        return (
            f"call == {facts['call']!r} and step == {facts['step']} and param.shape == {facts['param'].shape}"
        )

    def blame(
        self,
        faults: Sequence[Fault[AnySequence]],
        failing: Failing[AnySequence],
        explore: Explore[AnySequence],
    ) -> Fault[AnySequence] | Failing[AnySequence]:
        alike = (fault for fault in faults if fault.finding.identity == failing.finding.identity)
        return next(
            (fault for fault in alike if set(fault.diagnosis.triggers) <= needs(_made(failing))), failing
        )

    def simpler(self, smallest: Callable[[], Failing[AnySequence]]) -> Iterator[tuple[Hashable, AnySequence]]:
        start = None
        while smallest() is not start:
            start = smallest()
            for candidate in simpler(_made(start), self._profile_of(_made(start))):
                if candidate.model.takes_matrices and any(len(p.shape) != 2 for p in candidate.parameters):
                    continue
                yield candidate.describe() + repr(candidate.events), candidate
                if smallest() is not start:
                    break

    def diagnose(
        self, first: Failing[AnySequence], smallest: Failing[AnySequence], explore: Explore[AnySequence]
    ) -> Diagnosis:
        return Diagnosis(dict.fromkeys(needs(_made(smallest))), list(trigger_facts(_made(smallest))))

    def shares_a_cause(self, earlier: Fault[AnySequence], fault: Fault[AnySequence]) -> bool:
        """Both are wrong numbers, and the later one cannot do without what the earlier needs."""
        theirs, ours = earlier.diagnosis.triggers.keys(), fault.diagnosis.triggers.keys()
        return (
            earlier.finding.is_wrong_number
            and fault.finding.is_wrong_number
            and bool(theirs)
            and theirs <= ours
        )

    def wider_precision(self, failing: Failing[AnySequence], only: str = "") -> str:
        subject, case = self.subject, _ran(failing).case
        if isinstance(case, SavedSequence) or subject.is_scaler or not failing.finding.is_wrong_number:
            return ""
        declared = subject.precision(case.model.step.name, subject.dtype)
        # A step has no matrix product, so only rounding can make a difference.
        if "loose" not in wider_precisions(subject.dtype) or (wider := joined(declared, "loose")) == declared:
            return ""
        outcome = self._run(replace(subject, precision=lambda op, dtype: wider), case)
        return "" if outcome.findings or outcome.declined else "loose"

    def describe(self, failing: Failing[AnySequence]) -> str:
        if isinstance(case := _ran(failing).case, SavedSequence):
            return case.description
        is_named = self.subject.name == OPTIMIZER_PREFIX + case.model.name
        return f"with the {case.model.name} optimizer\n" * (not is_named) + case.describe()

    def record(self, fault: Fault[AnySequence], *, may_run: bool) -> Record:
        subject, judge = self.subject, _ran(fault.smallest).judge
        model = self._models[judge.start.model]
        sequence = SavedSequence(
            subject.name,
            subject.dtype,
            self.describe(fault.smallest),
            names=judge.names,
            start=judge.start,
            calls=tuple(judge.made),
            keys=judge.keys,
            label=subject.label,
            is_place=subject.is_place,
            arrays=subject.arrays,
            device=subject.device,
            floor=subject.scale_has_floor,
            precision=subject.precision(model.step.name, subject.dtype),
        )
        return Record(
            fault.finding.footprint,
            fault.finding.formulas,
            advice=how_to_relax(
                fault.wider_precision, sequence.precision, subject.dtype, is_place=subject.is_place
            ),
            save=partial(saving.save, sequence, FOLDER),
            script=partial(self._script, sequence, fault.finding),
            is_replayable=optimizer_models().get(model.name) is model,
        )

    def _script(self, sequence: SavedSequence, finding: Finding) -> ScriptPlan:
        """The sequence runs again, for the calls as they are sent: with their gradients scaled or clamped."""
        sent: list[Call] = []

        def drive(call: Start | Call) -> Observation:
            sent.extend([call] if isinstance(call, Call) else [])
            return self.subject.drive(call)

        finding = found_again(finding, self._run(replace(self.subject, drive=drive), sequence))
        return ManyCalls(sequence.start, tuple(sent), sequence.names), _claim(sequence, finding)

    def load(self, path: Path) -> AnySequence | str:
        saved = saving.load(path)
        model = saving.model_of(saved, self._models)
        outline, profile = saving.outline_of(saved, model), self.profile(model)
        if profile is None or allowed(outline, self._where) != outline:
            return REFUSED_BY_WHERE
        # No fix would ever make a sequence pass that the search could not have made.
        is_within = (
            all(parameter.dtype in (profile.dtype, profile.companion) for parameter in outline.parameters)
            and (profile.takes_sparse or not any(parameter.is_sparse for parameter in outline.parameters))
            and all(hyper.keys() <= profile.hyper.keys() for hyper in outline.hypers)
            and saved.start.options in ({}, *profile.options)
            and not any(slot in saved.keys for slot in profile.unseen_slots)
        )
        # A fix may have moved the state to other keys.
        return replace(saved, keys=profile.keys) if is_within else "it needs what is not checked now"


def _ran(failing: Failing[AnySequence]) -> _Ran:
    assert isinstance(failing.outcome, _Ran)
    return failing.outcome


def _made(failing: Failing[AnySequence]) -> CallSequence:
    """A saved one is singled out, and so never shrunk."""
    case = _ran(failing).case
    assert isinstance(case, CallSequence)
    return case


def _claim(sequence: SavedSequence, finding: Finding) -> Claim:
    role, position = GRADIENT if finding.role == GRADIENT else INPUT, finding.parameter
    if finding.kind is Wrong.STRAY_WRITE:
        return orders.Fenced(tuple(Target(name, role, i) for i, name in enumerate(sequence.names)))
    if finding.check == "error" or finding.kind is Wrong.SETTING:
        return claim_for(finding)
    if position is None or finding.check == GRADIENT:
        raise CannotWrite("a script checks only the parameters and the optimizer's state")
    if finding.kind is Wrong.MISSING:
        raise CannotWrite("a script takes state that is not there for zeros")
    if not sequence.calls:
        raise CannotWrite("a script cannot check what building an optimizer changes")
    name = ".".join(filter(None, (sequence.names[position], GRAD if role == GRADIENT else finding.key)))
    claim = claim_for(finding, Target(name, STATE if finding.key else role, position, finding.key))
    if not (isinstance(claim, orders.Near) and (miss := finding.miss)):
        return claim
    # Each step was judged from the one before. A mended optimizer may round each of those otherwise.
    steps = sum(call.verb == calls.STEP for call in sequence.calls)
    allowed = max(miss.allowed, min(steps * miss.allowed, abs(miss.actual - miss.expected) / 2))
    return replace(claim, allowed=allowed, shape=finding.shape if finding.key else None)


def _cover(covered: Covered, sequence: CallSequence, made: Iterable[Call]) -> None:
    covered.add_operands(parameter.operand() for parameter in sequence.parameters)
    for event in (event for event in sequence.events if event.verb in (TRAIN, calls.BACKWARD)):
        for parameter in sequence.parameters:
            pattern = event.gradients.get(parameter.name, PLAIN_VALUES)
            if pattern is None:
                covered.add_absent(["a parameter's gradient"])
                continue
            layout = "sparse gradients" if parameter.is_sparse else parameter.gradient_layout
            special = event.overflows.get(parameter.name)
            covered.add_recipe(replace(parameter.gradient_operand(pattern), layout=layout, special=special))
    for settings in (
        *(sequence.hypers[group] for group in sequence.groups),
        sequence.options,
        sequence.scaler or {},
    ):
        covered.add_attributes(settings)
    covered.add_calls(call.verb for call in made)
