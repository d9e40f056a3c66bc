"""The Hypothesis state machines that draw call sequences, event by event."""

import random
from collections.abc import Sequence
from contextvars import ContextVar
from dataclasses import replace
from typing import Any, NoReturn, TypeVar

import hypothesis
from hypothesis import stateful
from hypothesis import strategies as st
from hypothesis.internal.conjecture.providers import AVAILABLE_PROVIDERS, PrimitiveProvider
from hypothesis.stateful import initialize, rule

from ...inputs.layouts import layouts_for
from ...places import calls
from .case import TRAIN, CallSequence, Event, Parameter
from .plan import GRADIENT_VALUES, OVERFLOWS, PARAMETER_VALUES, RATE_FACTORS, scaler_settings
from .profile import Profile

T = TypeVar("T")

_BACKEND = "opproof"
_source: ContextVar[random.Random] = ContextVar("source")
_SHAPES = ((3,), (37,), (64,), (129,), (1000,), (5, 3), (16, 33), (2, 3, 4, 5), (), (1,), (0,), (4, 0))


class OptimizerMachine(stateful.RuleBasedStateMachine):
    """It only draws. A sequence is run afterwards, and shrunk, just as a planned one is."""

    events = 12

    def __init__(self, profile: Profile, seed: int, drawn: list[CallSequence]) -> None:
        super().__init__()
        self._profile, self._seed, self._all = profile, seed, drawn

    @initialize(data=st.data())
    def build(self, data: st.DataObject) -> None:
        self._data = data
        self._drawn = self._sequence()
        self._all.append(self._drawn)

    @rule(times=st.sampled_from((1, 1, 2, 5)))
    def train(self, times: int) -> None:
        with_closure = (
            self._profile.takes_closure and not self._drawn.scaler and self._rarely((False, True), 2)
        )
        after_each = tuple(filter(None, [self._one((None, *self._neutral_verbs()))]))
        self._add(
            replace(
                self._backward(), verb=TRAIN, times=times, with_closure=with_closure, after_each=after_each
            )
        )

    @rule()
    def call_neutrally(self) -> None:
        if verbs := self._neutral_verbs():
            self._add(Event(self._one(verbs), optimizer=self._one(self._drawn.optimizers)))

    @rule()
    def train_plainly(self) -> None:
        self._add(Event())

    @rule(factor=st.sampled_from((*RATE_FACTORS, 1.0)))
    def set_rate(self, factor: float) -> None:
        self._add(Event(calls.SET_RATE, factor=factor), Event())

    @rule(verb=st.sampled_from((calls.RESUME, calls.RESUME, calls.OVERWRITE)))
    def interrupt(self, verb: str) -> None:
        self._add(Event(verb), Event())

    def _neutral_verbs(self) -> list[str]:
        """A further group would rule out every later resume, and a run of halvings would leave no decay."""
        return [verb for verb in self._profile.neutral_verbs if verb not in (calls.ADD_GROUP, calls.HALVE)]

    def _add(self, *events: Event) -> None:
        self._all[-1] = replace(self._all[-1], events=(*self._all[-1].events, *events))

    def _one(self, options: Sequence[T]) -> T:
        return options[self._data.draw(st.sampled_from(range(len(options))))]

    def _rarely(self, options: Sequence[T], once_in: int) -> T:
        """Mostly the first option."""
        return self._one(options) if not self._one(range(once_in)) else options[0]

    def _sequence(self) -> CallSequence:
        profile, groups = self._profile, self._rarely((1, 2, 3), 2)
        options = {name: (plain, *profile.model.hyper[name]) for name, plain in profile.hyper.items()}
        parameters = [self._parameter(position, groups) for position in range(self._one((1, 2, 3, 4)))]
        hypers = [{name: self._one(values) for name, values in options.items()} for _ in range(groups)]
        # With weight decay, a sparse gradient is mostly refused, which would end the sequence.
        for group in {parameter.group for parameter in parameters if parameter.is_sparse}:
            hypers[group] = profile.model.neutralised(hypers[group])
        return profile.sequence(
            *parameters,
            hypers=tuple(hypers),
            options=self._one(profile.options),
            seed=self._seed + self._one(range(1000)),
        )

    def _parameter(self, position: int, groups: int) -> Parameter:
        profile, shape = self._profile, self._one((*self._profile.shapes, *_SHAPES))
        layouts = layouts_for(2 if profile.model.takes_matrices else len(shape), writable=True)
        layout = self._rarely(layouts, 2)
        is_plain_table = layout == layouts[0] and 0 not in shape
        may_be_sparse = profile.takes_sparse and shape and (profile.is_place or is_plain_table)
        is_sparse = bool(may_be_sparse) and self._rarely((False, True), 4)
        parameter = profile.parameter(
            position,
            shape=shape,
            dtype=self._rarely((profile.dtype, profile.companion or profile.dtype), 2),
            values=self._rarely(PARAMETER_VALUES, 2),
            layout=layout,
            gradient_layout=self._rarely((layout, *layouts), 2),
            is_sparse=profile.model.is_sparse or is_sparse,
            group=self._one(range(groups)),
        )
        if parameter.is_sparse and not self._tests_sparse_steps():
            return replace(parameter, layout=layouts[0], gradient_layout=layouts[0])
        return parameter

    def _tests_sparse_steps(self) -> bool:
        """A user's dense optimizer may take them by accident, and is not to blame for its framework's."""
        return self._profile.is_place or self._profile.model.is_sparse

    def _backward(self) -> Event:
        options = (GRADIENT_VALUES[0], None, None, None, *GRADIENT_VALUES[1:])
        drawn = {parameter.name: self._rarely(options, 2) for parameter in self._drawn.parameters}
        gradients = {name: values for name, values in drawn.items() if values != options[0]}
        return Event(calls.BACKWARD, gradients=gradients, rows=self._rarely((6, 0, 1, 40), 2))


class ScalerMachine(OptimizerMachine):
    """Its calls come in any order. Those that the model cannot judge at that point are not made."""

    events = 25

    @rule()
    def backward(self) -> None:
        self._add(self._backward())

    @rule(verbs=st.sampled_from(((calls.STEP,), (calls.UNSCALE,), (calls.UNSCALE, calls.CLAMP, calls.STEP))))
    def unscale_or_step(self, verbs: tuple[str, ...]) -> None:
        optimizer = self._one(self._drawn.optimizers)
        self._add(*(Event(verb, optimizer=optimizer) for verb in verbs))

    @rule()
    def update(self) -> None:
        self._add(Event(calls.UPDATE))

    def _sequence(self) -> CallSequence:
        settings = scaler_settings(self._profile)
        scaler = {name: self._one(values) for name, values in settings.items()}
        return replace(super()._sequence(), scaler=scaler, is_split=self._one((False, True)))

    def _tests_sparse_steps(self) -> bool:
        """A user's scaler does not make them."""
        return self._profile.is_place

    def _backward(self) -> Event:
        overflows = {self._one(self._drawn.parameters).name: self._one(OVERFLOWS)}
        return replace(super()._backward(), overflows=self._one(({}, overflows)))


def drawn_sequences(
    machine: type[OptimizerMachine], profile: Profile, count: int, seed: int
) -> list[CallSequence]:
    """The same seed gives the same sequences."""
    drawn: list[CallSequence] = []
    settings = hypothesis.settings(
        max_examples=count,
        stateful_step_count=machine.events,
        phases=[hypothesis.Phase.generate],
        database=None,
        deadline=None,
        derandomize=False,
        backend=_BACKEND,
        verbosity=hypothesis.Verbosity.quiet,
        suppress_health_check=list(hypothesis.HealthCheck),
    )
    factory: Any = hypothesis.seed(seed)(lambda: machine(profile, seed, drawn))
    token = _source.set(random.Random(seed))
    try:
        stateful.run_state_machine_as_test(factory, settings=settings)
    finally:
        _source.reset(token)
    return drawn


class SeededProvider(PrimitiveProvider):
    """Draws that depend on a seed alone.

    Hypothesis's own source mixes in the constants of whatever modules are imported. A machine cannot avoid
    that by its choice of strategies, since Hypothesis itself draws which rules are enabled.
    """

    def draw_boolean(self, p: float = 0.5) -> bool:
        return _source.get().random() < p

    def draw_integer(self, min_value: int | None = None, max_value: int | None = None, **hints: Any) -> int:
        assert min_value is not None and max_value is not None
        return _source.get().randint(min_value, max_value)

    def _unused(self, *arguments: Any, **keywords: Any) -> NoReturn:
        raise NotImplementedError("the machines draw only from lists")

    draw_float = draw_string = draw_bytes = _unused


AVAILABLE_PROVIDERS[_BACKEND] = f"{__name__}.{SeededProvider.__name__}"
