"""What a framework must supply for its optimizers, loss scaler and autocast to be judged."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import TYPE_CHECKING, Any, ClassVar, TypeAlias

if TYPE_CHECKING:
    from .backend import Backend

Make: TypeAlias = Callable[..., Any]
Hyper: TypeAlias = Mapping[str, Any]


class Training(ABC):
    """A backend names its subclass as `training`. As there, the class holds data and needs no framework.

    Hyper-parameters and scaler settings arrive in the references' spelling. The methods that have a body use
    the names that PyTorch and Paddle share.
    """

    # Sets of keywords, for every optimizer, that choose another code path for the same maths.
    options: ClassVar[Sequence[Hyper]] = ({},)
    half_options: ClassVar[Sequence[Hyper]] = ()  # further sets, which matter only in half precision
    scale_has_floor: ClassVar[bool] = True  # it never backs off to below 1
    scaler_counts_overflows: ClassVar[bool] = True  # it can wait for several before it backs off
    overwrites_gradients_with: ClassVar[Sequence[str]] = ()  # flags under which a step may do that
    absent_modes: ClassVar[Sequence[str]] = ()  # the backend's modes that have no live optimizers
    autocast_spares_float64: ClassVar[bool] = True
    autocast_is_per_thread: ClassVar[bool] = True  # if not, no situation with a second thread is tried

    @classmethod
    def autocast_policies(cls, device: str) -> Mapping[str, Mapping[str, str]]:
        """By level and op: "low", "float32", "widest" or "input". Other ops follow "*", or else "input".

        A "chain" is made of primitives under different rules, and is left out.
        """
        return {}

    def __init__(self, backend: Backend) -> None:
        self.backend = backend

    @abstractmethod
    def optimizers(self) -> Mapping[str, Make]:
        """The framework's own class for each model that it has."""

    @abstractmethod
    def parameter(self, array: Any) -> Any:
        """A trainable parameter on the array's own memory."""

    @abstractmethod
    def assign(self, param: Any, values: Any) -> None:
        """Write to a parameter in place, as loading a model's weights does."""

    @abstractmethod
    def build(self, make: Make, groups: Sequence[tuple[list[Any], Hyper]], options: Hyper) -> Any:
        """An optimizer. The first group's hyper-parameters are its defaults."""

    @abstractmethod
    def set_gradient(self, param: Any, values: Any | None, rows: Any | None) -> None:
        """With `rows` it is sparse, and duplicates must be left in."""

    @abstractmethod
    def set_rates(self, optimizer: Any, rates: Sequence[float]) -> None:
        """One for each group. They keep the proportions that they began with."""

    @abstractmethod
    def state(self, optimizer: Any, param: Any) -> Mapping[Any, Any]:
        """Whatever the optimizer keeps for one parameter. Arrays and numbers are looked at."""

    @abstractmethod
    def resume(self, old: Any, new: Any) -> None:
        """Save the state of an optimizer or a scaler, and load it into a new one."""

    def gradient(self, param: Any) -> Any:
        return param.grad

    def step(self, optimizer: Any, scaler: Any | None) -> None:
        if scaler is None:
            optimizer.step()
        else:
            scaler.step(optimizer)

    def accumulate(self, param: Any, values: Any) -> None:
        """Make these the values of a gradient that was zeroed in place, if possible in the same tensor."""
        self.set_gradient(param, values, None)

    def step_with_closure(self, optimizer: Any) -> None:
        """The gradients that are there now must reach it only through the closure."""
        raise NotImplementedError("its steps take no closure")

    def clear_gradients(self, optimizer: Any) -> None:
        raise NotImplementedError("its optimizers do not hold the gradients")

    def zero_gradients(self, optimizer: Any) -> None:
        """In place."""
        raise NotImplementedError("its optimizers do not zero gradients in place")

    def inspect(self, owner: Any) -> None:
        """Call what only reads an optimizer or a scaler, as logging and checkpointing do."""
        raise NotImplementedError("its optimizers have no getters")

    def reload(self, owner: Any) -> None:
        """Save the state of an optimizer or a scaler, and load it back into the same object."""
        raise NotImplementedError("its optimizers load only before their first step")

    def add_group(self, optimizer: Any) -> None:
        """With a new parameter, which will get no gradient."""
        raise NotImplementedError("its optimizers take no further groups")

    def halve_settings(self, optimizer: Any, names: Sequence[str]) -> None:
        """These hyper-parameters of every group, as a scheduler would. They are saved with the state."""
        raise NotImplementedError("only the rate of its optimizers can be changed")

    def recording(self) -> AbstractContextManager[Any]:
        """The settings for each call: above all a training loop's grad mode, whichever the caller is in."""
        return nullcontext()

    def build_scaler(self, make: Make | None, settings: Hyper) -> Any:
        """With `make`, or else the framework's own class."""
        raise NotImplementedError("it has no loss scaler")

    def loss_scale(self, scaler: Any) -> float:
        raise NotImplementedError("it has no loss scaler")

    def autocast(self, level: str, dtype: str, *, enabled: bool = True) -> AbstractContextManager[Any]:
        raise NotImplementedError("it has no autocast")

    def no_grad(self) -> AbstractContextManager[Any]:
        raise NotImplementedError("it has no autocast")


def call_getters(owner: Any) -> None:
    """Those of PyTorch's and Paddle's optimizers and scalers, as far as it has them."""
    repr(owner)
    for name in (
        *("state_dict", "get_lr", "is_enabled", "is_enable", "is_use_dynamic_loss_scaling"),
        *("get_scale", "get_growth_factor", "get_backoff_factor", "get_growth_interval"),
        *("get_loss_scaling", "get_init_loss_scaling", "get_incr_ratio", "get_decr_ratio"),
        *("get_incr_every_n_steps", "get_decr_every_n_nan_or_inf"),
    ):
        if hasattr(owner, name):
            getattr(owner, name)()


def respelled(hyper: Hyper, keywords: Mapping[str, str]) -> dict[str, Any]:
    """With a framework's keywords in place of our names, where it has others."""
    return {keywords.get(name, name): value for name, value in hyper.items()}
