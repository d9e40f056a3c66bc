"""The array of the emulated device. It has a part of `cupy.ndarray`, and never passes for a NumPy array."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NoReturn

import numpy as np
from numpy.typing import DTypeLike

from ..dtypes import BFLOAT16, Array, DType, Shape
from ..layout import laid_out_like
from .memory import MemoryPointer, allocate, pointer_to, view_at
from .numerics import cast, flushed, storable
from .waits import wait

FUNCTIONS: dict[str, Callable[..., ndarray]] = {}
"""What the operators call, by NumPy's name. The modules that define those functions fill it."""

_COMPARISONS = ("equal", "not_equal", "less", "less_equal", "greater", "greater_equal")


@dataclass(frozen=True, slots=True)
class Flags:
    """There is no `writeable`: device memory always is."""

    c_contiguous: bool
    f_contiguous: bool

    @property
    def forc(self) -> bool:
        return self.c_contiguous or self.f_contiguous


def _forward(name: str) -> Callable[..., Any]:
    def method(self: ndarray, *others: Any) -> Any:
        if others and getattr(others[0], "__array_ufunc__", True) is None:
            return NotImplemented
        return FUNCTIONS[name](self, *others)

    return method


def _reflected(name: str) -> Callable[[ndarray, Any], ndarray]:
    return lambda self, other: FUNCTIONS[name](other, self)


def _in_place(name: str) -> Callable[[ndarray, Any], ndarray]:
    return lambda self, other: FUNCTIONS[name](self, other, out=self)


class ndarray:
    __slots__ = ("__weakref__", "_host")
    _host: Array

    def __init__(
        self,
        shape: int | Sequence[int],
        dtype: DTypeLike = float,
        memptr: MemoryPointer | None = None,
        strides: Sequence[int] | None = None,
    ) -> None:
        sizes = tuple(map(int, shape)) if isinstance(shape, Sequence) else (shape.__index__(),)
        if memptr is not None:
            self._host = view_at(memptr, sizes, storable(dtype), None if strides is None else tuple(strides))
        elif strides is not None:
            raise ValueError("strides need a memptr")
        else:
            self._host = allocate(sizes, storable(dtype))

    @property
    def shape(self) -> Shape:
        return self._host.shape

    @property
    def strides(self) -> Shape:
        return self._host.strides

    @property
    def dtype(self) -> DType:
        return self._host.dtype

    @property
    def ndim(self) -> int:
        return self._host.ndim

    @property
    def size(self) -> int:
        return self._host.size

    @property
    def itemsize(self) -> int:
        return self._host.itemsize

    @property
    def nbytes(self) -> int:
        return self._host.nbytes

    @property
    def flags(self) -> Flags:
        flags = self._host.flags
        return Flags(flags.c_contiguous, flags.f_contiguous)

    @property
    def data(self) -> MemoryPointer:
        return pointer_to(self._host)

    def __len__(self) -> int:
        return len(self._host)

    def __iter__(self) -> Iterator[ndarray]:
        return (self[position] for position in range(len(self)))

    # Transfers.

    def get(self) -> Array:
        wait("download")
        return self._host.copy()

    def set(self, arr: Array) -> None:
        if not isinstance(arr, np.ndarray) or arr.dtype != self.dtype:
            raise TypeError(f"set needs a NumPy array of dtype {self.dtype}")
        if arr.shape != self.shape:
            raise ValueError(f"set needs shape {self.shape}, not {arr.shape}")
        if not self.flags.forc:
            raise RuntimeError("set needs a contiguous device array")
        self._host[...] = arr

    def item(self) -> Any:
        return self.get().item()

    def tolist(self) -> Any:
        return self.get().tolist()

    def __bool__(self) -> bool:
        return bool(self.get())

    def __int__(self) -> int:
        return int(self.get())

    def __float__(self) -> float:
        return float(self.get())

    def __repr__(self) -> str:
        return repr(self.get())

    def __format__(self, spec: str) -> str:
        return format(self.get(), spec)

    def __array__(self, dtype: object = None, copy: object = None) -> NoReturn:
        raise TypeError("a device array does not convert to a NumPy array implicitly: call .get()")

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **keywords: Any) -> Any:
        if method != "__call__" or keywords or ufunc.__name__ not in FUNCTIONS:
            return NotImplemented
        if ufunc.__name__ in _COMPARISONS:  # a NumPy scalar on their left arrives as an array
            inputs = tuple(x.item() if isinstance(x, np.ndarray) and not x.ndim else x for x in inputs)
        return FUNCTIONS[ufunc.__name__](*inputs)

    # Copies and views.

    def copy(self) -> ndarray:
        return filled(allocate(self.shape, self.dtype), self._host)

    def astype(self, dtype: DTypeLike, *, copy: bool = True) -> ndarray:
        target = storable(dtype)
        if target == self.dtype and not copy:
            return self
        return filled(allocate_like(self._host, target), cast(self._host, target))

    def view(self, dtype: DTypeLike | None = None) -> ndarray:
        return wrap(self._host.view(self.dtype if dtype is None else storable(dtype)))

    def reshape(self, *shape: Any) -> ndarray:
        return wrap(self._host.reshape(*shape))

    def ravel(self) -> ndarray:
        return wrap(self._host.ravel())

    def flatten(self) -> ndarray:
        return self.copy().ravel()

    def transpose(self, *axes: Any) -> ndarray:
        return wrap(self._host.transpose(*axes))

    @property
    def T(self) -> ndarray:
        return self.transpose()

    def swapaxes(self, axis1: int, axis2: int) -> ndarray:
        return wrap(self._host.swapaxes(axis1, axis2))

    def squeeze(self, axis: int | Shape | None = None) -> ndarray:
        return wrap(self._host.squeeze(axis))

    # Indexing.

    def __getitem__(self, key: Any) -> ndarray:
        index, is_basic = _host_index(key, self.shape)
        return wrap(self._host[index]) if is_basic else fresh(self._host[index])

    def __setitem__(self, key: Any, value: Any) -> None:
        index, is_basic = _host_index(key, self.shape)
        if not is_basic:
            is_ours = isinstance(value, ndarray)
            self._host[index] = cast(value._host, self.dtype) if is_ours else np.array(value, self.dtype)
        elif isinstance(value, ndarray):
            target = self._host[index]
            if value.ndim > target.ndim:
                raise ValueError(f"shape {value.shape} does not broadcast to {target.shape}")
            target[...] = cast(value._host, self.dtype)
        else:
            wrap(self._host[index]).fill(value)

    def fill(self, value: Any) -> None:
        scalar = np.asarray(value._host if isinstance(value, ndarray) else value)
        if scalar.ndim:
            raise ValueError(f"a device array is filled with a scalar, not with a {type(value).__name__}")
        with np.errstate(all="ignore"):
            self._host[...] = scalar

    # Reductions. Each gives a device array, at rank 0 too.

    def sum(self, axis: Any = None, dtype: DTypeLike | None = None, *, keepdims: bool = False) -> ndarray:
        return fresh(flushed(self._reduced("sum", axis, keepdims, dtype=dtype)))

    def max(self, axis: Any = None, *, keepdims: bool = False) -> ndarray:
        return fresh(self._reduced("max", axis, keepdims))

    def min(self, axis: Any = None, *, keepdims: bool = False) -> ndarray:
        return fresh(self._reduced("min", axis, keepdims))

    def argmax(self, axis: int | None = None, *, keepdims: bool = False) -> ndarray:
        """Of several NaNs CuPy may find any, and this finds the last."""
        first, is_nan = self._reduced("argmax", axis, keepdims), np.isnan(self._host)
        last = (self.size if axis is None else self.shape[axis]) - 1
        last_nan = last - np.argmax(np.flip(is_nan, axis), axis, keepdims=keepdims)
        return fresh(np.where(is_nan.any(axis, keepdims=keepdims), last_nan, first))

    def all(self, axis: Any = None, *, keepdims: bool = False) -> ndarray:
        return fresh(self._reduced("all", axis, keepdims))

    def any(self, axis: Any = None, *, keepdims: bool = False) -> ndarray:
        return fresh(self._reduced("any", axis, keepdims))

    def _reduced(self, name: str, axis: Any, keepdims: bool, **keywords: Any) -> Any:
        with np.errstate(all="ignore"):
            return getattr(arithmetic_operand(self), name)(axis=axis, keepdims=keepdims, **keywords)

    __hash__ = None  # type: ignore[assignment]
    __abs__, __neg__, __invert__ = map(_forward, ("absolute", "negative", "invert"))
    __eq__, __ne__, __lt__, __le__, __gt__, __ge__ = map(_forward, _COMPARISONS)
    __add__, __radd__, __iadd__ = _forward("add"), _reflected("add"), _in_place("add")
    __sub__, __rsub__, __isub__ = _forward("subtract"), _reflected("subtract"), _in_place("subtract")
    __mul__, __rmul__, __imul__ = _forward("multiply"), _reflected("multiply"), _in_place("multiply")
    __truediv__, __rtruediv__, __itruediv__ = _forward("divide"), _reflected("divide"), _in_place("divide")
    __and__, __rand__ = _forward("bitwise_and"), _reflected("bitwise_and")
    __or__, __ror__, __ior__ = _forward("bitwise_or"), _reflected("bitwise_or"), _in_place("bitwise_or")
    __floordiv__, __mod__, __pow__ = map(_forward, ("floor_divide", "remainder", "power"))
    __rpow__ = _reflected("power")
    __matmul__, __rmatmul__ = _forward("matmul"), _reflected("matmul")


def wrap(host: Array) -> ndarray:
    array = object.__new__(ndarray)
    array._host = host
    return array


def fresh(result: Any) -> ndarray:
    """NumPy's new array or scalar as CuPy would return it, which is row-major."""
    return wrap(np.asarray(result, order="C"))


def filled(host: Array, values: Array) -> ndarray:
    host[...] = values
    return wrap(host)


def allocate_like(host: Array, dtype: DType) -> Array:
    if host.flags.c_contiguous:
        return allocate(host.shape, dtype)
    return laid_out_like(host, allocate((host.size,), dtype))


def host_of(array: object) -> Array:
    if not isinstance(array, ndarray):
        kind = type(array)
        raise TypeError(f"a device array is needed, not {kind.__module__}.{kind.__qualname__}")
    return array._host


def arithmetic_operand(array: object) -> Array:
    """The values that a reduction, a scan or a product sees."""
    host = host_of(array)
    if host.dtype == BFLOAT16:
        raise TypeError("only elementwise functions take bfloat16: convert it to float32 first")
    values: Array = flushed(host)
    return values


def _host_index(key: Any, shape: Shape) -> tuple[tuple[Any, ...], bool]:
    """NumPy's index for the same elements, and whether it selects a view."""
    parts = list(key) if isinstance(key, tuple) else [key]
    arrays = [at for at, part in enumerate(parts) if isinstance(part, ndarray | np.ndarray | list)]
    ellipses = [at for at, part in enumerate(parts) if part is Ellipsis]
    for at in arrays:
        part = parts[at]._host if isinstance(parts[at], ndarray) else np.asarray(parts[at])
        if part.dtype == bool:
            if len(arrays) > 1:
                raise IndexError("a mask must be the only array in an index")
            wait("mask")
        elif part.dtype.kind in "iu":
            # An index array is never checked against its axis: it wraps around.
            from_end = bool(ellipses) and ellipses[0] < at
            passed = sum(each is not None for each in (parts[at:] if from_end else parts[:at]))
            part = np.asarray(part % np.int64(shape[-passed if from_end else passed] or 1))
        parts[at] = part
    # With an ellipsis, NumPy gives an array where it would give a scalar.
    return (*parts, *(() if ellipses else (...,))), not arrays
