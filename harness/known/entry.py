"""One known failure: where it applies, what goes wrong, and on which cases."""

import math
from dataclasses import dataclass

from ..errors import UsageError
from .conditions import Condition, Facts

CRASH, ERROR, ACCEPTED = "crash", "error", "accepted"


@dataclass(frozen=True)
class Symptom:
    """Something wrong in one case, in the words of a list."""

    kind: str
    subject: str = ""  # the array, or the type of the exception
    text: str = ""
    severity: float = math.inf  # as a multiple of the allowed error
    off_by: float = math.inf

    def __str__(self) -> str:
        return f"{self.kind} {self.subject}".strip()


@dataclass(frozen=True, eq=False)
class Entry:
    source: str  # the file, and the entry's number in it
    ops: tuple[str, ...]
    reason: str
    fails: tuple[Symptom, ...]  # one without a subject stands for all of its kind
    when: Condition
    fault: str | None = None
    places: tuple[str, ...] = ()  # none for all
    dtypes: tuple[str, ...] = ()
    message: str = ""
    at_most: float = math.inf
    off_by: float = math.inf

    @property
    def lists_a_crash(self) -> bool:
        return any(listed.kind == CRASH for listed in self.fails)

    def applies_to(self, place: str, op: str, dtype: str) -> bool:
        return op in self.ops and place in (self.places or (place,)) and dtype in (self.dtypes or (dtype,))

    def is_met_by(self, facts: Facts) -> bool:
        """Only a condition that names invalid calls is about them."""
        if facts.get("invalid") and "invalid" not in self.when.names:
            return False
        try:
            return self.when.holds(facts)
        except TypeError as error:
            raise UsageError(f"{self.source}: cannot evaluate its condition: {error}") from error

    def describes(self, symptom: Symptom) -> bool:
        """Whatever its severity."""
        return self.message.lower() in symptom.text.lower() and any(
            listed.kind == symptom.kind and listed.subject in ("", symptom.subject.lower())
            for listed in self.fails
        )

    def covers(self, symptom: Symptom) -> bool:
        return self.describes(symptom) and symptom.severity <= self.at_most and symptom.off_by <= self.off_by

    def covers_as_slight(self, symptom: Symptom) -> bool:
        return self.covers(symptom) and (symptom.kind == "dtype" or min(self.at_most, self.off_by) < math.inf)
