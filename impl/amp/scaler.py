"""`GradScaler`: loss scaling, which keeps small float16 gradients from rounding to zero."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass, field, replace
from functools import partial, reduce
from typing import Any

from .. import ops
from ..devices import Device
from ..dtypes import ACCUMULATOR
from ..hooks import watchers
from ..ops._checks import check_count, check_flag, check_float
from ..ops.plumbing import assign, logical_or
from ..optimizer import Optimizer
from ..tensor import Tensor, to_tensor
from ..tracing.context import CaptureError, capturing, refuse_under_capture
from ..tracing.program import Program
from ..transfer import transfer
from .region import auto_cast
from .settings import Settings, check_scale
from .unscaling import unscale


@dataclass
class _Iteration:
    """What has happened since the last update."""

    found_inf: dict[Optimizer, Tensor] = field(default_factory=dict)
    stepped: set[Optimizer] = field(default_factory=set)
    unscaled: set[Tensor] = field(default_factory=set)
    scaled: set[Tensor] = field(default_factory=set)  # the losses, under capture


class GradScaler:
    """Each iteration is `scale(loss).backward()`, then `step` for each optimizer, then one `update`.

    A disabled scaler leaves the loss and the gradients alone, and always steps.
    """

    def __init__(
        self,
        enable: bool = True,
        init_loss_scaling: float = 2.0**16,
        incr_ratio: float = 2.0,
        decr_ratio: float = 0.5,
        incr_every_n_steps: int = 2000,
        decr_every_n_nan_or_inf: int = 1,
        use_dynamic_loss_scaling: bool = True,
    ) -> None:
        check_flag("enable", enable)
        self._enable = bool(enable)
        self._settings = Settings(
            init_loss_scaling,
            incr_ratio,
            decr_ratio,
            incr_every_n_steps,
            decr_every_n_nan_or_inf,
            use_dynamic_loss_scaling,
        )
        self._hold(init_loss_scaling, good_steps=0, bad_steps=0)
        self._eager_iteration = _Iteration()
        self._found_inf = to_tensor([False], place="cpu")

    @property
    def found_inf(self) -> bool:
        """Whether a gradient was NaN or infinite, in the latest iteration that unscaled any."""
        refuse_under_capture("reading found_inf")
        return bool(self._found_inf)

    def scale(self, loss: Tensor) -> Tensor:
        """The loss times the scale. A half-precision loss gives float32, which holds the product."""
        check_float("loss", loss)
        if not self._enable:
            return loss
        wide = ACCUMULATOR[loss.dtype]
        with auto_cast(False):
            # A copy, because the graph keeps it, and `update` changes the scale in place.
            factor = self._scale_on(loss._device).astype(wide.name).reshape(())
            scaled = (loss if loss.dtype == wide else loss.astype(wide.name)) * factor
        if capturing.get():
            self._iteration.scaled.add(scaled)
        return scaled

    def unscale_(self, optimizer: Optimizer) -> None:
        """Divide the gradients by the scale now, to read or clip them. `step` will not do it again."""
        _check_optimizer(optimizer)
        if not self._enable:
            return
        flags = self._iteration.found_inf
        if optimizer in flags:
            earlier = "step()" if optimizer in self._iteration.stepped else "unscale_()"
            raise _out_of_order("unscale_()", earlier)
        if (program := capturing.get()) and program._first_gradient:
            program._conditions.append(partial(self._check_whole_iteration, program))
        device = optimizer._device()
        flags[optimizer] = unscale(optimizer, self._scale_on(device), self._iteration.unscaled)
        # A parameter of one rank's own may overflow there alone.
        for wrapper in (each for each in watchers() if each._holds(optimizer.parameters)):
            flags[optimizer] = wrapper._on_any_rank(flags[optimizer])
        assign(self._found_inf, reduce(logical_or, (transfer(flag, device) for flag in flags.values())))

    def step(self, optimizer: Optimizer) -> None:
        """Step with the unscaled gradients. If one is not finite, the optimizer changes nothing."""
        _check_optimizer(optimizer)
        if not self._enable:
            optimizer.step()
            return
        if optimizer in self._iteration.stepped:
            raise _out_of_order("step()", "step()")
        if optimizer not in self._iteration.found_inf:
            self.unscale_(optimizer)
        optimizer.step(skip=self._iteration.found_inf[optimizer])
        self._iteration.stepped.add(optimizer)

    def update(self) -> None:
        """End the iteration. It counts as an overflow if any of its optimizers had one."""
        if not self._enable:
            return
        if not self._iteration.found_inf:
            raise RuntimeError("update() needs a step() or an unscale_() since the last update()")
        settings = self._settings
        if settings.use_dynamic_loss_scaling:
            ops.update_loss_scaling(
                self._found_inf,
                self._scale_on(self._found_inf._device),
                self._good_steps,
                self._bad_steps,
                incr_every_n_steps=settings.incr_every_n_steps,
                decr_every_n_nan_or_inf=settings.decr_every_n_nan_or_inf,
                incr_ratio=settings.incr_ratio,
                decr_ratio=settings.decr_ratio,
            )
        if program := capturing.get():
            del program._notes[self]
        else:
            self._eager_iteration = _Iteration()

    def minimize(self, optimizer: Optimizer, loss: Tensor) -> tuple[list[Any], list[tuple[Any, Any]]]:
        """`step` and `update`, after the scaled `loss` has run backward. Returns as `optimizer.minimize`."""
        _check_optimizer(optimizer)

        def step() -> None:
            self.step(optimizer)
            self.update()

        def backward(loss: Tensor) -> None:
            if self._enable and loss not in self._iteration.scaled:
                raise CaptureError(
                    "minimize would differentiate a loss that is not scaled: give it scale(loss)"
                )
            loss.backward()

        return optimizer._minimize(loss, step, backward)

    def get_loss_scaling(self) -> float:
        """What `scale` multiplies by now."""
        refuse_under_capture("get_loss_scaling()")
        return float(self._scale) if self._enable else 1.0

    def is_enable(self) -> bool:
        return self._enable

    def is_use_dynamic_loss_scaling(self) -> bool:
        return self._settings.use_dynamic_loss_scaling

    def get_init_loss_scaling(self) -> float:
        return self._settings.init_loss_scaling

    def get_incr_ratio(self) -> float:
        return self._settings.incr_ratio

    def get_decr_ratio(self) -> float:
        return self._settings.decr_ratio

    def get_incr_every_n_steps(self) -> int:
        return self._settings.incr_every_n_steps

    def get_decr_every_n_nan_or_inf(self) -> int:
        return self._settings.decr_every_n_nan_or_inf

    def set_init_loss_scaling(self, scale: float) -> None:
        """Also sets the current scale, so call it between iterations."""
        refuse_under_capture("set_init_loss_scaling()")
        self._settings = replace(self._settings, init_loss_scaling=scale)
        self._scale = to_tensor([scale], "float32", place="cpu")

    def set_incr_ratio(self, ratio: float) -> None:
        self._settings = replace(self._settings, incr_ratio=ratio)

    def set_decr_ratio(self, ratio: float) -> None:
        self._settings = replace(self._settings, decr_ratio=ratio)

    def set_incr_every_n_steps(self, steps: int) -> None:
        self._settings = replace(self._settings, incr_every_n_steps=steps)

    def set_decr_every_n_nan_or_inf(self, steps: int) -> None:
        self._settings = replace(self._settings, decr_every_n_nan_or_inf=steps)

    def state_dict(self) -> dict[str, Any]:
        """The scale, its two counters and the settings, as plain numbers. Empty for a disabled scaler."""
        refuse_under_capture("a scaler's state")
        if not self._enable:
            return {}
        return {
            "scale": float(self._scale),
            "good_steps": self._good_steps.numpy().item(),
            "bad_steps": self._bad_steps.numpy().item(),
            **asdict(self._settings),
        }

    def set_state_dict(self, state: Mapping[str, Any]) -> None:
        """Take all of `state`, or raise and change nothing. A disabled scaler ignores it."""
        if not isinstance(state, Mapping):
            raise TypeError(f"a scaler's state must be a dict, not {type(state).__name__}")
        if not self._enable:
            return
        if not state:
            raise RuntimeError("the scaler's state is empty: it may come from a disabled scaler")
        own = self.state_dict()
        if missing := [key for key in own if key not in state]:
            raise ValueError(f"the scaler's state lacks {', '.join(map(repr, missing))}")
        if unknown := [key for key in state if key not in own]:
            raise ValueError(f"the scaler's state has the unknown {', '.join(map(repr, unknown))}")
        settings = Settings(**{key: state[key] for key in asdict(self._settings)})
        self._hold(state["scale"], state["good_steps"], state["bad_steps"])
        self._settings = settings

    @property
    def _iteration(self) -> _Iteration:
        """Each program has its own, so a capture that fails leaves nothing behind."""
        program = capturing.get()
        return program._notes.setdefault(self, _Iteration()) if program else self._eager_iteration

    def _check_whole_iteration(self, program: Program) -> None:
        """Neither side knows what the other has unscaled."""
        if self._eager_iteration.found_inf or program._notes.get(self, _Iteration()).found_inf:
            raise CaptureError(
                "a scaler's unscale_(), step() and update() must be all inside a captured function, "
                "or all outside"
            )

    def _scale_on(self, device: Device) -> Tensor:
        """The scale and its counters stay where they were last needed, so that no step waits for them."""
        program = capturing.get()
        self._tensors_on(device, self._settings)
        if program and self._scale._storage not in program._stand_ins:
            program._hold_current(self, partial(self._tensors_on, device, self._settings))
        return self._scale

    def _tensors_on(self, device: Device, captured: Settings) -> dict[str, Tensor]:
        if captured is not self._settings and self._settings != replace(
            captured, init_loss_scaling=self._settings.init_loss_scaling
        ):
            raise CaptureError("the scaler's settings have changed since it was captured: capture it again")
        tensors = {
            "scale": self._scale,
            "good_steps": self._good_steps,
            "bad_steps": self._bad_steps,
            "found_inf": self._found_inf,
        }
        for tensor in tensors.values():
            tensor._move(device)
        return tensors

    def _hold(self, scale: float, good_steps: int, bad_steps: int) -> None:
        check_scale("scale", scale)
        for name, count in (("good_steps", good_steps), ("bad_steps", bad_steps)):
            check_count(name, count, least=0)
            if count >= 2**63:
                raise ValueError(f"{name} must be below 2**63, not {count}")
        self._good_steps, self._bad_steps = (
            to_tensor([count], "int64", place="cpu") for count in (good_steps, bad_steps)
        )
        self._scale = to_tensor([scale], "float32", place="cpu")


def _check_optimizer(optimizer: object) -> None:
    if not isinstance(optimizer, Optimizer):
        raise TypeError(f"optimizer must be an Optimizer, not {type(optimizer).__name__}")


def _out_of_order(call: str, earlier: str) -> RuntimeError:
    return RuntimeError(f"{call} cannot follow {earlier} on the same optimizer without an update() between")
