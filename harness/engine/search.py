"""The loop that every check goes through. Nothing else sets a status."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Generic, TypeAlias

from ..core.errors import UsageError, own_memory
from ..core.finding import Finding, Outcome
from ..core.result import Failure, Listed, Result
from ..core.text import tell
from ..known.filter import LEFT_OUT
from ..known.lists import Known, filter_for
from .check import REFUSED_BY_WHERE, C, Check, Fault
from .evidence import Progress, Totals
from .failure import described, kept
from .faults import Faults
from .notices import Notices
from .subject import Subject
from .sufficiency import lacking, warn_if_thin

# Sees each case that every subject of a comparison has run.
Watch: TypeAlias = Callable[[C, Sequence[Outcome]], None]

_UNUSABLE = "the device is unusable in this process, so the search has ended, and this case was not shrunk"
_NEVER_RAN = (
    "nothing to check in {dtype}, which was asked for: every case was declined; "
    "leave that dtype out, or {cure}"
)


@dataclass(frozen=True)
class Retried:
    """A saved failure that still fails."""

    finding: Finding
    failure: Callable[[], Failure]  # explaining it takes more calls, and is seldom needed


def search(
    check: Check[C],
    known: Known | None = None,
    retried: Sequence[Retried] = (),
    *,
    must_run: bool = False,
    tells: bool = True,
) -> Result:
    """The check's plan. With `known`, even an empty one, each failure carries a draft of an entry for it.

    A subject that declines it all is unsupported, unless it `must_run`. One that `tells` gives notices.
    """
    one = _Search(check, known, must_run=must_run, tells=tells)
    _run([one], check.plan(Progress([one.totals])))
    return one.result(retried)


def compare(
    checks: Sequence[Check[C]],
    known: Known | None = None,
    *,
    watch: Watch[C] | None = None,
    shrinks: bool = True,
) -> list[Result]:
    """The first one's plan, on them all. Unless it `shrinks`, each ends at its first failure, unsaved."""
    searches = [_Search(check, known, shrinks=shrinks, saves=shrinks, tells=shrinks) for check in checks]
    _run(searches, checks[0].plan(Progress([each.totals for each in searches])), watch)
    return [each.result() for each in searches]


def judge(
    checks: Sequence[Check[C]],
    cases: Iterable[C],
    *,
    watch: Watch[C] | None = None,
    needs_evidence: bool = True,
) -> list[Result]:
    """A user's own data, as far as the first case that fails."""
    searches = [_Search(check, is_given=True, needs_evidence=needs_evidence) for check in checks]
    for case in cases:
        _run(searches, [case], watch)
        if any(each.totals.has_failed for each in searches):
            break
    else:
        if not searches[0].lacking():
            warn_if_thin(searches[0].totals, f"{checks[0].subject.name} in {checks[0].subject.dtype}")
    return [each.result() for each in searches]


class Feed(Generic[C]):
    """A search whose cases are handed to it, as a running model's calls are."""

    def __init__(self, check: Check[C]) -> None:
        self._search = _Search(check, needs_evidence=False)
        self.progress = Progress([self._search.totals])

    def add(self, case: C) -> None:
        _run([self._search], [case])

    def result(self, further: Sequence[Failure], known: tuple[Listed, ...]) -> Result:
        """With the failures of the searches that are part of this one, and the entries that it matched."""
        result = replace(self._search.result(), known=known)
        if not further:
            return replace(result, status="known") if known and result.status == "passed" else result
        return replace(result, status="failed", lacking=(), failures=(*result.failures, *further))


def replay(check: Check[C], case: C, path: Path) -> Result:
    """One saved case, which `path` holds already. That it once failed is its evidence."""
    one = _Search(check, is_given=True, saves=False, needs_evidence=False)
    _run([one], [case])
    if one.declined:
        raise UsageError(f"nothing to check: {check.subject.label} declines this case ({one.declined})")
    result = one.result()
    return replace(result, failures=tuple(replace(failure, saved=str(path)) for failure in result.failures))


def unsupported(subject: Subject, *reasons: str) -> Result:
    """For one that cannot run at all."""
    return subject.stamped(Result(subject.label, subject.name, subject.dtype, "unsupported", notes=reasons))


def retry(check: Check[C], paths: Iterable[Path], known: Known | None = None) -> list[Retried]:
    """Saved failures, before a search and under its limits and lists. Each gets a notice at once."""
    failing = []
    for path in paths:
        try:
            answer = _Search(check, known).retry(path)
        except UsageError as error:
            tell(f"saved failure not tried: {error if str(path) in str(error) else f'{path}: {error}'}")
            continue
        failing += [answer] if isinstance(answer, Retried) else []
        verdict = answer if isinstance(answer, str) else "still fails"
        tell(f"saved failure {path} {verdict} ({check.subject.title})")
        check.subject.take_launches()  # or the search would report these as its own
    return failing


def _run(searches: Sequence["_Search[C]"], cases: Iterable[C], watch: Watch[C] | None = None) -> None:
    for case in cases:
        outcomes = [each.attempt(case) for each in searches]
        # What one subject declines is left out for all, so that their results rest on the same cases.
        if declined := next((outcome for outcome in outcomes if outcome.declined), None):
            outcomes = [declined] * len(searches)
        elif watch:
            watch(case, outcomes)
        for each, outcome in zip(searches, outcomes, strict=True):
            each.add(case, outcome)
        if not (searches := [each for each in searches if not each.totals.is_over]):
            return


class _Search(Generic[C]):
    """One subject's side of the loop."""

    def __init__(
        self,
        check: Check[C],
        known: Known | None = None,
        *,
        is_given: bool = False,
        shrinks: bool = True,
        saves: bool = True,
        must_run: bool = False,
        needs_evidence: bool = True,
        tells: bool = False,
    ) -> None:
        self._notices = Notices(check) if tells else None
        self._check, self._subject = check, check.subject
        self._is_given, self._may_run, self._saves = is_given, shrinks, saves
        self._must_run, self._needs_evidence = must_run, needs_evidence
        self._known = filter_for(known, check.subject.label, check.subject.name, check.subject.dtype)
        self._faults, self.totals = Faults(check, self._known), Totals()
        self._only_crashes = True
        self.declined: str | None = None

    def attempt(self, case: C) -> Outcome:
        attempt, facts = partial(self._check.attempt, case), partial(self._check.facts, case)
        with own_memory(f"checking {self._subject.title}"):
            return self._known.judged(attempt, facts, is_isolated=self._subject.is_isolated)

    def add(self, case: C, outcome: Outcome) -> None:
        totals, self.declined = self.totals, outcome.declined
        self._check.count(totals, case, outcome)
        if not outcome.declined:
            totals.add_varied(case, outcome, self._check.varied(case))
        if outcome.declined != LEFT_OUT and (signature := self._check.signature(case)) is not None:
            totals.add_signature(signature, outcome.declined)
        if outcome.declined and self._is_given:
            totals.note(outcome.declined)
        if outcome.crashed and not self._subject.is_isolated:
            self._may_run, totals.is_over = False, True
            if outcome.findings:
                totals.note(_UNUSABLE)
        if outcome.findings:
            totals.has_failed, totals.is_over = True, not self._may_run
            self._only_crashes &= all(finding.is_crash for finding in outcome.findings)
            self._faults.add(case, outcome, may_run=self._may_run)
            if self._notices:
                self._notices.of_fault(self._faults.in_order()[0])
        # A place's report, and an entry for a list of known failures, rest on every case.
        if totals.has_failed and not (self._subject.is_place or self._known.drafts):
            totals.is_swamped = self._faults.swamp(totals.cases)
        if self._notices:
            self._notices.of_progress(totals.cases)

    def retry(self, path: Path) -> Retried | str:
        if isinstance(case := self._check.load(path), str):
            return "is left out by `where`" if case == REFUSED_BY_WHERE else f"is left out, as {case}"
        if (outcome := self._faults.explore(case)) is None:
            return "is listed as a known failure"
        if not outcome.findings:
            return f"is left out: {outcome.declined}" if outcome.declined else "now passes"

        def failure() -> Failure:
            self._faults.add(case, outcome, may_run=True)
            return self._failure(self._faults.in_order()[0], earlier=path)

        return Retried(outcome.findings[0], failure)

    def result(self, retried: Sequence[Retried] = ()) -> Result:
        subject, totals, faults = self._subject, self.totals, self._faults.in_order()
        with subject.exploring(a_crash=False):
            failures = list(map(self._failure, faults))
        launches, findings = subject.take_launches(), [fault.finding for fault in faults]
        # The search's result stands as it is, unless it lacks a kind of failure that a saved case shows.
        for saved in retried:
            if not any(_shows(finding, saved.finding) for finding in findings):
                findings.append(saved.finding)
                failures.append(saved.failure())
                self._only_crashes &= saved.finding.is_crash
        lacks = () if failures else tuple(self.lacking())
        result = Result(
            subject.label,
            subject.name,
            subject.dtype,
            status=self._status(has_failed=bool(failures), lacks=bool(lacks)),
            lacking=lacks,
            cases=totals.cases,
            failures=tuple(failures),
            blind=totals.blind,
            left_out=totals.left_out,
            gradients_checked=self._check.gradients_checked(totals),
            evidence={name: array.evidence() for name, array in totals.arrays.items()},
            notes=(
                *(subject.notes if totals.cases else ()),
                *totals.notes,
                *(subject.caller.notes if subject.caller else ()),
                *self._known.notes(),
            ),
            invalid_calls=totals.invalid_calls,
            huge_calls=totals.huge_calls,
            calls=totals.calls,
            device_kernels=launches,
            known=self._known.listed(),
            coverage=totals.covered.coverage(),
        )
        return subject.stamped(result)

    def lacking(self) -> list[str]:
        if not self._needs_evidence or (self._is_given and not self._has_run):
            return list(self.totals.lacking)
        cure = self._check.cure_for_declines
        lacks = lacking(self.totals, cure, is_given=self._is_given, has_known_fault=self._is_known)
        if self._must_run and not (lacks or self._has_run or self._is_known):
            return [_NEVER_RAN.format(dtype=self._subject.dtype, cure=cure)]
        return lacks

    @property
    def _has_run(self) -> bool:
        """A kernel may answer an empty call before it looks at the dtype."""
        return self.totals.cases > (0 if self._is_given else self.totals.empty)

    @property
    def _is_known(self) -> bool:
        return any(listed.matched for listed in self._known.listed())

    def _status(self, *, has_failed: bool, lacks: bool) -> str:
        if has_failed:
            return "crashed" if self._only_crashes else "failed"
        if lacks:
            return "inconclusive"
        return "known" if self._is_known else "passed" if self._has_run else "unsupported"

    def _failure(self, fault: Fault[C], earlier: Path | None = None) -> Failure:
        record = self._check.record(fault, may_run=self._may_run)
        draft = None if self._is_given else self._faults.draft(fault)
        failure = replace(described(self._check, fault, record), draft=draft)
        return kept(failure, record, self._subject, earlier) if self._saves else failure


def _shows(found: Finding, saved: Finding) -> bool:
    """One fault may show in another output on another case, so only errors are told apart further."""
    return found.check == saved.check and (saved.check != "error" or found.identity == saved.identity)
