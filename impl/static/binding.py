"""Checking what a run is fed, what it holds and what it is to fetch, before any op runs."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from ..devices import moved
from ..sparse import SparseRows
from ..tensor import Tensor
from ..tracing.context import CaptureError
from ..tracing.program import Node, Program
from ..tracing.values import Value
from ..tracing.variable import Variable
from .schedule import read_by
from .scope import values_of


def bound(
    program: Program, feed: Mapping[str, Any] | None, nodes: Sequence[Node], fetched: Iterable[Any]
) -> dict[Value, Tensor]:
    """A tensor for each input that is fed, and for each value that the program holds."""
    feed = {} if feed is None else feed
    if not isinstance(feed, Mapping):
        raise TypeError(f"feed must be a dict of inputs by name, not {type(feed).__name__}")
    for name in feed:
        if name not in program._inputs:
            known = ", ".join(program._inputs) or "none"
            raise ValueError(f"the feed has {name!r}, which is no input of the program; its inputs: {known}")
    program._check_members()
    needed = read_by(nodes).union(*map(values_of, fetched))
    given = {}
    for name, variable in program._inputs.items():
        if name in feed:
            given[variable._value] = _fed(variable._value, feed[name])
        elif variable._value in needed:
            raise ValueError(f"the feed lacks the input {name!r}, a {variable._value.form}")
    return given | held_tensors(program)


def held_tensors(program: Program) -> dict[Value, Tensor]:
    held = program._current_held()
    for value, tensor in held.items():
        if (tensor.dtype, tensor.shape, tensor._device) != (value.dtype, value.shape, value.device):
            raise CaptureError(
                f"{value.name} was captured as {value.form} on {value.device.name}, and now is "
                f"{tensor.dtype}{list(tensor.shape)} on {tensor.place}: capture the program again"
            )
    return held


def _fed(value: Value, given: object) -> Tensor:
    if isinstance(given, np.ndarray | np.generic):
        given = Tensor(moved(np.asarray(given), value.device))
    if not isinstance(given, Tensor):
        raise TypeError(f"the input {value.name!r} needs a Tensor or an array, not {type(given).__name__}")
    check_fits(value, given)
    return given


def check_fits(value: Value, tensor: Tensor) -> None:
    name = f"the input {value.name!r}"
    if tensor.dtype != value.dtype:
        raise TypeError(f"{name} is declared as {value.form}, but is given dtype {tensor.dtype}")
    if not value.fits(tensor.shape):
        raise ValueError(f"{name} is declared as {value.form}, but is given shape {tensor.shape}")
    if tensor._device is not value.device:
        raise ValueError(
            f"{name} is declared on {value.device.name}, but is given a tensor on {tensor.place}"
        )


def fetched(program: Program, fetch_list: Iterable[Any] | None) -> list[Any]:
    """The variable, or the sparse gradient of variables, for each entry."""
    if not isinstance(fetch_list, list | tuple | None):
        raise TypeError(f"fetch_list must be a list of variables or names, not {type(fetch_list).__name__}")
    return [_fetched(program, entry) for entry in fetch_list or ()]


def _fetched(program: Program, entry: object) -> Any:
    if isinstance(entry, str):
        return program.variable(entry)
    if isinstance(entry, SparseRows):
        return SparseRows(_fetched(program, entry.rows), _fetched(program, entry.values), entry.height)
    if isinstance(entry, Variable):
        return program._traced(entry)
    if not isinstance(entry, Tensor):
        raise TypeError(f"a fetch must be a variable or its name, not {type(entry).__name__}")
    if entry._storage not in program._stand_ins:
        raise ValueError("a fetched tensor is neither a variable of the program nor held by it")
    return program._traced(entry)
