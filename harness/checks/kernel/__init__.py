"""The check of a kernel against a user's own reference: each case is a call like their example."""

import hashlib
import itertools
import math
from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np

from ...core.choices import Choices, Kind
from ...core.finding import Finding, Outcome, Wrong
from ...core.formats import FORMATS, name_of, widened
from ...core.seam import Buffer
from ...engine.check import REFUSED_BY_WHERE, Diagnosis, Explore, Failing, Fault, Record
from ...engine.evidence import Progress, Totals
from ...engine.saved import FOLDER
from ...inputs.case import OF_VALUES, Case
from ...inputs.example import EXAMPLE, REDRAWN, ExampleSpace
from ...inputs.example_plan import ExamplePlan
from ...inputs.sample import Sample
from ...known.filter import Gate
from ...oracle.cost import Meter
from ..call import Call, CallCheck, Given, saved, shrinking
from ..call.advice import how_to_leave_out
from ..call.clues import how_to_relax
from ..call.judge import request_for
from ..call.scope import Scope
from . import clues, saving
from .judge import UNDECIDED, Judge
from .reference import Reference, Rejected
from .samples import Samples, described, has_nonfinite, unusual

# What a search may cost, by the meter. Explaining a failure may cost as much again, or a dozen slow cases.
_SECONDS, _A_DOZEN = {"quick": 0.8, "standard": 4.5, "deep": 90.0}, 12
# The harness's own work on a case, on each of its operands and elements, and on each call in the reference.
_A_CASE, _AN_OPERAND, _AN_ELEMENT, _A_CALL = 1.5e-3, 3e-4, 4e-8, 2e-4
_ENOUGH = 3  # cases that are evidence for an array, in the shortest search
_SLOW = 30.0  # a case that costs more is not judged again under other precisions
_PASSES_BY_LUCK = 256  # elements
_WITH_NEGATIVES = (REDRAWN, "values near 0", "values in (-1, 0]", "values through ±8", "values around ±1e-3")
_OUTSIDE, _AT_NAN = "the reference rejects them", "a NaN or an infinity among its inputs"
_ONLY_LAYOUTS = (
    "only in another layout than the example's: make that input contiguous or raise on it, "
    "or pass layouts=False"
)


class KernelCheck(CallCheck):
    cure_for_declines = "give an example that the kernel accepts"

    def __init__(
        self,
        scope: Scope,
        reference: Reference,
        listed: Choices,
        precision: str,
        effort: str,
        seed: int,
        most_cases: int | None = None,
        command: Sequence[str] = (),
    ) -> None:
        """`listed` has the only sizes that some axes may take."""
        super().__init__(scope.subject, where=scope.where, effort=effort, seed=seed)
        self.scope, self._listed, self._most_cases, self._command = scope, listed, most_cases, command
        self._meter, self._seconds = Meter(), _SECONDS[effort]
        self.judge = Judge(scope.subject, reference, precision, self._meter)
        self._samples = Samples(scope.subject.op, reference, needs_shapes=scope.subject.out)
        self._planned: Call | None = None
        self._limit, self._dearest = math.inf, 0.0
        self._shown = Counter[str]()  # by array, the cases that are evidence for it
        self._results: set[bytes] = set()  # as far as two that differ
        self._sizes_seen: dict[str, set[int]] = defaultdict(set)
        self._is_left_out = False  # the latest case, through no choice of the kernel's
        self._needs_layout: list[bool] = []  # for each fault
        self._is_clear = False

    def plan(self, progress: Progress) -> Iterator[Call]:
        if op := self.judge.reference.facts.random:
            cure = "call .eval(), set its rate to 0, or pass the random values in as an input"
            progress.lack(f"the reference draws random numbers in {op}, so no result can be judged; {cure}")
            return
        self._probe_backward()
        self.announce(progress)
        plan, end = (
            ExamplePlan(self._space, self.effort, self.seed, self._listed),
            self._meter.seconds + self._seconds,
        )
        stages = [
            plan.essential(),
            itertools.takewhile(lambda _: self._meter.seconds < end, plan.further()),
            itertools.takewhile(lambda _: min(self._shown.values(), default=_ENOUGH) < _ENOUGH, plan.spare()),
            plan.last(),
        ]
        for stage in [itertools.islice(stages[0], self._most_cases)] if self._most_cases else stages:
            for case in stage:
                # One fault is enough to mend, unless a clearer case may show more of it, or it needs
                # another layout and so leaves the example's own in question.
                is_settled = self._is_clear or stage is not stages[0] or not self._may_go_on()
                if progress.has_failed and is_settled and not all(self._needs_layout):
                    return
                if not (progress.has_failed and unusual(case, Kind.LAYOUT)):
                    self._planned = case
                    yield case
        progress.lack(*self._lacks(progress))

    @property
    def _space(self) -> ExampleSpace:
        assert isinstance(self.scope.space, ExampleSpace)
        return self.scope.space

    def _probe_backward(self) -> None:
        if not (self._space.gradients and (sample := self._samples.of(self._space.case({})))):
            return
        reply = self.subject.run(request_for(self.subject, sample))[0]
        # Backward is not run from a malformed output.
        pairs = zip(reply.outputs, sample.cotangents, strict=False)
        fits = all(isinstance(y, Buffer) and (y.shape, y.dtype) == (g.shape, g.dtype) for y, g in pairs if g)
        if reply.raised and reply.raised.unsupported:
            why = f"the kernel declines that ({reply.raised.message})"
        elif reply.gradients is None and fits and not reply.raised:
            why = "the output carries none"
        else:
            return
        lack = f"no gradient was checked, since {why}; {how_to_leave_out(self.subject)}"
        self.scope = replace(
            self.scope, space=replace(self._space, gradients=()), lacking=(*self.scope.lacking, lack)
        )

    def _lacks(self, progress: Progress) -> Iterator[str]:
        if (
            len(self._results) == 1
            and progress.cases > 1
            and not (self.subject.op.updated or self._most_cases)
        ):
            yield "the result is the same for every input, so a kernel that returns a constant would pass"
        axes, seen = self._space.case({}).sizes, self._sizes_seen
        stuck = [axis for axis in axes if len(seen[axis]) < len(self._listed.get(axis, range(2)))]
        if stuck and not self.scope.where and (self.scope.shapes or len(stuck) == len(axes)):
            yield f"other sizes of {', '.join(stuck)} never ran; name each axis that moves with it in shapes="

    def attempt(self, case: Call, gate: Gate) -> Outcome:
        if isinstance(case, Given):
            return self._outcome(case.sample)
        if not self.scope.allows(case):
            return Outcome(declined=REFUSED_BY_WHERE)
        if case is not self._planned and not self._may_go_on():
            return Outcome(declined="no more calls are spent on this failure")
        before, sample = self._meter.seconds, self._samples.of(case)
        outcome = self._outcome(sample, case) if sample else Outcome(declined=_OUTSIDE)
        self._meter.seconds += _A_CASE + self.judge.reference.facts.calls * _A_CALL
        self._meter.seconds += sum(_AN_OPERAND + _AN_ELEMENT * math.prod(x) for x in case.shapes.values())
        if case is self._planned and all(self._needs_layout):
            self._dearest = max(self._dearest, self._meter.seconds - before)
            self._allow_exploring()
        return outcome

    def _outcome(self, sample: Sample, case: Case | None = None) -> Outcome:
        # The kernel goes first, or memory that it leaves unwritten could hold the reference's result.
        replies = self.subject.run(request_for(self.subject, sample))
        raised, is_special = replies[0].raised, bool(case and has_nonfinite(case))
        if raised and not raised.crashed and case and unusual(case, Kind.LAYOUT):
            return Outcome(declined=raised.message)
        if raised and self._is_rejected(sample):
            return Outcome(declined=_OUTSIDE)
        try:
            outcome = (self.judge.of_nonfinite if is_special else self.judge).outcome(sample, replies)
        except Rejected:
            if not self._is_rejected(sample):
                raise
            return Outcome(declined=_OUTSIDE)
        if (
            is_special
            and outcome.findings
            and all(x.kind in (Wrong.VALUE, Wrong.RAISED) for x in outcome.findings)
        ):
            note = f"with {_AT_NAN}, {outcome.findings[0].label} differs from the reference's"
            return Outcome(declined=_AT_NAN, notes=(note,))
        if outcome.findings and all(map(_is_only_nan, outcome.findings)) and self._overflows(sample):
            note = f"where the reference overflows, {outcome.findings[0].label} has more NaNs than it does"
            return Outcome(declined=_OUTSIDE, notes=(note,))
        return outcome

    def _overflows(self, sample: Sample) -> bool:
        """The reference as it is written, on huge values. How far a NaN then spreads is an accident."""
        arrays = [x.values() for x in sample.inputs if x]
        floats = ((widened(x), FORMATS[name_of(x.dtype)]) for x in arrays if name_of(x.dtype) in FORMATS)
        if not any((np.isfinite(x) & (np.abs(x) > form.largest**0.9)).any() for x, form in floats):
            return False
        try:
            return not all(np.isfinite(widened(y)).all() for y in self.judge.reference.plain(arrays))
        except Rejected:
            return True

    def _is_rejected(self, sample: Sample) -> bool:
        try:
            self.judge.reference.plain([x.values() for x in sample.inputs if x])
        except Rejected:
            return True
        return False

    def _allow_exploring(self) -> None:
        self._limit = self._meter.seconds + max(self._seconds, _A_DOZEN * min(self._dearest, self._seconds))

    def _may_go_on(self) -> bool:
        return self._meter.seconds < self._limit

    def _sample(self, case: Call) -> Sample:
        sample = self._samples.of(case) if isinstance(case, Case) else case.sample
        assert sample
        return sample

    def count(self, totals: Totals, case: Call, outcome: Outcome) -> None:
        self._is_left_out = outcome.declined in (_OUTSIDE, _AT_NAN, UNDECIDED)
        if self._is_left_out:
            totals.note(next(iter(outcome.notes), f"some cases are left out, as {outcome.declined}"))
            return
        super().count(totals, case, outcome)
        self._shown.update({x.name: int(x.verdict.is_evidence) for x in outcome.comparisons if x.verdict})
        is_whole = outcome.is_evidence and not any(
            x.verdict and x.verdict.unjudged for x in outcome.comparisons
        )
        is_ordinary = isinstance(case, Case) and not has_nonfinite(case)
        if len(self._results) < 2 and outcome.reply and is_whole and is_ordinary:
            outputs = (x.data for x in outcome.reply.outputs if isinstance(x, Buffer))
            self._results.add(hashlib.sha256(b"".join(outputs)).digest())
        for axis, size in case.sizes.items() if isinstance(case, Case) and not outcome.declined else ():
            self._sizes_seen[axis].add(size)

    def signature(self, case: Call) -> Hashable | None:
        return None if self._is_left_out else super().signature(case)

    def varied(self, case: Call) -> Mapping[str, Hashable]:
        operands = case.operands if isinstance(case, Case) else ()
        lead = next((x.values for x in operands if x and x.values != EXAMPLE), None)
        return {"the sign of the inputs": "-"} if lead in _WITH_NEGATIVES else {}

    def blame(
        self, faults: Sequence[Fault[Call]], failing: Failing[Call], explore: Explore[Call]
    ) -> Fault[Call] | Failing[Call]:
        slight = (fault for fault in faults if self._is_slight(fault, failing))
        return failing if failing.finding.is_clear else next(slight, failing)

    def shares_a_cause(self, earlier: Fault[Call], fault: Fault[Call]) -> bool:
        return self._is_slight(earlier, fault.smallest) or super().shares_a_cause(earlier, fault)

    def _is_slight(self, earlier: Fault[Call], failing: Failing[Call]) -> bool:
        is_alike = earlier.finding.check == failing.finding.check and not all(self._needs_layout)
        return is_alike and not earlier.finding.is_clear

    def simpler(self, smallest: Callable[[], Failing[Call]]) -> Iterator[tuple[Hashable, Call]]:
        """A module has many tensors, so whole runs of choices are reset before single ones are."""
        start = smallest().case
        assert isinstance(start, Case)
        names = unusual(start, *OF_VALUES, Kind.LAYOUT, Kind.CALLS)
        for length in (len(names) >> halvings for halvings in range(len(names).bit_length() - 1)):
            for first in range(0, len(names), length):
                case = smallest().case
                assert isinstance(case, Case)
                plain = {name: start.dimensions[name].plain for name in names[first : first + length]}
                if (candidate := self.scope.varied(case, plain)).choices != case.choices:
                    yield tuple(candidate.choices.items()), candidate
        yield from super().simpler(smallest)

    def diagnose(self, first: Failing[Call], smallest: Failing[Call], explore: Explore[Call]) -> Diagnosis:
        case = smallest.case
        assert isinstance(first.case, Case) and isinstance(case, Case)
        self._limit = max(self._limit, self._meter.seconds + 3 * self._dearest)
        thorough, draws = not smallest.finding.is_crash, 1 if case.largest > _PASSES_BY_LUCK else 4
        diagnosis = shrinking.diagnose(self.scope, first.case, case, explore, thorough=thorough, draws=draws)
        self._needs_layout.append(any(name in diagnosis.triggers for name in unusual(case, Kind.LAYOUT)))
        self._is_clear |= smallest.finding.is_clear and not self._needs_layout[-1]
        return diagnosis

    def wider_precision(self, failing: Failing[Call], only: str = "") -> str:
        if not (failing.finding.is_wrong_number and failing.outcome.reply and self._dearest < _SLOW):
            return ""
        return clues.wider_precision(self.judge, self._sample(failing.case), [failing.outcome.reply], only)

    def describe(self, failing: Failing[Call]) -> str:
        case = failing.case
        return described(case, self._space.case({})) if isinstance(case, Case) else case.description

    def record(self, fault: Fault[Call], *, may_run: bool) -> Record:
        subject, sample, reply = self.subject, self._sample(fault.smallest.case), fault.smallest.outcome.reply
        self._allow_exploring()
        case = saving.saved_case(self.judge, sample, self.describe(fault.smallest))
        has_addresses = all(subject.replay_options.values()) and not self._command
        return Record(
            fault.first.finding.footprint or fault.finding.footprint,
            clues.matching_changes(self.judge, sample, reply, fault.finding, self._may_go_on)
            if reply
            else [],
            advice=how_to_relax(fault.wider_precision, self.judge.precision, subject.dtype, is_place=False),
            save=partial(saved.save, case, FOLDER),
            is_replayable=has_addresses and saving.has_arguments(case),
            command=self._command,
            lead=_ONLY_LAYOUTS if self._needs_layout and all(self._needs_layout) else "",
        )

    def load(self, path: Path) -> Call | str:
        case = saved.load(path)
        return saving.why_left_out(case, self.judge, self.scope, self._space) or Given(
            case.sample, case.description
        )


def _is_only_nan(finding: Finding) -> bool:
    if not (finding.kind is Wrong.VALUE and finding.elements):
        return False
    elements = finding.elements()
    return bool(np.isnan(elements.got[elements.wrong]).all())
