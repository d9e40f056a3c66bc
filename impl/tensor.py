from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import DTypeLike

from .devices import CPU, Device, chosen_device, device_named, find_device, moved
from .dtypes import ACCUMULATOR, Array, DType, Shape, converted, float_dtype
from .hooks import Hook, HookHandle, Hooks
from .tracing.context import CaptureError, capturing

if TYPE_CHECKING:
    from .ops._axes import Axes
    from .sparse import SparseRows
    from .tape import Node


@dataclass(slots=True, eq=False)
class Storage:
    """An array, where it lives, and how many ops have written to it."""

    array: Array
    device: Device
    version: int = 0


def _op(name: str) -> Callable[..., Tensor]:
    from . import ops  # late, because the ops are built on Tensor

    function: Callable[..., Tensor] = getattr(ops, name)
    return function


def _operator(name: str, *, reflected: bool = False) -> Callable[[Tensor, Tensor | float], Tensor]:
    def method(self: Tensor, other: Tensor | float) -> Tensor:
        return _op(name)(other, self) if reflected else _op(name)(self, other)

    return method


class Tensor:
    """A NumPy, CuPy or emulated array, wrapped without a copy, that ops can differentiate through."""

    __slots__ = ("__weakref__", "_hooks", "_node", "_stop_gradient", "_storage", "grad")

    # NumPy then leaves `scalar * tensor` to us, and cannot drop a gradient silently.
    __array_ufunc__ = None

    def __init__(self, array: Array, *, stop_gradient: bool = True) -> None:
        if (device := find_device(array)) is None:
            kind = type(array).__name__
            raise TypeError(f"Tensor wraps a device's array or a NumPy array, not {kind}; to_tensor converts")
        self._storage = Storage(np.asarray(array) if device is CPU else array, device)
        self._start(stop_gradient)

    def _start(self, stop_gradient: bool) -> None:
        self._node: Node | None = None
        self._hooks: Hooks = {}
        self.grad: Tensor | SparseRows | None = None
        self.stop_gradient = stop_gradient

    @property
    def stop_gradient(self) -> bool:
        """Whether gradients stop here. Setting it also forgets how the tensor was computed."""
        return self._stop_gradient

    @stop_gradient.setter
    def stop_gradient(self, stop: bool) -> None:
        if stop:
            self._node = None
        elif self.dtype not in ACCUMULATOR:
            raise TypeError(f"a tensor of dtype {self.dtype} cannot have a gradient")
        self._stop_gradient = bool(stop)

    @property
    def shape(self) -> Shape:
        return self._storage.array.shape

    @property
    def ndim(self) -> int:
        return self._storage.array.ndim

    @property
    def dtype(self) -> DType:
        return self._storage.array.dtype

    @property
    def place(self) -> str:
        return self._storage.device.name

    @property
    def _device(self) -> Device:
        return self._storage.device

    @property
    def _array(self) -> Array:
        return self._storage.array

    def numpy(self) -> Array:
        """On the CPU the wrapped array itself, whose writes autograd cannot see. From a device, a copy."""
        array, device = self._read(), self._storage.device
        return array if device is CPU else device.download(array)

    def _read(self) -> Array:
        """The array, for code that no program records."""
        storage = self._storage
        array = storage.array
        if program := capturing.get():
            program._note_read(array, storage)
        return array

    def to(self, place: str) -> Tensor:
        """This tensor if it is there already, and otherwise a copy that gradients flow back through."""
        from .transfer import transfer  # late, because that op is built on Tensor

        return transfer(self, device_named(place))

    def detach(self) -> Tensor:
        """A tensor on the same memory that stops gradients."""
        alias = Tensor(self._storage.array)
        alias._storage = self._storage
        return alias

    def backward(self, cotangent: Tensor | None = None) -> None:
        """Add this tensor's gradient to `.grad` of every leaf behind it. The cotangent defaults to ones."""
        from .autograd import backward  # late, because autograd is built on Tensor

        backward(self, cotangent)

    def register_hook(self, hook: Hook) -> HookHandle:
        """Call `hook(gradient)` whenever this tensor's gradient is complete. It may return a replacement."""
        if not callable(hook):
            raise TypeError(f"a hook must be callable, not {type(hook).__name__}")
        if self.stop_gradient:
            raise ValueError("a hook needs a tensor whose stop_gradient is False")
        return HookHandle(self._hooks if self._node is None else self._node._hooks, hook)

    def _example(self, trial: int) -> Tensor:
        """Zeros of this form, on which an op can be tried. `trial` chooses any dynamic sizes."""
        return Tensor(self._device.xp.zeros(self.shape, self.dtype), stop_gradient=self.stop_gradient)

    def _recast(self, dtype: DTypeLike) -> None:
        """Change the dtype of this very object, and of its gradient. A graph keeps the old values."""
        target = float_dtype("dtype", dtype)
        if target != self.dtype:
            self._storage = Tensor(converted(self._array, target))._storage
            if self.grad is not None:
                self.grad = self.grad.astype(target.name)

    def _move(self, device: Device) -> None:
        """Move this very object, and its gradient. A graph keeps the old values."""
        if device is not self._device:
            self._storage = Storage(moved(self._array, device), device)
            if self.grad is not None:
                self.grad = self.grad.to(device.name)

    def _overwrite(self, array: Array) -> None:
        """Store new values in the same memory, so that a graph that saved the old ones notices."""
        self._storage.array[...] = moved(array, self._device)
        self._storage.version += 1

    def sum(self, *, axis: Axes = None, keepdims: bool = False) -> Tensor:
        return _op("sum")(self, axis=axis, keepdims=keepdims)

    def mean(self, *, axis: Axes = None, keepdims: bool = False) -> Tensor:
        return _op("mean")(self, axis=axis, keepdims=keepdims)

    def reshape(self, shape: Shape) -> Tensor:
        return _op("reshape")(self, shape=shape)

    def transpose(self, axes: tuple[int, ...]) -> Tensor:
        return _op("transpose")(self, axes=axes)

    def astype(self, dtype: str) -> Tensor:
        return _op("cast")(self, dtype=dtype)

    __add__ = _operator("add")
    __radd__ = _operator("add", reflected=True)
    __sub__ = _operator("subtract")
    __rsub__ = _operator("subtract", reflected=True)
    __mul__ = _operator("multiply")
    __rmul__ = _operator("multiply", reflected=True)
    __truediv__ = _operator("divide")
    __rtruediv__ = _operator("divide", reflected=True)
    __pow__ = _operator("pow")
    __rpow__ = _operator("pow", reflected=True)

    def __matmul__(self, other: Tensor) -> Tensor:
        return _op("matmul")(self, other)

    def __neg__(self) -> Tensor:
        return self * -1

    def __abs__(self) -> Tensor:
        return _op("abs")(self)

    def __bool__(self) -> bool:
        return bool(self._for_python())

    def __float__(self) -> float:
        return float(self._for_python().item())

    def _for_python(self) -> Array:
        """A program would keep today's value of a tensor that its runs read afresh."""
        array, program = self._read(), capturing.get()
        if program and (self._storage in program._stand_ins or not self.stop_gradient):
            raise CaptureError("this tensor may differ in each run, so control flow cannot depend on it")
        return array

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> Array:
        array = self._read()
        if self._device is not CPU:
            raise TypeError(f"a tensor on {self.place} does not convert implicitly: call .numpy()")
        return np.array(array, dtype=dtype, copy=copy)

    def __repr__(self) -> str:
        values = np.array2string(moved(self._array, CPU), separator=", ", prefix="Tensor(")
        place = "" if self._device is CPU else f", place={self.place}"
        return f"Tensor({values}, dtype={self.dtype}{place}, stop_gradient={self.stop_gradient})"


def to_tensor(
    data: Any, dtype: DTypeLike | None = None, stop_gradient: bool = True, *, place: str | None = None
) -> Tensor:
    """A tensor that holds a copy of `data`. Without a dtype, NumPy infers one.

    Without a place, a tensor or a device's array is copied where it is, and other data goes to the default.
    """
    source = data._device if isinstance(data, Tensor) else find_device(data)
    if source and not isinstance(data, Tensor) and (program := capturing.get()):
        program._note_read(data)
    stays = place is None and (isinstance(data, Tensor) or source not in (None, CPU))
    device = source if source and stays else chosen_device(place)
    if source not in (None, CPU):
        held = data._read() if isinstance(data, Tensor) else data
        if source is device and (dtype is None or np.dtype(dtype) == held.dtype):
            return Tensor(held.copy(), stop_gradient=stop_gradient)
        data = moved(held, CPU)
    with np.errstate(all="ignore"):
        array = np.array(data, dtype=dtype)
    if array.dtype.kind not in "biuf" and array.dtype not in ACCUMULATOR:
        raise TypeError(f"a tensor holds real numbers or booleans, not {array.dtype}")
    return Tensor(moved(array, device), stop_gradient=stop_gradient)
