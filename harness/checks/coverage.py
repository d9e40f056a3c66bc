"""What the cases of a search were made of, so that a pass says what it covers."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping
from typing import Any

from ..core.formats import Shape
from ..core.result import Coverage
from ..inputs.operand import Operand

_MOST_VALUES = 12  # of one attribute


class Covered:
    """Dicts stand for sets, to keep the order of the plan, which starts from the plain case."""

    def __init__(self) -> None:
        self._shapes: set[Shape] = set()
        self._recipes: dict[tuple[str, str, str | None, str | None], None] = {}
        self._absent: dict[str, None] = {}
        self._attributes: dict[str, dict[str, None]] = defaultdict(dict)
        self._calls: Counter[str] = Counter()

    def add_operands(self, operands: Iterable[Operand]) -> None:
        for operand in operands:
            self._shapes.add(operand.shape)
            self.add_recipe(operand)

    def add_recipe(self, operand: Operand) -> None:
        """All but its shape."""
        pattern = operand.values if isinstance(operand.values, str) else None
        self._recipes[operand.dtype, operand.layout, pattern, operand.special] = None

    def add_absent(self, names: Iterable[str]) -> None:
        self._absent.update(dict.fromkeys(names))

    def add_attributes(self, attributes: Mapping[str, Any]) -> None:
        for name, value in attributes.items():
            self._attributes[name][repr(value)] = None

    def add_calls(self, kinds: Iterable[str]) -> None:
        self._calls.update(kinds)

    def coverage(self) -> Coverage | None:
        if not self._shapes:
            return None
        sizes, attributes = [math.prod(shape) for shape in self._shapes], self._attributes.items()
        dtypes, layouts, values, specials = (
            tuple(dict.fromkeys(filter(None, column))) for column in zip(*self._recipes, strict=True)
        )
        return Coverage(
            ranks=tuple(sorted(set(map(len, self._shapes)))),
            fewest_elements=min(sizes),
            most_elements=max(sizes),
            longest_axis=max(max(shape, default=0) for shape in self._shapes),
            dtypes=dtypes,
            layouts=layouts,
            values=values,
            specials=specials,
            absent=tuple(self._absent),
            attributes={name: tuple(seen)[:_MOST_VALUES] for name, seen in attributes},
            further_attributes={
                name: len(seen) - _MOST_VALUES for name, seen in attributes if len(seen) > _MOST_VALUES
            },
            calls=dict(self._calls),
        )
