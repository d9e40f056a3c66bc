"""The stories with a loss scaler that always run."""

import itertools
import math
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from ..core.catalogue import scaler_model
from ..places import calls
from ..places.training import Training
from .plan import LONG_RUN, RESUME, STEP, other_hyper
from .profile import Profile
from .story import Event, Story

OVERFLOWS = ("inf first", "NaN last", "-inf in the middle")
_BACKWARD, _UNSCALE, _CLAMP, _SCALER_STEP, _UPDATE = map(
    Event, (calls.BACKWARD, calls.UNSCALE, calls.CLAMP, calls.STEP, calls.UPDATE)
)
_OVERFLOW = Event(overflows={"p0": OVERFLOWS[0]})


def scaler_settings(conventions: type[Training], dtype: str) -> dict[str, tuple[Any, ...]]:
    """The values to try for each setting."""
    settings = dict(scaler_model().settings)
    if not conventions.scaler_counts_overflows:
        settings["decr_every_n_nan_or_inf"] = (1,)
    if dtype != "float32":
        # Scalers differ in where they round an unscaled gradient. A power of two leaves nothing to round.
        for name in ("incr_ratio", "decr_ratio"):
            settings[name] = tuple(ratio for ratio in settings[name] if math.frexp(ratio)[0] == 0.5)
    return settings


def skipped_steps(profile: Profile, conventions: type[Training]) -> Iterator[Story]:
    """What an optimizer owes to its framework's scaler."""
    for options in profile.options:
        story = replace(_plain(profile, conventions), options=options)
        yield story.then(Event(times=3))
        yield story.then(STEP, _OVERFLOW, Event(times=2))
        yield story.then(_OVERFLOW, Event(times=2))
        for backward in (_BACKWARD, replace(_OVERFLOW, verb=calls.BACKWARD)):
            yield story.then(STEP, backward, _UNSCALE, _CLAMP, _SCALER_STEP, _UPDATE, STEP)


def scaler_plan(profile: Profile, conventions: type[Training], effort: str) -> Iterator[Story]:
    """What the scaler owes, whatever the optimizer."""
    plain = _plain(profile, conventions)
    yield from _dynamics(plain, scaler_settings(conventions, profile.dtype))
    yield _long_wait(plain, LONG_RUN[effort])
    yield from _overflows(profile, plain)
    yield from _orders(plain, 4 if effort == "quick" else 5)
    yield from _two_optimizers(profile, plain)


def _plain(profile: Profile, conventions: type[Training]) -> Story:
    settings = {name: values[0] for name, values in scaler_settings(conventions, profile.dtype).items()}
    return profile.story(profile.member(0), profile.member(1), scaler=settings)


def _dynamics(plain: Story, settings: dict[str, tuple[Any, ...]]) -> Iterator[Story]:
    single = replace(plain, members=plain.members[:1])
    # Small gradients stay finite under a large scale, which then grows until it cannot.
    good = Event(gradients={"p0": "values around ±1e-3"})
    flags = [(good, _OVERFLOW)[int(flag)] for flag in "0000000100101100111111100000"]
    for name, values in settings.items():
        for value in values[name != "init_loss_scaling" :]:
            story = replace(single, scaler={**(plain.scaler or {}), name: value})
            yield story.then(*flags)
            yield story.then(*itertools.chain.from_iterable((RESUME, event) for event in flags[4:17]))


def _long_wait(plain: Story, period: int) -> Story:
    settings = {**(plain.scaler or {}), "incr_every_n_steps": period}
    single = replace(plain, members=plain.members[:1], scaler=settings)
    return single.then(Event(times=period - 2), RESUME, Event(times=3))


def _overflows(profile: Profile, plain: Story) -> Iterator[Story]:
    members = (
        profile.member(0, shape=(0,)),
        profile.member(1),
        profile.member(2, shape=(4097,)),
        profile.member(3, group=1),
    )
    wide = replace(plain, members=members, hypers=(profile.hyper, other_hyper(profile, 1)))
    stories = [(wide, member.name) for member in members[1:]]
    unusual: list[dict[str, Any]] = [{"shape": ()}, {"shape": (4, 5), "gradient_layout": "transposed"}]
    unusual += [{"shape": (7, 3), "is_sparse": True}] * profile.takes_sparse
    unusual += [{"dtype": profile.companion}] * bool(profile.companion)
    hyper = profile.model.neutralised(profile.hyper)
    for traits in unusual:
        story = replace(plain, members=(profile.member(0), profile.member(1, **traits)), hypers=(hyper,))
        stories += [(story, "p0"), (story, "p1")]
    for story, name in stories:
        yield story.then(STEP, *(Event(overflows={name: special}) for special in OVERFLOWS), STEP)
    yield wide.then(
        Event(gradients={"p1": None}), Event(gradients={"p1": None}, overflows={"p3": OVERFLOWS[0]}), STEP
    )
    # Finite, though their sum or their squares are not.
    large = Event(gradients={"p2": "values near the type's limits"})
    yield replace(wide, scaler={**(plain.scaler or {}), "init_loss_scaling": 1.0}).then(large)


def _orders(plain: Story, longest: int) -> Iterator[Story]:
    """Every order of the three calls, up to a length, after a clean and after an overflowing backward."""
    single = replace(plain, members=plain.members[:1])
    for backward in (_BACKWARD, replace(_OVERFLOW, verb=calls.BACKWARD)):
        for length in range(longest - 1):
            for order in itertools.product((_UNSCALE, _SCALER_STEP), repeat=length):
                yield single.then(backward, *order, _UPDATE, STEP, _UPDATE, STEP)


def _two_optimizers(profile: Profile, plain: Story) -> Iterator[Story]:
    members = (profile.member(0), profile.member(1, group=1))
    split = replace(plain, members=members, hypers=(profile.hyper, other_hyper(profile, 1)), is_split=True)
    unscale, step = ([replace(event, optimizer=i) for i in range(2)] for event in (_UNSCALE, _SCALER_STEP))
    for names in ((), ("p0",), ("p1",), ("p0", "p1")):
        event = Event(overflows=dict.fromkeys(names, OVERFLOWS[0]))
        backward = replace(event, verb=calls.BACKWARD)
        yield split.then(event, STEP, STEP)
        for order in ([*unscale, *step], [unscale[0], *step[::-1]], [unscale[1], step[0]]):
            yield split.then(backward, *order, _UPDATE, STEP, STEP)
