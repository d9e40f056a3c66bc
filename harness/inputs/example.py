"""The cases around one example call: its own values, others like them, and every hard pattern."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
from numpy.random import Generator

from ..core.choices import Kind, Picker
from ..core.formats import FORMATS, Array, Shape, name_of
from ..core.seam import Buffer
from .case import Drawn, Space, choose
from .layouts import LAYOUTS, UNSQUEEZED, arrange, distinct_shape, layouts_for
from .operand import Operand, stream
from .patterns import OUTSIDE_THE_DOMAIN, PATTERNS, SPECIALS, folded

EXAMPLE, SHUFFLED, REDRAWN = (
    "the example's values",
    "the example's values shuffled",
    "new values of both signs",
)
REPEATS, ENDS = "a few of the example's values repeated", "the example's lowest and highest values"
ASCENDING, DESCENDING = "the example's values in rising order", "the example's values in falling order"
_ENTRIES = (EXAMPLE, SHUFFLED, REPEATS, ENDS, ASCENDING, DESCENDING)
_VALUES = (EXAMPLE, SHUFFLED, REDRAWN, *PATTERNS)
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
        if self.dtype not in FORMATS:
            return True
        if self.requires_grad or self.values.size < 4 or len(np.unique(self._some)) > 2 or self.is_constant:
            return False
        others = self.values[self.values != 0]
        return bool(others.size < self.values.size and ((others == 1).all() or (others <= _MASKED).all()))

    @cached_property
    def hidden(self) -> Array | None:
        """The elements that are masked out or not finite, and stay so."""
        largest = FORMATS[self.dtype].largest
        with np.errstate(invalid="ignore"):
            mask = ~((self.values > -largest) & (self.values <= largest))
        return mask if mask.any() else None

    @cached_property
    def scale(self) -> float:
        some = self._some[np.abs(self._some) < FORMATS[self.dtype].largest]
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
            return own if pattern == EXAMPLE else _redrawn(own, pattern, rng, self.domain)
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
        largest = FORMATS[example.dtype].largest
        return np.clip(example.scale * rng.standard_normal(own.shape, kind), -largest, largest)
    if example.is_constant or own.size < 4:
        return own.astype(kind) * rng.uniform(0.5, 1, own.shape)
    pool = own.ravel() if example.hidden is None else example.values[~example.hidden]
    return pool[rng.integers(0, pool.size, own.shape, np.int32)].astype(kind)


@np.errstate(invalid="ignore")
def _redrawn(own: Array, pattern: str, rng: Generator, domain: tuple[float, float] | None) -> Array:
    """What was sorted stays sorted, with its ends, and what was unique stays unique."""
    if not own.size:
        return own
    rows = own.reshape(-1, own.shape[-1] if own.ndim else 1).astype(
        np.int64 if own.dtype.kind in "iu" else np.float64
    )
    pool, width = np.sort(rows, axis=None), rows.shape[-1]
    if domain:
        low, high = (
            int(end if math.isfinite(end) else own) for end, own in zip(domain, pool[[0, -1]], strict=True)
        )
        pool = np.sort([low, high, *rng.integers(low, high + 1, pool.size)])
    rises, falls = (width > 1 and own.size > 2 and not (way * np.diff(rows) < 0).any() for way in (1, -1))
    if not domain and (pool[1:] != pool[:-1]).all():
        drawn = {ASCENDING: pool, DESCENDING: pool[::-1]}.get(pattern, rng.permutation(pool)).reshape(
            rows.shape
        )
    elif (
        width > 1
        and ((ordered := np.sort(rows))[:, 1:] != ordered[:, :-1]).all()
        and (len(rows) > 1 or not domain)
    ):
        picks = {REPEATS: np.full(len(rows), rng.integers(len(rows)))}.get(
            pattern, rng.permutation(len(rows))
        )
        drawn = {ASCENDING: ordered, DESCENDING: ordered[:, ::-1]}.get(
            pattern, rng.permuted(rows[picks], axis=-1)
        )
    else:
        few = {REPEATS: rng.choice(pool, 1 + (own.size > 8)), ENDS: pool[[0, -1]]}
        drawn = rng.choice(few[pattern], rows.shape) if pattern in few else rng.permutation(pool)[: own.size]
        drawn = drawn.reshape(rows.shape)
        drawn = {ASCENDING: np.sort(drawn), DESCENDING: np.sort(drawn)[:, ::-1]}.get(pattern, drawn)
    if rises or falls:
        first, last = rows[:, :1], rows[:, -1:]
        drawn = np.sort(drawn)[:, :: 1 if rises else -1].clip(
            np.minimum(first, last), np.maximum(first, last)
        )
        drawn[:, :1], drawn[:, -1:] = first, last
        is_strict = (
            (np.diff(rows) != 0).all(axis=-1) & ~(np.diff(drawn) != 0).all(axis=-1) if width > 2 else False
        )
        drawn = np.where(np.reshape(is_strict, (-1, 1)), rows, drawn)
    return np.asarray(drawn.reshape(own.shape))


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
            values = choose(pick, name, Kind.ENTRIES, _ENTRIES)
        else:
            values = choose(pick, name, Kind.VALUES, _VALUES)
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
