"""The search for faults in one optimizer or scaler: the planned stories, then drawn ones."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace

from ..checks.bench import Where
from ..checks.comparison import Finding
from ..checks.coverage import Covered
from ..checks.evidence import Seen
from ..checks.provenance import with_origin
from ..checks.search import derive_seed
from ..checks.status import status_for
from ..core.catalogue import OptimizerModel
from ..core.errors import UsageError
from ..core.result import Failure, Picture, Result
from ..known.drafting import Sighting
from ..known.listing import Listing
from ..known.questions import row_of
from .coverage import cover
from .failure import failure_for, passes_loose
from .machines import OptimizerMachine, ScalerMachine, run_machine
from .performance import Performance, Stage
from .plan import optimizer_plan
from .profile import plain_profile, probe_story, probed
from .scaler_plan import scaler_plan, skipped_steps
from .screen import ScreenedPerformance, ScreenedStage, likeliest, trigger_facts
from .shrinking import needs, shrink
from .story import Story
from .trainee import Trainee

DRAWN_STORIES = {"quick": 5, "standard": 30, "deep": 500}
_MOST_CARRIED_STEPS = 8
_MOST_FAULTS = 4  # for each kind of check; further failing stories are counted with the last


@dataclass
class _Fault:
    stage: Stage
    smallest: Performance
    passes_loose: bool
    picture: Picture | None  # of the story as it was found, if that shows more
    stories: int = 0
    sightings: list[Sighting] = field(default_factory=list)

    @property
    def finding(self) -> Finding:
        return self.smallest.finding

    def explains(self, failed: Performance) -> bool:
        return self.finding.key == failed.finding.key and needs(self.smallest.story) <= needs(failed.story)

    def shares_a_cause(self, other: Performance) -> bool:
        """Both are wrong numbers, and the other, shrunk, cannot do without what this one needs."""
        ours = needs(self.smallest.story)
        are_numbers = all(finding.headline.endswith("is wrong") for finding in (self.finding, other.finding))
        return are_numbers and bool(ours) and ours <= needs(other.story)


class Search:
    """Adds up stories into one result."""

    def __init__(
        self, trainee: Trainee, suite: str, dtype: str, seed: int, listing: Listing | None = None
    ) -> None:
        self._listing, self._is_spoilt = listing or Listing(), False
        self.trainee, self._suite, self._dtype = trainee, suite, dtype
        self.seed = derive_seed(seed, suite, dtype)
        self._stories = self._blind = self._left_out = self._failed = self._calls = 0
        self._seen: dict[str, Seen] = defaultdict(Seen)
        self._covered = Covered()
        self._notes: dict[str, None] = {}
        self._refusals: dict[str, str] = {}  # the first of each type of exception
        self._faults: list[_Fault] = []

    def stage(self, model: OptimizerModel, companion: str | None, where: Where | None) -> Stage | None:
        """None if there is nothing more to run: the optimizer is refused, or too wrong to find its state."""
        profile = plain_profile(self.trainee, model, self._dtype, where)
        if profile is None:
            return None
        profile = probed(self.trainee, replace(profile, companion=companion), where)
        stage = ScreenedStage(self.trainee, profile, where, self._listing)
        if self.declines(stage, probe_story(profile, where)):
            return None
        if profile.unseen_slots:
            self._search_without_state(stage)
            return None
        for note in profile.notes:
            self._note(note)
        if self.trainee.is_place and self.trainee.precision(model.step.name, self._dtype) == "loose":
            self._note("the step is declared loose")
        return stage

    def declines(self, stage: Stage, plainest: Story) -> bool:
        performance = Stage(stage.trainee, stage.profile, stage.where).begin(plainest)
        if reason := performance and performance.referee.declined:
            self._note(reason.removeprefix("NotImplementedError: "))
        return bool(reason)

    def run_planned(self, stage: Stage, stories: Iterable[Story]) -> None:
        for story in stories:
            self._add(stage, stage.begin(replace(story, seed=derive_seed(self.seed, story.describe()))))

    def run_drawn(self, stage: Stage, machine: type[OptimizerMachine], count: int) -> None:
        # Shrinking needs the live objects, so it waits until the machine is done with them.
        finished: list[Performance] = []
        run_machine(machine, stage, count, derive_seed(self.seed, stage.profile.model.name), finished.append)
        for performance in finished:
            self._add(stage, performance)

    def forget_notes(self) -> None:
        self._notes.clear()

    def result(self) -> Result:
        abouts, known = [fault.finding.about for fault in self._faults], self._listing.outcomes()
        refusals = (f"left out: {why.splitlines()[0]}" for why in self._refusals.values())
        result = Result(
            self.trainee.label,
            self._suite,
            self._dtype,
            status_for(
                failed=bool(abouts), abouts=abouts, is_judged=self._stories > self._blind, known=known
            ),
            cases=self._stories,
            failures=tuple(map(self._failure, self._faults)),
            blind=self._blind,
            left_out=self._left_out,
            evidence={name: seen.evidence() for name, seen in self._seen.items()},
            notes=(*self._notes, *refusals, *self._listing.notes()),
            calls=self._calls,
            known=known,
            coverage=self._covered.coverage(),
        )
        return with_origin(result, self.trainee.installation, self.trainee.device)

    def _failure(self, fault: _Fault) -> Failure:
        failure = failure_for(fault.stage, self._suite, fault.smallest, passes_loose=fault.passes_loose)
        sightings, saved = list(fault.sightings), fault.smallest
        # The next run tries the saved sequence, so the entry must cover that too.
        if sightings and isinstance(saved, ScreenedPerformance):
            sightings.append(Sighting(row_of(likeliest(saved, saved)), [saved.symptom]))
        draft = self._listing.draft(sightings, trigger_facts(saved.story))
        draft = draft and replace(draft, failing=fault.stories)
        return replace(failure, cases=fault.stories, draft=draft, picture=fault.picture or failure.picture)

    def _search_without_state(self, stage: Stage) -> None:
        """Wrong state matches no slot. It shows in the parameters, while its error can be carried along."""
        stories, failed_before = optimizer_plan(stage.profile, "quick"), self._failed
        self.run_planned(stage, (s for s in stories if sum(e.times for e in s.events) <= _MOST_CARRIED_STEPS))
        if self._failed == failed_before:
            slot = stage.profile.unseen_slots[0]
            raise UsageError(
                f"short runs of {self.trainee.label} are right in {self._dtype}, but no entry of its state "
                f"holds {slot}; if one should, name it with state={{{slot!r}: KEY}}"
            )

    def _note(self, note: str) -> None:
        self._notes[note.splitlines()[0]] = None

    def _add(self, stage: Stage, performance: Performance | None) -> None:
        if self._is_spoilt:
            return
        if performance is None or performance.referee.declined:
            self._left_out += 1
            if performance and performance.referee.declined:
                self._refusals.setdefault(
                    performance.referee.declined.partition(":")[0], performance.referee.declined
                )
            return
        referee = performance.referee
        self._stories += 1
        self._blind += referee.is_blind
        self._calls += len(referee.made)
        cover(self._covered, performance.story, referee.made)
        for comparison in referee.comparisons:
            if comparison.verdict:
                self._seen[comparison.name].add(comparison.verdict, None)
        assert isinstance(stage, ScreenedStage) and isinstance(performance, ScreenedPerformance)
        symptoms = [performance.symptom] if referee.finding else []
        self._listing.count(performance.met(), symptoms)
        for facts in (*performance.chronicle.first_steps, performance.chronicle.latest[-1]):
            self._listing.remember(facts, symptoms)
        if referee.finding:
            self._add_failure(replace(stage, explores=True), performance)

    def _add_failure(self, stage: Stage, failed: ScreenedPerformance) -> None:
        self._failed += 1
        if failed.fails_as_listed:
            return
        self._is_spoilt = failed.spoils_the_process
        fault = self._attribute(stage, failed)
        fault.stories += 1
        # Advice to loosen must hold for the worst story, not only for the smallest.
        fault.passes_loose = fault.passes_loose and passes_loose(stage, failed)
        if self._listing.drafts:
            fault.sightings.append(Sighting(row_of(likeliest(failed, fault.smallest)), [failed.symptom]))

    def _attribute(self, stage: Stage, failed: Performance) -> _Fault:
        alike = [fault for fault in self._faults if fault.finding.check == failed.finding.check]
        known = next((fault for fault in alike if fault.explains(failed)), None)
        if known or len(alike) >= _MOST_FAULTS:
            return known or alike[-1]
        smallest = failed if self._is_spoilt else shrink(stage, failed)
        if known := next((fault for fault in self._faults if fault.shares_a_cause(smallest)), None):
            return known
        found = failed.finding.picture
        differs = found != smallest.finding.picture
        picture = replace(found, case=failed.story.describe()) if found and differs else None
        self._faults.append(_Fault(stage, smallest, passes_loose(stage, smallest), picture))
        return self._faults[-1]


def search_optimizer(
    search: Search, model: OptimizerModel, *, companion: str | None, where: Where | None = None, effort: str
) -> Result:
    if stage := search.stage(model, companion, where):
        search.run_planned(stage, optimizer_plan(stage.profile, effort))
        search.run_planned(stage, skipped_steps(stage.profile, stage.trainee.conventions))
        search.run_drawn(stage, OptimizerMachine, DRAWN_STORIES[effort])
    return search.result()


def search_scaler(
    search: Search, models: Sequence[OptimizerModel], *, companion: str | None, effort: str
) -> Result:
    """The plan runs with the first optimizer that the trainee has, and the machine with each."""
    conventions = search.trainee.conventions
    stages = [stage for model in models if (stage := search.stage(model, companion, None))]
    if stages:
        search.forget_notes()  # they are about the optimizers
    if not stages or search.declines(stages[0], next(skipped_steps(stages[0].profile, conventions))):
        return search.result()
    search.run_planned(stages[0], scaler_plan(stages[0].profile, conventions, effort))
    for stage in stages:
        search.run_planned(stage, skipped_steps(stage.profile, conventions))
        search.run_drawn(stage, ScalerMachine, -(-DRAWN_STORIES[effort] // len(stages)))
    return search.result()
