"""How a dense array is shared among threads: by rows, as in rows.cuh, or by columns, as in columns.cuh."""

from __future__ import annotations

from abc import ABC, abstractmethod
from dataclasses import dataclass
from enum import IntEnum
from typing import Any

import numpy as np

from ..dtypes import ACCUMULATOR, Array, DType, Shape
from .runtime import Runtime

_WARP = 32
_VECTOR_BYTES = 16
_LINE = 8  # the vectors in a 128-byte line of memory
_LARGEST_BLOCK = 256  # as in columns.cuh
_SHARED_BLOCK = 128  # of a block that holds several small teams
_RESIDENT_THREADS = 2048  # the most that any multiprocessor holds

# The chunks that one thread takes in turn. Fewer would not repay its setup and its part in a reduction.
# More would let rounding errors pile up in its running totals.
_SHORTEST_RUN = 4
_LONGEST_RUN = 256


class _Stage(IntEnum):
    WHOLE = 0
    PARTIALS = 1
    FINISH = 2


@dataclass(frozen=True, slots=True)
class Geometry(ABC):
    """Lines of `length` elements, each cut into pieces of `span`, with a team of threads for each piece."""

    runtime: Runtime
    dtype: DType
    length: int
    span: int

    @property
    def splits(self) -> int:
        return _ceil_div(self.length, self.span)

    @abstractmethod
    def launch(self, file: str, kernel: str, *args: Any) -> None:
        """For a kernel whose parameters start with this geometry's, and go on with `args`."""

    @property
    @abstractmethod
    def partial_shape(self) -> Shape:
        """One entry for each piece of each line."""

    def partials(self, fields: int) -> Array:
        """Room for a struct of that many accumulators from each piece."""
        room: Array = self.runtime.xp.empty((*self.partial_shape, fields), ACCUMULATOR[self.dtype])
        return room

    def launch_staged(self, file: str, kernel: str, *args: Any, fields: int) -> None:
        """For a kernel that reduces each line and then maps it, and takes a stage and partials first."""
        if self.splits == 1:
            self.launch(file, kernel, np.int32(_Stage.WHOLE), None, *args)
            return
        partials = self.partials(fields)
        for stage in (_Stage.PARTIALS, _Stage.FINISH):
            self.launch(file, kernel, np.int32(stage), partials, *args)

    def _launch_teams(self, file: str, kernel: str, teams: int, team: int, *args: Any) -> None:
        # A team of several warps must have its block to itself, as it reduces across the block.
        block = team if team > _WARP else min(_SHARED_BLOCK, _ceil_div(teams * team, _WARP) * _WARP)
        self.runtime.launch(file, kernel, self.dtype, _ceil_div(teams * team, block), block, *args)


@dataclass(frozen=True, slots=True)
class Rows(Geometry):
    rows: int
    team: int

    @property
    def partial_shape(self) -> Shape:
        return self.rows, self.splits

    def launch(self, file: str, kernel: str, *args: Any) -> None:
        sizes = (
            *map(np.int64, (self.rows, self.length, self.span)),
            *map(np.int32, (self.splits, self.team)),
        )
        self._launch_teams(file, kernel, self.rows * self.splits, self.team, *sizes, *args)


@dataclass(frozen=True, slots=True)
class Columns(Geometry):
    sheets: int
    width: int
    tiles: int
    lanes: int
    depth: int

    @property
    def partial_shape(self) -> Shape:
        return self.sheets, self.splits, self.width

    def launch(self, file: str, kernel: str, *args: Any) -> None:
        long = map(np.int64, (self.sheets, self.length, self.width, self.span))
        short = map(np.int32, (self.splits, self.lanes, self.depth))
        teams = self.sheets * self.splits * self.tiles
        self._launch_teams(file, kernel, teams, self.lanes * self.depth, *long, *short, *args)


def by_rows(runtime: Runtime, dtype: DType, rows: int, length: int) -> Rows:
    """Part of a warp for a short row, a warp or a block for a long one, and more blocks if rows are few."""
    vector = _VECTOR_BYTES // dtype.itemsize
    chunks = _ceil_div(length, vector)
    to_fill = _threads_to_fill(runtime, rows)
    wanted = max(_WARP, _ceil_div(chunks, _SHORTEST_RUN), to_fill)
    team = _power_of_two(min(chunks, wanted, _LARGEST_BLOCK))
    splits = _splits(chunks, team, to_fill, _SHORTEST_RUN)
    return Rows(runtime, dtype, length, _ceil_div(chunks, splits) * vector, rows, team)


def by_whole_rows(runtime: Runtime, dtype: DType, rows: int, length: int) -> Rows:
    """One team for each row and a thread for each term, to merge a few partial results."""
    return Rows(runtime, dtype, length, length, rows, _power_of_two(min(length, _LARGEST_BLOCK)))


def by_columns(
    runtime: Runtime, dtype: DType, sheets: int, length: int, width: int, *, split_run: int = _SHORTEST_RUN
) -> Columns:
    """Columns are split to fill the card only while that leaves each thread `split_run` rows."""
    chunks = _ceil_div(width, _VECTOR_BYTES // dtype.itemsize)
    lanes = _power_of_two(min(chunks, _LINE))
    tiles = _ceil_div(chunks, lanes)
    to_fill = _threads_to_fill(runtime, sheets * tiles * lanes)
    # Narrow rows follow each other in memory, so a team reads a whole line by taking several at once.
    to_read_a_line = min(length, _LINE // lanes)
    wanted = max(to_read_a_line, _ceil_div(length, _LONGEST_RUN), min(to_fill, length // _SHORTEST_RUN))
    depth = _power_of_two(min(wanted, _LARGEST_BLOCK // lanes))
    span = _ceil_div(length, _splits(length, depth, to_fill, split_run))
    return Columns(runtime, dtype, length, span, sheets, width, tiles, lanes, depth)


def _threads_to_fill(runtime: Runtime, lines: int) -> int:
    """How many threads each line needs, for all the lines together to fill the card."""
    return _ceil_div(runtime.multiprocessors * _RESIDENT_THREADS, lines)


def _splits(steps: int, threads: int, threads_to_fill: int, shortest_run: int) -> int:
    worthwhile = min(_ceil_div(threads_to_fill, threads), steps // (threads * shortest_run))
    return max(worthwhile, _ceil_div(steps, threads * _LONGEST_RUN))


def _ceil_div(dividend: int, divisor: int) -> int:
    return -(-dividend // divisor)


def _power_of_two(least: int) -> int:
    return 1 << (least - 1).bit_length()
