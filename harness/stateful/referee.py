"""One sequence of calls on live objects. Every call is judged, from what the objects held just before it."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

import numpy as np

from ..checks.comparison import CRASH, Comparison, Finding
from ..core.catalogue import OptimizerModel
from ..core.formats import Array
from ..core.seam import Raised
from ..places import calls
from ..places.calls import Call, Gradient, Observation, Start
from .ledger import Ledger
from .scaling import ScalerLedger
from .trainee import Trainee

_WHEN = {
    calls.BACKWARD: "when new gradients were written",
    calls.UNSCALE: "in unscale_",
    calls.CLAMP: "when the gradients were clamped",
    calls.OVERWRITE: "when the parameters were written",
    calls.UPDATE: "in the scaler's update",
    calls.SET_RATE: "with the learning rate",
    calls.RESUME: "on save and resume",
}


class Referee:
    """It ends at the first finding, or when the trainee declines a call."""

    def __init__(
        self,
        trainee: Trainee,
        model: OptimizerModel,
        keys: Mapping[str, str],
        start: Start,
        names: Sequence[str],
    ) -> None:
        self._trainee, self._model, self.start = trainee, model, start
        self._ledgers = [
            Ledger(name, p, model, keys, float32_attributes=trainee.float32_attributes)
            for name, p in zip(names, start.params, strict=True)
        ]
        self._scaler = ScalerLedger(start.scaler, has_floor=trainee.scale_has_floor) if start.scaler else None
        self._gradients: list[Gradient | None] = [None] * len(names)
        self._factor = 1.0
        self.made: list[Call] = []
        self.comparisons: list[Comparison] = []
        self.declined: str | None = None
        self.finding: Finding | None = next(self._judge_start(trainee.drive(start)), None)

    @property
    def is_over(self) -> bool:
        return bool(self.finding or self.declined)

    @property
    def is_blind(self) -> bool:
        """An optimizer that does nothing would have passed."""
        return not any(ledger.is_sighted for ledger in self._ledgers)

    def allows(self, call: Call) -> bool:
        """Whether the model says what the call should do now. That includes the calls that must raise."""
        if self.is_over or (call.verb in (calls.UNSCALE, calls.UPDATE) and not self._scaler):
            return False
        if call.verb == calls.CLAMP:
            return self._scaler is not None and self._scaler.has_unscaled(call.optimizer)
        if call.verb in (calls.BACKWARD, calls.RESUME):
            return self._scaler is None or self._scaler.is_between_iterations
        if call.verb in (calls.STEP, calls.UNSCALE):
            # Scalers differ on an optimizer without any gradient.
            return call.optimizer in self.start.optimizers and bool(not self._scaler or self._given(call))
        return True

    def make(self, call: Call) -> None:
        if not self.allows(call):
            return
        self.made.append(call)
        call = self._prepared(call)
        self.finding = next(self._judge(call, self._trainee.drive(call)), None)
        if call.verb in (calls.UPDATE, calls.RESUME):
            self._gradients = [None] * len(self._ledgers)

    def _prepared(self, call: Call) -> Call:
        """The call as it is sent, once what it gives the objects has been noted."""
        if call.verb == calls.SET_RATE:
            self._factor = call.factor
        elif call.verb == calls.BACKWARD:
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
            pairs = list(zip(self._ledgers, call.params, strict=True))
            for ledger, param in pairs:
                if param and not ledger.has_master:
                    ledger.overwrite(param)
            return replace(
                call, params=tuple(None if ledger.has_master else param for ledger, param in pairs)
            )
        return call

    def _given(self, call: Call) -> dict[int, Gradient]:
        members = self.start.members_of(call.optimizer)
        return {i: gradient for i in members if (gradient := self._gradients[i])}

    def _judge_start(self, seen: Observation) -> Iterator[Finding]:
        if seen.raised:
            yield from self._judge_error("building it", seen.raised)
        elif self._scaler and seen.scale == 1 != self._scaler.scale:
            self.declined = (
                f"its loss scaler is inactive on {self._trainee.device}; it may need to be told the device"
            )
        else:
            yield from self._judge_others(seen, {}, "when the optimizer was built")
            yield from self._scaler.judge_scale("", seen) if self._scaler else ()

    def _judge(self, call: Call, seen: Observation) -> Iterator[Finding]:
        scaler = self._scaler
        refusable = scaler and scaler.out_of_order(call)
        is_idle_update = bool(scaler and call.verb == calls.UPDATE and scaler.is_between_iterations)
        for what in seen.strayed:
            yield Finding("memory", what, f"memory outside the elements of {what} was written")
        if seen.raised and not (seen.params and (refusable or is_idle_update)):
            yield from self._judge_error(call.verb, seen.raised, may_refuse=self._may_refuse(call))
        elif refusable:
            if not seen.raised:
                yield Finding("error", refusable, f"{refusable} was accepted, with no update between")
            yield from self._judge_others(seen, {}, "in a call that was refused")
        elif call.verb == calls.STEP:
            yield from self._judge_step(call, seen)
        else:
            yield from self._judge_others(seen, {}, _WHEN[call.verb])
            yield from self._judge_scaler_call(call, seen, scaler) if scaler else ()
        if scaler and not self.declined:
            yield from scaler.judge_scale(call.verb, seen)

    def _may_refuse(self, call: Call) -> bool:
        """Sparse gradients are optional. A place that takes them may refuse them only beside weight decay."""
        if self._model.is_sparse or call.verb not in (calls.STEP, calls.UNSCALE):
            return False
        hypers = [self.start.group_of(i).hyper for i, gradient in self._given(call).items() if gradient.rows]
        return any(not self._trainee.is_place or hyper != self._model.neutralised(hyper) for hyper in hypers)

    def _judge_error(self, doing: str, raised: Raised, *, may_refuse: bool = False) -> Iterator[Finding]:
        kind = raised.message.partition(":")[0]
        if raised.crashed:
            yield Finding("error", CRASH, "the process crashed", raised.message)
        elif raised.unsupported or may_refuse:
            self.declined = raised.message
        else:
            yield Finding("error", f"{doing} {kind}", f"{doing} raised {kind}", raised.message)

    def _judge_scaler_call(self, call: Call, seen: Observation, scaler: ScalerLedger) -> Iterator[Finding]:
        if call.verb == calls.BACKWARD:
            yield from scaler.judge_scaled_loss(seen)
        # After an overflow, Paddle zeroes the gradients and PyTorch does not.
        if call.verb == calls.UNSCALE and self._unscale(call, scaler):
            for i, gradient in self._given(call).items():
                if not gradient.rows:
                    yield from scaler.judge_unscaled(self._ledgers[i].name, seen.gradients[i], gradient)

    def _unscale(self, call: Call, scaler: ScalerLedger) -> bool:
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
            ledger, hyper = self._ledgers[i], self.start.group_of(i).hyper
            for comparison in ledger.stepped(
                seen.params[i],
                seen.states[i],
                gradient,
                {**hyper, "lr": hyper["lr"] * self._factor},
                self._trainee.precision(self._model.step.name, ledger.dtype),
            ):
                self.comparisons.append(comparison)
                yield from filter(None, [comparison.finding])
            may_overwrite = any(map(hyper.get, self._trainee.conventions.overwrites_gradients_with))
            if i in seen.modified and not (self._scaler or may_overwrite):
                yield Finding("memory", ledger.name, "a gradient was modified", f"that of {ledger.name}")
        for i in set(self.start.members_of(call.optimizer)) - set(given):
            self._ledgers[i].missed += 1
        yield from self._judge_others(seen, given, "in a step that had no gradient for it")

    def _judge_others(self, seen: Observation, stepped: Mapping[int, object], when: str) -> Iterator[Finding]:
        for i, ledger in enumerate(self._ledgers):
            if i not in stepped:
                yield from ledger.unchanged(seen.params[i], seen.states[i], when)


def _clamp(values: Array) -> Array:
    clamped: Array = np.clip(np.nan_to_num(values), -1, 1)
    return clamped
