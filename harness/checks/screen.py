"""Taking the listed findings out of trials, before anything is shrunk."""

from collections.abc import Callable, Sequence
from dataclasses import replace

from ..known.conditions import Facts
from ..known.entry import Entry
from ..known.listing import LEFT_OUT, Listing, covers
from .listed import symptom_of
from .status import spoils_the_process
from .trial import Trial

_CUT_SHORT = "gradients and state are not checked where an output fails as an entry without a bound says"


class Screen:
    """Facts are passed as functions, since most searches have no use for them."""

    def __init__(self, listing: Listing | None = None, *, is_isolated: bool = True) -> None:
        self.listing, self._is_isolated = listing or Listing(), is_isolated

    def judged(
        self,
        facts: Callable[[], Facts],
        attempt: Callable[[], Trial],
        again: Callable[[], Facts] | None = None,
    ) -> Trial:
        """One of the search's own cases. `again` gives its facts too, without holding on to its arrays."""
        known = facts() if self.listing.entries else {}
        met = self.listing.met_by(known)
        if self.listing.leaves_out(met):
            return Trial(unsupported=LEFT_OUT)
        trial = attempt()
        if trial.unsupported or spoils_the_process(trial.findings, is_isolated=self._is_isolated):
            return trial
        trial = _past_slight_faults(trial, met)
        symptoms = list(map(symptom_of, trial.findings))
        self.listing.count(met, symptoms, is_valid=not known.get("invalid"))
        if again:
            self.listing.remember(again, symptoms)
        return _without_listed(trial, met)

    def explored(self, facts: Callable[[], Facts], attempt: Callable[[], Trial]) -> Trial | None:
        """A case near a failure. None if it fails only as listed: that is no pass, nor that failure."""
        met = self.listing.met_by(facts()) if self.listing.entries else []
        if any(entry.lists_a_crash for entry in met):
            return None
        trial = _past_slight_faults(attempt(), met)
        unlisted = _without_listed(trial, met)
        return None if trial.findings and not unlisted.findings else unlisted


def _past_slight_faults(trial: Trial, met: Sequence[Entry]) -> Trial:
    """A gross fault in an output excuses what is computed from it. A slight one must not hide another."""
    if not (met and trial.sequel):
        return trial
    symptoms = list(map(symptom_of, trial.findings))
    if all(any(entry.covers_as_slight(symptom) for entry in met) for symptom in symptoms):
        return trial.continued()
    is_listed = all(covers(met, symptom) for symptom in symptoms)
    return replace(trial, notes=(*trial.notes, _CUT_SHORT)) if is_listed else trial


def _without_listed(trial: Trial, met: Sequence[Entry]) -> Trial:
    if not met:
        return trial
    return replace(trial, findings=tuple(f for f in trial.findings if not covers(met, symptom_of(f))))
