"""MindSpore's optimizers and autocast. This module loads without MindSpore.

Its loss scaler has no step of its own, so it is checked as two ops. Its optimizers take sparse gradients only
inside a compiled graph, and none for the CPU has Adam's hat form with coupled decay.
"""

import itertools
from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import Any

from ...places.backend import Backend
from ...places.training import Hyper, Make, Training, respelled

_KEYWORDS = {"lr": "learning_rate", "epsilon": "eps", "nesterov": "use_nesterov"}
_AUTOCAST = {
    **dict.fromkeys(("linear", "matmul"), "low"),
    **dict.fromkeys(
        (
            *("batch_norm", "bce_with_logits", "cumsum", "exp", "expm1", "group_norm", "layer_norm", "log"),
            *("log1p", "log_softmax", "pow", "rsqrt", "softmax", "sum"),
        ),
        "float32",
    ),
    "concat": "widest",
    # conv2d adds its bias in the widest type. The others hold one of the above among unlisted primitives.
    **dict.fromkeys(("conv2d", "cross_entropy", "log_sigmoid", "logsumexp", "softplus", "var"), "chain"),
}
_serial_numbers = itertools.count()


@dataclass(frozen=True)
class _Part:
    """The optimizer of one group. MindSpore's own groups cannot differ in every setting."""

    optimizer: Any
    params: list[Any]

    def rate(self) -> Any:
        return self.optimizer.lrs[0] if hasattr(self.optimizer, "lrs") else self.optimizer.learning_rate


class MindSporeTraining(Training):
    autocast_spares_float64 = False
    autocast_is_per_thread = False  # a region holds for the whole process, and nothing else is promised

    @classmethod
    def autocast_policies(cls, device: str) -> Mapping[str, Mapping[str, str]]:
        """Its other levels rewrite a network's layers, and are no regions."""
        return {"auto": _AUTOCAST}

    def __init__(self, backend: Backend) -> None:
        import mindspore

        super().__init__(backend)
        self._mindspore = mindspore

    def optimizers(self) -> Mapping[str, Make]:
        nn = self._mindspore.nn
        # nn.AdamWeightDecay has no bias correction, as documented.
        return {"sgd": nn.SGD, "momentum": nn.Momentum, "adam_raw": nn.Adam, "adamw": _adamw}

    def parameter(self, array: Any) -> Any:
        """A dense copy: a `Parameter` cannot share memory."""
        param = self._mindspore.Parameter(array, name=f"parameter{next(_serial_numbers)}")
        param.pending_gradient = None
        return param

    def assign(self, param: Any, values: Any) -> None:
        param.set_data(values.copy())

    def build(self, make: Make, groups: Sequence[tuple[list[Any], Hyper]], options: Hyper) -> list[_Part]:
        return [
            _Part(make(params, **respelled(hyper, _KEYWORDS), **options), params) for params, hyper in groups
        ]

    def set_gradient(self, param: Any, values: Any | None, rows: Any | None) -> None:
        if rows is not None:
            raise NotImplementedError("MindSpore passes sparse gradients only inside a compiled graph")
        param.pending_gradient = values

    def set_rates(self, optimizer: list[_Part], rates: Sequence[float]) -> None:
        for part, rate in zip(optimizer, rates, strict=True):
            self._mindspore.ops.assign(part.rate(), self._mindspore.Tensor(rate, part.rate().dtype))

    def state(self, optimizer: list[_Part], param: Any) -> Mapping[Any, Any]:
        """A slot is named "SLOT.PARAMETER". What has no such name, as a count, belongs to all."""
        part = next(part for part in optimizer if any(param is member for member in part.params))
        named = ((name.partition("."), held) for name, held in _saved(part).items())
        return {slot: held for (slot, _, owner), held in named if owner in ("", param.name)}

    def resume(self, old: list[_Part], new: list[_Part]) -> None:
        for before, part in zip(old, new, strict=True):
            # State goes by its parameter's name, which a new process would give out again.
            pairs = zip(_saved(before).values(), _saved(part), strict=True)
            saved = {name: self._mindspore.Parameter(held.copy(), name) for held, name in pairs}
            self._mindspore.load_param_into_net(part.optimizer, saved, strict_load=True)
            # The rate of an experimental optimizer is no part of its checkpoint.
            self.set_rates([part], [before.rate().item()])

    def step(self, optimizer: list[_Part], scaler: Any | None) -> None:
        for part in optimizer:
            grads = tuple(
                param.pending_gradient for param in part.params if param.pending_gradient is not None
            )
            if grads and len(grads) < len(part.params):
                raise NotImplementedError("MindSpore's optimizers need a gradient for every parameter")
            if grads:
                part.optimizer(grads)

    def autocast(self, level: str, dtype: str, *, enabled: bool = True) -> AbstractContextManager[Any]:
        """The region in which `amp.auto_mixed_precision(function, "auto")` calls its function."""
        from mindspore.train import amp

        lists = (
            [(op.__name__, amp.AMP_PRIM_ARG_TABLE[op]) for op in listed]
            for listed in (amp.AMP_AUTO_WHITE_LIST, amp.AMP_AUTO_BLACK_LIST)
        )
        strategy = amp.AmpLevel.AmpAuto if enabled else amp.AmpLevel.AmpO0
        region: AbstractContextManager[Any] = amp.AmpDecorator(
            strategy, getattr(self._mindspore, dtype), *lists
        )
        return region

    def no_grad(self) -> AbstractContextManager[Any]:
        context: AbstractContextManager[Any] = self._mindspore._no_grad()
        return context


def _adamw(params: list[Any], *, learning_rate: float, beta1: float, beta2: float, **others: Any) -> Any:
    from mindspore.experimental.optim import AdamW

    return AdamW(params, learning_rate, (beta1, beta2), **others)


def _saved(part: _Part) -> dict[str, Any]:
    """What a checkpoint of the optimizer holds, but for the parameters themselves."""
    own = {param.name for param in part.params}
    return {name: held for name, held in part.optimizer.parameters_dict().items() if name not in own}
