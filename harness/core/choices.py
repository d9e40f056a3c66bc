"""A case is a set of named choices. Planning, drawing, shrinking and diagnosis differ only in who decides."""

import itertools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from enum import Enum
from functools import lru_cache
from typing import Any, TypeAlias, TypeVar

from .errors import UsageError
from .formats import Array, Shape

T = TypeVar("T")
Choices: TypeAlias = Mapping[str, Any]

# Small and unequal, counted from the last axis, so that a mixed-up axis shows.
_USUAL_SIZES = (5, 3, 2, 4, 2)


class Kind(Enum):
    SIZE = "size"
    ATTRIBUTE = "attribute"  # and whatever else a declaration chooses among, such as a rank
    DTYPE = "dtype"
    PRESENCE = "presence"
    VALUES = "values"
    SPECIAL = "special"
    ENTRIES = "entries"  # the pattern of indices or booleans
    LAYOUT = "layout"
    BACKWARD = "backward"
    GRADIENT = "gradient"
    CALLS = "calls"

    __hash__ = object.__hash__  # Enum's own runs in Python, for every choice of every case


@dataclass(frozen=True)
class Dimension:
    """One way in which cases differ. The first option is the plain one; a size may be any from `least` up."""

    name: str
    kind: Kind
    options: tuple[Any, ...]
    operand: str = ""
    least: int = 0

    @property
    def plain(self) -> Any:
        return self.options[0]

    def accepts(self, choice: Any) -> bool:
        if self.kind is Kind.SIZE:
            return isinstance(choice, int) and choice >= self.least
        return choice in self.options


@dataclass(frozen=True)
class Discrete:
    """An operand of indices in [0, bound), or of booleans if there is no bound."""

    shape: Shape
    bound: int | None = None
    ignored: int | None = None  # one more value, which stands for no index
    distinct_along: int | None = None  # an axis along which no index repeats


@dataclass(frozen=True)
class Quantised:
    """An operand in a small format: its shape, or its fixed values."""

    form: Shape | Array
    dtype: str

    @property
    def shape(self) -> Shape:
        return getattr(self.form, "shape", self.form)  # type: ignore[arg-type]


@lru_cache(maxsize=1024)
def _size(name: str, usual: int, least: int) -> Dimension:
    return Dimension(name, Kind.SIZE, (usual,), least=least)


@lru_cache(maxsize=1024)
def _axes(name: str, rank: int, least: int) -> tuple[Dimension, ...]:
    usual = list(itertools.islice(itertools.cycle(_USUAL_SIZES), rank))
    return tuple(_size(f"{name}[{-i - 1}]", usual[i], least) for i in reversed(range(rank)))


class Picker:
    """What a declaration draws its shapes and attributes from. Each choice has a name, unique in the op."""

    def __init__(
        self,
        decide: Callable[[Dimension], Any],
        base: Choices,
        further: Choices | None = None,
        dtype: str = "float32",
    ) -> None:
        """`base` replaces the plain option of the dimensions that it names, and `further` adds an option."""
        self._decide, self._base, self._further = decide, base, further or {}
        self.dtype = dtype  # the one under test
        self.dimensions: dict[str, Dimension] = {}
        self.choices: dict[str, Any] = {}

    def choose(self, dimension: Dimension) -> Any:
        name = dimension.name
        if name in self.dimensions:
            raise UsageError(f"a declaration makes two choices named {name!r}")
        if name in self._further and not dimension.accepts(self._further[name]):
            dimension = replace(dimension, options=(*dimension.options, self._further[name]))
        if name in self._base and dimension.accepts(plain := self._base[name]):
            others = (option for option in dimension.options if option != plain)
            dimension = replace(dimension, options=(plain, *others))
        self.dimensions[name] = dimension
        self.choices[name] = choice = self._decide(dimension)
        return choice

    def one_of(self, name: str, *options: T) -> T:
        """Numbers, strings, booleans, None, or tuples of those. Put the most revealing option first."""
        if not (isinstance(name, str) and options):
            raise UsageError('one_of takes a name and then options, as in one_of("beta", 1.0, 0.5)')
        try:
            distinct = tuple(dict.fromkeys(options))
        except TypeError:
            raise UsageError(f"give the options of {name} one by one, and as tuples, not lists") from None
        choice: T = self.choose(Dimension(name, Kind.ATTRIBUTE, distinct))
        return choice

    def size(self, name: str, usual: int, *, least: int = 0) -> int:
        """The length of an axis, or a factor of it."""
        size: int = self.choose(_size(name, usual, least))
        return size

    def shape(self, name: str, ranks: Sequence[int], *, least: int = 0) -> Shape:
        if isinstance(ranks, int):
            raise UsageError(f"ranks lists those that {name} may have, as in ranks=({ranks},)")
        rank = self.one_of(f"{name} rank", *ranks)
        return tuple([self.choose(dimension) for dimension in _axes(name, rank, least)])

    def indices(
        self, shape: Shape, bound: int, *, ignored: int | None = None, distinct_along: int | None = None
    ) -> Discrete:
        """An operand of indices below `bound`. Some may be `ignored` instead."""
        if distinct_along is not None and shape[distinct_along] > bound:
            raise UsageError(f"there are no {shape[distinct_along]} distinct indices below {bound}")
        return Discrete(tuple(shape), bound, ignored, distinct_along)

    def quantised(self, form: Shape | Array, dtype: str) -> Quantised:
        """An operand of this small format, with a shape or an array of fixed values."""
        return Quantised(form, dtype)

    def booleans(self, shape: Shape) -> Discrete:
        return Discrete(tuple(shape))

    def axis(self, rank: int, name: str = "axis") -> int:
        return self.one_of(name, -1, *range(rank), -rank)

    def axes(self, rank: int, name: str = "axis") -> int | tuple[int, ...] | None:
        """One axis, several, or None for all."""
        if rank == 0:
            return None
        several = [(0, 1), (0, -1), (-1, -2), tuple(range(rank))] if rank > 1 else [(0,)]
        options: list[int | tuple[int, ...] | None] = [-1, None, *range(rank), -rank, *several]
        return self.one_of(name, *options)
