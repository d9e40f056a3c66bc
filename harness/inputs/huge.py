"""A case past 2³¹ elements, for ops whose rows are independent: one block of rows, repeated."""

import itertools
import math
from dataclasses import replace

import numpy as np

from ..core.choices import Kind
from ..core.errors import UsageError
from ..core.seam import Buffer, Tiling
from .case import Case, Space
from .sample import Sample, expand, plain_outputs

LIMIT = 2**31
# Prime, so that an offset that wraps at a power of two lands on other values.
_BLOCK_ROWS = 251
_ROW_LENGTH = 67


def huge_sample(space: Space, seed: int) -> tuple[Case, Sample] | None:
    """The block as a case, and its tiled sample. None if no call of the op has independent rows."""
    forward = replace(space, gradients=())
    plain = forward.case({})
    sizes = [name for name, dimension in plain.dimensions.items() if dimension.kind is Kind.SIZE]
    attributes = [
        {name: option}
        for name, dimension in plain.dimensions.items()
        if dimension.kind is Kind.ATTRIBUTE
        for option in dimension.options[1:]
    ]
    for attribute, rows in itertools.product([{}, *attributes], sizes):
        wide = {} if sizes[-1] in space.base else {sizes[-1]: _ROW_LENGTH}
        case = forward.case({**attribute, **wide, rows: _BLOCK_ROWS}, seed)
        sample = expand(space.op, case)
        positions = tuple(i for i, b in enumerate(sample.inputs) if b and b.shape[:1] == (_BLOCK_ROWS,))
        if positions and _rows_are_independent(space, sample, positions):
            return case, replace(sample, tiling=_tiling(sample, positions))
    return None


def _rows_are_independent(space: Space, sample: Sample, positions: tuple[int, ...]) -> bool:
    """Twice the rows give twice the outputs, and a row's place among the others does not matter."""
    order = np.concatenate([np.arange(_BLOCK_ROWS), np.arange(_BLOCK_ROWS)[::-1]])
    doubled = [
        b and (Buffer.of(b.values()[order]) if i in positions else b) for i, b in enumerate(sample.inputs)
    ]
    try:
        outputs = plain_outputs(space.op, replace(sample, inputs=tuple(doubled)))
    except UsageError:
        return False
    return all(
        np.shape(once)[:1] == (_BLOCK_ROWS,)
        and np.shape(twice) == once[order].shape
        and np.allclose(twice, once[order], equal_nan=True)
        for once, twice in zip(plain_outputs(space.op, sample), outputs, strict=True)
    )


def _tiling(sample: Sample, positions: tuple[int, ...]) -> Tiling:
    shapes = [b.shape for i, b in enumerate(sample.inputs) if b and i in positions]
    at_the_limit = LIMIT // max(map(math.prod, [*shapes, *sample.output_shapes]))
    copies = at_the_limit + at_the_limit // 64 + 2
    # Half of the sampled rows lie before the limit. The others lie from there to the very last.
    before = np.linspace(0, at_the_limit, _BLOCK_ROWS // 2)
    beyond = np.linspace(at_the_limit, copies - 1, _BLOCK_ROWS - len(before))
    return Tiling(positions, copies, tuple(np.concatenate([before, beyond]).round().astype(int).tolist()))
