"""The far side of the seam for call sequences: it holds the live objects, and makes one call at a time."""

import traceback
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from ..core.seam import GRADIENT, INPUT, Buffer, Raised
from . import calls
from .calls import Call, Gradient, Held, Observation, Start
from .guards import Guarded, fetch, raised_by
from .settings import watching
from .training import Make, Training

_HARNESS = str(Path(__file__).parents[1])
_OWN_WORK = "opproof was handling its own arrays: this is no fault of the optimizer or the scaler"
# What our own lines raise by mistake. A TypeError or an AttributeError there shows a missing method.
_SLIPS = (LookupError, NameError, ArithmeticError, AssertionError, ImportError)


class Driver:
    """`make` and `make_scaler` stand in for the framework's own classes."""

    def __init__(self, training: Training, make: Make | None = None, make_scaler: Make | None = None) -> None:
        self._training, self._make, self._make_scaler = training, make, make_scaler
        self._objects: _Objects | None = None

    def __call__(self, call: Start | Call) -> Observation:
        """What the subject raises is part of the answer. An error of our own is raised."""
        settings = self._training.backend.process_settings()
        changed: list[str] = []
        try:
            with np.errstate(all="ignore"), self._training.recording(), watching(settings, changed):
                computes = isinstance(call, Call) and call.verb in (calls.STEP, calls.UNSCALE, calls.UPDATE)
                with self._training.backend.without_fallback() if computes else nullcontext():
                    seen = self._apply(call)
        except (Exception, SystemExit) as error:
            seen = Observation(raised=self._blamed(error))
        seen = replace(seen, settings=tuple(changed))
        try:
            return self._objects.observed(seen) if self._objects else seen
        except Exception as error:
            raised = self._blamed(error)
            return Observation(raised=seen.raised or raised)

    def _blamed(self, error: BaseException) -> Raised:
        raised = raised_by(self._training.backend, error)
        *_, (innermost, _) = traceback.walk_tb(error.__traceback__)
        is_slip = isinstance(error, _SLIPS) and innermost.f_code.co_filename.startswith(_HARNESS)
        # A place answers for its arrays too. A user's class does not.
        is_own_work = _OWN_WORK in getattr(error, "__notes__", ()) and bool(
            isinstance(error, MemoryError) or self._make or self._make_scaler
        )
        if (is_slip or is_own_work) and not (raised.crashed or raised.unsupported):
            raise error
        return raised

    def _apply(self, call: Start | Call) -> Observation:
        if isinstance(call, Start):
            self._objects = None
            self._objects = self._build(call)
            return Observation()
        objects = self._objects
        assert objects
        match call.verb:
            case calls.BACKWARD:
                return objects.backward(call.gradients)
            case calls.UNSCALE:
                return objects.unscale(call.optimizer)
            case calls.CLAMP:
                objects.replace_gradients(call.gradients)
            case calls.OVERWRITE:
                objects.overwrite(call.params)
            case calls.STEP if call.with_closure:
                self._training.step_with_closure(objects.optimizers[call.optimizer])
            case calls.STEP:
                self._training.step(objects.optimizers[call.optimizer], objects.scaler)
            case calls.UPDATE:
                objects.scaler.update()
            case calls.SET_RATE:
                objects.set_rates(call.factor)
            case calls.RESUME:
                self._objects = self._build(objects.start_from_here())
                self._objects.load(objects)
            case calls.CLEAR | calls.ZERO:
                return objects.reset_gradients(call.optimizer, in_place=call.verb == calls.ZERO)
            case calls.INSPECT | calls.RELOAD:
                for owner in (objects.optimizers[call.optimizer], objects.scaler):
                    if owner is not None:
                        getattr(self._training, call.verb)(owner)
            case calls.ADD_GROUP:
                self._training.add_group(objects.optimizers[call.optimizer])
            case calls.HALVE:
                objects.halve_settings(call.optimizer)
        return Observation()

    def _build(self, start: Start) -> "_Objects":
        make = self._make or self._training.optimizers().get(start.model)
        if make is None:
            raise NotImplementedError(f"it has no {start.model} optimizer")
        return _Objects(self._training, start, make, self._make_scaler)


@contextmanager
def _own_work() -> Iterator[None]:
    try:
        yield
    except Exception as error:
        error.add_note(_OWN_WORK)
        raise


class _Objects:
    def __init__(self, training: Training, start: Start, make: Make, make_scaler: Make | None) -> None:
        self._training, self._backend, self._start = training, training.backend, start
        self._gradient_memory: dict[int, Guarded] = {}
        self._retired: dict[int, Guarded] = {}  # kept, so that the next gradient has another address
        self._zeroed: set[int] = set()  # those whose gradient stays the same tensor
        with _own_work():
            self._memory = [self._guard(buffer) for buffer in start.params]
            self._params = [training.parameter(memory.array()) for memory in self._memory]
        self.optimizers = {
            owner: training.build(
                make,
                [([self._params[i] for i in group.members], group.hyper) for group in start.groups_of(owner)],
                start.options,
            )
            for owner in start.optimizers
        }
        self.scaler: Any = None if start.scaler is None else training.build_scaler(make_scaler, start.scaler)

    def backward(self, gradients: tuple[Gradient | None, ...]) -> Observation:
        with _own_work():
            for position, gradient in enumerate(gradients):
                self._set_gradient(position, gradient)
        if self.scaler is None:
            return Observation()
        loss, one = (self._guard(Buffer.of(np.array(x, np.float32))).array() for x in (calls.LOSS, 1))
        scaled, pullback = self._backend.differentiate(self.scaler.scale, [loss], [0])
        results = (scaled, *(pullback([one]) if pullback else ()))
        return Observation(scaled_loss=tuple(fetch(self._backend, result) for result in results))

    @_own_work()
    def replace_gradients(self, gradients: tuple[Gradient | None, ...]) -> None:
        for position, gradient in enumerate(gradients):
            if gradient:
                self._set_gradient(position, gradient)

    def reset_gradients(self, optimizer: int, *, in_place: bool) -> Observation:
        members = self._start.members_of(optimizer)
        if in_place:
            self._training.zero_gradients(self.optimizers[optimizer])
            self._zeroed |= self._gradient_memory.keys() & members
        else:
            self._training.clear_gradients(self.optimizers[optimizer])
            self._zeroed -= set(members)
            self._retired |= {i: self._gradient_memory.pop(i) for i in members if i in self._gradient_memory}
        return self._with_gradients(optimizer)

    @_own_work()
    def overwrite(self, params: tuple[Buffer | None, ...]) -> None:
        for param, buffer in zip(self._params, params, strict=True):
            if buffer:
                self._training.assign(param, self._guard(buffer).array())

    def unscale(self, optimizer: int) -> Observation:
        self.scaler.unscale_(self.optimizers[optimizer])
        return self._with_gradients(optimizer)

    @_own_work()
    def _with_gradients(self, optimizer: int) -> Observation:
        gradients = {i: self._training.gradient(self._params[i]) for i in self._start.members_of(optimizer)}
        return Observation(gradients={i: fetch(self._backend, array) for i, array in gradients.items()})

    def set_rates(self, factor: float) -> None:
        for owner, optimizer in self.optimizers.items():
            self._training.set_rates(
                optimizer, [g.hyper["lr"] * factor for g in self._start.groups_of(owner)]
            )

    def halve_settings(self, optimizer: int) -> None:
        self._training.halve_settings(self.optimizers[optimizer], self._start.scheduled)

    @_own_work()
    def start_from_here(self) -> Start:
        values = (np.asarray(self._backend.download(param)) for param in self._params)
        params = (
            replace(old, data=new.tobytes()) for old, new in zip(self._start.params, values, strict=True)
        )
        return replace(self._start, params=tuple(params), scaler=self._start.scaler and calls.OTHER_SCALER)

    def load(self, earlier: "_Objects") -> None:
        for owner, optimizer in self.optimizers.items():
            self._training.resume(earlier.optimizers[owner], optimizer)
        if self.scaler is not None:
            self._training.resume(earlier.scaler, self.scaler)

    def observed(self, seen: Observation) -> Observation:
        states = [
            self._training.state(self.optimizers[self._start.group_of(position).optimizer], param)
            for position, param in enumerate(self._params)
        ]
        entries = [list(state.items()) for state in states]
        scale = None if self.scaler is None else self._training.loss_scale(self.scaler)
        with _own_work():
            changes = {position: memory.changes() for position, memory in self._gradient_memory.items()}
            strayed = {
                INPUT: any(memory.changes()[1] for memory in self._memory),
                GRADIENT: any(outside for _, outside in changes.values()),
            }
            return replace(
                seen,
                params=tuple(fetch(self._backend, param) for param in self._params),
                states=tuple(dict(self._fetched(each)) for each in entries),
                scale=scale,
                strayed=tuple(role for role, has_strayed in strayed.items() if has_strayed),
                modified=tuple(position for position, (inside, _) in changes.items() if inside),
            )

    def _fetched(self, entries: Iterable[tuple[Any, Any]]) -> Iterator[tuple[str, Held]]:
        for key, value in entries:
            if isinstance(value, int | float | np.number):
                yield str(key), Buffer.of(np.array(value, np.float64))
            elif value is not None:
                yield str(key), fetch(self._backend, value)

    def _set_gradient(self, position: int, gradient: Gradient | None) -> None:
        values, rows = self._laid_out(position, gradient)
        if values is not None and position in self._zeroed:
            self._training.accumulate(self._params[position], values)
        else:
            self._training.set_gradient(self._params[position], values, rows)

    def _laid_out(self, position: int, gradient: Gradient | None) -> tuple[Any, Any]:
        if gradient is None:
            return None, None
        if gradient.rows:
            return self._guard(gradient.values).array(), self._guard(gradient.rows).array()
        # The same memory each time, as in training, which shows state that is an alias of the gradient.
        if position in self._gradient_memory:
            self._gradient_memory[position].refill(gradient.values)
        else:
            self._gradient_memory[position] = self._guard(gradient.values)
        return self._gradient_memory[position].array(), None

    def _guard(self, buffer: Buffer) -> Guarded:
        return Guarded(self._backend, buffer, writable=True, nan_filler=False)
