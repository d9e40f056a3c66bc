"""The stories that always run, so that known kinds of fault never depend on luck.

Each tries one thing, and the plainest come first: a fault is told from another by what its story needs.
"""

import itertools
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

from ..inputs.layouts import layouts_for
from ..places import calls
from .profile import Profile
from .story import Event, Story

STEP, RESUME = Event(), Event(calls.RESUME)
PARAMETER_VALUES = ("values near 0", "values around ±1e-3", "all zeros", "values near 100")
GRADIENT_VALUES = (
    "values near 0", "all zeros", "small integers", "values in [0, 1)", "values around ±1e-3",
    "values around ±1e-6", "values through ±256", "rows at different scales",
)  # fmt: skip
_TINY = ("values around ±1e-9", "values around ±1e-6")
RATE_FACTORS = (0.5, 0.0, 4.0)
_LENGTHS = {
    "quick": (1, 16, 17, 257, 4097),
    "standard": (1, 2, 7, 8, 15, 16, 17, 31, 33, 63, 65, 255, 256, 257, 1025, 4097, 65_537),
    "deep": (1, 2, 7, 8, 15, 16, 17, 31, 33, 63, 65, 255, 256, 257, 1025, 4097, 65_537, 2**21 + 1),
}
# Past what a counter in bfloat16, and then one in float16, can hold.
LONG_RUN = {"quick": 260, "standard": 300, "deep": 2100}
# Multi-tensor kernels take their tensors a few hundred at a time.
_MANY = {"quick": 20, "standard": 120, "deep": 700}
_MANY_ROWS = 3000


def optimizer_plan(profile: Profile, effort: str) -> Iterator[Story]:
    for position, options in enumerate(profile.options):
        is_thorough = not position or effort == "deep"
        stories = [
            *itertools.islice(_values(profile), 0, None, 1 if is_thorough else 3),
            *_sizes(profile, effort if is_thorough else "quick"),
            *_gaps(profile),
            *_changes(profile),
            *_layouts(profile, is_thorough and effort != "quick"),
            *_sparse(profile),
        ]
        if is_thorough:
            long_run = (Event(times=LONG_RUN[effort]), RESUME, Event(times=2))
            stories.append(profile.story(profile.member(0)).then(*long_run))
        shared = stories[position % 3 :: 3] if position and effort == "quick" else stories
        yield from (replace(story, options=options) for story in shared)


def other_hyper(profile: Profile, shift: int) -> Mapping[str, Any]:
    """Each hyper-parameter at another of its values."""
    options = profile.model.hyper
    return {
        name: options[name][(options[name].index(v) + shift) % len(options[name])]
        for name, v in profile.hyper.items()
    }


def _values(profile: Profile) -> Iterator[Story]:
    plain = profile.story(*(profile.member(i, values=values) for i, values in enumerate(PARAMETER_VALUES)))
    yield plain.then(Event(times=3))
    pair = replace(plain, members=plain.members[:2])
    for name, usual in profile.hyper.items():
        for value in profile.model.hyper[name]:
            if value != usual:
                yield replace(pair, hypers=({**profile.hyper, name: value},)).then(Event(times=3))
    for values in GRADIENT_VALUES[1:]:
        unusual = Event(gradients={"p0": values, "p1": values})
        yield pair.then(unusual, STEP, unusual, STEP)
    # A small ε shows only beside a smaller gradient, which decay would drown.
    for name, options in profile.model.hyper.items():
        for value in options if name in profile.hyper and name not in profile.model.neutral else ():
            hyper = {**profile.model.neutralised(profile.hyper), name: value}
            yield replace(pair, hypers=(hyper,)).then(*(Event(gradients={"p1": tiny}) for tiny in _TINY))
    yield pair.then(STEP, Event(overflows={"p0": "NaN in the middle"}), STEP)


def _sizes(profile: Profile, effort: str) -> Iterator[Story]:
    def of_shapes(*shapes: tuple[int, ...]) -> Story:
        members = (profile.member(i, shape=shape) for i, shape in enumerate(shapes))
        return profile.story(*members).then(Event(times=2))

    usual = profile.shapes[0]
    yield of_shapes(*((length,) for length in _LENGTHS[effort]))
    yield of_shapes((), (3, 1, 2), (2, 3, 3, 3), (3, 1030))
    yield from (of_shapes((0,), usual), of_shapes(usual, (3, 0), usual), of_shapes(usual, (0, 3)))
    yield of_shapes(*[(3,)] * _MANY[effort])
    if profile.companion:
        for position in range(2):
            members = (
                profile.member(i, dtype=profile.companion if i == position else profile.dtype)
                for i in range(3)
            )
            yield profile.story(*members).then(Event(times=3), RESUME, STEP)


def _gaps(profile: Profile) -> Iterator[Story]:
    three = profile.story(*map(profile.member, range(3)))
    for absent in (["p0"], ["p1"], ["p2"], ["p0", "p1", "p2"]):
        gap = Event(gradients=dict.fromkeys(absent))
        yield three.then(STEP, replace(gap, times=3), Event(times=2))
        yield three.then(gap, STEP, STEP)


def _changes(profile: Profile) -> Iterator[Story]:
    pair = profile.story(profile.member(0), profile.member(1, values="values around ±1e-3"))
    members = (profile.member(0), profile.member(1, group=1), profile.member(2, group=2))
    grouped = profile.story(
        *members, hypers=(profile.hyper, other_hyper(profile, 1), other_hyper(profile, 2))
    )
    yield grouped.then(Event(times=3))
    yield replace(grouped, hypers=grouped.hypers[::-1]).then(Event(times=3))
    for story in (pair, grouped):
        for factor in RATE_FACTORS:
            change, back = Event(calls.SET_RATE, factor=factor), Event(calls.SET_RATE)
            yield story.then(STEP, change, Event(times=2), back, STEP)
        yield story.then(Event(times=2), RESUME, STEP, RESUME, Event(times=2))
        yield story.then(Event(calls.SET_RATE, factor=0.5), STEP, RESUME, STEP)
    yield pair.then(RESUME, Event(times=2))
    for absent in ("p0", "p1"):
        yield pair.then(Event(times=3, gradients={absent: None}), RESUME, STEP, RESUME, STEP)
    yield pair.then(Event(calls.OVERWRITE), STEP, Event(calls.OVERWRITE), STEP)


def _layouts(profile: Profile, is_thorough: bool) -> Iterator[Story]:
    for layout in layouts_for(4, writable=True)[1:]:
        both = {"layout": layout, "gradient_layout": layout}
        for traits in (
            (both, *({name: layout} for name in both)) if is_thorough else (both, {"layout": layout})
        ):
            members = (profile.member(0), profile.member(1, shape=(2, 3, 4, 5), **traits))
            yield profile.story(*members).then(Event(times=2), RESUME, STEP)


def _sparse(profile: Profile) -> Iterator[Story]:
    if not profile.takes_sparse:
        return
    table = profile.member(0, shape=(7, 3), is_sparse=True, values="values around ±1e-3")
    without_decay = profile.model.neutralised(profile.hyper)
    story = profile.story(table, profile.member(1), hypers=(without_decay,))
    yield story.then(Event(rows=1, times=3))
    yield story.then(
        Event(times=3), Event(rows=0), Event(gradients={"p0": "all zeros"}), RESUME, Event(times=2)
    )
    yield replace(story, members=(table,)).then(Event(rows=_MANY_ROWS, gradients={"p0": "values in [0, 1)"}))
    if profile.is_place:
        for shape in ((7,), (7, 3), (7, 0)):
            for layout in layouts_for(len(shape), writable=True):
                unusual = replace(table, shape=shape, layout=layout, gradient_layout=layout)
                # One row needs no merging, and so may take another path.
                yield replace(story, members=(unusual,)).then(STEP, Event(rows=1))
    if without_decay != profile.hyper:
        yield replace(story, hypers=(profile.hyper,)).then(Event(times=2))
