"""The calls of one sequence, followed as the facts that a list of known failures can ask about."""

from collections import Counter
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from ...core.finding import Facts, LazyFacts
from ...core.seam import Buffer, Raised
from ...known.conditions import facts_from
from ...known.facts import START, ArrayFacts
from ...known.filter import LEFT_OUT, Gate
from ...places import calls
from ...places.calls import Call, Gradient, Held, Observation, Start
from .parameter import scheduled

_KEPT_STEPS = 3
_EVENTS = {
    **dict.fromkeys((calls.RESUME, calls.RELOAD), "resumed"),
    calls.SET_RATE: "rate_changed",
    calls.OVERWRITE: "overwritten",
}


class SequenceFacts:
    """It stands between a judge and its subject, and stops a call that the gate refuses."""

    def __init__(self, drive: Callable[[Start | Call], Observation], gate: Gate) -> None:
        self._drive, self._gate = drive, gate
        # Those of each parameter at the latest call, and of one at each of the first steps.
        self._latest: list[LazyFacts] = []
        self._first_steps: list[LazyFacts] = []

    @property
    def typical(self) -> list[LazyFacts]:
        return [*self._first_steps, self._latest[-1]]

    def __call__(self, call: Start | Call) -> Observation:
        if isinstance(call, Start):
            self._begin(call)
        else:
            self._follow(call)
        self._latest = self._moments(call)
        if isinstance(call, Call) and call.verb == calls.STEP and len(self._first_steps) < _KEPT_STEPS:
            self._first_steps.append(self._latest[len(self._first_steps) % len(self._latest)])
        if not self._gate(self._latest):
            return Observation(raised=Raised(LEFT_OUT, unsupported=True))
        seen = self._drive(call)
        self._note(call, seen)
        return seen

    def _begin(self, start: Start) -> None:
        self._start, self._params, self._factor = start, list[Held](start.params), 1.0
        self._gradients: tuple[Gradient | None, ...] = (None,) * len(start.params)
        self._overflowed: set[int] = set()
        self._halvings = Counter[int]()  # by optimizer
        self._stepped: set[int] = set()  # optimizers, since the scaler's last update
        self._counts = [Counter(step=0, missed=0, overflows=0) for _ in start.params]
        self._shared = {
            "optimizer": start.model,
            "options": tuple(name.lower() for name, value in start.options.items() if value),
            "params": len(start.params),
            "groups": len(start.groups),
            "optimizers": len(start.optimizers),
            "mixed_dtypes": len({param.dtype for param in start.params}) > 1,
            "scaler": bool(start.scaler),
            **(start.scaler or {}),
            **dict.fromkeys(_EVENTS.values(), False),
        }

    def _follow(self, call: Call) -> None:
        start = self._start
        if call.verb in _EVENTS:
            self._shared = {**self._shared, _EVENTS[call.verb]: True}
        if call.verb == calls.SET_RATE:
            self._factor = call.factor
        elif call.verb == calls.HALVE:
            self._halvings[call.optimizer] += 1
        elif call.verb == calls.BACKWARD:
            self._gradients = call.gradients
            spoilt = (i for i, gradient in enumerate(call.gradients) if start.scaler and _overflows(gradient))
            self._overflowed = {i for s in spoilt for i in start.members_of(start.group_of(s).optimizer)}
        elif call.verb == calls.CLAMP:
            self._gradients = tuple(n or old for n, old in zip(call.gradients, self._gradients, strict=True))
        elif call.verb == calls.STEP and call.optimizer not in self._stepped:
            self._stepped |= {call.optimizer} if start.scaler else set()
            for i in start.members_of(call.optimizer):
                outcome = "overflows" if i in self._overflowed else "step" if self._gradients[i] else "missed"
                self._counts[i][outcome] += 1

    def _note(self, call: Start | Call, seen: Observation) -> None:
        self._params = list(seen.params) or self._params
        if isinstance(call, Call) and call.verb in (calls.UPDATE, calls.RESUME):
            self._gradients, self._overflowed, self._stepped = (None,) * len(self._params), set(), set()

    def _moments(self, call: Start | Call) -> list[LazyFacts]:
        shared = {**self._shared, "call": START if isinstance(call, Start) else call.verb}
        return [
            partial(
                _facts,
                self._start,
                i,
                self._params[i],
                self._gradients[i],
                (self._factor, self._halvings.copy()),
                {**shared, **counts, "overflow": i in self._overflowed},
            )
            for i, counts in enumerate(self._counts)
        ]


def _overflows(gradient: Gradient | None) -> bool:
    return gradient is not None and not np.isfinite(gradient.values.values()).all()


def _facts(
    start: Start,
    parameter: int,
    held: Held,
    gradient: Gradient | None,
    schedule: tuple[float, Counter[int]],
    rest: dict[str, Any],
) -> Facts:
    """A parameter comes back contiguous, so its layout is the one that it was given."""
    first, group, (factor, halvings) = start.params[parameter], start.group_of(parameter), schedule
    is_alike = isinstance(held, Buffer) and (held.shape, held.dtype) == (first.shape, first.dtype)
    values = held if isinstance(held, Buffer) and is_alike else first
    arrays = {
        "param": ArrayFacts(Buffer.of(values.values(), first.strides, first.offset)),
        "grad": gradient and ArrayFacts(gradient.values),
        "rows": gradient and gradient.rows and ArrayFacts(gradient.rows),
        "sparse": bool(gradient and gradient.rows),
        "strides_differ": bool(gradient and not gradient.rows and gradient.values.strides != first.strides),
    }
    return facts_from({**arrays, **scheduled(group.hyper, factor, halvings[group.optimizer]), **rest})
