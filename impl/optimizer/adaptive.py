"""The optimizers beyond SGD and Adam, as PyTorch defines them. Each is one formula, with no fused kernel."""

from collections.abc import Mapping, Sequence
from typing import Any, ClassVar, Unpack

import numpy as np

from ..devices import moved
from ..dtypes import FLOAT64
from ..ops._checks import check_choice, check_count, check_operand
from ..ops.optimizers import check_beta
from ..ops.updates import Controls, advance_counts, dispatch_update, formula_update
from ..parameter import Regularizer
from ..tensor import Tensor, to_tensor
from .base import Optimizer, Options
from .checks import amount, flag
from .groups import Parameters, Parser, decoupled_decay
from .plan import Bucket
from .schedules import LRScheduler


def _share(name: str, value: float) -> float:
    check_beta(name, value)
    return float(value)


def _count(name: str, value: int) -> int:
    check_count(name, value)
    return int(value)


def _adjustment(name: str, value: str) -> str:
    check_choice(name, value, "original", "match_rms_adamw")
    return value


_SETTINGS: dict[str, Parser] = {
    **dict.fromkeys(("rho", "beta1", "beta2"), _share),
    **dict.fromkeys(("epsilon", "momentum", "lr_decay", "momentum_decay"), amount),
    **dict.fromkeys(("centered", "use_nesterov"), flag),
    "ns_steps": _count,
    "adjust_lr_fn": _adjustment,
}


def _parsers(*names: str, decouples: bool = False) -> Mapping[str, Parser]:
    decay: dict[str, Parser] = {"weight_decay": decoupled_decay} if decouples else {}
    return {**Optimizer._PARSERS, **decay, **{name: _SETTINGS[name] for name in names}}


class _ByFormula(Optimizer):
    """It counts each parameter's steps on the device, so that a skipped step need not wait for its flag."""

    _COUNTS: ClassVar[tuple[str, ...]] = ("step",)

    def __init__(
        self,
        learning_rate: float | LRScheduler,
        parameters: Parameters | None,
        settings: Mapping[str, Any],
        /,
        **options: Unpack[Options],
    ) -> None:
        super().__init__(learning_rate, parameters, settings, **options)
        self._counts = Tensor(np.tile([0.0, 1.0], (len(self._parameters), 1)))

    def state_dict(self) -> dict[str, Any]:
        return super().state_dict() | {"counts": to_tensor(self._counts)}

    def set_state_dict(self, state: Mapping[str, Any]) -> None:
        entries = self._checked(state, "counts")
        check_operand("counts", state["counts"], FLOAT64, self._counts.shape)
        if not (np.isfinite(counts := state["counts"].numpy()) & (counts >= 0)).all():
            raise ValueError("counts must be finite and not negative")
        self._load(state, entries)
        self._counts._move(self._update_device())
        self._counts._array[...] = moved(counts, self._counts._device)

    def _update(self, bucket: Bucket, controls: Controls, columns: list[list[Tensor]], **attrs: Any) -> None:
        settings = tuple((name, value) for name, value in bucket.group.settings.items() if name in _SETTINGS)
        attrs |= {
            "kind": self._KIND,
            "settings": settings,
            "slots": len(self._SLOTS),
            "decoupled_decay": bucket.decay.decoupled,
        }
        dispatch_update(
            formula_update, controls, [self._counts], columns, count_rows=tuple(bucket.positions), **attrs
        )

    def _tensors_for_run(self, positions: Sequence[int]) -> dict[str, Tensor]:
        return super()._tensors_for_run(positions) | {"counts": self._counts}

    def _entry(self, position: int) -> dict[str, Tensor]:
        views = {
            name: Tensor(self._counts._array[position, at : at + 1]) for at, name in enumerate(self._COUNTS)
        }
        return super()._entry(position) | views

    def _make_ready(self, positions: Sequence[int]) -> None:
        super()._make_ready(positions)
        if positions:
            self._counts._move(self._update_device())

    def _count_step(self, buckets: Sequence[Bucket], skip: Tensor | None) -> None:
        for bucket in buckets:
            schedule = {name: bucket.group.settings.get(name, 0.0) for name in ("beta1", "momentum_decay")}
            advance_counts(self._counts, skip, count_rows=tuple(bucket.positions), **schedule)


class RMSProp(_ByFormula):
    """v ← ρv + (1−ρ)g²,  p ← p − lr·g/(√v + ε). If `centered`, v loses the squared mean of g."""

    _KIND, _SLOTS = "RMSProp", ("moment2", "moment1", "velocity")
    _PARSERS = _parsers("rho", "epsilon", "momentum", "centered")

    def __init__(
        self,
        learning_rate: float | LRScheduler = 0.01,
        parameters: Parameters | None = None,
        rho: float = 0.99,
        epsilon: float = 1e-08,
        momentum: float = 0.0,
        centered: bool = False,
        weight_decay: float | Regularizer | None = None,
        **options: Unpack[Options],
    ) -> None:
        settings = {
            "rho": rho,
            "epsilon": epsilon,
            "momentum": momentum,
            "centered": centered,
            "weight_decay": weight_decay,
        }
        super().__init__(learning_rate, parameters, settings, **options)


class Adagrad(_ByFormula):
    """s ← s + g²,  p ← p − lr/(1 + (t−1)·lr_decay) · g/(√s + ε)"""

    _KIND, _SLOTS = "Adagrad", ("squares",)
    _PARSERS = _parsers("epsilon", "lr_decay")

    def __init__(
        self,
        learning_rate: float | LRScheduler = 0.01,
        parameters: Parameters | None = None,
        epsilon: float = 1e-10,
        lr_decay: float = 0.0,
        weight_decay: float | Regularizer | None = None,
        **options: Unpack[Options],
    ) -> None:
        settings = {"epsilon": epsilon, "lr_decay": lr_decay, "weight_decay": weight_decay}
        super().__init__(learning_rate, parameters, settings, **options)


class Adadelta(_ByFormula):
    """v ← ρv + (1−ρ)g²,  d = g·√(u + ε)/√(v + ε),  u ← ρu + (1−ρ)d²,  p ← p − lr·d"""

    _KIND, _SLOTS = "Adadelta", ("moment2", "update2")
    _PARSERS = _parsers("rho", "epsilon")

    def __init__(
        self,
        learning_rate: float | LRScheduler = 1.0,
        parameters: Parameters | None = None,
        rho: float = 0.9,
        epsilon: float = 1e-06,
        weight_decay: float | Regularizer | None = None,
        **options: Unpack[Options],
    ) -> None:
        settings = {"rho": rho, "epsilon": epsilon, "weight_decay": weight_decay}
        super().__init__(learning_rate, parameters, settings, **options)


class Adamax(_ByFormula):
    """m ← β₁m + (1−β₁)g,  u ← max(β₂u, |g| + ε),  p ← p − lr/(1−β₁ᵗ) · m/u"""

    _KIND, _SLOTS = "Adamax", ("moment1", "peak")
    _PARSERS = _parsers("beta1", "beta2", "epsilon")

    def __init__(
        self,
        learning_rate: float | LRScheduler = 0.002,
        parameters: Parameters | None = None,
        beta1: float = 0.9,
        beta2: float = 0.999,
        epsilon: float = 1e-08,
        weight_decay: float | Regularizer | None = None,
        **options: Unpack[Options],
    ) -> None:
        settings = {"beta1": beta1, "beta2": beta2, "epsilon": epsilon, "weight_decay": weight_decay}
        super().__init__(learning_rate, parameters, settings, **options)


class NAdam(_ByFormula):
    """Adam with Nesterov's term, and a momentum that rises to β₁."""

    _KIND, _SLOTS = "NAdam", ("moment1", "moment2")
    _PARSERS = _parsers("beta1", "beta2", "epsilon", "momentum_decay")
    _COUNTS = ("step", "momentum_product")

    def __init__(
        self,
        learning_rate: float | LRScheduler = 0.002,
        parameters: Parameters | None = None,
        beta1: float = 0.9,
        beta2: float = 0.999,
        epsilon: float = 1e-08,
        momentum_decay: float = 0.004,
        weight_decay: float | Regularizer | None = None,
        **options: Unpack[Options],
    ) -> None:
        settings = {
            "beta1": beta1,
            "beta2": beta2,
            "epsilon": epsilon,
            "momentum_decay": momentum_decay,
            "weight_decay": weight_decay,
        }
        super().__init__(learning_rate, parameters, settings, **options)


class RAdam(_ByFormula):
    """Adam whose first steps are plain momentum, and whose later ones are scaled up to its own."""

    _KIND, _SLOTS = "RAdam", ("moment1", "moment2")
    _PARSERS = _parsers("beta1", "beta2", "epsilon")

    def __init__(
        self,
        learning_rate: float | LRScheduler = 0.001,
        parameters: Parameters | None = None,
        beta1: float = 0.9,
        beta2: float = 0.999,
        epsilon: float = 1e-08,
        weight_decay: float | Regularizer | None = None,
        **options: Unpack[Options],
    ) -> None:
        settings = {"beta1": beta1, "beta2": beta2, "epsilon": epsilon, "weight_decay": weight_decay}
        super().__init__(learning_rate, parameters, settings, **options)


class Lion(_ByFormula):
    """p ← p·(1 − lr·weight_decay) − lr·sign(β₁m + (1−β₁)g),  m ← β₂m + (1−β₂)g"""

    _KIND, _SLOTS = "Lion", ("moment1",)
    _PARSERS = _parsers("beta1", "beta2", decouples=True)

    def __init__(
        self,
        learning_rate: float | LRScheduler = 0.0001,
        parameters: Parameters | None = None,
        beta1: float = 0.9,
        beta2: float = 0.99,
        weight_decay: float | None = 0.0,
        **options: Unpack[Options],
    ) -> None:
        settings = {"beta1": beta1, "beta2": beta2, "weight_decay": weight_decay}
        super().__init__(learning_rate, parameters, settings, **options)


class Muon(_ByFormula):
    """For matrices: a step along the momentum, made nearly orthogonal. The decay is decoupled."""

    _KIND, _SLOTS = "Muon", ("moment1",)
    _PARSERS = _parsers("momentum", "use_nesterov", "epsilon", "ns_steps", "adjust_lr_fn", decouples=True)

    def __init__(
        self,
        learning_rate: float | LRScheduler = 0.001,
        parameters: Parameters | None = None,
        momentum: float = 0.95,
        use_nesterov: bool = True,
        epsilon: float = 1e-07,
        ns_steps: int = 5,
        adjust_lr_fn: str = "original",
        weight_decay: float | None = 0.1,
        **options: Unpack[Options],
    ) -> None:
        settings = {
            "momentum": momentum,
            "use_nesterov": use_nesterov,
            "epsilon": epsilon,
            "ns_steps": ns_steps,
            "adjust_lr_fn": adjust_lr_fn,
            "weight_decay": weight_decay,
        }
        super().__init__(learning_rate, parameters, settings, **options)
        for position, param in enumerate(self._parameters):
            if param.ndim != 2:
                raise ValueError(f"Muon steps matrices, and parameter {position} has shape {param.shape}")
