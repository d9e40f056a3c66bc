"""Adam, with its decay added to the gradient or decoupled from it."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any, ClassVar, Unpack

import numpy as np

from ..dtypes import FLOAT32, FLOAT64
from ..ops._checks import check_choice, check_flag, check_operand
from ..ops.optimizers import check_beta
from ..ops.updates import Controls, adam_update, dispatch_update
from ..parameter import Regularizer
from ..tensor import Tensor
from .base import Optimizer, Options
from .checks import amount
from .constants import Constant, placed
from .groups import Parameters, Parser, decoupled_decay
from .plan import Bucket
from .powers import Powers
from .schedules import LRScheduler


def _check_beta(name: str, beta: float) -> None:
    check_beta(name, beta)
    if np.float32(beta) == 1:
        raise ValueError(f"{name} must lie below 1 in float32 too, and {beta} does not")


def _scalar_tensor(check: Callable[[str, float], object], name: str, value: float | Tensor) -> Tensor:
    """A tensor is kept, not copied, so that each step reads its current value."""
    if not isinstance(value, Tensor):
        check(name, value)
        return Constant(value)
    check_operand(name, value, FLOAT64 if value.dtype == FLOAT64 else FLOAT32, (1,))
    check(name, float(value))
    return value


class Adam(Optimizer):
    """m ← β₁m + (1−β₁)g,  v ← β₂v + (1−β₂)g²,  and then by `epsilon_form`:

    "hat":  p ← p − lr · m/(1−β₁ᵗ) / (√(v/(1−β₂ᵗ)) + ε)
    "raw":  p ← p − lr · √(1−β₂ᵗ)/(1−β₁ᵗ) · m/(√v + ε)
    """

    _KIND = "Adam"
    _SLOTS = ("moment1", "moment2")
    _PARSERS: ClassVar[Mapping[str, Parser]] = {
        **Optimizer._PARSERS,
        "beta1": partial(_scalar_tensor, _check_beta),
        "beta2": partial(_scalar_tensor, _check_beta),
        "epsilon": partial(_scalar_tensor, amount),
    }

    def __init__(
        self,
        learning_rate: float | LRScheduler = 0.001,
        beta1: float | Tensor = 0.9,
        beta2: float | Tensor = 0.999,
        epsilon: float | Tensor = 1e-8,
        parameters: Parameters | None = None,
        weight_decay: float | Regularizer | None = None,
        lazy_mode: bool = False,
        epsilon_form: str = "hat",
        use_global_beta_pow: bool = False,
        **options: Unpack[Options],
    ) -> None:
        check_flag("lazy_mode", lazy_mode)
        check_choice("epsilon_form", epsilon_form, "hat", "raw")
        check_flag("use_global_beta_pow", use_global_beta_pow)
        settings = {"beta1": beta1, "beta2": beta2, "epsilon": epsilon, "weight_decay": weight_decay}
        super().__init__(learning_rate, parameters, settings, **options)
        self._steps_listed_rows_only, self._epsilon_form = lazy_mode, epsilon_form
        self._powers = Powers(self._parameters, self._groups, shared=use_global_beta_pow)

    def state_dict(self) -> dict[str, Any]:
        return super().state_dict() | {self._powers.key: self._powers.snapshot()}

    def set_state_dict(self, state: Mapping[str, Any]) -> None:
        entries = self._checked(state, self._powers.key)
        powers = self._powers.checked(state[self._powers.key], list(map(self._state.is_started, entries)))
        self._load(state, entries)
        self._powers.load(powers, self._update_device())

    def _update(self, bucket: Bucket, controls: Controls, columns: list[list[Tensor]], **attrs: Any) -> None:
        powers, power_rows = self._powers.locate(bucket.positions)
        own = [
            powers,
            *(placed(bucket.group.settings[name], powers._device) for name in ("beta1", "beta2", "epsilon")),
        ]
        attrs |= {"epsilon_form": self._epsilon_form, "decoupled_decay": bucket.decay.decoupled}
        dispatch_update(adam_update, controls, own, columns, power_rows=power_rows, **attrs)

    def _tensors_for_run(self, positions: Sequence[int]) -> dict[str, Tensor]:
        return super()._tensors_for_run(positions) | self._powers.tables_of(positions)

    def _entry(self, position: int) -> dict[str, Tensor]:
        return super()._entry(position) | self._powers.of(position)

    def _make_ready(self, positions: Sequence[int]) -> None:
        if positions:
            device = self._update_device()
            self._powers.make_ready(self._state.make_ready(positions), device)

    def _count_step(self, buckets: Sequence[Bucket], skip: Tensor | None) -> None:
        self._powers.advance(buckets, skip)


class AdamW(Adam):
    """`Adam`, after p ← p·(1 − lr·weight_decay). The moments never see the decay."""

    _KIND = "AdamW"
    _PARSERS: ClassVar[Mapping[str, Parser]] = {**Adam._PARSERS, "weight_decay": decoupled_decay}

    def __init__(
        self,
        learning_rate: float | LRScheduler = 0.001,
        beta1: float | Tensor = 0.9,
        beta2: float | Tensor = 0.999,
        epsilon: float | Tensor = 1e-8,
        parameters: Parameters | None = None,
        weight_decay: float | None = 0.01,
        lazy_mode: bool = False,
        epsilon_form: str = "hat",
        use_global_beta_pow: bool = False,
        **options: Unpack[Options],
    ) -> None:
        rates = (learning_rate, beta1, beta2, epsilon)
        super().__init__(
            *rates, parameters, weight_decay, lazy_mode, epsilon_form, use_global_beta_pow, **options
        )
