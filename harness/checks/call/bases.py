"""Candidates for the plain case of a kernel with limits, the likeliest first."""

import inspect
import itertools
import math
import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from types import CodeType

from ...core.choices import Choices, Kind
from ...inputs.case import Space
from ...inputs.layouts import UNSQUEEZED
from ...inputs.shapes import Outline, Stated, solved

# What kernels are built for: tiles, head sizes and the widths of models.
USUAL_SIZES = (
    32,
    64,
    128,
    16,
    256,
    96,
    8,
    512,
    1024,
    80,
    192,
    48,
    768,
    4096,
    2048,
    40,
    112,
    160,
    224,
    384,
    4,
)
_MOST_HINTS, _LARGEST_HINT = 5, 2**18
_MOST_PRODUCT = 2**24
_MOST_RANK = 6


def numbers_in(*sources: object) -> list[int]:
    """Those in functions and in messages, which are likelier than others to be a kernel's sizes."""
    found = (number for source in sources for number in _numbers(source, depth=2))
    sizes = [number for number in dict.fromkeys(found) if 2 < number <= _LARGEST_HINT]
    return sizes[:_MOST_HINTS]


def _numbers(source: object, depth: int) -> Iterator[int]:
    if type(source) is int:
        yield source
    elif isinstance(source, str):
        yield from map(int, re.findall(r"(?<![\w.])\d{1,7}\b", source))
    elif isinstance(source, tuple | list | set | frozenset | CodeType):
        parts = source.co_consts if isinstance(source, CodeType) else itertools.islice(source, 64)
        yield from (n for part in parts if not isinstance(part, str) for n in _numbers(part, depth))
    elif inspect.isfunction(source) and depth:
        used = inspect.getclosurevars(source)
        held = [source.__code__, source.__defaults__, *used.nonlocals.values(), *used.globals.values()]
        yield from _numbers(held, depth - 1)


def switches(space: Space, start: Choices | None = None) -> list[Choices]:
    """Each other rank, attribute and dtype, and each optional input left out."""
    dimensions = space.case(start or {}).dimensions.values()
    kinds = (Kind.ATTRIBUTE, Kind.DTYPE, Kind.PRESENCE)
    return [
        {**(start or {}), d.name: option}
        for d in dimensions
        if d.kind in kinds and d.name not in (start or {})
        for option in d.options[1:]
    ]


def _pairs(space: Space) -> Iterator[Choices]:
    pairs = (pair for first in switches(space) for pair in switches(space, first))
    yield from {frozenset(pair.items()): pair for pair in pairs}.values()


def _layouts(space: Space) -> list[Choices]:
    """The first operand's, and all together."""
    dimensions = [d for d in space.case({}).dimensions.values() if d.kind is Kind.LAYOUT]
    options = [option for d in dimensions[:1] for option in d.options[1:] if option != UNSQUEEZED]
    return [{d.name: option for d in some} for some in (dimensions[:1], dimensions) for option in options]


def bases(space: Space, hints: Sequence[int]) -> Iterator[Choices]:
    """A size of 1 comes last, since it leaves least to get wrong."""
    plain, singles = space.case({}), switches(space)
    bare = {name: False for name, d in plain.dimensions.items() if d.kind is Kind.PRESENCE}
    singles += [bare] * (len(bare) > 1)
    ranks = [switch for switch in singles if space.case(switch).sizes.keys() != plain.sizes.keys()]
    yield from singles
    yield from _layouts(space)
    yield from _sized(space, [{}], hints, unequal=True)
    pairs = list(_pairs(space))
    yield from pairs
    yield from _sized(space, ranks, hints, unequal=True)
    yield from _sized(space, [{}, *ranks], USUAL_SIZES[:5])
    yield from _sized(space, [{}], USUAL_SIZES[5:])
    yield from _sized(space, singles + _layouts(space), [*hints, *USUAL_SIZES[:3]])
    yield from _sized(space, [{}, *singles], [1])
    yield from _sized(space, ranks, USUAL_SIZES[5:])
    yield from _sized(space, pairs, [*hints[:2], *USUAL_SIZES[:2]])


def _sized(
    space: Space, structures: Sequence[Choices], sizes: Sequence[int], *, unequal: bool = False
) -> Iterator[Choices]:
    """One axis, then two and three. The last axes come first, as those are what a kernel unrolls."""
    axes = [list(space.case(structure).sizes)[::-1] for structure in structures]
    for count in (1, 2, 3):
        rows = list(itertools.product(sizes, repeat=count)) if unequal else [(n,) * count for n in sizes]
        for structure, names in zip(structures, axes, strict=True):
            for chosen, row in itertools.product(itertools.combinations(names, count), rows):
                if math.prod(row) <= _MOST_PRODUCT:
                    yield {**structure, **dict(zip(chosen, row, strict=True))}


def stated_bases(space: Space, stated: Stated) -> Iterator[Space]:
    """Spaces whose plain case has the stated shapes. Those that the declaration draws itself come first."""
    plain = Outline(space.op, {}, {})
    ranks = [{n: rank} for n in plain.dimensions if n.endswith(" rank") for rank in range(_MOST_RANK + 1)]
    structures = [{}, *switches(space), *_pairs(space)]
    for any_number in (False, True):
        outlines = [Outline(space.op, structure, {}) for structure in structures]
        outlines += map(plain.changed, ranks * any_number)
        for outline in outlines:
            targets = stated.targets(outline.shapes, outline.shapes)
            if targets is None or stated.inputs.keys() - outline.shapes.keys():
                continue
            if found := solved(outline, targets, any_number=any_number):
                base = {n: choice for n, choice in found.choices.items() if choice != plain.choices.get(n)}
                yield replace(space, base=base, further=found.further)
