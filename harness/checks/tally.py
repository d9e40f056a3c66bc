"""Adding up trials into a result, so that a pass says how much it rests on."""

import warnings
from collections import defaultdict
from collections.abc import Sequence

from ..core.errors import UsageError
from ..core.result import Failure, Result
from ..inputs.case import Case
from ..known.listing import Listing
from ..places.lookup import Installation, backend_classes, installation_of, parsed
from .coverage import Covered
from .evidence import Seen
from .provenance import with_origin
from .status import status_for
from .subject import Subject
from .trial import Trial

_NOTABLE_SHARE = 0.05


class Tally:
    def __init__(self, subject: Subject, listing: Listing | None = None) -> None:
        self.subject, self._listing = subject, listing or Listing()
        self.cases = self.blind = self.left_out = self.invalid_calls = self.huge_calls = 0
        self._abouts: set[str] = set()
        self.notes: dict[str, None] = {}
        self._seen: dict[str, Seen] = defaultdict(Seen)
        self._covered = Covered()
        for direction, precision in (
            ("forward", subject.forward_precision),
            ("backward", subject.backward_precision),
        ):
            if precision == "loose" and subject.is_place:
                self.note(f"{direction} is declared loose")
        for name in subject.op.updated if subject.is_place else ():
            if name not in subject.op.outputs:
                self.note(f"{name} is declared to be working memory, and may be overwritten")

    def note(self, note: str) -> None:
        self.notes[note] = None

    def add(self, trial: Trial | None, case: Case | None = None) -> None:
        """None is a case that `where` refused."""
        if trial is None or trial.unsupported:
            self.left_out += 1
            return
        self.cases += 1
        self.blind += trial.blind
        self._abouts.update(finding.about for finding in trial.findings)
        self.notes.update(dict.fromkeys(trial.notes))
        for comparison in trial.comparisons:
            if comparison.verdict:
                self._seen[comparison.name].add(comparison.verdict, case)
        if case:
            self._cover(case)

    def _cover(self, case: Case) -> None:
        covered, given = self._covered, case.shapes
        covered.add_operands(filter(None, case.operands))
        if case.cotangent:
            covered.add_recipe(case.cotangent)
        covered.add_absent(name for name in self.subject.op.optional if name not in given)
        covered.add_attributes(case.attrs)
        covered.add_calls([case.calls])

    def add_invalid(self, trial: Trial) -> None:
        self.invalid_calls += 1
        self._abouts.update(finding.about for finding in trial.findings)

    def result(self, failures: Sequence[Failure]) -> Result:
        subject, judged = self.subject, {name.removesuffix(" by differences") for name in self._seen}
        known = self._listing.outcomes()
        result = Result(
            subject.label,
            subject.op.name,
            subject.dtype,
            status=status_for(
                failed=bool(failures), abouts=self._abouts, is_judged=self.cases > 0, known=known
            ),
            cases=self.cases,
            failures=tuple(failures),
            blind=self.blind,
            left_out=self.left_out,
            gradients_checked=tuple(name for name in subject.op.inputs if f"d{name}" in judged),
            evidence={name: seen.evidence() for name, seen in self._seen.items()},
            notes=(*self.notes, *(subject.caller.notes if subject.caller else ()), *self._listing.notes()),
            invalid_calls=self.invalid_calls,
            huge_calls=self.huge_calls,
            known=known,
            coverage=self._covered.coverage(),
        )
        return with_origin(result, *_where_it_runs(subject))

    def require_evidence(self) -> None:
        """No other case backs up a pass on a user's own data: refuse an empty one, and flag a thin one."""
        where = f"{self.subject.op.name} in {self.subject.dtype}"
        cause = (
            "on this data an honest kernel may overflow, divide by zero, or lose every digit to cancellation"
        )
        judged = {name: seen.verdicts for name, seen in self._seen.items() if seen.verdicts[0].size}
        if not self._seen:
            raise UsageError(f"nothing was judged: every output of {where} is left out")
        if judged and all(verdict.unjudged == verdict.size for all_ in judged.values() for verdict in all_):
            raise UsageError(f"nothing was judged for {where}: {cause}")
        for name, verdicts in judged.items():
            share = max(verdict.unjudged / verdict.size for verdict in verdicts)
            if share > _NOTABLE_SHARE:
                self.warn(f"{share:.0%} of {name} is unjudged for {where}: {cause}")
            elif all(verdict.blind for verdict in verdicts):
                self.warn(f"zeros would pass for {name} of {where}, so this data says little about it")

    def warn(self, note: str) -> None:
        self.note(note)
        warnings.warn(note, stacklevel=4)


def _where_it_runs(subject: Subject) -> tuple[Installation, str]:
    if subject.caller:
        return subject.caller.worker.job.installation, subject.caller.worker.job.device
    if subject.is_place:
        return installation_of(subject.label), parsed(subject.label)[1]
    return Installation(backend_classes()[subject.arrays], None), subject.device
