"""The check of a model's op calls: each case is one call, on the inputs that it really got.

This package loads only for a PyTorch model.
"""

from collections.abc import Callable, Hashable, Iterator, Sequence
from concurrent.futures import Executor
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import numpy as np

from ...core.errors import UsageError
from ...core.finding import Finding, Outcome, Wrong
from ...core.formats import FORMATS
from ...core.result import Listed
from ...core.seam import GRADIENT, Buffer
from ...engine.check import Check, Explore, Failing, Fault, Record
from ...engine.evidence import Totals
from ...engine.saved import FOLDER
from ...engine.subject import Subject
from ...known.filter import Gate, KnownFilter
from ...known.lists import Known, filter_for
from ..call import call_facts, saved
from ..call.clues import how_to_relax
from ..kernel import clues, saving
from ..kernel.judge import Judge
from .calls import OpCall, Results
from .catalogued import as_gradients
from .tally import BACKWARD, NO_RULE, Site, Tally, listed

_VAGUE, _AT_NAN = "lost in the allowed error", "a NaN among its inputs"


@dataclass
class Watched:
    call: OpCall
    site: Site
    arithmetic: float = 0.0
    results: Results | None = None  # None for a call that is ours to make
    judge: Judge | None = field(default=None, init=False)
    kept: tuple[int, ...] = field(default=(), init=False)


class ModelCheck(Check[Watched]):
    most_faults = 50
    shrinking_budget = 60

    def __init__(self, subject: Subject, precision: str, tally: Tally, apart: Executor) -> None:
        """`apart` runs the oracle in a thread that the model's autocast and dispatch modes do not reach."""
        self.subject, self._precision, self._tally, self._apart = subject, precision, tally, apart
        self._known: dict[tuple[str, str], KnownFilter] = {}  # by op and dtype
        self._sites: dict[Hashable, list[Site]] = {}  # of the calls that failed, by their cause

    def attempt(self, case: Watched, gate: Gate) -> Outcome:
        if case.results is None:
            try:
                # An invalid call must not reach a device, where an assertion would spoil the process.
                self._apart.submit(case.call.judge, self._precision, None).result()
                case.results = case.call.run()
            except (UsageError, RuntimeError, IndexError, ValueError) as error:
                return Outcome(declined=str(error))
        outcome = self._apart.submit(self._outcome, case, case.results).result()
        outcome = replace(outcome, findings=tuple(_as_seen(finding, case) for finding in outcome.findings))
        return self._unlisted(case, outcome) if outcome.findings else outcome

    def _unlisted(self, case: Watched, outcome: Outcome) -> Outcome:
        """PyTorch's listed faults in the gradients of norms and convolutions are met by any half model."""
        assert case.judge
        outputs, dtype = case.judge.subject.op.outputs, case.judge.subject.dtype
        if not (found := as_gradients(case.call, dtype)):
            return outcome
        op, sample, names = found
        of = {output: names[position] for output, position in zip(outputs, case.kept, strict=False)}
        named = tuple(replace(x, role=GRADIENT, about=of[x.about], title="") for x in outcome.findings)
        if (op.name, dtype) not in self._known:
            self._known[op.name, dtype] = filter_for(Known((), True), self.subject.label, op.name, dtype)

        def attempt(gate: Gate) -> Outcome:
            gate([partial(call_facts, op, sample)])
            return replace(outcome, findings=named, sequel=None)

        return self._known[op.name, dtype].judged(attempt, lambda _: (), is_isolated=True)

    def listed(self) -> tuple[Listed, ...]:
        return tuple(entry for known in self._known.values() for entry in known.listed() if entry.matched)

    def _outcome(self, case: Watched, results: Results) -> Outcome:
        """Further results that only a kernel's own backward can read are left out."""
        every = tuple(results.outputs)
        for case.kept in dict.fromkeys((every, every[:3], every[:1])):
            try:
                case.judge = judge = case.call.judge(self._precision, case.kept)
                outcome = judge.outcome(case.call.sample(judge.subject.dtype), [results.reply(case.kept)])
            except UsageError:
                continue
            if outcome.findings and all(map(_is_of_nonfinite, outcome.findings)) and _is_spoilt(case.call):
                return Outcome(declined=_AT_NAN)
            note = f"only the leading results of {case.site.op} are judged"
            return replace(outcome, notes=(note,) * (case.kept != every))
        return Outcome(declined=NO_RULE)

    def count(self, totals: Totals, case: Watched, outcome: Outcome) -> None:
        verdicts = [each.verdict for each in outcome.comparisons if each.verdict]
        if outcome.findings:
            self._sites.setdefault(_cause(case, outcome.findings[0]), []).append(case.site)
            self._tally.judged(case.site, case.arithmetic, has_failed=True)
        elif outcome.declined or not outcome.is_evidence:
            why = _AT_NAN if _is_spoilt(case.call) else outcome.declined or _VAGUE
            self._tally.unjudged(case.site, case.arithmetic, why)
        else:
            share = 1 - sum(x.unjudged for x in verdicts) / max(sum(x.size for x in verdicts), 1)
            used = max((verdict.slack_used for verdict in verdicts if not verdict.wrong), default=0.0)
            self._tally.judged(case.site, case.arithmetic, used=used, share=share)
        by_op = tuple(replace(each, name=case.site.op) for each in outcome.comparisons)
        totals.add(replace(outcome, comparisons=by_op))

    def blame(
        self, faults: Sequence[Fault[Watched]], failing: Failing[Watched], explore: Explore[Watched]
    ) -> Fault[Watched] | Failing[Watched]:
        cause = _cause(failing.case, failing.finding)
        return next((x for x in faults if _cause(x.first.case, x.first.finding) == cause), failing)

    def shares_a_cause(self, earlier: Fault[Watched], fault: Fault[Watched]) -> bool:
        return False

    def simpler(self, smallest: Callable[[], Failing[Watched]]) -> Iterator[tuple[Hashable, Watched]]:
        start = None
        while start is not (start := smallest()):
            for call in start.case.call.halves():
                yield object(), Watched(call, start.case.site)
                if smallest() is not start:
                    break

    def wider_precision(self, failing: Failing[Watched], only: str = "") -> str:
        case, reply = failing.case, failing.outcome.reply
        if not (case.judge and reply and failing.finding.is_wrong_number):
            return ""
        sample = case.call.sample(case.judge.subject.dtype)
        return self._apart.submit(clues.wider_precision, case.judge, sample, [reply], only).result()

    def describe(self, failing: Failing[Watched]) -> str:
        return failing.case.call.describe()

    def record(self, fault: Fault[Watched], *, may_run: bool) -> Record:
        first, smallest = fault.first.case, fault.smallest.case
        assert smallest.judge
        call, dtype = smallest.call, smallest.judge.subject.dtype
        sample = replace(
            call.sample(dtype), inputs=tuple(replace(x, data=bytes(x.data)) for x in call.inputs)
        )
        case = saving.saved_case(smallest.judge, sample, call.describe())
        case = replace(case, device=call.device, call={**(case.call or {}), saving.ATEN: str(call.op)})
        others = (site for site in self._sites[_cause(first, fault.first.finding)] if site != first.site)
        remarks = (
            f"in the model: {first.call.describe()}" if first is not smallest else "",
            f"also in {places}" if (places := listed(x.where for x in others)) else "",
        )
        return Record(
            fault.first.finding.footprint or fault.finding.footprint,
            remark="\n  ".join(filter(None, remarks)),
            advice=how_to_relax(fault.wider_precision, self._precision, dtype, is_place=False),
            save=partial(saved.save, case, FOLDER),
            is_replayable=saving.has_arguments(case),
            lead=f"in {first.site}",
        )


def _cause(case: Watched, finding: Finding) -> Hashable:
    return case.site.op, finding.kind


def _as_seen(finding: Finding, case: Watched) -> Finding:
    """What a backward op returns is a gradient to the user."""
    is_gradient = case.site.direction == BACKWARD and finding.check != "memory"
    return replace(finding, role=GRADIENT, title=finding.label) if is_gradient else finding


def _is_of_nonfinite(finding: Finding) -> bool:
    if not (finding.kind is Wrong.VALUE and finding.elements):
        return False
    seen = finding.elements()
    return not (np.isfinite(seen.got) & np.isfinite(seen.expected))[seen.wrong].any()


def _is_spoilt(call: OpCall) -> bool:
    """How far a NaN spreads differs between right kernels. A mask's −∞ is no such value."""
    return any(map(_has_nan_or_overflow, call.inputs))


def _has_nan_or_overflow(x: Buffer) -> Any:
    with np.errstate(invalid="ignore"):
        return x.dtype in FORMATS and not (x.values() < np.inf).all()
