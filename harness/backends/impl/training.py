"""The optimizers, GradScaler and autocast of opproof's own implementation."""

import tempfile
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager
from functools import partial
from pathlib import Path
from typing import Any, ClassVar

from opproof import impl
from opproof.impl.recording import with_grad

from ...places.training import Hyper, Make, Training, call_getters, respelled
from .. import optimizer_keywords

# The policy as documented, stated apart from the lists that carry it out.
_AT_EVERY_LEVEL = {
    **dict.fromkeys(("attention", "conv2d", "linear", "matmul"), "low"),
    **dict.fromkeys(("bce_with_logits", "cross_entropy", "mse_loss"), "float32"),
    **dict.fromkeys(("cumsum", "exp", "expm1", "pow", "sum", "var"), "float32"),
    **dict.fromkeys(("cast", "embedding"), "input"),
}
_FLOAT32_AT_O1 = (
    "batch_norm", "group_norm", "instance_norm", "layer_norm", "log", "log1p", "log_softmax", "logsumexp",
    "mean", "rms_norm", "softmax",
)  # fmt: skip
_FURTHER = ("RMSProp", "Adagrad", "Adadelta", "Adamax", "NAdam", "RAdam", "Lion", "Muon")


class ImplTraining(Training):
    options: ClassVar[Sequence[Hyper]] = (
        {},
        {"use_multi_tensor": True},
        {"flatten_param_grads": True, "offload": True},
    )
    half_options: ClassVar[Sequence[Hyper]] = (
        {"multi_precision": True},
        {"multi_precision": True, "use_multi_tensor": True},
        {"multi_precision": True, "flatten_param_grads": True},
    )

    @classmethod
    def autocast_policies(cls, device: str) -> Mapping[str, Mapping[str, str]]:
        return {
            "O1": {**_AT_EVERY_LEVEL, **dict.fromkeys(_FLOAT32_AT_O1, "float32"), "*": "widest"},
            "O2": {**_AT_EVERY_LEVEL, "*": "low"},
        }

    def optimizers(self) -> Mapping[str, Make]:
        classes = impl.optimizer
        return {
            "sgd": classes.SGD,
            "momentum": classes.Momentum,
            "adam": classes.Adam,
            "adamw": classes.AdamW,
            "adam_raw": partial(classes.Adam, epsilon_form="raw"),
            "sparse_adam": partial(classes.Adam, epsilon_form="raw", lazy_mode=True),
            **{kind.lower(): getattr(classes, kind) for kind in _FURTHER},
        }

    def parameter(self, array: impl.Tensor) -> impl.Parameter:
        return impl.Parameter(array._array)

    def assign(self, param: impl.Parameter, values: impl.Tensor) -> None:
        param._array[...] = values._array

    def build(self, make: Make, groups: Sequence[tuple[list[Any], Hyper]], options: Hyper) -> Any:
        if any(make is getattr(impl.optimizer, kind) for kind in _FURTHER):
            groups = [
                (params, respelled(hyper, {"eps": "epsilon", "alpha": "rho"})) for params, hyper in groups
            ]
        optimizer = make(**optimizer_keywords(groups), **options)
        if self.backend.mode:
            is_decomposed = self.backend.mode == "decomposed"
            optimizer.step = captured_step(optimizer, optimizer.step, decompose=is_decomposed)
        return optimizer

    def set_gradient(self, param: Any, values: Any | None, rows: Any | None) -> None:
        if values is not None and rows is not None:
            values = impl.SparseRows(rows, values, param.shape[0])
        param.grad = values

    def set_rates(self, optimizer: Any, rates: Sequence[float]) -> None:
        optimizer.set_lr(rates[0])

    def state(self, optimizer: Any, param: Any) -> Mapping[Any, Any]:
        held: Mapping[Any, Any] = optimizer.state_of(param)
        return held

    def resume(self, old: Any, new: Any) -> None:
        with tempfile.TemporaryDirectory() as folder:
            path = Path(folder, "state.safetensors")
            impl.save(old.state_dict(), path)
            loaded = impl.load(path)
        new.set_state_dict(loaded)
        _spoil(loaded)

    def clear_gradients(self, optimizer: Any) -> None:
        optimizer.clear_grad()

    def inspect(self, owner: Any) -> None:
        call_getters(owner)
        _spoil(owner.state_dict())

    def reload(self, owner: Any) -> None:
        self.resume(owner, owner)

    def recording(self) -> AbstractContextManager[Any]:
        return with_grad()

    def build_scaler(self, make: Make | None, settings: Hyper) -> Any:
        return (make or impl.amp.GradScaler)(**settings)

    def loss_scale(self, scaler: Any) -> float:
        return float(scaler.get_loss_scaling())

    def autocast(self, level: str, dtype: str, *, enabled: bool = True) -> AbstractContextManager[Any]:
        return impl.amp.auto_cast(enabled, level=level, dtype=dtype)

    def no_grad(self) -> AbstractContextManager[Any]:
        return impl.no_grad()


def _spoil(state: Any) -> None:
    """A state_dict is a copy, going out and coming in, so writing to it must change nothing."""
    if isinstance(state, impl.Tensor):
        state._array[...] = 7
    elif isinstance(state, Mapping | list):
        for part in state.values() if isinstance(state, Mapping) else state:
            _spoil(part)


def captured_step(
    optimizer: Any, eager_step: Callable[..., None], *, decompose: bool = False
) -> Callable[..., None]:
    """A step as a program, whose inputs are the gradients and the flag that skips it."""
    params = optimizer.parameters

    def step_with(gradients: list[Any], skip: impl.Tensor | None) -> None:
        for param, each in zip(params, gradients, strict=True):
            param.grad = impl.SparseRows(*each) if isinstance(each, tuple) else each
        eager_step(skip)

    program = impl.static.to_static(step_with, decompose=decompose)

    def step(skip: impl.Tensor | None = None) -> None:
        grads = [param.grad for param in params]
        try:
            program(
                [(g.rows, g.values, g.height) if isinstance(g, impl.SparseRows) else g for g in grads], skip
            )
        finally:
            for param, grad in zip(params, grads, strict=True):
                param.grad = grad

    return step
