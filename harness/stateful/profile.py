"""Getting to know an optimizer: what it accepts, and under which keys it keeps its state."""

import itertools
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from ..checks.bench import Where
from ..core.catalogue import MASTER, PARAM, OptimizerModel
from ..core.errors import UsageError
from ..core.formats import FORMATS, Array, Shape, cast, is_half
from ..core.seam import Buffer
from ..places.calls import Held, Observation
from .steps import Step
from .story import Event, Member, Story
from .trainee import Trainee

_SHAPES: tuple[Shape, ...] = ((37,), (5, 3), (64,), (8, 16), (2, 4, 4, 8), (256,), (64, 64))
# The second gradient is small, so that a running maximum parts from the moment that it follows.
_PROBE = (Event(), Event(gradients={"p0": "values around ±1e-3"}))
_PROBE_HYPER = {"beta1": 0.75, "beta2": 0.5, "momentum": 0.5, "epsilon": 1e-3}
# Only for telling entries apart, and never for a verdict.
_MATCH = 0.05


@dataclass(frozen=True)
class Profile:
    """All that a search needs in order to write stories for one optimizer and dtype."""

    model: OptimizerModel
    dtype: str
    hyper: Mapping[str, Any]  # the plain values of those that it accepts
    shapes: tuple[Shape, ...]  # ordinary ones that `where` allows
    options: tuple[Mapping[str, Any], ...]
    is_place: bool
    companion: str | None = None  # another dtype to mix in
    keys: Mapping[str, str] = field(default_factory=dict)
    takes_sparse: bool = False
    notes: tuple[str, ...] = ()

    def member(self, position: int, **traits: Any) -> Member:
        plain = {"shape": self.shapes[position % len(self.shapes)], "dtype": self.dtype}
        member = Member(f"p{position}", **{**plain, "is_sparse": self.model.is_sparse, **traits})
        return replace(member, shape=member.shape or (1,)) if member.is_sparse else member

    def story(self, *members: Member, **traits: Any) -> Story:
        return Story(self.model, self.dtype, members, **{"hypers": (self.hyper,), **traits})

    @property
    def unseen_slots(self) -> list[str]:
        return [slot for slot in self.model.slots if slot not in self.keys]


def allowed(story: Story, where: Where | None) -> Story:
    """Without the members that `where` refuses."""
    if where is None:
        return story
    return replace(story, members=tuple(m for m in story.members if where(story.case_of(m))))


def plain_profile(trainee: Trainee, model: OptimizerModel, dtype: str, where: Where | None) -> Profile | None:
    """Centred on a story that `where` allows, if there is one."""
    declared = (*trainee.conventions.options, *(trainee.conventions.half_options if is_half(dtype) else ()))
    options = declared if trainee.is_place else ({},)
    for values in itertools.product(*model.hyper.values()):
        profile = Profile(
            model, dtype, dict(zip(model.hyper, values, strict=True)), _SHAPES, options, trainee.is_place
        )
        kept = allowed(profile.story(*map(profile.member, range(len(_SHAPES)))), where).members
        if kept:
            return replace(profile, shapes=tuple(member.shape for member in kept[:2]))
    return None


def probe_story(profile: Profile, where: Where | None) -> Story:
    """Two steps, under hyper-parameters that leave no two pieces of state alike."""
    model, story = profile.model, profile.story(profile.member(0)).then(*_PROBE)
    hyper = {
        name: {**_PROBE_HYPER, **model.neutral}.get(name, plain) for name, plain in profile.hyper.items()
    }
    telling = replace(story, hypers=(hyper,))
    return telling if allowed(telling, where).members else story


def probed(trainee: Trainee, profile: Profile, where: Where | None) -> Profile:
    """Whatever goes wrong in a probe is left for the search to report."""
    profile = _with_accepted_hyper(trainee, profile)
    story = probe_story(profile, where)
    keys: dict[str, str] = {}
    for options in profile.options:
        keys |= _inferred_keys(trainee, replace(story, options=options))
    profile = replace(profile, keys=keys)
    if profile.unseen_slots and profile.companion:
        # A fault of this dtype may be what hides a slot.
        other = replace(profile, dtype=profile.companion)
        profile = replace(profile, keys=_inferred_keys(trainee, probe_story(other, where)) | keys)
    if profile.model.is_sparse:
        return replace(profile, takes_sparse=True)
    seen = _observations(trainee, replace(story, members=(replace(story.members[0], is_sparse=True),)))[-1]
    if seen.raised or not all(
        isinstance(seen.states[0].get(key, seen.params[0]), Buffer) for key in keys.values()
    ):
        reason = seen.raised.message.splitlines()[0] if seen.raised else "they make its state sparse"
        return replace(profile, notes=(*profile.notes, f"sparse gradients not checked: {reason}"))
    return replace(profile, takes_sparse=True)


def _with_accepted_hyper(trainee: Trainee, profile: Profile) -> Profile:
    optional = list(profile.model.neutral)
    for count in range(len(optional) + 1):
        for absent in itertools.combinations(optional, count):
            reduced = replace(profile, hyper={k: v for k, v in profile.hyper.items() if k not in absent})
            raised = trainee.drive(reduced.story(reduced.member(0)).start()).raised
            if not (raised and raised.message.startswith("TypeError")):
                return replace(
                    reduced, notes=tuple(f"{name} not checked: it is not accepted" for name in absent)
                )
    if raised and not trainee.is_place and "argument" in raised.message:
        raise UsageError(
            f"make must take the parameters and then {trainee.arrays}'s own keywords: {raised.message}"
        )
    return profile


def _observations(trainee: Trainee, story: Story) -> list[Observation]:
    """One after each event, as far as the first exception."""
    seen = trainee.drive(story.start())
    after_each = []
    for event in story.events:
        for call in itertools.chain.from_iterable(story.calls(event)):
            seen = seen if seen.raised else trainee.drive(call)
        after_each.append(seen)
    return after_each


def _inferred_keys(trainee: Trainee, story: Story) -> dict[str, str]:
    model, given = story.model, dict(trainee.keys)
    # A step without a gradient tells a count of this parameter's steps from any other count.
    _, second, _, third = _observations(trainee, story.then(Event(gradients={"p0": None}), Event()))
    if second.raised:
        return given
    state, (_, expected, later) = second.states[0], _trajectory(story.then(Event()))
    for role, key in given.items():
        if key not in state:
            raise UsageError(
                f"state= puts {role} under {key!r}, but the state has {', '.join(state) or 'no entry'}"
            )

    def holding(role: str) -> list[str]:
        return [
            key for key, held in state.items() if key not in given.values() and _matches(held, expected[role])
        ]

    keys: dict[str, str] = {}
    for slot in (slot for slot in model.slots if slot not in given):
        if len(found := holding(slot)) > 1:
            raise UsageError(
                f"{' and '.join(found)} could each be {slot}; say which with state={{{slot!r}: KEY}}"
            )
        keys |= dict.fromkeys([slot], found[0]) if found else {}
    masters = [key for key, held in state.items() if _rounds_to(held, second.params[0])]
    keys |= {MASTER: masters[0]} if masters else {}
    for counter in () if third.raised else model.counters:
        still = [key for key in holding(counter) if _matches(third.states[0].get(key), later[counter])]
        keys |= {counter: still[0]} if still else {}
    return keys | given


def _trajectory(story: Story) -> Iterator[dict[str, Array]]:
    """The first member and its state after each event, by the reference alone."""
    model, param = story.model, story.start().params[0].values().astype(np.float64)
    state = {PARAM: param, MASTER: param, **dict.fromkeys(model.slots, np.zeros_like(param))}
    for count, event in enumerate(story.events, 1):
        gradient = next(story.calls(event))[0].gradients[0]
        assert gradient
        step = Step(model, state, gradient, model.attrs(story.hypers[0], count), model.counters)
        state = {role: expected.value for role, expected in step.expected("strict").items()}
        yield state


def _matches(held: Held | None, expected: Array) -> bool:
    if not isinstance(held, Buffer) or held.values().size != expected.size:
        return False
    gap = held.values().astype(np.float64).ravel() - expected.astype(np.float64).ravel()
    return bool(np.linalg.norm(gap) <= _MATCH * np.linalg.norm(expected.astype(np.float64).ravel()))


def _rounds_to(held: Held, param: Held) -> bool:
    if not (isinstance(held, Buffer) and isinstance(param, Buffer) and held.dtype in FORMATS):
        return False
    is_as_wide = FORMATS[held.dtype].unit_roundoff <= FORMATS[param.dtype].unit_roundoff
    return is_as_wide and cast(held.values(), param.dtype).tobytes() == param.data
