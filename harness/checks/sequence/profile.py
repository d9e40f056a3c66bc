"""Getting to know an optimizer: what it accepts, and under which keys it keeps its state."""

import itertools
import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from ...core.catalogue import MASTER, PARAM, OptimizerModel
from ...core.errors import UsageError
from ...core.formats import FORMATS, Array, Shape, cast, is_half
from ...core.seam import Buffer
from ...places import calls
from ...places.calls import Held, Observation
from ...places.training import Training
from ..call.scope import Where
from .case import NEUTRAL_CALLS, CallSequence, Event, Parameter
from .parameter import Step, scheduled
from .subject import OptimizerSubject

_SHAPES: tuple[Shape, ...] = ((37,), (5, 3), (64,), (8, 16), (2, 4, 4, 8), (256,), (64, 64))
# The second gradient is small, so that a running maximum parts from the moment that it follows.
_PROBE = (Event(), Event(gradients={"p0": "values around ±1e-3"}))
_PROBE_HYPER = {"beta1": 0.75, "beta2": 0.5, "momentum": 0.5, "epsilon": 1e-3}
# Only for telling entries apart, and never for a verdict.
_MATCH = 0.05
_LARGEST_SQUARE = 64 * 64


@dataclass(frozen=True)
class Profile:
    """All that a search needs in order to write sequences for one optimizer and dtype."""

    model: OptimizerModel
    dtype: str
    hyper: Mapping[str, Any]  # the plain values of those that it accepts
    shapes: tuple[Shape, ...]  # ordinary ones that `where` allows
    options: tuple[Mapping[str, Any], ...]
    is_place: bool
    conventions: type[Training]
    companion: str | None = None  # another dtype to mix in
    keys: Mapping[str, str] = field(default_factory=dict)
    takes_sparse: bool = False
    takes_closure: bool = False
    neutral_verbs: tuple[str, ...] = ()  # those that it has
    notes: tuple[str, ...] = ()

    def parameter(self, position: int, **traits: Any) -> Parameter:
        plain = {"shape": self.shapes[position % len(self.shapes)], "dtype": self.dtype}
        parameter = Parameter(f"p{position}", **{**plain, "is_sparse": self.model.is_sparse, **traits})
        if self.model.takes_matrices:
            return replace(parameter, shape=_as_matrix(parameter.shape))
        return replace(parameter, shape=parameter.shape or (1,)) if parameter.is_sparse else parameter

    def sequence(self, *parameters: Parameter, **traits: Any) -> CallSequence:
        return CallSequence(self.model, self.dtype, parameters, **{"hypers": (self.hyper,), **traits})

    @property
    def unseen_slots(self) -> list[str]:
        unused = [slot for slot, name in self.model.slots_need.items() if not self.hyper.get(name)]
        return [slot for slot in self.model.slots if slot not in (*self.keys, *unused)]


def _as_matrix(shape: Shape) -> Shape:
    """A large one is thin, since a step's work grows with the square of the shorter side."""
    size = math.prod(shape)
    if len(shape) == 2 and size <= _LARGEST_SQUARE:
        return shape
    rows = min(math.isqrt(size // 2), 8) or 1
    return rows, -(-size // rows)


def allowed(sequence: CallSequence, where: Where | None) -> CallSequence:
    """Without the parameters that `where` refuses."""
    if where is None:
        return sequence
    halvings = sum(e.times * (e.verb, *e.after_each).count(calls.HALVE) for e in sequence.events)
    stages = [
        replace(sequence, hypers=tuple(scheduled(hyper, 1.0, count) for hyper in sequence.hypers))
        for count in range(1, halvings + 1)
    ]
    kept = (m for m in sequence.parameters if all(where(each.case_of(m)) for each in (sequence, *stages)))
    return replace(sequence, parameters=tuple(kept))


def plain_profile(
    subject: OptimizerSubject, model: OptimizerModel, dtype: str, where: Where | None
) -> Profile | None:
    """Centred on a sequence that `where` allows, if there is one."""
    declared = (*subject.conventions.options, *(subject.conventions.half_options if is_half(dtype) else ()))
    options = declared if subject.is_place else ({},)
    for values in itertools.product(*model.hyper.values()):
        profile = Profile(
            model,
            dtype,
            dict(zip(model.hyper, values, strict=True)),
            _SHAPES,
            options,
            subject.is_place,
            subject.conventions,
        )
        kept = allowed(profile.sequence(*map(profile.parameter, range(len(_SHAPES)))), where).parameters
        if kept:
            return replace(profile, shapes=tuple(parameter.shape for parameter in kept[:2]))
    return None


def probe_sequence(profile: Profile, where: Where | None) -> CallSequence:
    """Two steps, under hyper-parameters that leave no two pieces of state alike."""
    model, sequence = profile.model, profile.sequence(profile.parameter(0)).then(*_PROBE)
    # Another rule may use these names for anything, so a value is replaced only by one of its kind.
    others = {name: v for name, v in _PROBE_HYPER.items() if _is_fraction(profile.hyper.get(name))}
    hyper = model.neutralised({**profile.hyper, **others})
    hyper |= {name: profile.hyper[name] for name in model.slots_need.values() if name in hyper}
    telling = replace(sequence, hypers=(hyper,))
    return telling if allowed(telling, where).parameters else sequence


def _is_fraction(value: object) -> bool:
    return isinstance(value, float) and 0 <= value < 1


def probed(subject: OptimizerSubject, profile: Profile, where: Where | None) -> Profile:
    """Whatever goes wrong in a probe is left for the search to report."""
    profile = _with_accepted_hyper(subject, profile)
    sequence = probe_sequence(profile, where)
    keys: dict[str, str] = {}
    for options in profile.options:
        keys |= _inferred_keys(subject, replace(sequence, options=options))
    profile = replace(profile, keys=keys)
    if profile.unseen_slots and profile.companion:
        # A fault of this dtype may be what hides a slot.
        other = replace(profile, dtype=profile.companion)
        profile = replace(profile, keys=_inferred_keys(subject, probe_sequence(other, where)) | keys)
    profile = _with_optional_calls(subject, profile, sequence)
    if profile.model.is_sparse or profile.model.takes_matrices:
        return replace(profile, takes_sparse=profile.model.is_sparse)
    seen = _observations(
        subject, replace(sequence, parameters=(replace(sequence.parameters[0], is_sparse=True),))
    )[-1]
    if seen.raised or not all(
        isinstance(seen.states[0].get(key, seen.params[0]), Buffer) for key in keys.values()
    ):
        reason = seen.raised.message.splitlines()[0] if seen.raised else "they make its state sparse"
        return replace(profile, notes=(*profile.notes, f"sparse gradients not checked: {reason}"))
    return replace(profile, takes_sparse=True)


def _with_optional_calls(subject: OptimizerSubject, profile: Profile, probe: CallSequence) -> Profile:
    """A call that it lacks is not tried. One that it has, and that raises, is."""
    plain, notes = replace(probe, events=probe.events[:1]), []

    def has(event: Event, method: str, what: str) -> bool:
        if getattr(subject.conventions, method) is getattr(Training, method):
            return False
        first, called, stepped = (seen.raised for seen in _observations(subject, plain.then(event, Event())))
        # Flat buffers are laid out once, so an optimizer may well refuse a later group, however it likes.
        raised = stepped if event.verb == calls.ADD_GROUP else called
        if first or not raised or raised.crashed:
            return not first
        is_absent = raised.cause in ("AttributeError", "TypeError") and not raised.origin
        if raised.unsupported or is_absent or event.verb == calls.ADD_GROUP:
            notes.append(f'"{what}" not checked: {raised.message.splitlines()[0]}')
            return False
        return True

    wanted = (verb for verb in NEUTRAL_CALLS if verb != calls.HALVE or _has_a_schedule(profile))
    verbs = tuple(verb for verb in wanted if has(Event(verb), verb, NEUTRAL_CALLS[verb]))
    takes_closure = has(Event(with_closure=True), "step_with_closure", "step with a closure")
    return replace(profile, neutral_verbs=verbs, takes_closure=takes_closure, notes=(*profile.notes, *notes))


def _has_a_schedule(profile: Profile) -> bool:
    """A momentum beside a count of steps is a β."""
    model, names = profile.model, [name for name in calls.SCHEDULED if name in profile.hyper]
    is_beta = "momentum" in names and "step" in model.step.attributes
    values = [value for name in names for value in model.hyper[name]]
    return bool(values) and all(type(value) in (int, float) for value in values) and not is_beta


def _with_accepted_hyper(subject: OptimizerSubject, profile: Profile) -> Profile:
    optional = list(profile.model.neutral)
    for count in range(len(optional) + 1):
        for absent in itertools.combinations(optional, count):
            reduced = replace(profile, hyper={k: v for k, v in profile.hyper.items() if k not in absent})
            raised = subject.drive(reduced.sequence(reduced.parameter(0)).start()).raised
            if not (raised and raised.cause == "TypeError"):
                return replace(
                    reduced, notes=tuple(f"{name} not checked: it is not accepted" for name in absent)
                )
    if raised and not subject.is_place and "argument" in raised.message:
        raise UsageError(
            f"make must take the parameters and then {subject.arrays}'s own keywords: {raised.message}"
        )
    return profile


def _observations(subject: OptimizerSubject, sequence: CallSequence) -> list[Observation]:
    """One after each event, as far as the first exception."""
    seen = subject.drive(start := sequence.start())
    after_each = []
    for event in sequence.events:
        for call in itertools.chain.from_iterable(sequence.calls(event)):
            # A parameter that has lost its shape or its dtype could not even be given its gradient.
            is_whole = list(map(_form, seen.params)) == list(map(_form, start.params))
            seen = subject.drive(call) if is_whole and not seen.raised else seen
        after_each.append(seen)
    return after_each


def _form(held: Held) -> object:
    return isinstance(held, Buffer) and (held.shape, held.dtype)


def _inferred_keys(subject: OptimizerSubject, sequence: CallSequence) -> dict[str, str]:
    model, given = sequence.model, dict(subject.keys)
    # A step without a gradient tells a count of this parameter's steps from any other count.
    first, second, _, third = _observations(subject, sequence.then(Event(gradients={"p0": None}), Event()))
    if second.raised:
        return given
    state, (_, expected, later) = second.states[0], _trajectory(sequence.then(Event()))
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
    unused = [slot for slot, name in model.slots_need.items() if not sequence.hypers[0].get(name)]
    candidates = {slot: holding(slot) for slot in model.slots if slot not in (*given, *unused)}
    for slot, found in candidates.items():
        # Beside a slot that nothing holds, a twin is likelier a fault: two slots in one tensor.
        if len(found) > 1 and all(candidates.values()):
            raise UsageError(
                f"{' and '.join(found)} could each be {slot}; say which with state={{{slot!r}: KEY}}"
            )
        keys |= dict.fromkeys([slot], found[0]) if found else {}
    # The first step too, or master weights that are lost at once would never be missed.
    masters = _masters(second) or [key for key in _masters(first) if key not in state]
    keys |= {MASTER: masters[0]} if masters else {}
    for counter in () if third.raised else model.counters:
        still = [key for key in holding(counter) if _matches(third.states[0].get(key), later[counter])]
        keys |= {counter: still[0]} if still else {}
    return keys | given


def _masters(seen: Observation) -> list[str]:
    """The keys of the entries that round to the first parameter, the widest first."""
    found = {
        key: FORMATS[held.dtype].unit_roundoff
        for key, held in seen.states[0].items()
        if isinstance(held, Buffer) and _rounds_to(held, seen.params[0])
    }
    return sorted(found, key=found.__getitem__)


def _trajectory(sequence: CallSequence) -> Iterator[dict[str, Array]]:
    """The first parameter and its state after each event, by the reference alone."""
    model, param = sequence.model, sequence.start().params[0].values().astype(np.float64)
    state = {PARAM: param, MASTER: param, **dict.fromkeys(model.slots, np.zeros_like(param))}
    for count, event in enumerate(sequence.events, 1):
        gradient = next(sequence.calls(event))[0].gradients[0]
        assert gradient
        step = Step(model, state, gradient, model.attrs(sequence.hypers[0], count), model.counters)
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
