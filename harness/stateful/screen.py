"""Holding stories against the lists of known failures."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace

from ..checks.listed import symptom_of
from ..checks.status import spoils_the_process
from ..core.catalogue import PARAM
from ..known.conditions import Facts
from ..known.entry import Entry, Symptom
from ..known.facts import COUNTER, GRAD, LOSS, MEASURES
from ..known.listing import Listing, covers
from ..known.questions import row_of
from .chronicle import Chronicle
from .performance import Performance, Stage
from .profile import allowed
from .shrinking import needs
from .story import PLAIN_VALUES, Story

# What findings that name no parameter are about.
_UNNUMBERED = {"a parameter": PARAM, "a gradient": GRAD, "gradient": LOSS, "loss": LOSS}
_FACTS_BY_NEED = {
    "a layout": ("param.layout", "grad.layout", "param.has_gaps", "grad.has_gaps", "strides_differ"),
    "another dtype": ("param.dtype", "mixed_dtypes"),
    "a sparse gradient": ("sparse",),
    "a missing gradient": ("missed", "grad"),
    "unusual gradients": ("grad.max_abs", "grad.min_abs", "grad.has_zero"),
    "an overflow": ("overflow", "overflows"),
    "a long run": ("step",),
    "groups": ("groups", "optimizers"),
    "options": ("options",),
    "a scaler": ("scaler",),
    "resume": ("resumed",),
    "set rate": ("rate_changed",),
    "overwrite": ("overwritten",),
    "an empty tensor": ("param.size",),
}


class ScreenedPerformance(Performance):
    def __init__(self, stage: "ScreenedStage", story: Story) -> None:
        self._stage = stage
        self.chronicle = Chronicle(stage.trainee.drive, stage.listing, explores=stage.explores)
        super().__init__(replace(stage.trainee, drive=self.chronicle), stage.profile, story)

    @property
    def symptom(self) -> Symptom:
        about, is_memory = self.finding.about, self.finding.check == "memory"
        name, _, key = about.partition(".")
        if self._member(name) is None:
            return symptom_of(self.finding, _UNNUMBERED.get(about))
        if not key or key == GRAD:
            return symptom_of(self.finding, GRAD if key or is_memory else PARAM)
        role = next((role for role, held_as in self._stage.profile.keys.items() if held_as == key), key)
        return symptom_of(self.finding, COUNTER if role in self.story.model.counters else role)

    def suspects(self) -> list[Facts]:
        """At the call that failed: the parameter that the finding is about, or else all of them."""
        member, moments = self._member(self.finding.about.partition(".")[0]), self.chronicle.latest
        return [facts() for facts in (moments if member is None else [moments[member]])]

    def met(self) -> list[Entry]:
        """By the call that failed, or by any call if none did."""
        if not (self.referee.finding and self._stage.listing.entries):
            return list(self.chronicle.met)
        return list(dict.fromkeys(e for facts in self.suspects() for e in self._stage.listing.met_by(facts)))

    @property
    def spoils_the_process(self) -> bool:
        return spoils_the_process([self.finding], is_isolated=self._stage.trainee.is_place)

    @property
    def fails_as_listed(self) -> bool:
        return bool(self.referee.finding) and not self.spoils_the_process and covers(self.met(), self.symptom)

    def _member(self, name: str) -> int | None:
        return next((i for i, member in enumerate(self.story.members) if member.name == name), None)


@dataclass(frozen=True)
class ScreenedStage(Stage):
    listing: Listing = field(default_factory=Listing)
    explores: bool = False  # near a failure, which must not shrink into a listed one

    def begin(self, story: Story) -> ScreenedPerformance | None:
        story = allowed(story, self.where)
        performance = ScreenedPerformance(self, story) if story.members else None
        return None if self.explores and performance and performance.fails_as_listed else performance


def likeliest(failed: ScreenedPerformance, smallest: Performance) -> Facts:
    """Where any parameter may be the cause: the one most like a parameter of the shrunk story."""
    suspects = failed.suspects()
    if len(suspects) == 1 or not isinstance(smallest, ScreenedPerformance):
        return suspects[0]
    models = [row_of(facts) for facts in smallest.suspects()]
    triggers = list(trigger_facts(smallest.story))

    def likeness(facts: Facts) -> int:
        row = row_of(facts)
        return max(sum(row.get(fact) == model.get(fact) for fact in triggers) for model in models)

    return max(suspects, key=likeness)


def trigger_facts(smallest: Story) -> Iterator[str]:
    for need in needs(smallest):
        yield from _FACTS_BY_NEED.get(need, ())
    if any(member.shape != (1,) for member in smallest.members):
        yield from ("param.size", "param.ndim")
    if any(member.values != PLAIN_VALUES for member in smallest.members):
        yield from (f"param.{measure}" for measure in MEASURES)
    for hyper in smallest.hypers:
        plain = {name: values[0] for name, values in smallest.model.hyper.items()} | {
            **smallest.model.neutral
        }
        yield from (name for name, value in hyper.items() if value != plain[name])
