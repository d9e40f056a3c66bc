"""Where a large call's plain float64 run takes place: on the host, or on the GPU that has its arrays."""

import importlib
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from types import ModuleType
from typing import Any

import numpy as np

from ..core.formats import Array
from .primitives import Primitive
from .recording import REDUCTIONS, is_basic

# What PyTorch and CuPy both call a primitive, where that is not its own name.
_NAMES = {
    "power": "float_power", "max": "amax", "not": "logical_not", "and": "logical_and", "or": "logical_or",
    "xor": "logical_xor", "is_nan": "isnan", "is_infinite": "isinf", "is_finite": "isfinite",
}  # fmt: skip
_SPECIAL = {"erf": "erf", "sigmoid": "expit"}
_ON_THE_HOST = (
    "sort", "scatter_add", "argmax", "equal", "assign", "copy", "gather", "windows", "step", "cumprod",
)  # fmt: skip
_IDENTITIES = ("cast", "detach", "within", "start", "projected", "shift")


class Device:
    """The host."""

    def upload(self, values: Array) -> Any:
        return values if values.dtype == bool else values.astype(np.float64, copy=False)

    def download(self, array: Any) -> Array:
        return np.asarray(array)

    def apply(self, name: str, row: Primitive, operands: Sequence[Any], parameters: Mapping[str, Any]) -> Any:
        if row.derivatives and name != "where":
            operands = [x.astype(np.float64, copy=False) for x in operands]  # a mask counts as 0 or 1
        if name == "scatter_add":
            return np.bincount(parameters["targets"], operands[0], parameters["size"])
        if name in (*REDUCTIONS, "cumsum", "cumprod", "sort"):
            return row.value(operands[0], axis=-1)
        return operands[0] if name in _IDENTITIES else row.value(*operands, **parameters)


HOST = Device()


class _Accelerator(Device, ABC):
    """Only a block's inputs go there, in their own dtypes, and only its result comes back."""

    def __init__(self, xp: ModuleType, special: ModuleType) -> None:
        self._xp, self._special = xp, special

    @abstractmethod
    def _copied(self, values: Array) -> Any: ...

    @abstractmethod
    def _cast(self, array: Any, dtype: str) -> Any: ...

    def upload(self, values: Array) -> Any:
        if values.dtype == bool:
            return self._copied(values)
        is_bfloat16 = values.dtype.kind == "V"  # which only NumPy can read from these bytes
        return self._cast(self._copied(values.astype(np.float32) if is_bfloat16 else values), "float64")

    def apply(self, name: str, row: Primitive, operands: Sequence[Any], parameters: Mapping[str, Any]) -> Any:
        xp, first = self._xp, operands[0]
        if name in _ON_THE_HOST or (name == "index" and not _is_forwards(parameters["key"])):
            return self.upload(
                np.asarray(HOST.apply(name, row, list(map(self.download, operands)), parameters))
            )
        match name:
            case "index":
                return first[parameters["key"]]
            case "reshape":
                return first.reshape(tuple(np.atleast_1d(parameters["shape"]).astype(int).tolist()))
            case "transpose":
                axes = range(first.ndim)[::-1] if parameters["axes"] is None else parameters["axes"]
                return xp.moveaxis(
                    first, tuple(np.atleast_1d(axes).astype(int).tolist()), tuple(range(first.ndim))
                )
            case "broadcast":
                return xp.broadcast_to(first, tuple(np.atleast_1d(parameters["shape"]).astype(int).tolist()))
            case "concatenate" if parameters["axis"] is None:
                return xp.concatenate([x.reshape(-1) for x in operands])
            case "concatenate" | "stack":
                return getattr(xp, name)(list(operands), axis=parameters["axis"])
            case "logits":
                return xp.where(first <= parameters["below"], -np.inf, first)
            case "where":
                return xp.where(self._cast(first, "bool"), *operands[1:])
        operands = [self._cast(x, "float64") for x in operands] if row.derivatives else operands
        if name in _IDENTITIES:
            return operands[0]
        function = (
            getattr(self._special, _SPECIAL[name])
            if name in _SPECIAL
            else getattr(xp, _NAMES.get(name, name))
        )
        return function(*operands, **({"axis": -1} if name in (*REDUCTIONS, "cumsum") else {}))


def _is_forwards(key: Any) -> bool:
    """PyTorch has no negative steps, and places the axes of index arrays otherwise."""
    parts = key if isinstance(key, tuple) else (key,)
    return is_basic(key) and all((part.step or 1) > 0 for part in parts if isinstance(part, slice))


class TorchDevice(_Accelerator):
    def __init__(self, device: Any) -> None:
        torch = importlib.import_module("torch")
        super().__init__(torch, torch.special)
        self._device = device

    def _copied(self, values: Array) -> Any:
        return self._xp.from_numpy(np.array(values, order="C")).to(self._device)

    def _cast(self, array: Any, dtype: str) -> Any:
        return array.to(getattr(self._xp, dtype))

    def download(self, array: Any) -> Array:
        return np.asarray(array.cpu())


class CupyDevice(_Accelerator):
    def __init__(self) -> None:
        super().__init__(*map(importlib.import_module, ("cupy", "cupyx.scipy.special")))

    def _copied(self, values: Array) -> Any:
        return self._xp.asarray(values)

    def _cast(self, array: Any, dtype: str) -> Any:
        return array.astype(dtype, copy=False)

    def download(self, array: Any) -> Array:
        return np.asarray(array.get())


def device_for(arrays: str, device: Any) -> Device:
    """By the kind of array and where it is. Not every accelerator has float64, and a CUDA one does."""
    if arrays == "cupy":
        return CupyDevice()
    return TorchDevice(device) if arrays == "torch" and str(device).startswith("cuda") else HOST
