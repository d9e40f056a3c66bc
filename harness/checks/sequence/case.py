"""A call sequence: the small recipe from which the calls on an optimizer, and their arrays, are made."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from ...core.catalogue import OptimizerModel
from ...core.formats import Shape
from ...core.seam import Buffer
from ...inputs.case import ONCE, Case, attrs_text
from ...inputs.operand import Operand
from ...inputs.patterns import PATTERNS
from ...places import calls
from ...places.calls import Call, Gradient, Group, Start

TRAIN = "train"  # backward, a step of each optimizer, and the scaler's update
PLAIN_VALUES, CONTIGUOUS, PLAIN_ROWS = next(iter(PATTERNS)), "contiguous", 6
NEUTRAL_CALLS = {
    calls.CLEAR: "clear the gradients",
    calls.ZERO: "zero the gradients in place",
    calls.INSPECT: "call state_dict() and the getters",
    calls.RELOAD: "save the state, and load it back",
    calls.ADD_GROUP: "add a parameter group",
    calls.HALVE: "halve any momentum and weight decay",
}


@dataclass(frozen=True)
class Parameter:
    name: str
    shape: Shape
    dtype: str
    values: str = PLAIN_VALUES
    layout: str = CONTIGUOUS
    gradient_layout: str = CONTIGUOUS
    is_sparse: bool = False
    group: int = 0

    def operand(self) -> Operand:
        return Operand(self.name, self.shape, self.dtype, self.values, self.layout)

    def gradient_operand(self, values: str = PLAIN_VALUES, rows: int = PLAIN_ROWS) -> Operand:
        shape = (rows if self.shape[0] else 0, *self.shape[1:]) if self.is_sparse else self.shape
        return Operand(f"the gradient of {self.name}", shape, self.dtype, values, self.gradient_layout)

    def describe(self, dtype: str) -> str:
        traits = ["sparse"] * self.is_sparse + [self.gradient_layout] * (self.gradient_layout != CONTIGUOUS)
        gradients = f", with {' '.join(traits)} gradients" if traits else ""
        return self.operand().describe(dtype) + gradients


@dataclass(frozen=True)
class Event:
    verb: str = TRAIN
    times: int = 1
    optimizer: int = 0
    factor: float = 1.0
    # By parameter, a pattern other than the plain one, or None for no gradient.
    gradients: Mapping[str, str | None] = field(default_factory=dict)
    overflows: Mapping[str, str] = field(default_factory=dict)  # by parameter, a special element
    rows: int = PLAIN_ROWS  # how many a sparse gradient lists
    with_closure: bool = False
    after_each: tuple[str, ...] = ()  # neutral calls, after each step
    seed: int | None = None  # a drawn one gets its position among the events that are made


@dataclass(frozen=True)
class CallSequence:
    model: OptimizerModel
    dtype: str
    parameters: tuple[Parameter, ...]
    hypers: tuple[Mapping[str, Any], ...]  # one for each group
    events: tuple[Event, ...] = ()
    options: Mapping[str, Any] = field(default_factory=dict)
    scaler: Mapping[str, Any] | None = None
    is_split: bool = False  # each group has an optimizer of its own
    seed: int = 0

    def then(self, *events: Event) -> "CallSequence":
        """Each event gets a seed of its own, which it keeps when others are taken out."""
        seeded = (replace(event, seed=len(self.events) + i) for i, event in enumerate(events))
        return replace(self, events=(*self.events, *seeded))

    @property
    def groups(self) -> list[int]:
        return sorted({parameter.group for parameter in self.parameters})

    @property
    def optimizers(self) -> list[int]:
        return self.groups if self.is_split else [0]

    def start(self) -> Start:
        groups = (
            Group(
                tuple(i for i, parameter in enumerate(self.parameters) if parameter.group == group),
                self.hypers[group],
                group if self.is_split else 0,
            )
            for group in self.groups
        )
        params = tuple(parameter.operand().buffer(self.seed) for parameter in self.parameters)
        return Start(self.model.name, params, tuple(groups), self.options, self.scaler)

    def with_plain_values(self) -> "CallSequence":
        parameters = tuple(replace(parameter, values=PLAIN_VALUES) for parameter in self.parameters)
        events = tuple(
            replace(
                event, gradients={name: None for name, v in event.gradients.items() if not v}, overflows={}
            )
            for event in self.events
        )
        return replace(self, parameters=parameters, events=events)

    def calls(self, event: Event) -> Iterator[list[Call]]:
        """Those of each of its repetitions."""
        assert event.seed is not None
        for repetition in range(event.times):
            seed = (self.seed * 1000 + event.seed + 1) * 10_000 + repetition
            if event.verb not in (TRAIN, calls.BACKWARD):
                written = self.parameters if event.verb == calls.OVERWRITE else ()
                params = tuple(parameter.operand().buffer(seed) for parameter in written)
                yield [Call(event.verb, event.optimizer, params=params, factor=event.factor)]
                continue
            gradients = tuple(_gradient(parameter, event, seed) for parameter in self.parameters)
            rest = [Call(calls.STEP, i, with_closure=event.with_closure) for i in self.optimizers]
            rest += [Call(calls.UPDATE)] * bool(self.scaler)
            rest += [Call(verb, i) for verb in event.after_each for i in self.optimizers]
            yield [Call(calls.BACKWARD, gradients=gradients), *(rest if event.verb == TRAIN else ())]

    def case_of(self, parameter: Parameter) -> Case:
        """One parameter, as `where` would see it in a check of the single step."""
        operands = (
            replace(parameter.operand(), name="param"),
            replace(parameter.gradient_operand(), name="grad"),
        )
        attrs = {**self.model.neutral, **self.hypers[parameter.group]}
        return Case(parameter.dtype, attrs, operands, None, (), ONCE, self.seed, {}, {})

    def describe(self) -> str:
        lines = []
        for group in self.groups:
            title = f"{'optimizer' if self.is_split else 'group'} {group}: " * (len(self.groups) > 1)
            parameters = [
                parameter.describe(self.dtype) for parameter in self.parameters if parameter.group == group
            ]
            lines.append(title + "; ".join([*_abridged(parameters), attrs_text(self.hypers[group])]))
        lines += [f"options: {attrs_text(self.options)}"] if self.options else []
        lines += [f"scaler: {attrs_text(self.scaler)}"] if self.scaler else []
        return "\n".join(
            [*lines, *(f"{i}. {self._describe_event(event)}" for i, event in enumerate(self.events, 1))]
        )

    def _describe_event(self, event: Event) -> str:
        which = f"optimizer {event.optimizer}" if len(self.optimizers) > 1 else "optimizer"
        action = {
            TRAIN: "backward, scaler.step, scaler.update" if self.scaler else "step",
            calls.BACKWARD: "backward",
            calls.STEP: f"scaler.step({which})",
            calls.UNSCALE: f"scaler.unscale_({which})",
            calls.CLAMP: f"clamp the gradients of the {which} to [-1, 1], with 0 for NaN",
            calls.UPDATE: "scaler.update()",
            calls.OVERWRITE: "write new values into the parameters",
            calls.SET_RATE: f"set the learning rate to {event.factor:g} times its first value",
            calls.RESUME: "save the state, and load it into new objects",
            **{verb: text + f" ({which})" * self.is_split for verb, text in NEUTRAL_CALLS.items()},
        }[event.verb]
        action += " with a closure" * event.with_closure
        action += "".join(f", then {NEUTRAL_CALLS[verb]}" for verb in event.after_each)
        names = [parameter.name for parameter in self.parameters]
        details = [
            f"{pattern} in the gradient of {name}" if pattern else f"no gradient for {name}"
            for name, pattern in (*event.gradients.items(), *event.overflows.items())
            if name in names
        ]
        details = _abridged(details)
        if event.verb in (TRAIN, calls.BACKWARD) and any(
            parameter.is_sparse for parameter in self.parameters
        ):
            details.append(
                f"{event.rows} listed row{'s' * (event.rows != 1)}{', with duplicates' * (event.rows > 1)}"
            )
        return "; ".join([action + f", {event.times} times" * (event.times > 1), *details])


def _gradient(parameter: Parameter, event: Event, seed: int) -> Gradient | None:
    pattern = event.gradients.get(parameter.name, PLAIN_VALUES)
    if pattern is None:
        return None
    operand = replace(
        parameter.gradient_operand(pattern, event.rows), special=event.overflows.get(parameter.name)
    )
    if not parameter.is_sparse:
        return Gradient(operand.buffer(seed))
    rows = np.random.default_rng(seed).integers(max(parameter.shape[0], 1), size=operand.shape[0])
    rows[-1:] = rows[:1]
    return Gradient(operand.buffer(seed), Buffer.of(rows))


def _abridged(parts: list[str]) -> list[str]:
    return parts if len(parts) <= 5 else [*parts[:2], f"{len(parts) - 3} more", parts[-1]]
