"""A case: the small recipe from which one call's arrays are made."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from functools import cache, cached_property
from typing import Any, TypeAlias

import numpy as np

from ..core.choices import Choices, Dimension, Discrete, Kind, Picker, Quantised
from ..core.errors import UsageError
from ..core.formats import FORMATS, QUANTISED, SMALL_FLOATS, Array, Shape, is_half
from ..core.op import Op
from ..core.seam import COTANGENT, Buffer
from .layouts import LAYOUTS, UNSQUEEZED, layouts_for, repeats_elements
from .operand import Operand
from .patterns import (
    COTANGENT_PATTERNS,
    OUTSIDE_THE_DOMAIN,
    PATTERNS,
    SPECIALS,
    UNIT_SCALE,
    USUAL_PATTERNS,
    entry_patterns,
    integer_patterns,
)

Drawn: TypeAlias = Shape | Discrete | Quantised | Array | None

ONCE, REPEATED, REFILLED = "one call", "a repeated call", "new values in the same buffers"
OF_VALUES = (Kind.VALUES, Kind.SPECIAL, Kind.ENTRIES)
_MOST_DESCRIBED = 16  # operands
_PATTERNS_AND_TIES, _LAYOUTS = tuple(PATTERNS), tuple(LAYOUTS)
_SPECIALS_AND_STRAY = (None, *SPECIALS)
_SPECIALS = tuple(special for special in _SPECIALS_AND_STRAY if special != OUTSIDE_THE_DOMAIN)


def operand_of(dimension: Dimension) -> str:
    """The own size of a list's member is named after it, as in "length of x5"."""
    return dimension.operand or dimension.name.rpartition(" ")[2]


def attrs_text(attrs: Mapping[str, Any]) -> str:
    return ", ".join(f"{name}={value!r}" for name, value in attrs.items())


@dataclass(frozen=True)
class Case:
    """One call to try. `shapes`, `dtypes` and `layouts` go by operand name, and leave out absent operands."""

    dtype: str
    attrs: Mapping[str, Any]
    operands: tuple[Operand | None, ...]
    cotangent: Operand | None  # its shape is that of each output, known only once the reference has run
    wanted: tuple[str, ...]  # the inputs that need a gradient
    calls: str
    seed: int
    choices: Choices = field(repr=False)
    dimensions: Mapping[str, Dimension] = field(repr=False, compare=False)
    invalid: str = ""  # what is wrong with a call that must raise
    is_planned: bool = field(default=False, repr=False, compare=False)

    @property
    def shapes(self) -> dict[str, Shape]:
        return {operand.name: operand.shape for operand in self.operands if operand}

    @property
    def dtypes(self) -> dict[str, str]:
        return {operand.name: operand.dtype for operand in self.operands if operand}

    @property
    def layouts(self) -> dict[str, str]:
        """The cotangent's layout is among them when gradients are checked."""
        return {operand.name: operand.layout for operand in (*self.operands, self.cotangent) if operand}

    @property
    def withholds_a_gradient(self) -> bool:
        """Some inputs need a gradient, and others that could have one do not."""
        switches = [self.choices[name] for name, d in self.dimensions.items() if d.kind is Kind.GRADIENT]
        return any(switches) and not all(switches)

    @cached_property
    def patterned(self) -> list[Operand]:
        """The operands that hold a value pattern, the cotangent among them."""
        return [
            operand for operand in (*self.operands, self.cotangent) if operand and operand.values in PATTERNS
        ]

    @cached_property
    def is_unit_scale(self) -> bool:
        """With ordinary indices and masks, and no special element."""
        entries = (
            self.choices[name] == d.plain for name, d in self.dimensions.items() if d.kind is Kind.ENTRIES
        )
        return all(entries) and all(o.values in UNIT_SCALE and not o.special for o in self.patterned)

    @cached_property
    def structure(self) -> tuple[tuple[str, Any], ...]:
        """The choices that decide all but the values."""
        pairs = zip(self.choices.items(), self.dimensions.values(), strict=True)
        return tuple([choice for choice, dimension in pairs if dimension.kind not in OF_VALUES])

    @property
    def sizes(self) -> dict[str, int]:
        return {name: self.choices[name] for name, d in self.dimensions.items() if d.kind is Kind.SIZE}

    @property
    def largest(self) -> int:
        """The elements of its largest input."""
        return max(map(math.prod, self.shapes.values()), default=0)

    @cached_property
    def content(self) -> tuple[tuple[str, Any], ...]:
        """The choices that decide the values, and not only where they lie or how often they are passed."""
        calls, layout = Kind.CALLS, Kind.LAYOUT
        pairs = zip(self.choices.items(), self.dimensions.values(), strict=True)
        return tuple(
            [c for c, d in pairs if d.kind is not calls and (d.kind is not layout or repeats_elements(c[1]))]
        )

    def arrays(self) -> list[Array | None]:
        """The inputs, in the reference's order and in their layouts."""
        return [buffer.laid_out() if buffer else None for buffer in self.buffers(self.seed)]

    def buffers(self, seed: int) -> tuple[Buffer | None, ...]:
        return tuple(operand.buffer(seed) if operand else None for operand in self.operands)

    def describe(self) -> str:
        parts, wanted = [operand.describe(self.dtype) for operand in self.operands if operand], self.wanted
        if len(parts) > _MOST_DESCRIBED:
            parts, wanted = self._abridged()
        if self.cotangent:
            parts.append(self.cotangent.describe(self.dtype).replace(" ()", "", 1))
            parts.append(f"gradient of {', '.join(wanted)}")
        parts.append(attrs_text(self.attrs))
        parts.append("" if self.calls == ONCE else self.calls)
        return "; ".join(part for part in parts if part)

    def _abridged(self) -> tuple[list[str], tuple[str, ...]]:
        """Of a long list: the first members, the odd ones and the last."""
        operands = list(filter(None, self.operands))
        unusual = {operand_of(d) for n, d in self.dimensions.items() if self.choices[n] != d.plain}
        odd = [operand for operand in operands[2:-1] if operand.name in unusual]
        parts = [operand.describe(self.dtype) for operand in (*operands[:2], *odd[:3], operands[-1])]
        parts.append(
            f"{len(operands)} tensors in all" + f", {len(odd)} unusual ones between" * (len(odd) > 3)
        )
        return parts, self.wanted if len(self.wanted) <= _MOST_DESCRIBED else (f"{len(self.wanted)} inputs",)

    def _repr_pretty_(self, printer: Any, cycle: bool) -> None:
        """How Hypothesis prints a failing example."""
        printer.text(f"<{self.dtype}: {self.describe()}; seed {self.seed}>")


def share_values(a: Case, b: Case) -> bool:
    if a is b or a.seed != b.seed or a.invalid or b.invalid:
        return a is b
    return a.dtype == b.dtype and a.content == b.content


@dataclass(frozen=True)
class Space:
    """Every case of one op and dtype."""

    op: Op
    dtype: str
    gradients: tuple[str, ...] = ()  # the inputs whose gradient the kernel offers
    base: Choices = field(default_factory=dict)  # what counts as plain, for a kernel with limits
    further: Choices = field(default_factory=dict)  # options that the declaration lacks and its shapes need
    settings: tuple[str, ...] = ()  # those of the framework, which some calls are made under

    @cached_property
    def later_members(self) -> frozenset[str]:
        """Those of a list that the plain case lacks."""
        return frozenset(self.op.listed).difference(self.case({}).shapes)

    @property
    def cotangent_layouts(self) -> tuple[str, ...]:
        return _LAYOUTS

    def case(self, choices: Choices, seed: int = 0) -> Case:
        """The case with these choices where they are valid, and plain ones elsewhere."""

        def decide(dimension: Dimension) -> Any:
            name = dimension.name
            return choices[name] if name in choices and dimension.accepts(choices[name]) else dimension.plain

        return self.decided_by(decide, seed)

    def invalid_cases(self) -> list[Case]:
        """The plain call, spoilt in each of the ways that the declaration lists."""
        forward = replace(self, gradients=())
        return [
            replace(forward.decided_by(lambda dimension: dimension.plain, 0, changes), invalid=fault)
            for fault, changes in self.op.invalid.items()
        ]

    def decided_by(
        self, decide: Callable[[Dimension], Any], seed: int, changes: Mapping[str, Any] | None = None
    ) -> Case:
        pick = Picker(decide, self.base, self.further, self.dtype)
        call = {**self.op.draw(pick), **(changes or {})}
        drawn = [call.pop(name, None) for name in self.op.inputs]
        attrs = self.op.complete_attrs(call)
        operands = self.op.passed(
            [self._operand(pick, *named, attrs) for named in zip(self.op.inputs, drawn, strict=True)]
        )
        offered = [operand.name for operand in operands if operand and operand.name in self.gradients]
        wanted: tuple[str, ...] = ()
        if offered and choose(pick, "kernel", Kind.BACKWARD, (True, False)):
            wanted = tuple(
                n for n in offered if len(offered) == 1 or choose(pick, n, Kind.GRADIENT, (True, False))
            )
        cotangent = None
        if wanted:
            values = choose(pick, COTANGENT, Kind.VALUES, COTANGENT_PATTERNS)
            layout = choose(pick, COTANGENT, Kind.LAYOUT, self.cotangent_layouts)
            cotangent = Operand(COTANGENT, (), self.dtype, values, layout)
        calls = choose(pick, "kernel", Kind.CALLS, (ONCE, REPEATED, REFILLED, *self.settings))
        return Case(
            self.dtype, attrs, operands, cotangent, wanted, calls, seed, pick.choices, pick.dimensions
        )

    def _operand(self, pick: Picker, name: str, drawn: Drawn, attrs: Mapping[str, Any]) -> Operand | None:
        op = self.op
        if drawn is None and name not in op.optional + op.listed[1:]:
            raise UsageError(f"the declaration of {op.name} draws no shape for {name}")
        if drawn is None or (name in op.optional and not choose(pick, name, Kind.PRESENCE, (True, False))):
            return None
        if isinstance(drawn, Quantised):
            dtype, drawn = drawn.dtype, drawn.form
        else:
            dtype = self._dtype(pick, name, attrs)
        if isinstance(drawn, np.ndarray):
            return Operand(name, drawn.shape, dtype, tuple(drawn.ravel().tolist()))
        shape = drawn.shape if isinstance(drawn, Discrete) else tuple(drawn)
        is_distinct = isinstance(drawn, Discrete) and drawn.distinct_along is not None
        layouts = layouts_for(len(shape), writable=name in op.updated or is_distinct)
        layout = choose(pick, name, Kind.LAYOUT, layouts)
        layout = "channels-last" if layout == UNSQUEEZED and shape[0] != 1 else layout
        if isinstance(drawn, Discrete):
            if drawn.bound is not None and op.role(name) != "index":
                raise UsageError(
                    f'{op.name} draws indices for {name}, so it needs roles={{"{name}": "index"}}'
                )
            pattern = choose(pick, name, Kind.ENTRIES, entry_patterns(drawn))
            dtype = "bool" if drawn.bound is None else dtype
            return Operand(name, shape, dtype, pattern, layout, discrete=drawn)
        if op.role(name) in ("index", "bool"):
            raise UsageError(
                f"the declaration of {op.name} must draw {name} with pick.indices or pick.booleans, "
                "or as an array of its values"
            )
        if dtype not in FORMATS and dtype not in SMALL_FLOATS:
            patterns = integer_patterns(is_quantised=dtype in QUANTISED and op.role(name) != "storage")
            return Operand(name, shape, dtype, choose(pick, name, Kind.ENTRIES, patterns), layout)
        strays = op.nan_outside_domain and name in op.domains
        specials = _SPECIALS_AND_STRAY if strays else _SPECIALS
        values = choose(pick, name, Kind.VALUES, _PATTERNS_AND_TIES if op.rounds else USUAL_PATTERNS)
        special = choose(pick, name, Kind.SPECIAL, specials)
        return Operand(name, shape, dtype, values, layout, special, op.domains.get(name), strays)

    def _dtype(self, pick: Picker, name: str, attrs: Mapping[str, Any]) -> str:
        """Indices share one choice of dtype, and so do the inputs of mixed precision."""
        usual = self.op.dtype_of(name, self.dtype, attrs)
        if self.op.role(name) == "index":
            group, other = "indices", "int32"
        elif name in self.op.mixed and is_half(usual):
            group, other = " and ".join(self.op.mixed), FORMATS[usual].accumulator.name
        else:
            return usual
        chosen = pick.choices.get(f"{group}.{Kind.DTYPE.value}")
        return str(chosen or choose(pick, group, Kind.DTYPE, (usual, other)))


def choose(pick: Picker, operand: str, kind: Kind, options: tuple[Any, ...]) -> Any:
    return pick.choose(_dimension(operand, kind, options))


@cache
def _dimension(operand: str, kind: Kind, options: tuple[Any, ...]) -> Dimension:
    return Dimension(f"{operand}.{kind.value}", kind, options, operand)
