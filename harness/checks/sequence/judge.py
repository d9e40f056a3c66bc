"""One sequence of calls on live objects. Every call is judged, from what the objects held just before it."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

import numpy as np

from ...core.catalogue import PARAM, SCALER_SUITE, OptimizerModel
from ...core.finding import Comparison, Finding, Verdict, Wrong
from ...core.formats import Array
from ...core.seam import GRADIENT, OUTPUT, Buffer, Raised
from ...known.facts import GRAD, SCALE
from ...places import calls
from ...places.calls import Call, Gradient, Observation, Start
from .case import CallSequence, Event
from .parameter import ParameterState, scheduled
from .scaler import ScalerState
from .subject import OptimizerSubject

_WHEN = {
    calls.BACKWARD: "when new gradients were written",
    calls.UNSCALE: "in unscale_",
    calls.CLAMP: "when the gradients were clamped",
    calls.OVERWRITE: "when the parameters were written",
    calls.UPDATE: "in the scaler's update",
    calls.SET_RATE: "with the learning rate",
    calls.RESUME: "on save and resume",
    calls.CLEAR: "when the gradients were cleared",
    calls.ZERO: "when the gradients were zeroed in place",
    calls.INSPECT: "in state_dict() or a getter",
    calls.RELOAD: "when its own state was loaded back",
    calls.ADD_GROUP: "when a group was added",
    calls.HALVE: "with the momentum or the weight decay",
}


class SequenceJudge:
    """It ends at the first finding, or when the subject declines a call."""

    def __init__(
        self,
        subject: OptimizerSubject,
        model: OptimizerModel,
        keys: Mapping[str, str],
        start: Start,
        names: Sequence[str],
    ) -> None:
        self._subject, self._model, self.start, self.names = subject, model, start, tuple(names)
        self.keys = keys
        self._states = [
            ParameterState(name, i, p, model, keys, float32_attributes=subject.float32_attributes)
            for i, (name, p) in enumerate(zip(names, start.params, strict=True))
        ]
        self._scaler = ScalerState(start.scaler, has_floor=subject.scale_has_floor) if start.scaler else None
        self._gradients: list[Gradient | None] = [None] * len(names)
        self._factor = 1.0
        self._without_gradients: set[int] = set()  # optimizers, from a reset to the next backward
        self._has_grown = False
        self._halvings = Counter[int]()  # by optimizer
        self.made: list[Call] = []
        self.comparisons: list[Comparison] = []
        self.declined: str | None = None
        self.finding: Finding | None = next(self._judge_start(subject.drive(start)), None)

    @property
    def is_over(self) -> bool:
        return bool(self.finding or self.declined)

    @property
    def main(self) -> Verdict | None:
        """The most telling of those on the parameters, and on the scale if the scaler is the subject."""
        telling = (PARAM, SCALE) if self._subject.name == SCALER_SUITE else (PARAM,)
        verdicts = (c.verdict for c in self.comparisons if c.name in telling and c.verdict)
        return max(verdicts, key=lambda v: (v.is_evidence, not v.blind, v.size), default=None)

    def allows(self, call: Call) -> bool:
        """Whether the model says what the call should do now. That includes the calls that must raise."""
        if self.is_over or (call.verb in (calls.UNSCALE, calls.UPDATE) and not self._scaler):
            return False
        if call.verb == calls.CLAMP:
            has_unscaled = self._scaler is not None and self._scaler.has_unscaled(call.optimizer)
            return has_unscaled and call.optimizer not in self._without_gradients
        if call.verb == calls.SET_RATE:
            return "lr" in self.start.groups[0].hyper
        if call.verb == calls.RESUME and self._has_grown:
            return False
        if call.verb in calls.NEUTRAL_VERBS and call.optimizer not in self.start.optimizers:
            return False
        if call.verb in (calls.BACKWARD, calls.RESUME, calls.INSPECT, calls.RELOAD):
            return self._scaler is None or self._scaler.is_between_iterations
        if call.verb in (calls.STEP, calls.UNSCALE):
            if call.optimizer not in self.start.optimizers or call.optimizer in self._without_gradients:
                return False
            # Scalers differ on an optimizer without any gradient, and take no closure.
            return not self._scaler or bool(self._given(call) and not call.with_closure)
        return True

    def make(self, call: Call) -> None:
        if not self.allows(call):
            return
        self.made.append(call)
        call = self._prepared(call)
        self.finding = next(self._judge(call, self._subject.drive(call)), None)
        if call.verb in (calls.UPDATE, calls.RESUME):
            self._gradients = [None] * len(self._states)

    def follow(self, sequence: CallSequence) -> CallSequence:
        """Makes its calls. Returns it with the events that were made, up to the first finding."""
        made: list[Event] = []
        for event in sequence.events:
            event, times = event if event.seed is not None else replace(event, seed=len(made)), 0
            for repetition in sequence.calls(event):
                # Half an iteration would not be what the sequence says.
                if not self.allows(repetition[0]):
                    break
                times += 1
                for call in repetition:
                    self.make(call)
            made += [replace(event, times=times)] * bool(times)
        return replace(sequence, events=tuple(made))

    def _prepared(self, call: Call) -> Call:
        """The call as it is sent, once what it gives the objects has been noted."""
        if call.verb == calls.SET_RATE:
            self._factor = call.factor
        elif call.verb in (calls.CLEAR, calls.ZERO):
            self._without_gradients.add(call.optimizer)
        elif call.verb == calls.ADD_GROUP:
            self._has_grown = True
        elif call.verb == calls.HALVE:
            self._halvings[call.optimizer] += 1
        elif call.verb == calls.BACKWARD:
            self._without_gradients.clear()
            self._gradients = list(
                map(self._scaler.scaled, call.gradients) if self._scaler else call.gradients
            )
            return replace(call, gradients=tuple(self._gradients))
        elif call.verb == calls.CLAMP:
            clamped = {i: gradient.changed(_clamp) for i, gradient in self._given(call).items()}
            self._gradients = [clamped.get(i, gradient) for i, gradient in enumerate(self._gradients)]
            return replace(call, gradients=tuple(map(clamped.get, range(len(self._gradients)))))
        elif call.verb == calls.OVERWRITE:
            # Frameworks do not promise that master weights follow a write to their parameter.
            pairs = list(zip(self._states, call.params, strict=True))
            for state, param in pairs:
                if param and not state.has_master:
                    state.overwrite(param)
            return replace(call, params=tuple(None if state.has_master else param for state, param in pairs))
        return call

    def _given(self, call: Call) -> dict[int, Gradient]:
        parameters = self.start.members_of(call.optimizer)
        return {i: gradient for i in parameters if (gradient := self._gradients[i])}

    def _judge_start(self, seen: Observation) -> Iterator[Finding]:
        yield from map(Finding.of_setting, seen.settings)
        if seen.raised:
            yield from self._judge_error("building it", seen.raised)
        elif self._scaler and seen.scale == 1 != self._scaler.scale:
            self.declined = (
                f"its loss scaler is inactive on {self._subject.device}; it may need to be told the device"
            )
        else:
            yield from self._judge_others(seen, {}, "when the optimizer was built")
            yield from filter(None, [self._scaler and self._scaler.judge_scale("", seen).finding])

    def _judge(self, call: Call, seen: Observation) -> Iterator[Finding]:
        scaler = self._scaler
        refusable = scaler and scaler.out_of_order(call)
        is_idle_update = bool(scaler and call.verb == calls.UPDATE and scaler.is_between_iterations)
        yield from map(Finding.of_setting, seen.settings)
        for role in seen.strayed:
            about, title = (GRAD, "a gradient") if role == GRADIENT else (PARAM, "a parameter")
            yield Finding(Wrong.STRAY_WRITE, role, about, title=title)
        if seen.raised and not (seen.params and (refusable or is_idle_update)):
            yield from self._judge_error(call.verb, seen.raised, may_refuse=self._may_refuse(call))
        elif refusable:
            if not seen.raised:
                yield Finding(Wrong.OUT_OF_ORDER, OUTPUT, title=refusable)
            yield from self._judge_others(seen, {}, "in a call that was refused")
        elif call.verb == calls.STEP:
            yield from self._judge_step(call, seen)
        else:
            yield from self._judge_others(seen, {}, _WHEN[call.verb])
            yield from self._judge_reset(call, seen) if call.verb in (calls.CLEAR, calls.ZERO) else ()
            yield from self._judge_scaler_call(call, seen, scaler) if scaler else ()
        if scaler and not self.declined:
            comparison = scaler.judge_scale(call.verb, seen)
            if call.verb == calls.UPDATE and self._subject.name == SCALER_SUITE:
                self.comparisons.append(comparison)
            yield from filter(None, [comparison.finding])

    def _judge_reset(self, call: Call, seen: Observation) -> Iterator[Finding]:
        """A gradient may be gone or zero, whichever was asked for."""
        for i, held in seen.gradients.items():
            if isinstance(held, Buffer) and held.values().any():
                detail = f"{self.names[i]}.grad is neither None nor all zeros"
                yield Finding(
                    Wrong.VALUE, GRADIENT, GRAD, detail, "a gradient", _WHEN[call.verb], parameter=i
                )

    def _may_refuse(self, call: Call) -> bool:
        """Sparse gradients are optional. A place that takes them may refuse them only beside weight decay."""
        if self._model.is_sparse or call.verb not in (calls.STEP, calls.UNSCALE):
            return False
        hypers = [self.start.group_of(i).hyper for i, gradient in self._given(call).items() if gradient.rows]
        return any(not self._subject.is_place or hyper != self._model.neutralised(hyper) for hyper in hypers)

    def _judge_error(self, doing: str, raised: Raised, *, may_refuse: bool = False) -> Iterator[Finding]:
        if not raised.crashed and (raised.unsupported or may_refuse):
            self.declined = raised.message
        else:
            yield Finding.of_raised(raised, doing)

    def _judge_scaler_call(self, call: Call, seen: Observation, scaler: ScalerState) -> Iterator[Finding]:
        if call.verb == calls.BACKWARD:
            yield from scaler.judge_scaled_loss(seen)
        # After an overflow, Paddle zeroes the gradients and PyTorch does not.
        if call.verb == calls.UNSCALE and self._unscale(call, scaler):
            for i, gradient in self._given(call).items():
                if not gradient.rows:
                    yield from scaler.judge_unscaled(self._states[i].name, i, seen.gradients[i], gradient)

    def _unscale(self, call: Call, scaler: ScalerState) -> bool:
        """Unscale the gradients unless that has been done. Returns whether they were finite."""
        given, is_done = self._given(call), scaler.has_unscaled(call.optimizer)
        scaler.record(call, given.values())
        for i, gradient in () if is_done else given.items():
            self._gradients[i] = scaler.unscaled(gradient)
        return not scaler.overflowed(call.optimizer)

    def _judge_step(self, call: Call, seen: Observation) -> Iterator[Finding]:
        if self._scaler and not self._unscale(call, self._scaler):
            yield from self._judge_others(seen, {}, "in a step that overflowed")
            return
        given = self._given(call)
        for i, gradient in given.items():
            state, hyper = self._states[i], self.start.group_of(i).hyper
            for comparison in state.stepped(
                seen.params[i],
                seen.states[i],
                gradient,
                scheduled(hyper, self._factor, self._halvings[call.optimizer]),
                self._subject.precision(self._model.step.name, state.dtype),
            ):
                self.comparisons.append(comparison)
                yield from filter(None, [comparison.finding])
            may_overwrite = any(map(hyper.get, self._subject.conventions.overwrites_gradients_with))
            if i in seen.modified and not (self._scaler or may_overwrite):
                yield Finding(
                    Wrong.MODIFIED, GRADIENT, GRAD, f"that of {state.name}", "a gradient", parameter=i
                )
        for i in set(self.start.members_of(call.optimizer)) - set(given):
            self._states[i].missed += 1
        yield from self._judge_others(seen, given, "in a step that had no gradient for it")

    def _judge_others(self, seen: Observation, stepped: Mapping[int, object], when: str) -> Iterator[Finding]:
        for i, state in enumerate(self._states):
            if i not in stepped:
                yield from state.unchanged(seen.params[i], seen.states[i], when)


def _clamp(values: Array) -> Array:
    clamped: Array = np.clip(np.nan_to_num(values), -1, 1)
    return clamped
