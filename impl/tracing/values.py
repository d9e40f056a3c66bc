"""What is known of a program's tensors before it runs, and arithmetic on the sizes that are not."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from numbers import Real
from typing import Any, NoReturn

from ..devices import Device
from ..dtypes import DType, Shape
from .context import CaptureError

TRIALS = (2, 3)
"""An op's output shapes are found by running it on zeros, with each dynamic size at each of these."""

ARITHMETIC: Mapping[str, Callable[[Any, Any], Any]] = {
    "+": operator.add,
    "-": operator.sub,
    "*": operator.mul,
    "/": operator.truediv,
    "//": operator.floordiv,
    "%": operator.mod,
    "**": math.pow,
}


@dataclass(eq=False)
class Value:
    """A named tensor of a program. Ops that work in place give it new contents."""

    name: str
    dtype: DType
    device: Device
    shape: tuple[int | None, ...]  # None for a dynamic size
    trials: tuple[Shape, ...]
    # What the capturing code relied on, which each run must bear out.
    is_shape_read: bool = False
    equalities: list[tuple[Size, Size, bool]] = field(default_factory=list)

    def fits(self, shape: Shape) -> bool:
        return len(shape) == len(self.shape) and all(
            fixed is None or fixed == size for fixed, size in zip(self.shape, shape, strict=True)
        )

    @property
    def form(self) -> str:
        return f"{self.dtype}[{', '.join('?' if size is None else str(size) for size in self.shape)}]"


def _arithmetic(symbol: str, *, reflected: bool = False) -> Callable[[Size, Any], Any]:
    def method(self: Size, other: Any) -> Any:
        if not isinstance(other, Size | Real):
            return NotImplemented
        return Formula(symbol, other, self) if reflected else Formula(symbol, self, other)

    return method


class Size:
    """A number that each run takes from its own shapes. It can be an op's attribute, or a scalar operand."""

    def evaluate(self, shape_of: Callable[[Value], Shape]) -> Any:
        raise NotImplementedError

    def values(self) -> Iterator[Value]:
        raise NotImplementedError

    def at(self, trial: int) -> Any:
        return self.evaluate(lambda value: value.trials[trial])

    def __eq__(self, other: object) -> bool:
        if isinstance(other, Real):
            self._unknown()
        if not isinstance(other, Size):
            return NotImplemented
        outcomes = {self.at(trial) == other.at(trial) for trial in range(len(TRIALS))}
        if len(outcomes) > 1:
            self._unknown()
        if repr(self) != repr(other):
            for value in {*self.values(), *other.values()}:
                value.equalities.append((self, other, True in outcomes))
        return True in outcomes

    def _unknown(self, *unused: object) -> NoReturn:
        raise CaptureError(
            f"{self} is dynamic, so Python cannot compare, count or branch on it: "
            "give that size in the declaration, or pass it to ops only"
        )

    __hash__ = object.__hash__
    __array_ufunc__ = None
    __bool__ = __index__ = __float__ = __lt__ = __le__ = __gt__ = __ge__ = _unknown
    __add__, __radd__ = _arithmetic("+"), _arithmetic("+", reflected=True)
    __sub__, __rsub__ = _arithmetic("-"), _arithmetic("-", reflected=True)
    __mul__, __rmul__ = _arithmetic("*"), _arithmetic("*", reflected=True)
    __truediv__, __rtruediv__ = _arithmetic("/"), _arithmetic("/", reflected=True)
    __floordiv__, __rfloordiv__ = _arithmetic("//"), _arithmetic("//", reflected=True)
    __mod__, __pow__ = _arithmetic("%"), _arithmetic("**")

    def __neg__(self) -> Size:
        return Formula("-", 0, self)


@dataclass(frozen=True, eq=False, repr=False)
class Length(Size):
    value: Value
    axis: int

    def evaluate(self, shape_of: Callable[[Value], Shape]) -> Any:
        return shape_of(self.value)[self.axis]

    def values(self) -> Iterator[Value]:
        yield self.value

    def __repr__(self) -> str:
        return f"{self.value.name}.shape[{self.axis}]"


@dataclass(frozen=True, eq=False, repr=False)
class Formula(Size):
    symbol: str
    left: Any
    right: Any

    def evaluate(self, shape_of: Callable[[Value], Shape]) -> Any:
        return ARITHMETIC[self.symbol](*evaluated((self.left, self.right), shape_of))

    def values(self) -> Iterator[Value]:
        return sized_by((self.left, self.right))

    def __repr__(self) -> str:
        return f"({self.left} {self.symbol} {self.right})"


def evaluated(attribute: Any, shape_of: Callable[[Value], Shape]) -> Any:
    """An attribute, or a dict of them, with a number for each `Size` in it."""
    if isinstance(attribute, Size):
        return attribute.evaluate(shape_of)
    if isinstance(attribute, Mapping):
        return {name: evaluated(each, shape_of) for name, each in attribute.items()}
    if isinstance(attribute, tuple | list):
        return type(attribute)(evaluated(each, shape_of) for each in attribute)
    return attribute


def sized_by(attribute: Any) -> Iterator[Value]:
    """The values whose shapes an attribute, or a dict of them, depends on."""
    if isinstance(attribute, Size):
        yield from attribute.values()
    elif isinstance(attribute, Mapping | tuple | list):
        for each in attribute.values() if isinstance(attribute, Mapping) else attribute:
            yield from sized_by(each)
