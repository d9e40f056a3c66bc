"""What a framework must supply for its optimizers, loss scaler and autocast to be judged."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager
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

    def build_scaler(self, make: Make | None, settings: Hyper) -> Any:
        """With `make`, or else the framework's own class."""
        raise NotImplementedError("it has no loss scaler")

    def loss_scale(self, scaler: Any) -> float:
        raise NotImplementedError("it has no loss scaler")

    def autocast(self, level: str, dtype: str, *, enabled: bool = True) -> AbstractContextManager[Any]:
        raise NotImplementedError("it has no autocast")

    def no_grad(self) -> AbstractContextManager[Any]:
        raise NotImplementedError("it has no autocast")


def respelled(hyper: Hyper, keywords: Mapping[str, str]) -> dict[str, Any]:
    """With a framework's keywords in place of our names, where it has others."""
    return {keywords.get(name, name): value for name, value in hyper.items()}
