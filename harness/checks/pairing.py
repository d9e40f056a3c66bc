"""The same samples on two places. Each is held to the reference, and the two are held to each other."""

import math
from collections.abc import Sequence
from dataclasses import replace

from ..core.formats import FORMATS
from ..core.result import Agreement, Failure, Result
from ..known.listing import Listing
from .agreement import agreements
from .provenance import with_provenance
from .subject import Subject
from .tally import Tally
from .trial import Trial

Both = tuple[Trial, Trial]
_CLOSE = 16  # ulps; only for the wording of a failure, never for a verdict


class Pair:
    def __init__(
        self, first: Subject, second: Subject, listings: Sequence[Listing | None] = (None, None)
    ) -> None:
        self.subjects = (first, second)
        self.tallies = (Tally(first, listings[0]), Tally(second, listings[1]))
        self._agreement: dict[str, Agreement] = {}

    def add(self, trials: Both, *, is_ordinary: bool = True) -> None:
        settled = _well_determined(trials[0], self.subjects[0].dtype) if is_ordinary else set()
        for name, found in self._agreements(trials).items():
            agreement = found if name in settled else replace(found, ordinary_ulps=0.0)
            self._agreement[name] = self._agreement.get(name, Agreement()).merged(agreement)

    def remark(self, side: int, trials: Both) -> str:
        """What the other place does with a case on which this side is wrong."""
        other, trial = self.subjects[1 - side].label, trials[1 - side]
        if trial.unsupported:
            return f"{other} does not take this case"
        if not trial.findings:
            return f"{other} is right on this case"
        wrong, found = trials[side].findings[0].about, self._agreements(trials)
        if wrong in found and any(finding.about == wrong for finding in trial.findings):
            return f"{other} is wrong too, and {_how_alike(found[wrong])}"
        return f"{other} fails this case too: {trial.findings[0].headline}"

    def results(self, failures: Sequence[Sequence[Failure]]) -> list[Result]:
        return [
            with_provenance(
                replace(tally.result(found), compared_with=other.label, agreement=self._agreement)
            )
            for tally, found, other in zip(self.tallies, failures, self.subjects[::-1], strict=True)
        ]

    def _agreements(self, trials: Both) -> dict[str, Agreement]:
        first, second = (trial.reply for trial in trials)
        return agreements(self.subjects, (first, second)) if first and second else {}


def _well_determined(trial: Trial, dtype: str) -> set[str]:
    """Elsewhere two honest results are mostly rounding noise, and their difference says nothing."""
    half_the_digits = math.sqrt(FORMATS[dtype].unit_roundoff)
    verdicts = {comparison.name: comparison.verdict for comparison in trial.comparisons}
    return {
        name for name, v in verdicts.items() if v and not v.blind and (v.tolerance or 0) <= half_the_digits
    }


def _how_alike(agreement: Agreement) -> str:
    if agreement.is_bit_identical:
        return "the two agree bit for bit: comparing them alone would have passed"
    if 0 < agreement.ordinary_ulps <= _CLOSE and not agreement.non_finite:
        return f"the two agree to {agreement.ordinary_ulps:.2g} ulps: comparing them alone would have passed"
    return "the two differ"
