"""Trying a trainee's saved sequences again, under the limits and the lists that its search has."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cache, partial
from pathlib import Path

from ..checks.bench import Where
from ..checks.retried import LISTED, PASSES, REFUSED_BY_WHERE, Retried, retry_each
from ..checks.retrying import layout_name
from ..core.catalogue import OptimizerModel
from ..core.errors import UsageError, require_one_of
from ..core.result import Failure
from ..known.drafting import draft_for
from ..known.listing import LEFT_OUT
from ..known.lists import Known, listing_for
from ..places.calls import Start
from .failure import failure_for
from .profile import Profile, allowed, plain_profile, probed
from .replay import has_settings
from .saved import SavedSequence, load
from .screen import ScreenedPerformance, ScreenedStage
from .story import CONTIGUOUS, Member, Story
from .trainee import Trainee


@dataclass(frozen=True, kw_only=True)
class _Retold(Story):
    """A saved sequence as a story without events. Its calls have been made already, and are given."""

    saved: SavedSequence

    def start(self) -> Start:
        return self.saved.start

    def describe(self) -> str:
        return self.saved.description.removeprefix(f"with the {self.model.name} optimizer\n")


def retry_sequences(
    trainee: Trainee,
    suite: str,
    dtype: str,
    paths: Iterable[Path],
    models: Sequence[OptimizerModel],
    *,
    companion: str | None,
    where: Where | None = None,
    known: Known | None = None,
) -> list[Retried]:
    """Those that still fail."""
    by_name = {model.name: model for model in models}

    @cache
    def profile_for(name: str) -> Profile | None:
        """A fix may have moved the state to other keys."""
        plain = plain_profile(trainee, by_name[name], dtype, where)
        return plain and probed(trainee, replace(plain, companion=companion), where)

    def retry(path: Path) -> Retried | str:
        saved = load(path)
        model = by_name[require_one_of("optimizer", saved.start.model, by_name)]
        if not has_settings(saved.start, model):
            raise UsageError("its hyper-parameters or its scaler's settings are incomplete")
        story, profile = _story(saved, model), profile_for(model.name)
        if profile is None or allowed(story, where) != story:
            return REFUSED_BY_WHERE
        if not _is_within(profile, story):
            return "is left out, as it needs what is not checked now"
        stage = ScreenedStage(trainee, profile, where, listing_for(known, trainee.label, suite, dtype), True)
        performance = ScreenedPerformance(stage, story)
        for call in saved.calls:
            performance.referee.make(call)
        if performance.fails_as_listed or performance.referee.declined == LEFT_OUT:
            return LISTED
        if performance.referee.declined:
            return f"is left out: {performance.referee.declined}"
        if not performance.referee.finding:
            return PASSES
        return Retried(path, performance.finding, partial(_failure, stage, suite, performance))

    return retry_each(paths, f"{suite} {dtype} on {trainee.label}", retry)


def _story(saved: SavedSequence, model: OptimizerModel) -> _Retold:
    start = saved.start

    def member(i: int) -> Member:
        param = start.params[i]
        gradient = next((call.gradients[i] for call in saved.calls if any(call.gradients[i : i + 1])), None)
        return Member(
            saved.names[i],
            param.shape,
            param.dtype,
            layout=layout_name(param),
            gradient_layout=layout_name(gradient.values) if gradient else CONTIGUOUS,
            is_sparse=bool(gradient and gradient.rows),
            group=next(number for number, group in enumerate(start.groups) if i in group.members),
        )

    members, hypers = map(member, range(len(start.params))), (group.hyper for group in start.groups)
    return _Retold(model, saved.dtype, tuple(members), tuple(hypers), saved=saved)


def _is_within(profile: Profile, story: _Retold) -> bool:
    """Whether the search could tell such a story. Otherwise no fix would ever make it pass."""
    return (
        all(member.dtype in (profile.dtype, profile.companion) for member in story.members)
        and (profile.takes_sparse or not any(member.is_sparse for member in story.members))
        and all(hyper.keys() <= profile.hyper.keys() for hyper in story.hypers)
        and story.start().options in ({}, *profile.options)
        and not any(slot in story.saved.keys for slot in profile.unseen_slots)
    )


def _failure(stage: ScreenedStage, suite: str, failed: ScreenedPerformance) -> Failure:
    failure = failure_for(stage, suite, failed, passes_loose=False)
    if not stage.listing.drafts:
        return failure
    facts = failed.suspects()[0]
    when = f"call == {facts['call']!r} and step == {facts['step']} and param.shape == {facts['param'].shape}"
    return replace(failure, draft=draft_for([failed.symptom], when))
