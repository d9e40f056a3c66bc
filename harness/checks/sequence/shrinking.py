"""Around a failing sequence: shorter ones, and what is unusual in it."""

import math
from collections.abc import Iterator
from dataclasses import replace
from itertools import chain
from typing import Any

from ...known.facts import MEASURES
from ...places import calls
from .case import CONTIGUOUS, PLAIN_ROWS, PLAIN_VALUES, TRAIN, CallSequence, Event, Parameter
from .profile import Profile

_SMALL_SHAPES = ((1,), (2,), (4,), (2, 2), (2, 3), (16,), (17,), (32,), (2, 2, 2), (257,), (1025,))
_FEW = 8
_FACTS_BY_NEED = {
    "many parameters": ("params",),
    **dict.fromkeys(calls.NEUTRAL_VERBS, ("call",)),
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


def needs(sequence: CallSequence) -> frozenset[str]:
    """What is unusual in a sequence. Once it is shrunk, that is what its fault needs."""
    parameters, events = sequence.parameters, sequence.events
    names = {parameter.name for parameter in parameters}
    patterns = [values for event in events for name, values in event.gradients.items() if name in names]
    traits = {
        "a layout": any(
            {parameter.layout, parameter.gradient_layout} != {CONTIGUOUS} for parameter in parameters
        ),
        "an empty tensor": any(0 in parameter.shape for parameter in parameters),
        "another dtype": any(parameter.dtype != sequence.dtype for parameter in parameters),
        "a sparse gradient": any(parameter.is_sparse for parameter in parameters),
        "a missing gradient": None in patterns,
        "unusual gradients": any(patterns),
        "an overflow": any(event.overflows for event in events),
        "a long run": any(event.times > 100 for event in events),
        "groups": len(sequence.groups) > 1,
        "options": bool(sequence.options),
        "a scaler": bool(sequence.scaler),
        "a closure": any(event.with_closure for event in events),
        "many parameters": len(parameters) > _FEW,
    }
    verbs = {verb for event in events for verb in (event.verb, *event.after_each)}
    verbs -= {TRAIN, calls.BACKWARD, calls.STEP, calls.UPDATE}
    return frozenset({trait for trait, is_there in traits.items() if is_there} | verbs)


def trigger_facts(smallest: CallSequence) -> Iterator[str]:
    for need in needs(smallest):
        yield from _FACTS_BY_NEED.get(need, ())
    if any(parameter.shape != (1,) for parameter in smallest.parameters):
        yield from ("param.size", "param.ndim")
    if any(parameter.values != PLAIN_VALUES for parameter in smallest.parameters):
        yield from (f"param.{measure}" for measure in MEASURES)
    for hyper in smallest.hypers:
        plain = {name: values[0] for name, values in smallest.model.hyper.items()} | {
            **smallest.model.neutral
        }
        yield from (name for name, value in hyper.items() if value != plain[name])


def simpler(sequence: CallSequence, profile: Profile) -> Iterator[CallSequence]:
    fewer_parameters = (replace(sequence, parameters=part) for part in _parts(sequence.parameters))
    fewer_events = (replace(sequence, events=part) for part in _parts(sequence.events))
    # A fault that needs a long list would use up the budget before any event was taken out.
    is_long = len(sequence.parameters) > _FEW
    yield from chain(fewer_events, fewer_parameters) if is_long else chain(fewer_parameters, fewer_events)
    if sequence.scaler and all(event.verb != calls.STEP for event in sequence.events):
        yield replace(sequence, scaler=None, is_split=False)
    if sequence.is_split:
        yield replace(
            sequence, is_split=False, events=tuple(replace(e, optimizer=0) for e in sequence.events)
        )
    if sequence.options:
        yield from (
            replace(sequence, options=options)
            for options in profile.options
            if len(options) < len(sequence.options)
        )
    if len(sequence.groups) > 1:
        for group in sequence.groups:
            yield replace(
                sequence,
                parameters=tuple(replace(parameter, group=group) for parameter in sequence.parameters),
            )
    for i, event in enumerate(sequence.events):
        yield from (replace(sequence, events=_with(sequence.events, i, new)) for new in _simpler_event(event))
    for i, parameter in enumerate(sequence.parameters):
        yield from (
            replace(sequence, parameters=_with(sequence.parameters, i, new))
            for new in _simpler_parameter(parameter, profile)
        )
    for group in sequence.groups:
        for name, value in sequence.hypers[group].items():
            if value != (plain := profile.model.neutral.get(name, profile.hyper[name])):
                yield replace(
                    sequence, hypers=_with(sequence.hypers, group, {**sequence.hypers[group], name: plain})
                )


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
    for verb in event.after_each:
        yield replace(event, after_each=tuple(other for other in event.after_each if other != verb))
    if event.with_closure:
        yield replace(event, with_closure=False)
    for name in event.gradients:
        yield replace(event, gradients={other: v for other, v in event.gradients.items() if other != name})
    for name in event.overflows:
        yield replace(event, overflows={other: v for other, v in event.overflows.items() if other != name})
    yield from (replace(event, rows=rows) for rows in (1, 2, PLAIN_ROWS, 300) if rows < event.rows)


def _simpler_parameter(parameter: Parameter, profile: Profile) -> Iterator[Parameter]:
    plain = {
        "layout": CONTIGUOUS,
        "gradient_layout": CONTIGUOUS,
        "values": PLAIN_VALUES,
        "dtype": profile.dtype,
        "is_sparse": profile.model.is_sparse,
    }
    if parameter.layout != CONTIGUOUS != parameter.gradient_layout:
        yield replace(parameter, layout=CONTIGUOUS, gradient_layout=CONTIGUOUS)
    for name, value in plain.items():
        if getattr(parameter, name) != value:
            changes: dict[str, Any] = {name: value}
            yield replace(parameter, **changes)
    size = math.prod(parameter.shape)
    yield from (
        replace(parameter, shape=s) for s in _SMALL_SHAPES if math.prod(s) < size or (not size and s == (1,))
    )
