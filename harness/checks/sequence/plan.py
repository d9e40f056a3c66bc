"""The sequences that always run, so that known kinds of fault never depend on luck.

Each tries one thing, and the plainest come first: a fault is told from another by what its sequence needs.
"""

import itertools
import math
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

from ...core.catalogue import scaler_model
from ...inputs.layouts import layouts_for
from ...places import calls
from .case import CallSequence, Event
from .lists import optimizer_lists, scaler_lists
from .profile import Profile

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
_SHORT_RUN = 24  # under a place's further options
_MANY_ROWS = 3000
_LARGE = (1025, 1024)  # past 2²⁰ elements
OVERFLOWS = ("inf first", "NaN last", "-inf in the middle")
_BACKWARD, _UNSCALE, _CLAMP, _SCALER_STEP, _UPDATE = map(
    Event, (calls.BACKWARD, calls.UNSCALE, calls.CLAMP, calls.STEP, calls.UPDATE)
)
_OVERFLOW = Event(overflows={"p0": OVERFLOWS[0]})


def optimizer_plan(profile: Profile, effort: str) -> Iterator[CallSequence]:
    for position, options in enumerate(profile.options):
        is_thorough = not position or effort == "deep"
        sequences = [
            *itertools.islice(_values(profile), 0, None, 1 if is_thorough else 3),
            *_sizes(profile, effort if is_thorough else "quick"),
            *_gaps(profile),
            *_changes(profile),
            *_loops(profile),
            *_layouts(profile, is_thorough and effort != "quick"),
            *_sparse(profile),
        ]
        costly = list(optimizer_lists(profile, effort if is_thorough else "quick"))
        if is_thorough and effort != "quick":
            costly.append(_around_a_large_one(profile).then(Event(times=2)))
        share = slice(position % 3, None, 3) if position and effort == "quick" else slice(None)
        long_run = _long_run(profile, LONG_RUN[effort] if is_thorough else _SHORT_RUN)
        for sequence in (*sequences[share], long_run, *costly[share]):
            yield replace(sequence, options=options)


def _long_run(profile: Profile, steps: int) -> CallSequence:
    clear = tuple(verb for verb in profile.neutral_verbs if verb == calls.CLEAR)
    return profile.sequence(profile.parameter(0)).then(
        Event(times=steps, after_each=clear), RESUME, Event(times=2)
    )


def _around_a_large_one(profile: Profile) -> CallSequence:
    return profile.sequence(profile.parameter(0), profile.parameter(1, shape=_LARGE), profile.parameter(2))


def other_hyper(profile: Profile, shift: int) -> Mapping[str, Any]:
    """Each hyper-parameter at another of its values."""
    options = profile.model.hyper
    return {
        name: options[name][(options[name].index(v) + shift) % len(options[name])]
        for name, v in profile.hyper.items()
    }


def _values(profile: Profile) -> Iterator[CallSequence]:
    plain = profile.sequence(
        *(profile.parameter(i, values=values) for i, values in enumerate(PARAMETER_VALUES))
    )
    yield plain.then(Event(times=3))
    pair = replace(plain, parameters=plain.parameters[:2])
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


def _sizes(profile: Profile, effort: str) -> Iterator[CallSequence]:
    def of_shapes(*shapes: tuple[int, ...]) -> CallSequence:
        parameters = (profile.parameter(i, shape=shape) for i, shape in enumerate(shapes))
        return profile.sequence(*parameters).then(Event(times=2))

    usual = profile.shapes[0]
    yield of_shapes(*((length,) for length in _LENGTHS[effort]))
    yield of_shapes((), (3, 1, 2), (2, 3, 3, 3), (3, 1030))
    yield from (of_shapes((0,), usual), of_shapes(usual, (3, 0), usual), of_shapes(usual, (0, 3)))
    if profile.companion:
        for position in range(2):
            parameters = (
                profile.parameter(i, dtype=profile.companion if i == position else profile.dtype)
                for i in range(3)
            )
            yield profile.sequence(*parameters).then(Event(times=3), RESUME, STEP)


def _gaps(profile: Profile) -> Iterator[CallSequence]:
    three = profile.sequence(*map(profile.parameter, range(3)))
    for absent in (["p0"], ["p1"], ["p2"], ["p0", "p1", "p2"]):
        gap = Event(gradients=dict.fromkeys(absent))
        yield three.then(STEP, replace(gap, times=3), Event(times=2))
        yield three.then(gap, STEP, STEP)


def _changes(profile: Profile) -> Iterator[CallSequence]:
    pair = profile.sequence(profile.parameter(0), profile.parameter(1, values="values around ±1e-3"))
    parameters = (profile.parameter(0), profile.parameter(1, group=1), profile.parameter(2, group=2))
    grouped = profile.sequence(
        *parameters, hypers=(profile.hyper, other_hyper(profile, 1), other_hyper(profile, 2))
    )
    yield grouped.then(Event(times=3))
    yield replace(grouped, hypers=grouped.hypers[::-1]).then(Event(times=3))
    for sequence in (pair, grouped):
        for factor in RATE_FACTORS:
            change, back = Event(calls.SET_RATE, factor=factor), Event(calls.SET_RATE)
            yield sequence.then(STEP, change, Event(times=2), back, STEP)
        yield sequence.then(Event(times=2), RESUME, STEP, RESUME, Event(times=2))
        yield sequence.then(Event(calls.SET_RATE, factor=0.5), STEP, RESUME, STEP)
    yield pair.then(RESUME, Event(times=2))
    for absent in ("p0", "p1"):
        yield pair.then(Event(times=3, gradients={absent: None}), RESUME, STEP, RESUME, STEP)
    yield pair.then(Event(calls.OVERWRITE), STEP, Event(calls.OVERWRITE), STEP)


def _loops(profile: Profile) -> Iterator[CallSequence]:
    """The other calls of a training loop. What they spoil out of sight shows in the next step."""
    parameters = (profile.parameter(0), profile.parameter(1, values=PARAMETER_VALUES[1], group=1))
    grouped = profile.sequence(*parameters, hypers=(profile.hyper, other_hyper(profile, 1)))
    halved, gap = Event(calls.SET_RATE, factor=0.5), Event(gradients={"p0": None})
    for verb in profile.neutral_verbs:
        call, looped = Event(verb), Event(times=2, after_each=(verb,))
        yield grouped.then(looped, halved, call, gap, call, STEP)
        if verb in (calls.CLEAR, calls.ZERO):
            # Before the first step, and with gradients that are accumulated, or thrown away.
            yield grouped.then(call, looped, _BACKWARD, STEP, _BACKWARD, call, STEP, RESUME, call, STEP)
        elif verb != calls.ADD_GROUP:
            yield grouped.then(call, STEP, _BACKWARD, call, _SCALER_STEP, RESUME, call, STEP)
    if profile.takes_closure:
        closure = Event(with_closure=True)
        yield grouped.then(closure, STEP, replace(gap, with_closure=True), closure)


def _layouts(profile: Profile, is_thorough: bool) -> Iterator[CallSequence]:
    for layout in layouts_for(2 if profile.model.takes_matrices else 4, writable=True)[1:]:
        both = {"layout": layout, "gradient_layout": layout}
        for traits in (
            (both, *({name: layout} for name in both)) if is_thorough else (both, {"layout": layout})
        ):
            parameters = (profile.parameter(0), profile.parameter(1, shape=(2, 3, 4, 5), **traits))
            yield profile.sequence(*parameters).then(Event(times=2), RESUME, STEP)


def _sparse(profile: Profile) -> Iterator[CallSequence]:
    if not profile.takes_sparse:
        return
    table = profile.parameter(0, shape=(7, 3), is_sparse=True, values="values around ±1e-3")
    without_decay = profile.model.neutralised(profile.hyper)
    sequence = profile.sequence(table, profile.parameter(1), hypers=(without_decay,))
    yield sequence.then(Event(rows=1, times=3))
    yield sequence.then(
        Event(times=3), Event(rows=0), Event(gradients={"p0": "all zeros"}), RESUME, Event(times=2)
    )
    yield replace(sequence, parameters=(table,)).then(
        Event(rows=_MANY_ROWS, gradients={"p0": "values in [0, 1)"})
    )
    if profile.is_place:
        for shape in ((7,), (7, 3), (7, 0)):
            for layout in layouts_for(len(shape), writable=True):
                for of_the_table in dict.fromkeys((layout, table.layout)):
                    unusual = replace(table, shape=shape, layout=of_the_table, gradient_layout=layout)
                    # One row needs no merging, and so may take another path.
                    yield replace(sequence, parameters=(unusual,)).then(STEP, Event(rows=1))
    if without_decay != profile.hyper:
        yield replace(sequence, hypers=(profile.hyper,)).then(Event(times=2))


def scaler_settings(profile: Profile) -> dict[str, tuple[Any, ...]]:
    """The values to try for each setting."""
    settings = dict(scaler_model().settings)
    if not profile.conventions.scaler_counts_overflows:
        settings["decr_every_n_nan_or_inf"] = (1,)
    if profile.dtype != "float32":
        # Scalers differ in where they round an unscaled gradient. A power of two leaves nothing to round.
        for name in ("incr_ratio", "decr_ratio"):
            settings[name] = tuple(ratio for ratio in settings[name] if math.frexp(ratio)[0] == 0.5)
    return settings


def skipped_steps(profile: Profile) -> Iterator[CallSequence]:
    """What an optimizer owes to its framework's scaler."""
    for options in profile.options:
        sequence = replace(_plain(profile), options=options)
        yield sequence.then(Event(times=3))
        yield sequence.then(STEP, _OVERFLOW, Event(times=2))
        yield sequence.then(_OVERFLOW, Event(times=2))
        for backward in (_BACKWARD, replace(_OVERFLOW, verb=calls.BACKWARD)):
            yield sequence.then(STEP, backward, _UNSCALE, _CLAMP, _SCALER_STEP, _UPDATE, STEP)
        for reset in (verb for verb in profile.neutral_verbs if verb in (calls.CLEAR, calls.ZERO)):
            yield sequence.then(*(replace(e, after_each=(reset,)) for e in (STEP, _OVERFLOW, STEP, STEP)))


def scaler_plan(profile: Profile, effort: str) -> Iterator[CallSequence]:
    """What the scaler owes, whatever the optimizer."""
    plain = _plain(profile)
    yield from _dynamics(plain, scaler_settings(profile))
    yield _long_wait(plain, LONG_RUN[effort])
    yield from _overflows(profile, plain)
    yield from _orders(plain, 4 if effort == "quick" else 5)
    yield from _two_optimizers(profile, plain)
    yield from _scaler_loops(profile, plain)
    yield from (replace(sequence, scaler=plain.scaler) for sequence in scaler_lists(profile, effort))
    if effort != "quick":
        large = replace(_around_a_large_one(profile), scaler=plain.scaler)
        yield large.then(_BACKWARD, _UNSCALE, _UPDATE, Event(overflows={"p1": "NaN last"}))


def _scaler_loops(profile: Profile, plain: CallSequence) -> Iterator[CallSequence]:
    """The counts are out of sight, so each call comes at every point of a period of growth or of waiting."""
    patience = max(scaler_settings(profile)["decr_every_n_nan_or_inf"])
    settings = {**(plain.scaler or {}), "incr_every_n_steps": 3, "decr_every_n_nan_or_inf": patience}
    single, overflowing = (
        replace(plain, parameters=plain.parameters[:1]),
        replace(_OVERFLOW, verb=calls.BACKWARD),
    )
    for verb in profile.neutral_verbs:
        call, events = Event(verb), (Event(times=4), replace(_OVERFLOW, times=patience), Event(times=3))
        if verb in (calls.INSPECT, calls.RELOAD):
            yield replace(single, scaler=settings).then(
                call, *(replace(e, after_each=(verb,)) for e in events)
            )
            yield single.then(STEP, _BACKWARD, call, _SCALER_STEP, _UPDATE, STEP)
        elif verb in (calls.CLEAR, calls.ZERO):
            # The update must remember an overflow whose gradients are gone.
            yield single.then(overflowing, _SCALER_STEP, call, _UPDATE, STEP, STEP)
            yield single.then(overflowing, _UNSCALE, call, _UPDATE, STEP, STEP)
    # Gradients are accumulated over several scaled losses.
    yield single.then(*(replace(_BACKWARD, times=2), STEP) * 3)


def _plain(profile: Profile) -> CallSequence:
    settings = {name: values[0] for name, values in scaler_settings(profile).items()}
    return profile.sequence(profile.parameter(0), profile.parameter(1), scaler=settings)


def _dynamics(plain: CallSequence, settings: dict[str, tuple[Any, ...]]) -> Iterator[CallSequence]:
    single = replace(plain, parameters=plain.parameters[:1])
    # Small gradients stay finite under a large scale, which then grows until it cannot.
    good = Event(gradients={"p0": "values around ±1e-3"})
    flags = [(good, _OVERFLOW)[int(flag)] for flag in "0000000100101100111111100000"]
    for name, values in settings.items():
        for value in values[name != "init_loss_scaling" :]:
            sequence = replace(single, scaler={**(plain.scaler or {}), name: value})
            yield sequence.then(*flags)
            yield sequence.then(*itertools.chain.from_iterable((RESUME, event) for event in flags[4:17]))


def _long_wait(plain: CallSequence, period: int) -> CallSequence:
    settings = {**(plain.scaler or {}), "incr_every_n_steps": period}
    single = replace(plain, parameters=plain.parameters[:1], scaler=settings)
    return single.then(Event(times=period - 2), RESUME, Event(times=3))


def _overflows(profile: Profile, plain: CallSequence) -> Iterator[CallSequence]:
    parameters = (
        profile.parameter(0, shape=(0,)),
        profile.parameter(1),
        profile.parameter(2, shape=(4097,)),
        profile.parameter(3, group=1),
    )
    wide = replace(plain, parameters=parameters, hypers=(profile.hyper, other_hyper(profile, 1)))
    sequences = [(wide, parameter.name) for parameter in parameters[1:]]
    unusual: list[dict[str, Any]] = [{"shape": ()}, {"shape": (4, 5), "gradient_layout": "transposed"}]
    unusual += [{"shape": (7, 3), "is_sparse": True}] * profile.takes_sparse
    unusual += [{"dtype": profile.companion}] * bool(profile.companion)
    hyper = profile.model.neutralised(profile.hyper)
    for traits in unusual:
        sequence = replace(
            plain, parameters=(profile.parameter(0), profile.parameter(1, **traits)), hypers=(hyper,)
        )
        sequences += [(sequence, "p0"), (sequence, "p1")]
    for sequence, name in sequences:
        yield sequence.then(STEP, *(Event(overflows={name: special}) for special in OVERFLOWS), STEP)
    yield wide.then(
        Event(gradients={"p1": None}), Event(gradients={"p1": None}, overflows={"p3": OVERFLOWS[0]}), STEP
    )
    # Finite, though their sum or their squares are not.
    large = Event(gradients={"p2": "values near the type's limits"})
    yield replace(wide, scaler={**(plain.scaler or {}), "init_loss_scaling": 1.0}).then(large)


def _orders(plain: CallSequence, longest: int) -> Iterator[CallSequence]:
    """Every order of the three calls, up to a length, after a clean and after an overflowing backward."""
    single = replace(plain, parameters=plain.parameters[:1])
    for backward in (_BACKWARD, replace(_OVERFLOW, verb=calls.BACKWARD)):
        for length in range(longest - 1):
            for order in itertools.product((_UNSCALE, _SCALER_STEP), repeat=length):
                yield single.then(backward, *order, _UPDATE, STEP, _UPDATE, STEP)


def _two_optimizers(profile: Profile, plain: CallSequence) -> Iterator[CallSequence]:
    parameters = (profile.parameter(0), profile.parameter(1, group=1))
    split = replace(
        plain, parameters=parameters, hypers=(profile.hyper, other_hyper(profile, 1)), is_split=True
    )
    unscale, step = ([replace(event, optimizer=i) for i in range(2)] for event in (_UNSCALE, _SCALER_STEP))
    for names in ((), ("p0",), ("p1",), ("p0", "p1")):
        event = Event(overflows=dict.fromkeys(names, OVERFLOWS[0]))
        backward = replace(event, verb=calls.BACKWARD)
        yield split.then(event, STEP, STEP)
        for order in ([*unscale, *step], [unscale[0], *step[::-1]], [unscale[1], step[0]]):
            yield split.then(backward, *order, _UPDATE, STEP, STEP)
