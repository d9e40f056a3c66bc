"""What all optimizers share: the step, the learning rate, and saving and resuming."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from types import MappingProxyType
from typing import Any, ClassVar, NoReturn, TypedDict

import numpy as np

from ..devices import CPU, Device, check_same_place
from ..ops._checks import check_count, check_flag, check_float, check_operand
from ..ops.gradient_scaling import clip_factor
from ..ops.plumbing import assign
from ..ops.row_gradients import spread_rows
from ..ops.updates import Controls
from ..parameter import Parameter
from ..sparse import SparseRows
from ..tensor import Tensor
from ..tracing.context import CaptureError, capturing, refuse_under_capture
from ..transfer import transfer
from .checks import amount, check_dict, check_keys, check_kind
from .clipping import ClipGradByGlobalNorm
from .constants import Constant, placed
from .groups import Parameters, Parser, coupled_decay, read_groups
from .plan import Bucket, plan_step
from .schedules import LRScheduler
from .state import State


class Options(TypedDict, total=False):
    """The keywords that every optimizer takes."""

    grad_clip: ClipGradByGlobalNorm | None
    multi_precision: bool
    use_multi_tensor: bool
    flatten_param_grads: bool
    align_size: int
    offload: bool


class Optimizer(ABC):
    """Updates parameters in place from their `.grad`. docs/training.md describes the arguments."""

    _KIND: ClassVar[str]
    _SLOTS: ClassVar[tuple[str, ...]]
    _PARSERS: ClassVar[Mapping[str, Parser]] = {"learning_rate": amount, "weight_decay": coupled_decay}
    _steps_listed_rows_only = False

    def __init__(
        self,
        learning_rate: float | LRScheduler,
        parameters: Parameters | None,
        settings: Mapping[str, Any],
        /,
        *,
        grad_clip: ClipGradByGlobalNorm | None = None,
        multi_precision: bool = False,
        use_multi_tensor: bool = False,
        flatten_param_grads: bool = False,
        align_size: int = 64,
        offload: bool = False,
    ) -> None:
        self._schedule = learning_rate if isinstance(learning_rate, LRScheduler) else None
        rate = 0.0 if isinstance(learning_rate, LRScheduler) else amount("learning_rate", learning_rate)
        self._lr = Constant(rate)
        defaults = {"learning_rate": 1.0, **settings}
        self._parameters, self._groups = read_groups(parameters, defaults, self._PARSERS)
        self._positions = {id(param): position for position, param in enumerate(self._parameters)}
        if not isinstance(grad_clip, ClipGradByGlobalNorm | None):
            raise TypeError(f"grad_clip must be a ClipGradByGlobalNorm, not {type(grad_clip).__name__}")
        check_flag("use_multi_tensor", use_multi_tensor)
        check_flag("flatten_param_grads", flatten_param_grads)
        check_flag("offload", offload)
        check_count("align_size", align_size)
        self._grad_clip, self._use_multi_tensor, self._offload = grad_clip, use_multi_tensor, offload
        has_own_decay = any(getattr(param, "regularizer", None) for param in self._parameters)
        self._is_flat = bool(flatten_param_grads) and not has_own_decay
        self._state = State(
            self._parameters, self._SLOTS, align_size if self._is_flat else None, offload=bool(offload)
        )
        self.multi_precision = multi_precision

    def __reduce__(self) -> NoReturn:
        # Its state is made of views, which a copy would cut loose from the memory that a step updates.
        raise TypeError("an optimizer cannot be copied or pickled; load its state_dict() into a new one")

    @property
    def parameters(self) -> list[Tensor]:
        return list(self._parameters)

    @property
    def flatten_param_grads(self) -> bool:
        """Whether the state is flat. A parameter with its own regularizer turns this off."""
        return self._is_flat

    @property
    def offload(self) -> bool:
        return self._offload

    @property
    def multi_precision(self) -> bool:
        """Whether half-precision parameters have float32 master weights and state."""
        return self._state.multi_precision

    @multi_precision.setter
    def multi_precision(self, enabled: bool) -> None:
        check_flag("multi_precision", enabled)
        self._state.multi_precision = bool(enabled)

    def step(self, skip: Tensor | None = None) -> None:
        """Update each parameter that has a gradient, unless `skip`, a bool of shape (1,), is true."""
        if skip is not None:
            check_operand("skip", skip, np.dtype(bool), (1,))
            check_same_place("skip", skip.place, "parameter 0", self._parameters[0].place)
        if program := capturing.get():
            program._take_gradients(self._parameters)
        device, rate = self._update_device(), self._rate()
        buckets = plan_step(self._parameters, self._groups, together=self._use_multi_tensor or self._is_flat)
        positions = [position for bucket in buckets for position in bucket.positions]
        unready = self._state.unready(positions)
        if not buckets:
            return
        if program:
            program._hold_current(self, partial(self._tensors_for_run, positions))
            program._conditions.append(partial(self._check_own_settings, self._own_settings()))
            skip = None if skip is None else transfer(skip, device)
        else:
            # The only times that the host reads the flag: a skipped step must not make or drop state.
            if skip is not None and (self._offload or unready or self._state.has_waiting(positions)):
                if skip:
                    return
                skip = None
            self._before_step(positions, unready, rate)
        factor = None
        if self._grad_clip:
            grads = (grad for bucket in buckets for grad in bucket.grads)
            factor = transfer(clip_factor(*grads, max_norm=float(self._grad_clip.clip_norm)), device)
        for bucket in buckets:
            self._step_bucket(bucket, Controls(placed(self._lr, device), skip, factor, None))
        self._count_step(buckets, skip)

    def minimize(self, loss: Tensor) -> tuple[list[Any], list[tuple[Tensor, Tensor | SparseRows]]]:
        """`step`, after `loss.backward()`. In a program it first appends that, if it is not there.

        Returns the ops that it appended, of which eager code has none, and the (parameter, gradient) pairs.
        """
        return self._minimize(loss, self.step)

    def clear_grad(self) -> None:
        if program := capturing.get():
            program._take_gradients(self._parameters)
        for param in self._parameters:
            param.grad = None

    def get_lr(self) -> float:
        refuse_under_capture("get_lr()")
        return self._rate()

    def set_lr(self, value: float) -> None:
        rate = amount("learning_rate", value)
        refuse_under_capture("set_lr()")
        if self._schedule is not None:
            raise RuntimeError(
                f"the learning rate follows {type(self._schedule).__name__}, and cannot be set"
            )
        self._lr = Constant(rate)

    def state_of(self, param: Tensor) -> Mapping[str, Tensor]:
        """The live state of one parameter. It is empty before that parameter's first step."""
        if id(param) not in self._positions:
            raise ValueError("this optimizer does not hold that parameter")
        position = self._positions[id(param)]
        if position not in self._state.entries:
            return MappingProxyType({})
        # The recast of any parameter moves all flat state.
        self._make_ready(self._state.unready(self._state.entries if self._is_flat else [position]))
        return MappingProxyType(self._entry(position))

    def state_dict(self) -> dict[str, Any]:
        """A copy of all that changes from step to step, keyed by the parameters' positions."""
        refuse_under_capture("state_dict()")
        self._make_ready(self._state.unready(self._state.entries))
        schedule = None if self._schedule is None else self._schedule.state_dict()
        header = {"optimizer": self._KIND, "learning_rate": self.get_lr(), "schedule": schedule}
        return header | {"state": self._state.snapshot()}

    def set_state_dict(self, state: Mapping[str, Any]) -> None:
        """Copy in a `state_dict`. If any of it does not fit, nothing changes."""
        self._load(state, self._checked(state))

    def _rate(self) -> float:
        if self._schedule is None:
            return self._lr.value
        return amount(f"the rate of {type(self._schedule).__name__}", self._schedule.get_lr())

    def _minimize(
        self, loss: Tensor, step: Callable[[], None], backward: Callable[[Tensor], None] = Tensor.backward
    ) -> tuple[list[Any], list[tuple[Any, Any]]]:
        check_float("loss", loss)
        program = capturing.get()
        first = len(program.ops) if program else 0
        if program:
            program._take_gradients(self._parameters)
            if all(param.grad is None for param in self._parameters):
                backward(loss)
            elif loss._node is not None and loss._node not in program._swept:
                raise CaptureError(
                    "the parameters have gradients, but not from this loss: before minimize, "
                    "call clear_grad() to replace them, or loss.backward() to add to them"
                )
        if all(param.grad is None for param in self._parameters):
            raise RuntimeError("no parameter has a gradient: call loss.backward() before minimize")
        step()
        pairs = [(param, param.grad) for param in self._parameters if param.grad is not None]
        return program.ops[first:] if program else [], pairs

    def _before_step(self, positions: Sequence[int], unready: Sequence[int], rate: float) -> None:
        self._make_ready(unready)
        self._state.before_step(positions)
        if rate != self._lr.value:
            self._lr = Constant(rate)

    def _tensors_for_run(self, positions: Sequence[int]) -> dict[str, Tensor]:
        """What a captured step reads. Loading a state or changing the rate may have replaced any of it."""
        self._before_step(positions, self._state.unready(positions), self._rate())
        state = {f"{at}.{name}": each for at in positions for name, each in self._state.entries[at].items()}
        return {"learning_rate": placed(self._lr, self._update_device()), **state}

    def _own_settings(self) -> list[tuple[Any, Any]]:
        return [(p.learning_rate, p.regularizer) for p in self._parameters if isinstance(p, Parameter)]

    def _check_own_settings(self, captured: list[tuple[Any, Any]]) -> None:
        if self._own_settings() != captured:
            raise CaptureError("a parameter's learning_rate or regularizer has changed: capture it again")

    def _device(self) -> Device:
        """That of the parameters. Raises unless they share one."""
        first = self._parameters[0]
        device = first._device
        for param in self._parameters:
            if param._storage.device is not device:
                name = f"parameter {self._positions[id(param)]}"
                check_same_place("parameter 0", first.place, name, param.place)
        return device

    def _update_device(self) -> Device:
        device = self._device()
        return CPU if self._offload else device

    def _before_recast(self) -> None:
        """Call before the parameters are rounded to half precision, so that their masters keep every bit."""
        self._state.before_recast()

    @abstractmethod
    def _update(self, bucket: Bucket, controls: Controls, columns: list[list[Tensor]], **attrs: Any) -> None:
        """Dispatch the update op."""

    def _step_bucket(self, bucket: Bucket, controls: Controls) -> None:
        params, grads = [self._parameters[position] for position in bucket.positions], bucket.grads
        device, stepped, merged = controls.lr._device, params, bucket.merged
        if params[0]._device is not device:  # offloaded
            stepped = [transfer(param.detach(), device) for param in params]
            merged = merged and merged.to(device.name)
            grads = [merged.values] if merged else [transfer(grad.detach(), device) for grad in grads]
        if merged and self._steps_listed_rows_only:
            controls = controls._replace(rows=merged.rows)
        elif merged:
            grads = [spread_rows(merged)]
        entries = [self._state.entries[position] for position in bucket.positions]
        columns = [stepped, grads, *([entry[name] for entry in entries] for name in entries[0])]
        self._update(
            bucket, controls, columns, lr_ratio=bucket.lr_ratio, l1=bucket.decay.l1, l2=bucket.decay.l2
        )
        if stepped is not params:
            for param, copy in zip(params, stepped, strict=True):
                assign(param, transfer(copy, param._device))

    def _checked(self, state: Mapping[str, Any], *more_keys: str) -> list[Mapping[str, Tensor]]:
        refuse_under_capture("set_state_dict()")
        self._device()
        check_dict("the saved state", state)
        if "optimizer" in state:
            check_kind("optimizer", state["optimizer"], self._KIND)
        check_keys("the saved state", state, ("optimizer", "learning_rate", "schedule", "state", *more_keys))
        amount("learning_rate", state["learning_rate"])
        if self._schedule is None and state["schedule"] is not None:
            raise ValueError("schedule is in the saved state, but this optimizer has a fixed learning rate")
        if self._schedule is not None and state["schedule"] is None:
            raise ValueError(f"schedule is None in the saved state, but {type(self._schedule).__name__} here")
        return self._state.checked(state["state"])

    def _load(self, state: Mapping[str, Any], entries: Sequence[Mapping[str, Tensor]]) -> None:
        if self._schedule is not None:
            self._schedule.set_state_dict(state["schedule"])  # first, because it may still refuse
        self._lr = Constant(state["learning_rate"])
        self._state.load(entries)

    # An optimizer that counts its steps extends these three, and `_tensors_for_run`.

    def _entry(self, position: int) -> dict[str, Tensor]:
        return self._state.entries[position]

    def _make_ready(self, positions: Sequence[int]) -> None:
        if positions:
            self._device()
            self._state.make_ready(positions)

    def _count_step(self, buckets: Sequence[Bucket], skip: Tensor | None) -> None:
        return
