"""Which operands can be updated in place."""

import inspect
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from types import SimpleNamespace
from typing import Any

import numpy as np
from numpy.lib.array_utils import byte_bounds

from .definition import Call
from .devices import address_of
from .dtypes import Array

_FEW = 16  # arrays, whose pairs can all be compared
_ABSENT = np.empty(0)


def check_writable(call: Call) -> None:
    """Raise unless each element that the call writes is writable, and is no other element's memory."""
    arrays = [_ABSENT if tensor is None else tensor._storage.array for tensor in call.operands]
    check_separate(arrays, call.op.written, partial(_name, call))


def check_separate(arrays: Sequence[Array], written: Sequence[int], name: Callable[[int], str]) -> None:
    """As `check_writable`, for the arrays at the positions `written`."""
    neighbourhoods = [range(len(arrays))] if len(arrays) <= _FEW else list(_suspects(arrays, written))
    targets = set(written if neighbourhoods else ())
    for positions in neighbourhoods:
        others = {position: _footprint(arrays[position]) for position in positions}
        for position in sorted(targets.intersection(positions)):
            target = others.pop(position)
            if not target.flags.writeable:
                raise ValueError(f"{name(position)} is updated in place, but is read-only")
            if _overlaps_itself(target):
                raise ValueError(f"{name(position)} is updated in place, but its elements overlap")
            for other, array in others.items():
                if np.shares_memory(target, array):
                    raise ValueError(f"{name(position)} is updated in place, but overlaps {name(other)}")


def _footprint(array: Any) -> Array:
    """A NumPy array at a device array's addresses, which must never be read.

    NumPy finds overlaps from the addresses alone. CuPy would sort them on the device, and wait for that.
    """
    if isinstance(array, np.ndarray):
        return array
    if not array.size:
        return _ABSENT
    layout = {"shape": array.shape, "strides": array.strides, "typestr": f"|V{array.itemsize}"}
    interface = {"version": 3, "data": (array.data.ptr, False), **layout}
    return np.asarray(SimpleNamespace(__array_interface__=interface))


def _suspects(arrays: Sequence[Array], written: Sequence[int]) -> Iterable[Sequence[int]]:
    """The groups of positions that need a closer look. Sorting by address clears all the others."""
    lows, nbytes, dense, writable = _locate(arrays)
    highs = lows + nbytes
    for position in np.flatnonzero(~dense).tolist():
        lows[position], highs[position] = byte_bounds(_footprint(arrays[position]))
    # Sorting the two ends apart is far quicker, and for separate arrays it keeps them in pairs.
    if dense.all() and writable.all() and (np.sort(lows)[1:] >= np.sort(highs)[:-1]).all():
        return
    order = np.argsort(lows)
    opens_group = np.append(True, lows[order[1:]] >= np.maximum.accumulate(highs[order[:-1]]))
    groups = np.empty_like(order)
    groups[order] = np.cumsum(opens_group)
    is_suspect = (np.bincount(groups)[groups] > 1) | ~dense | ~writable
    targets = np.array(written, np.intp)
    for group in dict.fromkeys(groups[targets[is_suspect[targets]]].tolist()):
        yield np.flatnonzero(groups == group).tolist()


def _locate(arrays: Sequence[Array]) -> Sequence[Array]:
    if set(map(type, arrays)) == {np.ndarray}:
        from .cpu.addresses import locate  # late, because it imports Numba

        return locate(arrays)
    facts = [
        (address_of(array), array.nbytes, array.flags.c_contiguous, is_writable(array)) for array in arrays
    ]
    return [np.array(column) for column in zip(*facts, strict=True)]


def is_writable(array: Array) -> bool:
    """Device memory always is."""
    return not isinstance(array, np.ndarray) or array.flags.writeable


def _name(call: Call, position: int) -> str:
    _namespace, *names = (spec := inspect.getfullargspec(call.op.compute)).args
    return names[position] if position < len(names) else f"{spec.varargs}[{position - len(names)}]"


def _overlaps_itself(array: Array) -> bool:
    if array.flags.forc:
        return False
    axes = sorted((abs(stride), size) for stride, size in zip(array.strides, array.shape, strict=True))
    span = array.itemsize
    for stride, size in axes:
        if size > 1 and stride < span:
            return stride == 0 or _offsets_collide(axes, array.itemsize)
        span += stride * (size - 1)
    return False


def _offsets_collide(axes: list[tuple[int, int]], itemsize: int) -> bool:
    """The exact and slow answer, for axes that interleave."""
    offsets = np.zeros(1, np.int64)
    for stride, size in axes:
        offsets = np.add.outer(offsets, stride * np.arange(size)).ravel()
    return bool(np.any(np.diff(np.sort(offsets)) < itemsize))
