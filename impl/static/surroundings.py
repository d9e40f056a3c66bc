"""Keeping a captured function true to the Python state around it, and to the tensors that it makes."""

from collections.abc import Callable, Iterable
from operator import is_
from typing import Any

from ..devices import address_of
from ..nests import tensors_in
from ..nn import Layer
from ..tensor import Storage, Tensor, to_tensor
from ..tracing.context import CaptureError
from ..tracing.program import Program
from ..tracing.variable import Variable
from ..tracing.watching import Slot, members_of, put_back
from .calls import Captured, variables_in
from .reach import Reach, has_values


def watch_surroundings(program: Program, before: Reach, after: Reach) -> None:
    """All that the function can reach, but for its own side effects, such as a count of its calls."""
    for key, (holder, members) in after.holders.items():
        if isinstance(holder, tuple):
            continue
        earlier = before.holders.get(key, (holder, members))[1]
        is_same = len(earlier) == len(members) and all(map(is_, earlier, members))
        if is_same or any(has_values(each) or isinstance(each, Layer) for each in members):
            program._watched.setdefault(id(holder), (holder, members))
    # A recast or a move gives a tensor new memory, which an alias or a copy of it does not follow.
    held = set(program._held.values())
    for slot in (Slot(tensor, "_storage") for tensor in after.tensors if tensor not in held):
        program._watched[id(slot)] = slot, members_of(slot)


def refuse_traced_state(before: Reach) -> None:
    """Undo each replacement of a tensor by a traced one, as in `w = w - step`, and raise if there was any."""
    replaced = []
    for (_, name), (holder, members) in before.holders.items():
        now = members_of(holder)
        if len(now) == len(members) and all(map(is_, now, members)):
            continue
        lost = {each for each in tensors_in(members) if has_values(each)}.difference(tensors_in(now))
        if lost and variables_in(now):
            put_back(holder, members)
            replaced.append(name or "a tensor outside the function")
    if replaced:
        raise CaptureError(f"{replaced[0]} is set to a traced tensor, which no run would do: return it")


def made_in_each_call(
    captured: Captured, before: Reach, after: Reach, capture_again: Callable[[], Captured]
) -> frozenset[Storage]:
    """The tensors that eager code would make anew, and that a run or its caller could change.

    State that the first call makes and keeps looks the same, so a second capture tells them apart.
    """
    program = captured.program
    known = {tensor._storage for tensor in before.tensors}
    for owner, values, _ in program._renewals.values():
        if id(owner) in before.found:
            known.update(program._held[value]._storage for value in values)
    returned = list(tensors_in(captured.returned))
    exposed = {each._value for each in returned if isinstance(each, Variable)}
    changing = [
        tensor for value, tensor in program._held.items() if program._writes[value] or value in exposed
    ]
    new = [each for each in (*changing, *filter(has_values, returned)) if each._storage not in known]
    if not new:
        return frozenset()
    again = capture_again()
    kept = _addresses([*again.program._held.values(), *filter(has_values, tensors_in(again.returned))])
    fresh = frozenset(each._storage for each in new if kept.isdisjoint(_addresses([each])))
    if any(tensor._storage in fresh for tensor in after.tensors):
        raise CaptureError(
            "each call makes a tensor, changes or returns it, and keeps it outside the function, "
            "which no run would do: make it outside"
        )
    return fresh


def _addresses(tensors: Iterable[Tensor]) -> set[int]:
    """Each call may wrap the same memory in a new tensor."""
    return {address_of(tensor._array) for tensor in tensors}


class Renewed(dict[Tensor, Tensor]):
    """For one run, a copy of each tensor that is made in each call. Any other stands for itself."""

    def __init__(self, fresh: Iterable[Storage]) -> None:
        self._copies = {storage: to_tensor(Tensor(storage.array)) for storage in fresh}

    def __missing__(self, tensor: Any) -> Any:
        if tensor._storage not in self._copies:
            return tensor
        alias = self[tensor] = self._copies[tensor._storage].detach()
        alias.stop_gradient = tensor.stop_gradient
        return alias
