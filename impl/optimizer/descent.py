"""Gradient descent, plain and with momentum."""

from collections.abc import Mapping
from typing import Any, ClassVar, Unpack

from ..ops.updates import Controls, dispatch_update, momentum_update, sgd_update
from ..parameter import Regularizer
from ..tensor import Tensor
from .base import Optimizer, Options
from .checks import amount, flag
from .groups import Parameters, Parser
from .plan import Bucket
from .schedules import LRScheduler


class SGD(Optimizer):
    """p ← p − lr·g"""

    _KIND = "SGD"
    _SLOTS = ()
    _steps_listed_rows_only = True  # a gradient of zero would not move the others

    def __init__(
        self,
        learning_rate: float | LRScheduler = 0.001,
        parameters: Parameters | None = None,
        weight_decay: float | Regularizer | None = None,
        **options: Unpack[Options],
    ) -> None:
        super().__init__(learning_rate, parameters, {"weight_decay": weight_decay}, **options)

    def _update(self, bucket: Bucket, controls: Controls, columns: list[list[Tensor]], **attrs: Any) -> None:
        dispatch_update(sgd_update, controls, (), columns, **attrs)


class Momentum(Optimizer):
    """v ← μv + g,  p ← p − lr·v, or with `use_nesterov` p ← p − lr·(g + μv)"""

    _KIND = "Momentum"
    _SLOTS = ("velocity",)
    _PARSERS: ClassVar[Mapping[str, Parser]] = {
        **Optimizer._PARSERS,
        "momentum": amount,
        "use_nesterov": flag,
    }

    def __init__(
        self,
        learning_rate: float | LRScheduler = 0.001,
        momentum: float = 0.9,
        parameters: Parameters | None = None,
        use_nesterov: bool = False,
        weight_decay: float | Regularizer | None = None,
        **options: Unpack[Options],
    ) -> None:
        settings = {"momentum": momentum, "use_nesterov": use_nesterov, "weight_decay": weight_decay}
        super().__init__(learning_rate, parameters, settings, **options)

    def _update(self, bucket: Bucket, controls: Controls, columns: list[list[Tensor]], **attrs: Any) -> None:
        settings = bucket.group.settings
        attrs |= {"momentum": settings["momentum"], "nesterov": settings["use_nesterov"]}
        dispatch_update(momentum_update, controls, (), columns, **attrs)
