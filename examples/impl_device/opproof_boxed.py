"""A device for `impl`, named "boxed". Its arrays keep NumPy's in a box, as a card keeps its memory."""

import sys
from types import SimpleNamespace

import numpy as np
import scipy.special

from opproof.impl import Device


class ndarray(np.lib.mixins.NDArrayOperatorsMixin):
    def __init__(self, values):
        self._values = np.asarray(values)

    def get(self):
        """A copy on the host."""
        return self._values.copy()

    @property
    def data(self):
        return SimpleNamespace(ptr=self._values.ctypes.data)

    def __array__(self, *args, **kwargs):
        raise TypeError("a boxed array does not convert implicitly")

    def __array_ufunc__(self, ufunc, method, *inputs, **kwargs):
        return _boxing(getattr(ufunc, method))(*inputs, **kwargs)

    def __getattr__(self, name):
        if name.startswith("_"):
            raise AttributeError(name)
        member = getattr(self._values, name)
        return _boxing(member) if callable(member) else _boxed(member)

    def __getitem__(self, key):
        return _boxed(self._values[_unboxed(key)])

    def __setitem__(self, key, values):
        self._values[_unboxed(key)] = _unboxed(values)

    def __len__(self):
        return len(self._values)

    def __bool__(self):
        return bool(self._values)


def _unboxed(x):
    if isinstance(x, tuple | list):
        return type(x)(map(_unboxed, x))
    return x._values if isinstance(x, ndarray) else x


def _boxed(x):
    if isinstance(x, tuple | list):
        return tuple(map(_boxed, x))
    return ndarray(x) if isinstance(x, np.ndarray | np.generic) else x


def _boxing(function):
    def call(*args, **kwargs):
        return _boxed(function(*_unboxed(args), **{name: _unboxed(x) for name, x in kwargs.items()}))

    return call


class _Namespace:
    """A module's functions, for boxed arrays."""

    def __init__(self, inner):
        self._inner, self.ndarray = inner, ndarray

    def __call__(self, *args, **kwargs):
        return _boxing(self._inner)(*args, **kwargs)

    def __getattr__(self, name):
        member = getattr(self._inner, name)
        is_function = callable(member) and not isinstance(member, type)
        return _Namespace(member) if is_function or isinstance(member, type(sys)) else member

    def asarray(self, values, dtype=None):
        """It uploads a copy of what is on the host."""
        return ndarray(np.array(_unboxed(values), dtype, copy=None if isinstance(values, ndarray) else True))


xp, special = _Namespace(np), _Namespace(scipy.special)


def relu(x):
    """A kernel of the device's own. Other ops run their one definition on `xp`."""
    return (xp.where(x <= 0, xp.zeros((), x.dtype), x),)


DEVICE = Device("boxed", f"{__name__}:xp", f"{__name__}:special", kernels={"relu": relu})
