"""The message for a failing sequence: what, the shortest story, how wrong, and how to rerun."""

from dataclasses import replace
from functools import partial

from ..checks.comparison import Finding
from ..checks.failure import FOLDER, how_to_relax
from ..checks.scripting import with_script
from ..core.catalogue import optimizer_models
from ..core.errors import UsageError
from ..core.formats import is_half
from ..core.result import Failure
from ..core.text import command_line
from .performance import Performance, Stage
from .saved import SavedSequence, save
from .scripting import sequence_plan


def passes_loose(stage: Stage, failed: Performance) -> bool:
    story, trainee, finding = failed.story, stage.trainee, failed.finding
    if not (is_half(story.dtype) and finding.headline.endswith("is wrong")) or trainee.is_scaler:
        return False
    if trainee.precision(story.model.step.name, story.dtype) == "loose":
        return False
    outcome = replace(stage, trainee=replace(trainee, precision=lambda op, dtype: "loose")).begin(story)
    return outcome is not None and not outcome.referee.is_over


def message_for(title: str, description: str, finding: Finding, advice: str = "") -> str:
    lines = [
        f"{title}: {finding.headline}",
        *description.splitlines(),
        *finding.detail.splitlines(),
        finding.footprint,
        f"matches another formula: {'; '.join(finding.formulas)}" if finding.formulas else "",
        advice,
    ]
    return "\n  ".join(filter(None, lines))


def failure_for(stage: Stage, suite: str, failed: Performance, *, passes_loose: bool) -> Failure:
    """Also saves the sequence, and for a framework writes a script that shows it."""
    trainee, story, referee = stage.trainee, failed.story, failed.referee
    model = "" if suite.endswith(f".{story.model.name}") else f"with the {story.model.name} optimizer\n"
    description = model + story.describe()
    advice = how_to_relax(story.dtype, is_place=trainee.is_place) if passes_loose else ""
    message = message_for(f"{suite} {story.dtype} on {trainee.label}", description, failed.finding, advice)
    failure = Failure(failed.finding.check, message, case=description, picture=failed.finding.picture)
    sequence = SavedSequence(
        suite,
        story.dtype,
        description,
        names=tuple(member.name for member in story.members),
        start=referee.start,
        calls=tuple(referee.made),
        keys=stage.profile.keys,
        label=trainee.label,
        is_place=trainee.is_place,
        arrays=trainee.arrays,
        device=trainee.device,
        floor=trainee.scale_has_floor,
        precision=trainee.precision(story.model.step.name, story.dtype),
    )
    try:
        path = save(sequence, FOLDER)
    except (OSError, UsageError) as error:
        return replace(failure, message=f"{message}\n  not saved: {error}")
    failure = replace(failure, saved=str(path))
    if trainee.is_place:
        plan = partial(sequence_plan, trainee, story.model, sequence, failed.finding)
        failure = with_script(failure, trainee.label, path.with_suffix(".py"), plan)
    if optimizer_models().get(story.model.name) is not story.model:
        return replace(failure, message=f"{failure.message}\n  saved: {path}")
    own_class = [] if trainee.is_place else ["--kernel", trainee.address or "FILE.py:CLASS"]
    settings = (word for option in trainee.worker_options.items() for word in option)
    return failure.with_rerun(command_line(["opproof", "replay", str(path), *own_class, *settings]))
