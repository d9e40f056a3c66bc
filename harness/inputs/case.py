"""A case: the small recipe from which one call's arrays are made."""

import zlib
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from ..choices import Choices, Dimension, Kind, Picker
from ..declaration import Op
from ..dtypes import FORMATS, Array, Shape, cast
from ..errors import UsageError
from ..places.seam import Buffer
from .layouts import LAYOUTS, arrange, distinct_shape, layouts_for
from .patterns import COTANGENT_PATTERNS, PATTERNS, SPECIALS

COTANGENT = "cotangent"
ONCE, REPEATED, REFILLED = "one call", "a repeated call", "new values in the same buffers"


def shape_text(shape: Shape) -> str:
    return f"({','.join(map(str, shape))})"


def attrs_text(attrs: Mapping[str, Any]) -> str:
    return ", ".join(f"{name}={value!r}" for name, value in attrs.items())


@dataclass(frozen=True)
class Operand:
    name: str
    shape: Shape
    dtype: str
    values: str | tuple[Any, ...]  # a pattern's name, or the fixed values
    layout: str = "contiguous"
    special: str | None = None
    nonnegative: bool = False

    def buffer(self, seed: int) -> Buffer:
        values = self._generate(self.values, seed) if isinstance(self.values, str) else self._fixed()
        return Buffer.of(
            np.broadcast_to(cast(values, self.dtype), self.shape), *arrange(self.shape, self.layout)
        )

    def _fixed(self) -> Array:
        return np.reshape(self.values, self.shape)

    def _generate(self, pattern: str, seed: int) -> Array:
        # One stream for each operand, so that changing another's recipe leaves these values alone.
        rng = np.random.default_rng([seed, zlib.crc32(self.name.encode())])
        form, shape = FORMATS[self.dtype], distinct_shape(self.shape, self.layout)
        values = np.empty(shape)
        np.clip(PATTERNS[pattern].fill(rng, shape, form), -form.largest, form.largest, out=values)
        if self.special:
            SPECIALS[self.special].place(values)[...] = SPECIALS[self.special].value
        return np.abs(values) if self.nonnegative else values

    def describe(self) -> str:
        if not isinstance(self.values, str):
            return f"{self.name}={list(self.values)}"
        layout = "" if self.layout == "contiguous" else f" {self.layout}"
        parts = (f"{self.name} {shape_text(self.shape)}{layout}", self.values, self.special)
        return ", ".join(part for part in parts if part)


@dataclass(frozen=True)
class Case:
    """One call to try. `shapes` and `layouts` go by operand name, and leave out absent operands."""

    dtype: str
    attrs: Mapping[str, Any]
    operands: tuple[Operand | None, ...]
    cotangent: Operand | None  # its shape is that of each output, known only once the reference has run
    wanted: tuple[str, ...]  # the inputs that need a gradient
    calls: str
    seed: int
    choices: Choices = field(repr=False)
    dimensions: Mapping[str, Dimension] = field(repr=False, compare=False)

    @property
    def shapes(self) -> dict[str, Shape]:
        return {operand.name: operand.shape for operand in self.operands if operand}

    @property
    def layouts(self) -> dict[str, str]:
        """The cotangent's layout is among them when gradients are checked."""
        return {operand.name: operand.layout for operand in (*self.operands, self.cotangent) if operand}

    @property
    def withholds_a_gradient(self) -> bool:
        """Some inputs need a gradient, and others that could have one do not."""
        switches = [self.choices[name] for name, d in self.dimensions.items() if d.kind is Kind.GRADIENT]
        return any(switches) and not all(switches)

    def arrays(self) -> list[Array | None]:
        """The inputs, in the reference's order and in their layouts."""
        return [buffer.laid_out() if buffer else None for buffer in self.buffers(self.seed)]

    def buffers(self, seed: int) -> tuple[Buffer | None, ...]:
        return tuple(operand.buffer(seed) if operand else None for operand in self.operands)

    def describe(self) -> str:
        parts = [operand.describe() for operand in self.operands if operand]
        if self.cotangent:
            parts.append(self.cotangent.describe().replace(" ()", "", 1))
            parts.append(f"gradient of {', '.join(self.wanted)}")
        parts.append(attrs_text(self.attrs))
        parts.append("" if self.calls == ONCE else self.calls)
        return "; ".join(part for part in parts if part)


@dataclass(frozen=True)
class Space:
    """Every case of one op and dtype."""

    op: Op
    dtype: str
    gradients: tuple[str, ...] = ()  # the inputs whose gradient the kernel offers
    base: Choices = field(default_factory=dict)  # what counts as plain, for a kernel with limits

    def case(self, choices: Choices, seed: int = 0) -> Case:
        """The case with these choices where they are valid, and plain ones elsewhere."""

        def decide(dimension: Dimension) -> Any:
            choice = choices.get(dimension.name, dimension.plain)
            return choice if dimension.accepts(choice) else dimension.plain

        return self.decided_by(decide, seed)

    def decided_by(self, decide: Callable[[Dimension], Any], seed: int) -> Case:
        pick = Picker(decide, self.base)
        call = dict(self.op.draw(pick))
        operands = tuple(self._operand(pick, name, call.pop(name, None)) for name in self.op.inputs)
        attrs = self.op.complete_attrs(call)
        offered = [operand.name for operand in operands if operand and operand.name in self.gradients]
        wanted: tuple[str, ...] = ()
        if offered and _choose(pick, "kernel", Kind.BACKWARD, (True, False)):
            wanted = tuple(
                n for n in offered if len(offered) == 1 or _choose(pick, n, Kind.GRADIENT, (True, False))
            )
        cotangent = None
        if wanted:
            values = _choose(pick, COTANGENT, Kind.VALUES, COTANGENT_PATTERNS)
            layout = _choose(pick, COTANGENT, Kind.LAYOUT, tuple(LAYOUTS))
            cotangent = Operand(COTANGENT, (), self.dtype, values, layout)
        calls = _choose(pick, "kernel", Kind.CALLS, (ONCE, REPEATED, REFILLED))
        return Case(
            self.dtype, attrs, operands, cotangent, wanted, calls, seed, pick.choices, pick.dimensions
        )

    def _operand(self, pick: Picker, name: str, drawn: Shape | Array | None) -> Operand | None:
        if drawn is None and name not in self.op.optional:
            raise UsageError(f"the declaration of {self.op.name} draws no shape for {name}")
        if drawn is None or (
            name in self.op.optional and not _choose(pick, name, Kind.PRESENCE, (True, False))
        ):
            return None
        dtype = self.op.dtype_of(name, self.dtype)
        if isinstance(drawn, np.ndarray):
            return Operand(name, drawn.shape, dtype, tuple(drawn.ravel().tolist()))
        if dtype not in FORMATS:
            raise UsageError(f"the declaration of {self.op.name} must draw {name} as an array of its values")
        return Operand(
            name,
            tuple(drawn),
            dtype,
            values=_choose(pick, name, Kind.VALUES, tuple(PATTERNS)),
            special=_choose(pick, name, Kind.SPECIAL, (None, *SPECIALS)),
            layout=_choose(
                pick, name, Kind.LAYOUT, layouts_for(len(drawn), writable=name in self.op.updated)
            ),
            nonnegative=name in self.op.nonnegative,
        )


def _choose(pick: Picker, operand: str, kind: Kind, options: tuple[Any, ...]) -> Any:
    return pick.choose(Dimension(f"{operand}.{kind.value}", kind, options, operand))
