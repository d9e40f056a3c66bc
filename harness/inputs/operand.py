"""The recipe for one array of a case."""

import reprlib
import zlib
from dataclasses import dataclass
from typing import Any

import numpy as np

from ..core.choices import Discrete
from ..core.formats import FORMATS, SMALL_FLOATS, Array, Shape, cast
from ..core.seam import Buffer
from .layouts import arrange, distinct_shape
from .patterns import PATTERNS, SPECIALS, entries, family_of, folded, integers

_ABRIDGED = reprlib.Repr()
_ABRIDGED.maxlist = 16


def shape_text(shape: Shape) -> str:
    return f"({','.join(map(str, shape))})"


def stream(seed: int, name: str) -> np.random.Generator:
    """One for each operand, so that changing another's recipe leaves its values alone."""
    # NumPy is slow to split integers into words.
    words = [(seed >> shift) & 0xFFFFFFFF for shift in range(0, max(seed.bit_length(), 1), 32)]
    return np.random.Generator(np.random.PCG64(np.array([*words, zlib.crc32(name.encode())], np.uint32)))


@dataclass(frozen=True)
class Operand:
    name: str
    shape: Shape
    dtype: str
    values: str | tuple[Any, ...]  # a pattern's name, or the fixed values
    layout: str = "contiguous"
    special: str | None = None
    domain: tuple[float, float] | None = None
    strays: bool = False  # special elements and small integers may lie outside the domain
    discrete: Discrete | None = None

    def buffer(self, seed: int) -> Buffer:
        values = cast(
            self._generate(self.values, seed) if isinstance(self.values, str) else self._fixed(), self.dtype
        )
        if values.shape != self.shape:
            values, distinct = np.empty(self.shape, values.dtype), values
            values[...] = distinct
        return Buffer.of(values, *arrange(self.shape, self.layout))

    @property
    def _fold(self) -> tuple[float, float] | None:
        return None if self.strays and family_of(self.values) == "ties" else self.domain

    def _fixed(self) -> Array:
        """A finite value past the type's range stands for its largest."""
        values = np.reshape(self.values, self.shape)
        if self.dtype not in FORMATS:
            return values
        largest = FORMATS[self.dtype].largest
        return np.where(np.isinf(values), values, np.clip(values, -largest, largest))

    def _generate(self, pattern: str, seed: int) -> Any:
        rng = stream(seed, self.name)
        shape = distinct_shape(self.shape, self.layout)
        if self.discrete:
            return entries(self.discrete, pattern, rng, shape)
        if pattern not in PATTERNS:
            return integers(self.dtype, pattern, rng, shape)
        form, values = FORMATS.get(self.dtype) or SMALL_FLOATS[self.dtype], np.empty(shape)
        np.maximum(PATTERNS[pattern].fill(rng, shape, form), -form.largest, out=values)
        np.minimum(values, form.largest, out=values)
        if self.dtype == "float8_e8m0fnu":  # which has neither a sign nor a zero
            values = np.array(np.maximum(np.abs(values), form.smallest_normal))
        if fold := self._fold:
            values = folded(values, *fold)
        if self.special:
            SPECIALS[self.special].place(values)[...] = SPECIALS[self.special].value
        return values.clip(*self.domain) if self.domain and not self.strays else values

    def describe(self, storage: str) -> str:
        if not isinstance(self.values, str):
            return f"{self.name}={_ABRIDGED.repr(list(self.values))}"
        dtype = "" if self.dtype == storage else self.dtype
        layout = "" if self.layout == "contiguous" else self.layout
        title = " ".join(filter(None, (self.name, shape_text(self.shape), dtype, layout)))
        fold = self._fold and f"folded into [{self._fold[0]:g}, {self._fold[1]:g}]"
        return ", ".join(filter(None, (title, self.values, fold, self.special)))
