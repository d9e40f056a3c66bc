"""The search for faults in one optimizer or scaler: the planned stories, then drawn ones."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

from ..checks.bench import Where
from ..checks.comparison import CRASH, Finding
from ..checks.evidence import Seen
from ..checks.search import derive_seed
from ..errors import UsageError
from ..models import OptimizerModel
from ..report import Result
from .failure import failure_for, passes_loose
from .machines import OptimizerMachine, ScalerMachine, run_machine
from .performance import Performance, Stage
from .plan import optimizer_plan
from .profile import plain_profile, probe_story, probed
from .scaler_plan import scaler_plan, skipped_steps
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
    stories: int = 0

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

    def __init__(self, trainee: Trainee, suite: str, dtype: str, seed: int) -> None:
        self.trainee, self._suite, self._dtype = trainee, suite, dtype
        self.seed = derive_seed(seed, suite, dtype)
        self._stories = self._blind = self._left_out = self._calls = 0
        self._seen: dict[str, Seen] = defaultdict(Seen)
        self._notes: dict[str, None] = {}
        self._refusals: dict[str, str] = {}  # the first of each type of exception
        self._faults: list[_Fault] = []

    def stage(self, model: OptimizerModel, companion: str | None, where: Where | None) -> Stage | None:
        """None if there is nothing more to run: the optimizer is refused, or too wrong to find its state."""
        profile = plain_profile(self.trainee, model, self._dtype, where)
        if profile is None:
            return None
        profile = probed(self.trainee, replace(profile, companion=companion), where)
        stage = Stage(self.trainee, profile, where)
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
        performance = stage.begin(plainest)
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
        failures = [
            replace(
                failure_for(f.stage, self._suite, f.smallest, passes_loose=f.passes_loose), cases=f.stories
            )
            for f in self._faults
        ]
        findings = [fault.finding for fault in self._faults]
        status = "passed" if self._stories > self._blind else "unsupported"
        if findings:
            status = "crashed" if all(finding.about == CRASH for finding in findings) else "failed"
        return Result(
            self.trainee.label,
            self._suite,
            self._dtype,
            status,
            cases=self._stories,
            failures=tuple(failures),
            blind=self._blind,
            left_out=self._left_out,
            evidence={name: seen.evidence() for name, seen in self._seen.items()},
            notes=(*self._notes, *(f"left out: {why.splitlines()[0]}" for why in self._refusals.values())),
            calls=self._calls,
        )

    def _search_without_state(self, stage: Stage) -> None:
        """Wrong state matches no slot. It shows in the parameters, while its error can be carried along."""
        stories, known = optimizer_plan(stage.profile, "quick"), len(self._faults)
        self.run_planned(stage, (s for s in stories if sum(e.times for e in s.events) <= _MOST_CARRIED_STEPS))
        if len(self._faults) == known:
            slot = stage.profile.unseen_slots[0]
            raise UsageError(
                f"short runs of {self.trainee.label} are right in {self._dtype}, but no entry of its state "
                f"holds {slot}; if one should, name it with state={{{slot!r}: KEY}}"
            )

    def _note(self, note: str) -> None:
        self._notes[note.splitlines()[0]] = None

    def _add(self, stage: Stage, performance: Performance | None) -> None:
        if any(self._is_spoilt(fault.smallest) for fault in self._faults):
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
        for comparison in referee.comparisons:
            if comparison.verdict:
                self._seen[comparison.name].add(comparison.verdict, None)
        if referee.finding:
            fault = self._attribute(stage, performance)
            fault.stories += 1
            # Advice to loosen must hold for the worst story, not only for the smallest.
            fault.passes_loose = fault.passes_loose and passes_loose(stage, performance)

    def _is_spoilt(self, failed: Performance) -> bool:
        """A crashed device in this very process fails every later story."""
        return failed.finding.about == CRASH and not self.trainee.is_place

    def _attribute(self, stage: Stage, failed: Performance) -> _Fault:
        alike = [fault for fault in self._faults if fault.finding.check == failed.finding.check]
        known = next((fault for fault in alike if fault.explains(failed)), None)
        if known or len(alike) >= _MOST_FAULTS:
            return known or alike[-1]
        smallest = failed if self._is_spoilt(failed) else shrink(stage, failed)
        if known := next((fault for fault in self._faults if fault.shares_a_cause(smallest)), None):
            return known
        self._faults.append(_Fault(stage, smallest, passes_loose(stage, smallest)))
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
