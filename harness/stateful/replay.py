"""Running a saved sequence again, on any place or class."""

from dataclasses import replace
from pathlib import Path

from ..checks.comparison import CRASH
from ..checks.provenance import with_origin
from ..checks.selection import SCALER_SUITE
from ..core.catalogue import OptimizerModel, optimizer_models, scaler_model
from ..core.errors import UsageError, require_one_of
from ..core.result import Failure, Report, Result
from ..places.calls import Start
from ..places.training import Make
from ..places.user_code import Address
from .failure import message_for
from .profile import plain_profile, probed
from .referee import Referee
from .saved import SavedSequence, load
from .trainee import Trainee, place_trainee, user_trainee


def replay_sequence(path: Path, *, place: str | None = None, make: Make | Address | None = None) -> Report:
    """By default on the place where it failed. A file never names code to run: a class must be passed."""
    saved = load(path)
    trainee = _trainee(path, saved, place, make)
    model = optimizer_models()[require_one_of("optimizer", saved.start.model, optimizer_models())]
    if not has_settings(saved.start, model):
        raise UsageError(f"{path} is damaged: its hyper-parameters or its scaler's settings are incomplete")
    profile = plain_profile(trainee, model, saved.dtype, None)
    assert profile
    # The file's keys and options are those of what failed. Anything else is asked for its own.
    keys = saved.keys if trainee.label == saved.label else probed(trainee, profile, None).keys
    start = saved.start if saved.start.options in profile.options else replace(saved.start, options={})
    referee = Referee(trainee, model, keys, start, saved.names)
    for call in saved.calls:
        referee.make(call)
    if referee.declined:
        raise UsageError(f"nothing to check: {trainee.label} declines this sequence ({referee.declined})")
    result = Result(trainee.label, saved.suite, saved.dtype, "passed", cases=1, calls=len(referee.made))
    if finding := referee.finding:
        message = message_for(f"{saved.suite} {saved.dtype} on {trainee.label}", saved.description, finding)
        status = "crashed" if finding.about == CRASH else "failed"
        failure = Failure(
            finding.check, message, saved=str(path), case=saved.description, picture=finding.picture
        )
        result = replace(result, status=status, failures=(failure,))
    return Report((with_origin(result, trainee.installation, trainee.device),))


def has_settings(start: Start, model: OptimizerModel) -> bool:
    hypers_are_whole = all(
        set(group.hyper) | set(model.neutral) == set(model.hyper) for group in start.groups
    )
    return hypers_are_whole and (start.scaler is None or set(start.scaler) == set(scaler_model().settings))


def _trainee(path: Path, saved: SavedSequence, place: str | None, make: Make | Address | None) -> Trainee:
    if make:
        return user_trainee(
            make,
            saved.arrays,
            saved.device,
            is_scaler=saved.suite == SCALER_SUITE,
            precision=saved.precision,
            floor=saved.floor,
        )
    place = place or (saved.label if saved.is_place else None)
    if place is None:
        raise UsageError(
            f"{path} was saved from a class, not a place; pass --kernel FILE.py:CLASS, or --place"
        )
    if trainee := place_trainee(place):
        return trainee
    raise UsageError(f"nothing to check: {place} has no optimizers")
