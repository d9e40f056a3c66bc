"""The cases around one example call: its own values, others like them, and every hard pattern."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
from numpy.random import Generator

from ..core.choices import Kind, Picker
from ..core.formats import EIGHT_BIT_FLOATS, FORMATS, SMALL_FLOATS, Array, Shape, name_of
from ..core.seam import Buffer
from .case import Drawn, Space, choose
from .entries import ENTRIES, SHUFFLED, redrawn
from .layouts import LAYOUTS, UNSQUEEZED, arrange, distinct_shape, layouts_for
from .operand import Operand, stream
from .patterns import AT_TIES, OUTSIDE_THE_DOMAIN, PATTERNS, SPECIALS, USUAL_PATTERNS, folded

EXAMPLE, REDRAWN = "the example's values", "new values of both signs"
_FLOATS = FORMATS | {name: SMALL_FLOATS[name] for name in EIGHT_BIT_FLOATS}
_VALUES = (EXAMPLE, SHUFFLED, REDRAWN, *USUAL_PATTERNS)
_MASKED = -1e4  # and below, where a mask adds a number in place of −∞
_SCALE_OF_ZEROS = 0.5
_MEASURED = 2**16  # elements that tell an array's scale


@dataclass(frozen=True, eq=False)
class Example:
    """One input of the example call."""

    name: str
    values: Array
    strides: Shape
    kind: str = ""  # of a module's tensor
    requires_grad: bool = False
    is_fixed: bool = False
    domain: tuple[float, float] | None = None
    is_stated: bool = False  # the user gave the domain, and so no value may stray from it
    keeps_rows: bool = False  # as a mask of attention, it gains no row that hides every key
    counts_along: str = ""  # its integers index the axis of this name

    @property
    def dtype(self) -> str:
        return name_of(self.values.dtype)

    @cached_property
    def is_constant(self) -> bool:
        return not self.values.size or bool((self.values == self.values.flat[0]).all())

    @cached_property
    def is_discrete(self) -> bool:
        """Integers, and masks: of booleans, of 0 and 1, or of 0 and a penalty."""
        if self.dtype not in _FLOATS:
            return True
        if self.requires_grad or self.values.size < 4 or len(np.unique(self._some)) > 2 or self.is_constant:
            return False
        others = self.values[self.values != 0]
        return bool(others.size < self.values.size and ((others == 1).all() or (others <= _MASKED).all()))

    @cached_property
    def masked(self) -> float:
        """As a mask, it hides the elements that are no larger than this."""
        return 0 if self.dtype == "bool" else _MASKED if self.dtype in _FLOATS else -math.inf

    @cached_property
    def hidden(self) -> Array | None:
        """The elements that are masked out or not finite, and stay so."""
        largest = _FLOATS[self.dtype].largest
        with np.errstate(invalid="ignore"):
            mask = ~((self.values > -largest) & (self.values <= largest))
        return mask if mask.any() else None

    @cached_property
    def scale(self) -> float:
        some = self._some[np.abs(self._some) < _FLOATS[self.dtype].largest]
        return float(np.sqrt(np.mean(some**2))) if some.any() else _SCALE_OF_ZEROS

    @cached_property
    def layout(self) -> str:
        """The name of its own. Strides that have none count as strided."""
        shape = self.values.shape
        moving = [axis for axis, size in enumerate(shape) if size > 1]
        alike = (
            n for n in LAYOUTS if all(arrange(shape, n)[0][axis] == self.strides[axis] for axis in moving)
        )
        return next(alike, "strided")

    @property
    def _some(self) -> Array:
        return np.asarray(self.values.flat[:: 1 + self.values.size // _MEASURED], np.float64)


@dataclass(frozen=True)
class ExampleOperand(Operand):
    example: Example = field(kw_only=True, repr=False)
    stretch: float = field(default=1.0, kw_only=True)  # of the axis that its integers index

    def buffer(self, seed: int) -> Buffer:
        made, example = super().buffer(seed), self.example
        if (self.shape, self.layout) != (example.values.shape, example.layout):
            return made
        own = replace(made, strides=example.strides)
        # Elements that share memory would need equal values.
        return own if self.values == EXAMPLE or own.span >= math.prod(self.shape) or not self.shape else made

    def _generate(self, pattern: str, seed: int) -> Any:
        example, shape, rng = self.example, distinct_shape(self.shape, self.layout), stream(seed, self.name)
        own = _resized(example.values, shape)
        if example.is_discrete or example.is_fixed:
            own = own if self.stretch == 1 else np.where(own < 0, own, own * self.stretch).astype(own.dtype)
            return (
                own
                if pattern == EXAMPLE
                else _with_entries(example, own, redrawn(own, pattern, rng, self.domain))
            )
        if pattern == EXAMPLE and not self.special:
            return own
        if pattern in PATTERNS:
            values = super()._generate(pattern, seed)
        else:
            values = np.array(_like(example, own, pattern, rng))
            values = folded(values, *self.domain) if self.domain else values
            if self.special:
                SPECIALS[self.special].place(values)[...] = SPECIALS[self.special].value
        return values if example.hidden is None else np.where(_resized(example.hidden, shape), own, values)


def _resized(values: Array, shape: Shape) -> Array:
    """Cut or repeated along each axis, so that its rows keep their order."""
    if values.shape == shape:
        return values
    return values[np.ix_(*(np.arange(new) % old for new, old in zip(shape, values.shape, strict=True)))]


def _like(example: Example, own: Array, pattern: str, rng: Generator) -> Any:
    """A bias of zeros or a gain of ones would hide as much when it is shuffled."""
    kind: Any = np.float64 if example.dtype == "float64" else np.float32
    if pattern == EXAMPLE:
        return own.astype(kind)
    if pattern == REDRAWN or (example.is_constant and not own.any()):
        largest = _FLOATS[example.dtype].largest
        return np.clip(example.scale * rng.standard_normal(own.shape, kind), -largest, largest)
    if example.is_constant or own.size < 4:
        return own.astype(kind) * rng.uniform(0.5, 1, own.shape)
    pool = own.ravel() if example.hidden is None else example.values[~example.hidden]
    return pool[rng.integers(0, pool.size, own.shape, np.int32)].astype(kind)


def _with_entries(example: Example, own: Array, drawn: Array) -> Array:
    """A query that sees no key is an edge that only the example may ask for."""
    if not (example.keeps_rows and own.ndim > 1 and own.size):
        return drawn
    is_empty, was_empty = ((x <= example.masked).all(axis=-1, keepdims=True) for x in (drawn, own))
    return drawn if was_empty.any() else np.where(is_empty, own, drawn)


@dataclass(frozen=True)
class ExampleSpace(Space):
    examples: Mapping[str, Example] = field(default_factory=dict)
    varies_layouts: bool = True
    usual_sizes: Mapping[str, int] = field(default_factory=dict)  # the example's, by the name of the axis

    def _operand(self, pick: Picker, name: str, drawn: Drawn, attrs: Mapping[str, Any]) -> Operand:
        assert isinstance(drawn, tuple)
        example, layout, special = self.examples[name], self.examples[name].layout, None
        # A module lays out its own tensors.
        if self.varies_layouts and not example.kind:
            needs_each = (
                name in self.op.updated or example.is_discrete or example.is_fixed
            )  # element of its own
            others = layouts_for(len(drawn), writable=needs_each)
            options = dict.fromkeys((layout, *(other for other in others if other != UNSQUEEZED)))
            layout = choose(pick, name, Kind.LAYOUT, tuple(options))
        if example.is_fixed or (example.is_discrete and example.is_constant and not example.domain):
            values = EXAMPLE
        elif example.is_discrete:
            values = choose(pick, name, Kind.ENTRIES, (EXAMPLE, *ENTRIES))
        else:
            values = choose(pick, name, Kind.VALUES, (*_VALUES, AT_TIES) if self.op.rounds else _VALUES)
            kept = (
                n
                for n, s in SPECIALS.items()
                if n != OUTSIDE_THE_DOMAIN and not (example.is_stated and s.value)
            )
            special = choose(pick, name, Kind.SPECIAL, (None, *kept))
        axis = example.counts_along
        stretch = pick.choices[axis] / self.usual_sizes[axis] if axis else 1.0
        strays = bool(example.domain) and not example.is_stated
        return ExampleOperand(
            name,
            drawn,
            example.dtype,
            values,
            layout,
            special,
            example.domain,
            strays,
            example=example,
            stretch=stretch,
        )

    @property
    def cotangent_layouts(self) -> tuple[str, ...]:
        return super().cotangent_layouts[: None if self.varies_layouts else 1]
