"""What an optimizer keeps in each parameter's shape: moments or a velocity, and a master weight."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np

from ..devices import CPU, Device, address_of, moved
from ..dtypes import ACCUMULATOR, FLOAT32, Array, DType, converted
from ..layout import laid_out_like
from ..ops._checks import check_operand
from ..tensor import Tensor, to_tensor
from .checks import by_position, check_keys

MASTER = "master_weight"

Entry: TypeAlias = dict[str, Tensor]
_Form: TypeAlias = tuple[DType, Device, bool]
"""A parameter's dtype and device, and `multi_precision`. Together they decide what its state is like."""


class State:
    """Made at a parameter's first step, and converted whenever that parameter is found recast or moved.

    With an `align_size`, all of it lies in one flat buffer, each tensor at a multiple of that many bytes.
    """

    def __init__(
        self, parameters: Sequence[Tensor], slots: tuple[str, ...], align_size: int | None, *, offload: bool
    ) -> None:
        self._offload = offload
        self.multi_precision = False
        self.entries: dict[int, Entry] = {}
        self._parameters, self._slots, self._align_size = parameters, slots, align_size
        self._made_for: dict[int, _Form] = {}
        # Master weights that no step uses yet, because their parameter is not started or not half.
        self._waiting: dict[int, Tensor] = {}
        self._flat: dict[tuple[int, str], Array] = {}
        self._flat_for: list[_Form] = []

    def _device_for(self, param: Tensor) -> Device:
        """Where its state lives, and its update runs."""
        return CPU if self._offload else param._device

    def unready(self, positions: Iterable[int]) -> list[int]:
        """Those whose state must be made or converted before they step."""
        parameters, made_for, multi_precision = self._parameters, self._made_for, self.multi_precision
        return [at for at in positions if made_for.get(at) != _form(parameters[at], multi_precision)]

    def make_ready(self, positions: Sequence[int]) -> Sequence[int]:
        """Returns the positions that it settled, which are all the started ones if the flat buffer is new."""
        if positions and self._align_size and self._flat_for != self._forms():
            self._lay_out_flat(self._align_size)
            positions = list({*positions, *self.entries})
        for position in positions:
            self._settle(position, self.entries.get(position, {}))
        return positions

    def before_recast(self) -> None:
        for position, param in enumerate(self._parameters):
            if param.dtype == FLOAT32 and position not in self._waiting:
                self._waiting[position] = self._copy(position, param)

    def has_waiting(self, positions: Iterable[int]) -> bool:
        return bool(self._waiting) and not self._waiting.keys().isdisjoint(positions)

    def before_step(self, positions: Iterable[int]) -> None:
        """A master weight that a step does not use goes out of date."""
        for position in positions if self._waiting else ():
            self._waiting.pop(position, None)

    def snapshot(self) -> dict[str, Entry]:
        saved = {}
        for position, param in enumerate(self._parameters):
            entry = dict(self.entries.get(position, {}))
            if position in self._waiting and self._may_have_master(param):
                entry[MASTER] = self._waiting[position]
            saved[str(position)] = {name: to_tensor(tensor) for name, tensor in entry.items()}
        return saved

    def checked(self, saved: Mapping[str, Any]) -> list[Mapping[str, Tensor]]:
        """The entries of a snapshot, if they fit."""
        entries = by_position("state", saved, len(self._parameters), "parameters")
        for position, (param, entry) in enumerate(zip(self._parameters, entries, strict=True)):
            path = f"state.{position}"
            if MASTER in entry and not self._may_have_master(param):
                needs = (
                    "multi_precision, which is off"
                    if _is_half(param)
                    else "a narrower parameter than float64"
                )
                raise ValueError(f"{path}.{MASTER} needs {needs}")
            names = [*(self._slots if self.is_started(entry) else ()), *([MASTER] if MASTER in entry else [])]
            check_keys(path, entry, names)
            for name in names:
                dtype = FLOAT32 if name == MASTER else self._dtype(param)
                check_operand(f"{path}.{name}", entry[name], dtype, param.shape)
        return entries

    def is_started(self, saved: Mapping[str, Tensor]) -> bool:
        return any(name in saved for name in self._slots)

    def load(self, entries: Sequence[Mapping[str, Tensor]]) -> None:
        if self._align_size and self._flat_for != self._forms():
            self._lay_out_flat(self._align_size)
        self._waiting = {
            at: self._copy(at, entry[MASTER]) for at, entry in enumerate(entries) if MASTER in entry
        }
        for position, entry in enumerate(entries):
            is_all_there_is = not self._slots and MASTER in entry and _is_half(self._parameters[position])
            if self.is_started(entry) or is_all_there_is:
                self._settle(position, {name: entry[name] for name in self._slots})
            else:
                self.entries.pop(position, None)
                self._made_for.pop(position, None)

    def _copy(self, position: int, values: Tensor) -> Tensor:
        return to_tensor(values, place=self._device_for(self._parameters[position]).name)

    def _settle(self, position: int, source: Mapping[str, Tensor]) -> None:
        """Give the parameter the state that it now needs, with the values of `source`."""
        param, old = self._parameters[position], self.entries.get(position, {})
        if MASTER in source:
            self._waiting[position] = self._copy(position, source[MASTER])
        entry = {}
        for name in self._names(param):
            values = self._waiting.pop(position, param) if name == MASTER else source.get(name)
            entry[name] = self._home(position, name, old.get(name))
            with np.errstate(all="ignore"):
                entry[name]._array[...] = (
                    0
                    if values is None
                    else moved(converted(values._array, entry[name].dtype), self._device_for(param))
                )
        self.entries[position], self._made_for[position] = entry, _form(param, self.multi_precision)

    def _home(self, position: int, name: str, old: Tensor | None) -> Tensor:
        param = self._parameters[position]
        if self._align_size:
            array = self._flat[position, name]
            return old if old is not None and old._array is array else Tensor(array)
        if old is not None and (old.dtype, old._device) == (self._dtype(param), self._device_for(param)):
            return old
        elements = self._device_for(param).xp.empty(param._array.size, self._dtype(param))
        return Tensor(laid_out_like(param._array, elements))

    def _lay_out_flat(self, align_size: int) -> None:
        spans, end = {}, 0
        # Also a multiple of every item size, so that the kernels need no aligned copies.
        unit = int(np.lcm(align_size, 8))
        for position, param in enumerate(self._parameters):
            nbytes = param._array.size * self._dtype(param).itemsize
            for name in self._names(param):
                spans[position, name] = slice(end, end + nbytes)
                end += nbytes + -nbytes % unit
        buffer = self._device_for(self._parameters[0]).xp.zeros(end + unit, np.uint8)
        aligned = buffer[-address_of(buffer) % unit :]
        self._flat, self._flat_for = {}, self._forms()
        for (position, name), span in spans.items():
            param = self._parameters[position]
            self._flat[position, name] = laid_out_like(param._array, aligned[span].view(self._dtype(param)))

    def _forms(self) -> list[_Form]:
        return [_form(param, self.multi_precision) for param in self._parameters]

    def _names(self, param: Tensor) -> tuple[str, ...]:
        return self._slots if self._dtype(param) == param.dtype else (*self._slots, MASTER)

    def _dtype(self, param: Tensor) -> DType:
        return ACCUMULATOR[param.dtype] if self.multi_precision else param.dtype

    def _may_have_master(self, param: Tensor) -> bool:
        """A float32 parameter may yet be recast."""
        return param.dtype == FLOAT32 or (self.multi_precision and _is_half(param))


def _form(param: Tensor, multi_precision: bool) -> _Form:
    storage = param._storage
    return storage.array.dtype, storage.device, multi_precision


def _is_half(param: Tensor) -> bool:
    return ACCUMULATOR[param.dtype] != param.dtype
