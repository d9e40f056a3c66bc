"""PyTorch's optimizers, GradScaler and autocast. This module loads without PyTorch."""

import copy
import inspect
from collections.abc import Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager
from functools import partial
from itertools import chain, repeat
from typing import Any

from ...places.backend import Backend
from ...places.hardware import kind_of
from ...places.training import Hyper, Make, Training, call_getters

# Left to itself, PyTorch takes the foreach form on a GPU.
MODE_FLAGS: dict[str, dict[str, Any]] = {
    "": {"foreach": False},
    "foreach": {"foreach": True},
    "fused": {"fused": True},
}
UNFUSED = ("RMSprop", "Adagrad", "Adadelta", "Adamax", "NAdam", "RAdam")
_AUTOCAST = {
    **dict.fromkeys(("addmm", "attention", "linear", "matmul"), "low"),
    **dict.fromkeys(("conv1d", "conv2d", "conv3d", "conv_transpose2d"), "low"),
    **dict.fromkeys(("bce_with_logits", "cross_entropy", "kl_div", "mse_loss", "prod"), "float32"),
    "linear_cross_entropy": "chain",
    **dict.fromkeys(("add", "concat", "divide", "multiply", "subtract"), "widest"),
}
_AUTOCAST_ON_A_CPU = {
    **_AUTOCAST,
    **dict.fromkeys(("avg_pool3d", "grid_sample", "max_pool3d"), "float32"),
    # Some modes of pad are listed, and the others call a listed product.
    **dict.fromkeys(("lstm_cell", "pad", "scaled_matmul"), "chain"),
}
_FLOAT32_ON_A_GPU = (
    "cumsum", "exp", "expm1", "group_norm", "layer_norm", "log", "log1p", "log_softmax", "logsumexp", "pow",
    "rms_norm", "rsqrt", "softmax", "softplus", "sum",
    "acos", "asin", "cumprod", "interpolate", "reciprocal", "tan", "vector_norm",
)  # fmt: skip
_AUTOCAST_ON_A_GPU = {
    **_AUTOCAST,
    **dict.fromkeys(_FLOAT32_ON_A_GPU, "float32"),
    **dict.fromkeys(("atan2", "grid_sample", "scatter_add"), "widest"),
    "lstm_cell": "low",
    # Unlisted, but nll_loss and pow in them run in float32. The log_softmax before it keeps its dtype.
    **dict.fromkeys(("cross_entropy", "normalize", "sparse_adam"), "chain"),
}
_SCALER_KEYWORDS = {
    "init_loss_scaling": "init_scale",
    "incr_ratio": "growth_factor",
    "decr_ratio": "backoff_factor",
    "incr_every_n_steps": "growth_interval",
}


class TorchTraining(Training):
    scale_has_floor = False
    scaler_counts_overflows = False
    overwrites_gradients_with = ("nesterov",)  # in the foreach form, which is the default on a GPU

    @classmethod
    def autocast_policies(cls, device: str) -> Mapping[str, Mapping[str, str]]:
        """A plug-in registers lists of its own, which its vendor may declare."""
        policy = {"cpu": _AUTOCAST_ON_A_CPU, "cuda": _AUTOCAST_ON_A_GPU, "xpu": _AUTOCAST_ON_A_GPU}.get(
            kind_of(device)
        )
        return {"O1": policy} if policy else {}

    def __init__(self, backend: Backend) -> None:
        import torch

        super().__init__(backend)
        self._torch = torch

    def optimizers(self) -> Mapping[str, Make]:
        optim, mode = self._torch.optim, self.backend.mode
        dense = {"sgd": optim.SGD, "momentum": optim.SGD, "adam": optim.Adam, "adamw": optim.AdamW}
        own = {name: partial(make, **MODE_FLAGS[mode]) for name, make in dense.items() if mode in MODE_FLAGS}
        if mode in ("", "foreach"):
            own |= {kind.lower(): partial(getattr(optim, kind), **MODE_FLAGS[mode]) for kind in UNFUSED}
        muon = {"muon": optim.Muon} if hasattr(optim, "Muon") else {}
        return own if mode else {**own, **muon, "sparse_adam": optim.SparseAdam}

    def parameter(self, array: Any) -> Any:
        return self._torch.nn.Parameter(array)

    def assign(self, param: Any, values: Any) -> None:
        with self._torch.no_grad():
            param.copy_(values)

    def build(self, make: Make, groups: Sequence[tuple[list[Any], Hyper]], options: Hyper) -> Any:
        (params, defaults), *others = groups
        further = [{"params": members, **_spelled(hyper, make)} for members, hyper in others]
        listed = [{"params": params}, *further] if further else params
        return make(listed, **_spelled(defaults, make), **options)

    def set_gradient(self, param: Any, values: Any | None, rows: Any | None) -> None:
        if values is not None and rows is not None:
            if self.backend.mode == "foreach":
                raise NotImplementedError("foreach hands them to the kernels of the plain mode")
            values = self._torch.sparse_coo_tensor(rows[None], values, param.shape, check_invariants=True)
        param.grad = values

    def set_rates(self, optimizer: Any, rates: Sequence[float]) -> None:
        # It may have split the parameters into more groups than it was given.
        for group, rate in zip(optimizer.param_groups, chain(rates, repeat(rates[-1])), strict=False):
            if "lr" not in group:
                raise NotImplementedError("its param_groups have no 'lr' for a scheduler to set")
            if isinstance(group["lr"], self._torch.Tensor):
                group["lr"].fill_(rate)
            else:
                group["lr"] = rate

    def state(self, optimizer: Any, param: Any) -> Mapping[Any, Any]:
        held: Mapping[Any, Any] = optimizer.state.get(param, {})
        return held

    def resume(self, old: Any, new: Any) -> None:
        new.load_state_dict(copy.deepcopy(old.state_dict()))

    def accumulate(self, param: Any, values: Any) -> None:
        if param.grad is None:
            param.grad = values
        else:
            param.grad.copy_(values)

    def step_with_closure(self, optimizer: Any) -> None:
        gradients = {param: param.grad for group in optimizer.param_groups for param in group["params"]}
        losses = []

        def closure() -> Any:
            losses.append(self._torch.ones((), requires_grad=True) * 2)
            self._torch.autograd.backward(losses[-1])  # it raises if the step left grad mode off
            for param, gradient in gradients.items():
                param.grad = gradient
            return losses[-1]

        for param in gradients:
            param.grad = None
        try:
            optimizer.step(closure)
        except Exception:
            if losses:
                raise
        if not losses:
            raise NotImplementedError("its step calls no closure")

    def clear_gradients(self, optimizer: Any) -> None:
        optimizer.zero_grad()

    def zero_gradients(self, optimizer: Any) -> None:
        optimizer.zero_grad(set_to_none=False)

    def inspect(self, owner: Any) -> None:
        call_getters(owner)

    def reload(self, owner: Any) -> None:
        self.resume(owner, owner)

    def add_group(self, optimizer: Any) -> None:
        like = optimizer.param_groups[0]["params"][0]
        optimizer.add_param_group({"params": [self.parameter(self._torch.zeros_like(like))]})

    def halve_settings(self, optimizer: Any, names: Sequence[str]) -> None:
        if not all(name in group for group in optimizer.param_groups for name in names):
            raise NotImplementedError(f"its param_groups have no {' or '.join(names)} for a scheduler to set")
        for group in optimizer.param_groups:
            for name in names:
                group[name] /= 2

    @contextmanager
    def recording(self) -> Iterator[None]:
        with self._torch.inference_mode(False), self._torch.enable_grad(), self._dirty_memory():
            yield

    def build_scaler(self, make: Make | None, settings: Hyper) -> Any:
        make = make or partial(self._torch.amp.GradScaler, kind_of(self.backend.device))
        return make(**{keyword: settings[name] for name, keyword in _SCALER_KEYWORDS.items()})

    def loss_scale(self, scaler: Any) -> float:
        return float(scaler.get_scale())

    def autocast(self, level: str, dtype: str, *, enabled: bool = True) -> AbstractContextManager[Any]:
        if self.backend.mode == "compile":
            raise NotImplementedError("the autocast suite would compile hundreds of programs")
        return self._torch.autocast(kind_of(self.backend.device), getattr(self._torch, dtype), enabled)

    def no_grad(self) -> AbstractContextManager[Any]:
        return self._torch.no_grad()

    @contextmanager
    def _dirty_memory(self) -> Iterator[None]:
        """In deterministic mode `torch.empty` gives NaN, so state that was never set cannot pass by luck."""
        torch = self._torch
        was_on = torch.are_deterministic_algorithms_enabled()
        only_warned = torch.is_deterministic_algorithms_warn_only_enabled()
        torch.use_deterministic_algorithms(True, warn_only=True)
        try:
            yield
        finally:
            torch.use_deterministic_algorithms(was_on, warn_only=only_warned)


def _spelled(hyper: Hyper, make: Make) -> dict[str, Any]:
    """Adam's three are always respelled. For only some of them there is no custom, so `make` has a say."""
    keywords, is_adams = dict(hyper), {"beta1", "beta2", "epsilon"} <= hyper.keys()
    has_some = not is_adams and ("beta2" in hyper or "epsilon" in hyper)
    named = inspect.signature(make).parameters if has_some else ()
    if {"beta1", "beta2"} <= hyper.keys() and "beta2" not in named:
        keywords["betas"] = (keywords.pop("beta1"), keywords.pop("beta2"))
    if is_adams or ("epsilon" in hyper and "eps" in named and "epsilon" not in named):
        keywords["eps"] = keywords.pop("epsilon")
    return keywords
