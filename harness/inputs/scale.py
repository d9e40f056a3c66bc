"""The planned cases that are large in some way: aligned sizes, two large axes, a long axis, a large option.

Each is held to a budget of elements, since a kernel's limits or a window can multiply any size.
"""

import itertools
import math
import warnings
from collections.abc import Iterable, Iterator, Sequence

import numpy as np

from ..core.choices import Choices, Dimension, Kind
from ..core.errors import UsageError
from ..core.formats import widened
from ..core.op import Op
from .case import Case, Space
from .patterns import PEAKS

_FORWARD = {"kernel.backward": False}
_UNIFORM = "values in [0, 1)"
PAST_16_BITS = 66_001  # more than float16 can count, or a 16-bit index reach
# Past a power of two by some blocks and a tail.
_PAST_18_BITS, _PAST_20_BITS = 2**18 + 4099, 2**20 + 4099
# For two axes: whole tiles of 256 and a tail, or of less where that is over the budget.
_PAST_A_TILE = ((261, 259), (133, 131), (69, 67), (37, 35))
_PAST_128 = (133, 131, 137)
_ALIGNED_PAIRS = ((96, 48), (64, 64), (128, 192))
_ALIGNED_TRIPLES = ((128, 128, 128), (192, 96, 160), (256, 256, 64))
_SMALL, _MEDIUM, _LARGE, _LONG = 36_000, 140_000, 420_000, 4_300_000
_PRODUCTS_PER_ELEMENT = 32  # that the oracle judges at the same cost
_PROBED_SIZE = 12


class Scales:
    def __init__(self, space: Space, effort: str) -> None:
        self.space, self.effort = space, effort
        self.plain = space.case({})
        self.axes = self._names(Kind.SIZE)
        self.inner = self.axes[-3:]  # those that a kernel tiles
        self.options = [
            {name: option}
            for name in self._names(Kind.ATTRIBUTE) + self._names(Kind.DTYPE)
            for option in self.plain.dimensions[name].options[1:]
        ]
        self._rows_by_axes: dict[tuple[str, ...], list[Choices]] = {}

    def cases(self) -> Iterator[Case]:
        yield from self._large_options()
        if not self.axes:
            return
        yield from self._aligned()
        if self.effort != "quick":
            yield from self._large_together()
            yield from self._long()

    def _aligned(self) -> Iterator[Case]:
        """A fast path wants several sizes aligned at once, and may then forget an attribute or a layout."""
        every = [dict.fromkeys(self.axes, side) for side in (96, 64, 48, 32, 16, 8, 4)]
        small = [sizes for sizes in every if math.prod(sizes.values()) <= _SMALL]
        yield from self._first_within(_MEDIUM, small)
        if self.effort == "quick":
            return
        for others in (*self._rows(self.axes), *self._layouts()):
            yield from self._first_within(_SMALL, ({**others, **sizes} for sizes in small))
        for pair, sizes in itertools.product(itertools.combinations(self.axes, 2), _ALIGNED_PAIRS):
            yield from self._first_within(_MEDIUM, [self._only(pair, sizes)])
        tiles = [self._only(self.inner, sizes) for sizes in ((32, 64, 32), (16, 32, 16))]
        for row in ({}, *self._rows(self.inner)):
            yield from self._first_within(_SMALL, ({**row, **tile} for tile in tiles))

    def _large_together(self) -> Iterator[Case]:
        """Each two axes, under every option of every attribute. Inner ones are also transposed."""
        for pair in itertools.combinations(self.axes, 2):
            is_inner = set(pair) <= set(self.inner)
            tiles, swapped = ([self._only(pair, sizes[::way]) for sizes in _PAST_A_TILE] for way in (1, -1))
            yield from self._first_within(_LARGE if is_inner else _MEDIUM, tiles)
            # The outer axes of a lone tensor are only rows, and a kernel tiles neither.
            is_tiled = is_inner and (self.axes[-1] in pair or len(self.plain.shapes) > 1)
            budget = _MEDIUM if is_tiled else _SMALL
            for row, sized in zip(self._rows(pair), itertools.cycle((swapped, tiles))):
                yield from self._first_within(budget, ({**row, **t} for t in sized))
            for layout in self._layouts("transposed") if is_inner else ():
                yield from self._first_within(_SMALL, ({**layout, **tile} for tile in tiles))
        if len(self.axes) == len(_PAST_128):
            # Within the budget only for a product, whose operands each lack an axis.
            for sizes in _ALIGNED_TRIPLES:
                yield from self._first_within(_MEDIUM, [self._only(self.axes, sizes)])
            for layout, sizes in itertools.product(
                self._layouts("transposed"), (_PAST_128, _ALIGNED_TRIPLES[0])
            ):
                yield from self._first_within(_MEDIUM, [{**layout, **self._only(self.axes, sizes)}])

    def _long(self) -> Iterator[Case]:
        """A lost tail would hide in the rounding of a million like terms, so a few peaks outweigh them."""
        peaks, same_sign = (dict.fromkeys(self._names(Kind.VALUES), values) for values in (PEAKS, _UNIFORM))
        first, last, is_deep = self.axes[0], self.axes[-1], self.effort == "deep"
        ones = dict.fromkeys(self._only((), ()), 1)
        cheapest = min(({}, *self._rows(self.axes)), key=lambda row: self._cost({**row, **ones}))
        # The gradient of a weight is summed along the first axis, and the forward pass along the last.
        if is_deep or len(self.plain.shapes) > 1:
            yield from self._stretched({**cheapest, **same_sign}, first, _PAST_18_BITS)
            # More rows than a grid's axis holds get a kernel of their own, which may forget an attribute.
            for row in self._rows([first]):
                least = {name: 1 for name in self.space.case(row).sizes if name not in self.space.base}
                yield from self._first_within(_MEDIUM, [{**row, **least, first: PAST_16_BITS}])
        two_rows = {} if first in self.space.base else {first: 2}
        yield from self._stretched({**cheapest, **same_sign, **_FORWARD, **two_rows}, last, _PAST_18_BITS)
        seen = set()
        for axis in reversed(self.axes):
            choices = {**cheapest, **peaks, **self._along(axis)}
            alone = self.space.case({**choices, **ones, axis: _PAST_20_BITS})
            # To an elementwise op one long axis is much like another, so only one gets the full length.
            call = repr([alone.attrs, *map(math.prod, alone.shapes.values())])
            length = _PAST_18_BITS if call in seen and not is_deep else _PAST_20_BITS
            seen.add(call)
            if not is_deep:
                has_rows = axis == first and "axis" not in alone.choices
                choices |= ({} if has_rows else ones) | ({} if axis == last else _FORWARD)
            yield from self._stretched(choices, axis, length)

    def _stretched(self, choices: Choices, axis: str, length: int) -> Iterator[Case]:
        """Where the other sizes cannot shrink, as many elements come from a shorter axis."""
        lengths = [length >> halvings for halvings in range(9)]
        return self._first_within(_LONG, ({**self._only((), ()), **choices, axis: n} for n in lengths))

    def _along(self, axis: str) -> Choices:
        """For an op that works along one axis of a `pick.shape`: this one."""
        tensor, _, from_the_end = axis.removesuffix("]").rpartition("[")
        rank = self.plain.choices.get(f"{tensor} rank")
        return {} if rank is None else {"axis": rank + int(from_the_end)}

    def _large_options(self) -> Iterator[Case]:
        """Each alone and against the other dimensions, and those of one position in their lists together."""
        op, is_quick = self.space.op, self.effort == "quick"
        same_sign = dict.fromkeys(self._names(Kind.VALUES), _UNIFORM)
        columns = [[{name: option} for option in options] for name, options in op.large.items()]
        lean = {name: min(self.plain.choices[name], 2) for name in self.axes if name not in self.space.base}
        singles = [{**lean, axis: 1} for axis in self.axes]
        for position, large in enumerate(itertools.chain(*(c[:2] if is_quick else c for c in columns))):
            case = self.space.case(large)
            if any(case.choices.get(name) != option for name, option in large.items()):
                raise UsageError(
                    f"{op.name} has large options for {', '.join(large)}, which it does not draw"
                )
            yield case
            if is_quick or len(case.operands) > len(self.plain.operands):
                continue
            others = [*self._rows(self.axes), *singles, *self._layouts("channels-last")]
            for other in (same_sign, *(others if self.effort == "deep" else others[position % 3 :: 3])):
                yield from self._first_within(_MEDIUM, [{**lean, **other, **large}])
        for first, second in () if is_quick else itertools.combinations(columns, 2):
            for a, b in zip(first, second, strict=False):
                yield from self._first_within(_MEDIUM, [{**lean, **a, **b}])

    def _names(self, kind: Kind) -> list[str]:
        return [dimension.name for dimension in self._dimensions(kind)]

    def _dimensions(self, kind: Kind) -> list[Dimension]:
        return [dimension for dimension in self.plain.dimensions.values() if dimension.kind is kind]

    def _only(self, axes: Sequence[str], sizes: Sequence[int]) -> dict[str, int]:
        """The other sizes are 1, but for the last, which keeps a reduction from having one term."""
        others = {name: 1 + (name == self.axes[-1]) for name in self.axes if name not in self.space.base}
        return others | dict(zip(axes, sizes, strict=False))

    def _layouts(self, *names: str) -> list[Choices]:
        """The first two operands in turn, and then all. By default, the layouts that a vector load minds."""
        found: list[Choices] = []
        for layout in names or ("transposed", "channels-last", "offset", "padded"):
            each = [d.name for d in self._dimensions(Kind.LAYOUT) if layout in d.options]
            found += [*({name: layout} for name in each[:2]), dict.fromkeys(each, layout)]
        return found

    def _rows(self, axes: Sequence[str]) -> list[Choices]:
        """A few variations that between them hold every option under which these axes exist."""
        key = tuple(axes)
        if key not in self._rows_by_axes:
            rows: list[Choices] = []
            for option in (option for option in self.options if self._holds(option, axes)):
                for i, row in enumerate(rows):
                    if not option.keys() & row.keys() and self._holds({**row, **option}, axes):
                        rows[i] = {**row, **option}
                        break
                else:
                    rows.append(option)
            self._rows_by_axes[key] = rows
        return self._rows_by_axes[key]

    def _holds(self, choices: Choices, axes: Sequence[str]) -> bool:
        made = self.space.case(choices).choices
        return all(axis in made for axis in axes) and choices.items() <= made.items()

    def _first_within(self, budget: int, variations: Iterable[Choices]) -> Iterator[Case]:
        affordable = (variation for variation in variations if self._cost(variation) <= budget)
        return map(self.space.case, itertools.islice(affordable, 1))

    def _cost(self, variation: Choices) -> float:
        """About the elements of the largest array. A small call shows how far the inputs are outgrown."""
        case = self.space.case(variation)
        sizes = {name: case.choices[name] for name, d in case.dimensions.items() if d.kind is Kind.SIZE}
        small = self.space.case({**variation, **{name: min(n, _PROBED_SIZE) for name, n in sizes.items()}})
        growth = _largest_made(self.space.op, small) / _largest(small)
        return max(_largest(case) * growth, math.prod(sizes.values()) / _PRODUCTS_PER_ELEMENT)


def _largest(case: Case) -> int:
    return max([1, *map(math.prod, case.shapes.values())])


def _largest_made(op: Op, case: Case) -> int:
    """Among the inputs, the outputs and what the reference takes from them, as the patches of a window."""
    sizes = [_largest(case)]

    class Measured(np.ndarray):
        def __array_finalize__(self, source: object) -> None:
            sizes.append(self.size)

    inputs = [buffer and widened(buffer.values()).view(Measured) for buffer in case.buffers(0)]
    with np.errstate(all="ignore"), warnings.catch_warnings(action="ignore", category=RuntimeWarning):
        outputs = op.evaluate(inputs, case.attrs)
    return max(*sizes, *map(np.size, outputs))
