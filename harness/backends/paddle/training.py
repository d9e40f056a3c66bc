"""Paddle's optimizers and GradScaler. This module loads without Paddle."""

import io
import itertools
from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager
from functools import partial
from typing import Any

from ...places.backend import Backend
from ...places.training import Hyper, Make, Training, call_getters
from .. import optimizer_keywords

_serial_numbers = itertools.count()


class PaddleTraining(Training):
    absent_modes = ("static",)  # a program has no step() or state_dict(); its updates are checked as ops

    @classmethod
    def autocast_policies(cls, device: str) -> Mapping[str, Mapping[str, str]]:
        """Enough of the white list to find out that autocast does nothing on the CPU."""
        return {"O1": dict.fromkeys(("conv2d", "matmul"), "low")}

    def __init__(self, backend: Backend) -> None:
        import paddle

        super().__init__(backend)
        self._paddle = paddle

    def optimizers(self) -> Mapping[str, Make]:
        classes = self._paddle.optimizer
        return {
            "sgd": partial(_without_zero_decay, classes.SGD),
            "momentum": partial(_without_zero_decay, classes.Momentum),
            "adam": partial(_without_zero_decay, classes.Adam),
            "adamw": classes.AdamW,
            "sparse_adam": partial(classes.Adam, lazy_mode=True),
        }

    def parameter(self, array: Any) -> Any:
        name = f"parameter{next(_serial_numbers)}."
        return self._paddle.base.framework.EagerParamBase.from_tensor(array, name=name)

    def assign(self, param: Any, values: Any) -> None:
        with self._paddle.no_grad():
            self._paddle.assign(values, param)

    def build(self, make: Make, groups: Sequence[tuple[list[Any], Hyper]], options: Hyper) -> Any:
        return make(**optimizer_keywords(groups), **options)

    def set_gradient(self, param: Any, values: Any | None, rows: Any | None) -> None:
        from .ops import selected_rows

        if values is None:
            param.clear_gradient(False)  # as a keyword, set_to_zero is ignored
            if (empty := param._grad_ivar()) is not None and empty.is_dense():
                empty._clear_data()  # which it leaves in place
        elif rows is None:
            param._set_grad_ivar(values)
        elif param.ndim != 2 and param.regularizer is not None:
            raise NotImplementedError("Paddle's sparse gradients are matrices, and its decay relies on that")
        else:
            param._set_grad_ivar(selected_rows(rows, values, param.shape[0]))

    def set_rates(self, optimizer: Any, rates: Sequence[float]) -> None:
        optimizer.set_lr(rates[0])

    def state(self, optimizer: Any, param: Any) -> Mapping[Any, Any]:
        # Loaded state waits in the holder until its parameter's next step.
        made = [held[param.name] for held in optimizer._accumulators.values() if param.name in held]
        named = {**optimizer._accumulators_holder, **{tensor.name: tensor for tensor in made}}
        return {
            name.removeprefix(param.name).strip("_"): tensor
            for name, tensor in named.items()
            if name.startswith(param.name)
        }

    def resume(self, old: Any, new: Any) -> None:
        if not isinstance(old, self._paddle.optimizer.Optimizer):
            new.load_state_dict(old.state_dict())
            return
        file = io.BytesIO()
        self._paddle.save(old.state_dict(), file)
        file.seek(0)
        # State goes by its parameter's name, which a new process would give out again.
        names = dict(zip(_names(old), _names(new), strict=True))
        saved = {key.partition("."): value for key, value in self._paddle.load(file).items()}
        new.set_state_dict({names.get(a + dot, a + dot) + b: value for (a, dot, b), value in saved.items()})
        # Only a scheduler's rate is part of the state.
        new.set_lr(old.get_lr())

    def gradient(self, param: Any) -> Any:
        """Clearing leaves a tensor without memory."""
        gradient = param._grad_ivar()
        return (
            gradient if gradient is not None and gradient.is_dense() and gradient._is_initialized() else None
        )

    def clear_gradients(self, optimizer: Any) -> None:
        optimizer.clear_grad(set_to_zero=False)

    def zero_gradients(self, optimizer: Any) -> None:
        optimizer.clear_grad()

    def inspect(self, owner: Any) -> None:
        call_getters(owner)

    def recording(self) -> AbstractContextManager[Any]:
        region: AbstractContextManager[Any] = self._paddle.enable_grad()
        return region

    def build_scaler(self, make: Make | None, settings: Hyper) -> Any:
        scaler = (make or self._paddle.amp.GradScaler)(**settings)
        if not scaler.is_enable():
            raise NotImplementedError("Paddle switches its GradScaler off on the CPU")
        return scaler

    def loss_scale(self, scaler: Any) -> float:
        return float(scaler.state_dict()["scale"].item())

    def autocast(self, level: str, dtype: str, *, enabled: bool = True) -> AbstractContextManager[Any]:
        region: AbstractContextManager[Any] = self._paddle.amp.auto_cast(enabled, level=level, dtype=dtype)
        return region

    def no_grad(self) -> AbstractContextManager[Any]:
        region: AbstractContextManager[Any] = self._paddle.no_grad()
        return region


def _without_zero_decay(make: Make, *, weight_decay: float = 0.0, **keywords: Any) -> Any:
    """No decay is spelled None. With any number, Adam refuses sparse gradients."""
    return make(weight_decay=weight_decay or None, **keywords)


def _names(optimizer: Any) -> list[str]:
    listed = optimizer._parameter_list
    groups = [group["params"] for group in listed] if isinstance(listed[0], dict) else [listed]
    return [param.name for group in groups for param in group]
