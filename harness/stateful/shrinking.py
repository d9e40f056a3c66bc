"""Reducing a failing story to a short one that fails in the same way."""

import math
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from ..checks.comparison import CLEAR_MARGIN, CRASH
from ..places import calls
from .performance import Performance, Stage
from .profile import Profile
from .story import CONTIGUOUS, PLAIN_ROWS, PLAIN_VALUES, TRAIN, Event, Member, Story

_MOST_CALLS = 8000
_CALLS_FOR_A_CRASH = 1000  # it costs a new process
_SMALL_SHAPES = ((1,), (2,), (4,), (2, 2), (2, 3), (16,), (17,), (32,), (2, 2, 2), (257,), (1025,))


def shrink(stage: Stage, failed: Performance) -> Performance:
    finding, spent = failed.finding, 0
    least_severity, tried = min(finding.severity, CLEAR_MARGIN), set()
    while True:
        for story in _simpler(failed.story, stage.profile):
            if spent > _MOST_CALLS:
                return failed
            if (text := story.describe() + repr(story.events)) in tried:
                continue
            tried.add(text)
            outcome = stage.begin(story)
            found = outcome and outcome.referee.finding
            spent += len(outcome.referee.made) + 1 if outcome else 0
            spent += _CALLS_FOR_A_CRASH if found and found.about == CRASH else 0
            if outcome and found and found.key == finding.key and found.severity >= least_severity:
                failed = outcome
                break
        else:
            return failed


def needs(story: Story) -> frozenset[str]:
    """What is unusual in a story. Once it is shrunk, that is what its fault needs."""
    members, events = story.members, story.events
    names = {member.name for member in members}
    patterns = [values for event in events for name, values in event.gradients.items() if name in names]
    traits = {
        "a layout": any({member.layout, member.gradient_layout} != {CONTIGUOUS} for member in members),
        "an empty tensor": any(0 in member.shape for member in members),
        "another dtype": any(member.dtype != story.dtype for member in members),
        "a sparse gradient": any(member.is_sparse for member in members),
        "a missing gradient": None in patterns,
        "unusual gradients": any(patterns),
        "an overflow": any(event.overflows for event in events),
        "a long run": any(event.times > 100 for event in events),
        "groups": len(story.groups) > 1,
        "options": bool(story.options),
        "a scaler": bool(story.scaler),
    }
    verbs = {event.verb for event in events} - {TRAIN, calls.BACKWARD, calls.STEP, calls.UPDATE}
    return frozenset({trait for trait, is_there in traits.items() if is_there} | verbs)


def _simpler(story: Story, profile: Profile) -> Iterator[Story]:
    for members in _parts(story.members):
        yield replace(story, members=members)
    for events in _parts(story.events):
        yield replace(story, events=events)
    if story.scaler and all(event.verb != calls.STEP for event in story.events):
        yield replace(story, scaler=None, is_split=False)
    if story.is_split:
        yield replace(story, is_split=False, events=tuple(replace(e, optimizer=0) for e in story.events))
    if story.options:
        yield from (
            replace(story, options=options)
            for options in profile.options
            if len(options) < len(story.options)
        )
    if len(story.groups) > 1:
        for group in story.groups:
            yield replace(story, members=tuple(replace(member, group=group) for member in story.members))
    for i, event in enumerate(story.events):
        yield from (replace(story, events=_with(story.events, i, new)) for new in _simpler_event(event))
    for i, member in enumerate(story.members):
        yield from (
            replace(story, members=_with(story.members, i, new)) for new in _simpler_member(member, profile)
        )
    for group in story.groups:
        for name, value in story.hypers[group].items():
            if value != (plain := profile.model.neutral.get(name, profile.hyper[name])):
                yield replace(story, hypers=_with(story.hypers, group, {**story.hypers[group], name: plain}))


def _parts(whole: tuple[Any, ...]) -> Iterator[tuple[Any, ...]]:
    """Without a run of neighbours, the longest runs first."""
    length = len(whole) // 2
    while length:
        starts = range(0, len(whole) - length + 1, 1 if length < 4 else length)
        yield from (whole[:start] + whole[start + length :] for start in starts)
        length = length // 2 if length > 3 else length - 1


def _with(whole: tuple[Any, ...], position: int, part: Any) -> tuple[Any, ...]:
    return (*whole[:position], part, *whole[position + 1 :])


def _simpler_event(event: Event) -> Iterator[Event]:
    yield from (replace(event, times=times) for times in (1, 2, event.times // 2) if 0 < times < event.times)
    for name in event.gradients:
        yield replace(event, gradients={other: v for other, v in event.gradients.items() if other != name})
    for name in event.overflows:
        yield replace(event, overflows={other: v for other, v in event.overflows.items() if other != name})
    yield from (replace(event, rows=rows) for rows in (1, 2, PLAIN_ROWS, 300) if rows < event.rows)


def _simpler_member(member: Member, profile: Profile) -> Iterator[Member]:
    plain = {
        "layout": CONTIGUOUS,
        "gradient_layout": CONTIGUOUS,
        "values": PLAIN_VALUES,
        "dtype": profile.dtype,
        "is_sparse": profile.model.is_sparse,
    }
    if member.layout != CONTIGUOUS != member.gradient_layout:
        yield replace(member, layout=CONTIGUOUS, gradient_layout=CONTIGUOUS)
    for name, value in plain.items():
        if getattr(member, name) != value:
            changes: dict[str, Any] = {name: value}
            yield replace(member, **changes)
    size = math.prod(member.shape)
    yield from (
        replace(member, shape=s) for s in _SMALL_SHAPES if math.prod(s) < size or (not size and s == (1,))
    )
