"""Cases that reach far at little cost: one block of rows, repeated, and a few elements that lie far apart."""

import itertools
import math
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from ..core.choices import Kind
from ..core.errors import UsageError
from ..core.seam import COTANGENT, Buffer, Tiling
from .case import Case, Space
from .layouts import SCATTERED
from .sample import Sample, expand, plain_outputs


class Reach(NamedTuple):
    limit: int  # which the largest array must pass, in elements
    rows: int  # of the block. Prime, so that an offset that wraps at a power of two lands on other values
    row_length: int


LARGE, HUGE = Reach(2**24, 61, 521), Reach(2**31, 251, 67)
_MOST_IN_A_BLOCK = 2**21
_MOST_SCATTERED_OPERANDS = 5
_ROWS_APART = 5  # so that each stride fits in 32 bits, and only their multiples do not


def tiled_sample(
    space: Space, seed: int, reach: Reach, allows: Callable[[Case], bool]
) -> tuple[Case, Case, Sample] | None:
    """The block and the whole as cases, and the tiled sample. None without independent rows."""
    forward = replace(space, gradients=())
    plain = forward.case({})
    sizes = list(plain.sizes)
    attributes = [
        {name: option}
        for name, dimension in plain.dimensions.items()
        if dimension.kind is Kind.ATTRIBUTE
        for option in dimension.options[1:]
    ]
    widths = [{name: reach.row_length} for name in sizes[-1:] if name not in space.base]
    for attribute, rows, wide in itertools.product([{}, *attributes], sizes, [*widths, {}]):
        block = forward.case({**attribute, **wide, rows: reach.rows}, seed)
        tiled = [o for o in block.operands if o and o.shape[:1] == (reach.rows,)]
        if not tiled or block.largest > _MOST_IN_A_BLOCK:
            continue
        sample, positions = expand(space.op, block), tuple(map(block.operands.index, tiled))
        tiling = _tiling(sample, positions, reach, space.base.get(rows, 1))
        if _rows_are_independent(space, sample, positions, reach.rows):
            whole = forward.case({**block.choices, rows: reach.rows * tiling.copies}, seed)
            if allows(whole):
                return block, whole, replace(sample, tiling=tiling)
    return None


def _rows_are_independent(space: Space, sample: Sample, positions: tuple[int, ...], rows: int) -> bool:
    """Twice the rows give twice the outputs, and a row's place among the others does not matter."""
    order = np.concatenate([np.arange(rows), np.arange(rows)[::-1]])
    doubled = [
        b and (Buffer.of(b.values()[order]) if i in positions else b) for i, b in enumerate(sample.inputs)
    ]
    try:
        outputs = plain_outputs(space.op, replace(sample, inputs=tuple(doubled)))
    except UsageError:
        return False
    return all(
        np.shape(once)[:1] == (rows,)
        and np.shape(twice) == once[order].shape
        and np.allclose(twice, once[order], equal_nan=True)
        for once, twice in zip(plain_outputs(space.op, sample), outputs, strict=True)
    )


def _tiling(sample: Sample, positions: tuple[int, ...], reach: Reach, multiple: int) -> Tiling:
    shapes = [b.shape for i, b in enumerate(sample.inputs) if b and i in positions]
    at_the_limit = reach.limit // max(1, *map(math.prod, [*shapes, *sample.output_shapes]))
    copies = -(-(at_the_limit + at_the_limit // 64 + 2) // multiple) * multiple
    # Half of the sampled rows lie before the limit. The others lie from there to the very last.
    before = np.linspace(0, at_the_limit, reach.rows // 2)
    beyond = np.linspace(at_the_limit, copies - 1, reach.rows - len(before))
    return Tiling(positions, copies, tuple(np.concatenate([before, beyond]).round().astype(int).tolist()))


def scattered_cases(space: Space, seed: int, allows: Callable[[Case], bool]) -> Iterator[Case]:
    """One operand at a time has offsets past 2³¹ and 2³², along each kind of axis."""
    plain = space.case({}, seed)
    longer = space.case({name: max(size, _ROWS_APART) for name, size in plain.sizes.items()}, seed)
    start = longer if allows(longer) else plain
    laid_out = [d for d in start.dimensions.values() if d.kind is Kind.LAYOUT]
    inputs = [d for d in laid_out if d.operand != COTANGENT][:_MOST_SCATTERED_OPERANDS]
    for dimension in inputs + [d for d in laid_out if d.operand == COTANGENT]:
        for layout in SCATTERED:
            choices = {dimension.name: layout}
            case = replace(space, further={**space.further, **choices}).case(
                {**start.choices, **choices}, seed
            )
            if allows(case):
                yield case
