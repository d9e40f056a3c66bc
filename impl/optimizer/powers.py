"""Adam's β₁ᵗ and β₂ᵗ. Each pair is a row of a table, so that one op reads or advances any number of them."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from ..devices import Device, moved
from ..dtypes import ACCUMULATOR, FLOAT32, FLOAT64, DType
from ..ops._checks import check_operand
from ..ops.updates import advance_powers
from ..tensor import Tensor, to_tensor
from .checks import by_position, check_keys
from .constants import placed
from .groups import Group
from .plan import Bucket
from .state import Entry

_NAMES = ("beta1_pow", "beta2_pow")


class Powers:
    """A row for each parameter. If `shared`, one for each group, and all start and advance together."""

    def __init__(self, parameters: Sequence[Tensor], groups: Sequence[Group], *, shared: bool) -> None:
        self.key = "global_beta_powers" if shared else "beta_powers"
        self._parameters, self._shared = parameters, shared
        self._rows = [group.number if shared else at for group in groups for at in group.positions]
        self._groups = list(groups) if shared else [group for group in groups for _ in group.positions]
        self._tables = {
            dtype: Tensor(np.zeros((len(self._groups), 2), dtype)) for dtype in (FLOAT32, FLOAT64)
        }
        self._views: dict[int, Entry] = {}

    def of(self, position: int) -> Entry:
        return self._views[self._rows[position]]

    def locate(self, positions: Sequence[int]) -> tuple[Tensor, tuple[int, ...]]:
        """The table and the rows of parameters that share a group and a dtype."""
        rows = tuple(map(self._rows.__getitem__, positions))
        return self._table(rows[0]), rows

    def tables_of(self, positions: Sequence[int]) -> dict[str, Tensor]:
        tables = (self._table(self._rows[position]) for position in positions)
        return {self.key + "_float64" * (table.dtype == FLOAT64): table for table in tables}

    def make_ready(self, positions: Sequence[int], device: Device) -> None:
        self._move(device)
        for row in range(len(self._groups)) if self._shared and positions else positions:
            settings = self._groups[row].settings
            self._settle(row, self._views.get(row, {}).values() or (settings["beta1"], settings["beta2"]))

    def advance(self, buckets: Sequence[Bucket], skip: Tensor | None) -> None:
        calls: dict[tuple[Group, DType], list[int]] = {}
        for rows in ([row] for row in self._views) if self._shared else (each.positions for each in buckets):
            calls.setdefault((self._groups[rows[0]], self._table(rows[0]).dtype), []).extend(rows)
        for (group, dtype), rows in calls.items():
            table = self._tables[dtype]
            beta1, beta2 = (placed(group.settings[name], table._device) for name in ("beta1", "beta2"))
            advance_powers(table, beta1, beta2, skip, power_rows=tuple(rows))

    def snapshot(self) -> dict[str, Entry]:
        return {
            str(row): {name: to_tensor(power) for name, power in self._views.get(row, {}).items()}
            for row in range(len(self._groups))
        }

    def checked(self, saved: Mapping[str, Any], started: Sequence[bool]) -> list[Mapping[str, Tensor]]:
        """The entries of a snapshot, if they fit. `started` says which parameters come with moments."""
        entries = by_position(self.key, saved, len(self._groups), "groups" if self._shared else "parameters")
        for row, entry in enumerate(entries):
            check_keys(
                f"{self.key}.{row}", entry, _NAMES if (any(started) if self._shared else started[row]) else ()
            )
            for name, power in entry.items():
                check_operand(f"{self.key}.{row}.{name}", power, self._dtype(row), (1,))
                if not 0 <= float(power) < 1:
                    raise ValueError(f"{self.key}.{row}.{name} must lie in [0, 1), not {float(power)}")
        return entries

    def load(self, entries: Sequence[Mapping[str, Tensor]], device: Device) -> None:
        self._move(device)
        for row, entry in enumerate(entries):
            if entry:
                self._settle(row, [entry[name] for name in _NAMES])
            else:
                self._views.pop(row, None)

    def _settle(self, row: int, values: Iterable[Tensor]) -> None:
        table = self._tables[self._dtype(row)]
        with np.errstate(all="ignore"):
            pair = np.concatenate([value.numpy() for value in values]).astype(table.dtype)
        table._array[row] = moved(pair, table._device)
        if row not in self._views or self._table(row) is not table:
            self._view(row, table)

    def _view(self, row: int, table: Tensor) -> None:
        self._views[row] = {name: Tensor(table._array[row, at : at + 1]) for at, name in enumerate(_NAMES)}

    def _move(self, device: Device) -> None:
        if self._tables[FLOAT32]._device is not device:
            for table in self._tables.values():
                table._move(device)
            for row in self._views:
                self._view(row, self._table(row))

    def _table(self, row: int) -> Tensor:
        return self._tables[self._views[row][_NAMES[0]].dtype]

    def _dtype(self, row: int) -> DType:
        """The widest accumulator type of the parameters that use the row."""
        users = self._groups[row].positions if self._shared else (row,)
        return FLOAT64 if any(ACCUMULATOR[self._parameters[at].dtype] == FLOAT64 for at in users) else FLOAT32
