"""The Hypothesis state machines: they draw a story event by event, while it runs on the live objects."""

import random
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, TypeVar

import hypothesis
from hypothesis import stateful
from hypothesis import strategies as st
from hypothesis.stateful import initialize, rule

from ..inputs.layouts import layouts_for
from ..places import calls
from . import provider
from .performance import Performance, Stage
from .plan import GRADIENT_VALUES, PARAMETER_VALUES, RATE_FACTORS
from .scaler_plan import OVERFLOWS, scaler_settings
from .story import TRAIN, Event, Member, Story

T = TypeVar("T")
_SHAPES = ((3,), (37,), (64,), (129,), (1000,), (5, 3), (16, 33), (2, 3, 4, 5), (), (1,), (0,), (4, 0))


class OptimizerMachine(stateful.RuleBasedStateMachine):
    """A fault does not raise: it ends the story, which is then shrunk just as a planned one is."""

    events = 12

    def __init__(self, stage: Stage, seed: int, finished: Callable[[Performance], None]) -> None:
        super().__init__()
        self._stage, self._seed, self._finished = stage, seed, finished
        self._performance: Performance | None = None

    @initialize(data=st.data())
    def build(self, data: st.DataObject) -> None:
        self._data = data
        self._drawn = self._story()
        self._performance = self._stage.begin(self._drawn)

    @rule(times=st.sampled_from((1, 1, 2, 5)))
    def train(self, times: int) -> None:
        self._play(replace(self._backward(), verb=TRAIN, times=times))

    @rule()
    def train_plainly(self) -> None:
        self._play(Event())

    @rule(factor=st.sampled_from((*RATE_FACTORS, 1.0)))
    def set_rate(self, factor: float) -> None:
        self._play(Event(calls.SET_RATE, factor=factor), Event())

    @rule(verb=st.sampled_from((calls.RESUME, calls.RESUME, calls.OVERWRITE)))
    def interrupt(self, verb: str) -> None:
        self._play(Event(verb), Event())

    def teardown(self) -> None:
        if self._performance:
            self._finished(self._performance)

    def _play(self, *events: Event) -> None:
        if self._performance:
            self._performance.play(*events)

    def _one(self, options: Sequence[T]) -> T:
        return options[self._data.draw(st.sampled_from(range(len(options))))]

    def _rarely(self, options: Sequence[T], once_in: int) -> T:
        """Mostly the first option."""
        return self._one(options) if not self._one(range(once_in)) else options[0]

    def _story(self) -> Story:
        profile, groups = self._stage.profile, self._rarely((1, 2, 3), 2)
        options = {name: (plain, *profile.model.hyper[name]) for name, plain in profile.hyper.items()}
        members = [self._member(position, groups) for position in range(self._one((1, 2, 3, 4)))]
        hypers = [{name: self._one(values) for name, values in options.items()} for _ in range(groups)]
        # With weight decay, a sparse gradient is mostly refused, which would end the story.
        for group in {member.group for member in members if member.is_sparse}:
            hypers[group] = profile.model.neutralised(hypers[group])
        return profile.story(
            *members,
            hypers=tuple(hypers),
            options=self._one(profile.options),
            seed=self._seed + self._one(range(1000)),
        )

    def _member(self, position: int, groups: int) -> Member:
        profile, shape = self._stage.profile, self._one((*self._stage.profile.shapes, *_SHAPES))
        layouts = layouts_for(len(shape), writable=True)
        layout = self._rarely(layouts, 2)
        # A user's dense optimizer may take sparse gradients by accident, so it gets them on plain tables.
        is_plain_table = layout == layouts[0] and 0 not in shape
        may_be_sparse = profile.takes_sparse and shape and (profile.is_place or is_plain_table)
        is_sparse = bool(may_be_sparse) and self._rarely((False, True), 4)
        return profile.member(
            position,
            shape=shape,
            dtype=self._rarely((profile.dtype, profile.companion or profile.dtype), 2),
            values=self._rarely(PARAMETER_VALUES, 2),
            layout=layout,
            gradient_layout=self._rarely((layout, *layouts), 2),
            is_sparse=profile.model.is_sparse or is_sparse,
            group=self._one(range(groups)),
        )

    def _backward(self) -> Event:
        options = (GRADIENT_VALUES[0], None, None, None, *GRADIENT_VALUES[1:])
        drawn = {member.name: self._rarely(options, 2) for member in self._drawn.members}
        gradients = {name: values for name, values in drawn.items() if values != options[0]}
        return Event(calls.BACKWARD, gradients=gradients, rows=self._rarely((6, 0, 1, 40), 2))


class ScalerMachine(OptimizerMachine):
    """Its calls come in any order. Those that the model cannot judge at that point are not made."""

    events = 25

    @rule()
    def backward(self) -> None:
        self._play(self._backward())

    @rule(verbs=st.sampled_from(((calls.STEP,), (calls.UNSCALE,), (calls.UNSCALE, calls.CLAMP, calls.STEP))))
    def unscale_or_step(self, verbs: tuple[str, ...]) -> None:
        optimizer = self._one(self._drawn.optimizers)
        self._play(*(Event(verb, optimizer=optimizer) for verb in verbs))

    @rule()
    def update(self) -> None:
        self._play(Event(calls.UPDATE))

    def _story(self) -> Story:
        settings = scaler_settings(self._stage.trainee.conventions, self._stage.profile.dtype)
        scaler = {name: self._one(values) for name, values in settings.items()}
        return replace(super()._story(), scaler=scaler, is_split=self._one((False, True)))

    def _backward(self) -> Event:
        overflows = {self._one(self._drawn.members).name: self._one(OVERFLOWS)}
        return replace(super()._backward(), overflows=self._one(({}, overflows)))


def run_machine(
    machine: type[OptimizerMachine],
    stage: Stage,
    count: int,
    seed: int,
    finished: Callable[[Performance], None],
) -> None:
    """`finished` gets each of `count` stories, once it has run. The same seed gives the same stories."""
    settings = hypothesis.settings(
        max_examples=count,
        stateful_step_count=machine.events,
        phases=[hypothesis.Phase.generate],
        database=None,
        deadline=None,
        derandomize=False,
        backend=provider.BACKEND,
        verbosity=hypothesis.Verbosity.quiet,
        suppress_health_check=list(hypothesis.HealthCheck),
    )
    factory: Any = hypothesis.seed(seed)(lambda: machine(stage, seed, finished))
    token = provider.source.set(random.Random(seed))
    try:
        stateful.run_state_machine_as_test(factory, settings=settings)
    finally:
        provider.source.reset(token)
