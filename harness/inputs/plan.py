"""The planned cases, which always run first, so that no known kind of fault depends on luck.

A variation is a few choices away from the plain case. The plan takes each dimension alone, then in pairs.
Whatever a variation does not name stays plain, so that one hard choice cannot blind the case to another.
"""

import itertools
import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

from ..core.choices import Choices, Dimension, Kind
from ..core.errors import UsageError
from ..core.seam import COTANGENT
from .case import Case, Space
from .layouts import UNSQUEEZED
from .lists import list_cases
from .patterns import family_of, integer_patterns
from .scale import PAST_16_BITS, Scales

LADDER = sorted({size for k in range(1, 13) for size in (2**k - 1, 2**k, 2**k + 1)})
# Whole vectors or blocks, though no power of two.
ALIGNED = (24, 40, 48, 80, 96, 112, 160, 192, 224, 320, 384, 640, 768, 1280, 1536, 3072)
_QUICK_LADDER = (1, 17, 64, 96, 513, 768)
_MOST_SWITCHES = 6  # of which every subset is tried
_PAST_A_VECTOR = 67  # whole vectors and a tail
_PAST_BFLOAT16 = 259  # 256 + 1 is 256 in bfloat16
_PAST_FLOAT16 = 2051  # and 2,048 + 1 is 2,048 in float16
_TILED = 33
_LEAN_ABOVE = 4096  # the elements beyond which the sizes that are not under test shrink
_ALL_LARGE = {"quick": 2**12, "standard": 2**16, "deep": 2**20}
_UNIFORM, _ZEROS, _CONSTANT = "values in [0, 1)", "all zeros", "one constant"
_OWN_KERNELS = ("transposed", "channels-last", "strided", "offset")  # layouts that often have those
_RANGE_ENDS = ("subnormal values", "values near the type's limits")


def planned(space: Space, effort: str) -> list[Case]:
    """The plan does not depend on the seed; only the values that fill it do."""
    plan = _Planner(space, effort)
    variations = itertools.chain([{}], plan.alone(), plan.values(), plan.structure(), plan.sizes())
    small = (_lean(space, variation) for variation in variations)
    unique: dict[Any, Case] = {}
    for case in itertools.chain(small, Scales(space, effort).cases(), list_cases(space, effort)):
        unique.setdefault(tuple(case.choices.items()), case)
    return [*unique.values(), *(model_cases(space) if effort == "deep" else ())]


def model_cases(space: Space) -> Iterator[Case]:
    """The calls that real models make, at their full size."""
    for model, choices in space.op.models.items():
        case = space.case(choices)
        if refused := [name for name, choice in choices.items() if case.choices.get(name) != choice]:
            raise UsageError(f"{space.op.name} cannot draw {', '.join(refused)} as given for {model}")
        yield case


def _lean(space: Space, variation: Choices) -> Case:
    """Shrink the sizes that a variation leaves open. Two stay above 1: there are always two rows."""
    case = space.case(variation)
    sizes = {name: size for name, size in case.choices.items() if case.dimensions[name].kind is Kind.SIZE}
    if math.prod(sizes.values()) <= _LEAN_ABOVE:
        return case
    free = [name for name in sizes if name not in variation and name not in space.base]
    # The first is the rows. The last keeps a reduction from having one term, unless the long axis is last.
    kept = free[:2] if list(sizes)[-1] in variation else free[:1] + free[-1:]
    if max(sizes.values()) >= PAST_16_BITS:
        kept = kept[-1:]
    for limit, names in ((2, free), (1, [name for name in free if name not in kept])):
        for name in names:
            if math.prod(sizes.values()) > _LEAN_ABOVE:
                sizes[name] = min(sizes[name], limit)
    return space.case({**variation, **sizes})


class _Planner:
    def __init__(self, space: Space, effort: str) -> None:
        self.space, self.effort = space, effort
        plain = self.plain = space.case({})
        # Each dimension, with the choices under which it exists: a fourth axis needs a rank of 4.
        self.found: dict[str, tuple[Dimension, Choices]] = {
            name: (dimension, {}) for name, dimension in plain.dimensions.items()
        }
        for variation in self._variations(Kind.ATTRIBUTE):
            for name, dimension in space.case(variation).dimensions.items():
                self.found.setdefault(name, (dimension, variation))

        filled = [d.operand for d in self._dimensions(Kind.VALUES) if d.operand in plain.shapes]
        self.lead = filled[0] if filled else ""
        self.others = filled[1:]
        self.peers = [name for name in filled[1:] if len(plain.shapes[name]) == len(plain.shapes[self.lead])]
        self.attributes = self._variations(Kind.ATTRIBUTE) + self._variations(Kind.DTYPE)
        self.entries = self._variations(Kind.ENTRIES) + self._integers_together()
        self.compares = space.op.role(space.op.outputs[0]) == "bool" and not space.op.listed
        self.layouts = self._variations(Kind.LAYOUT, self.lead) + self._together(Kind.LAYOUT)
        self.settings, self.repeats = _split(
            self._variations(Kind.CALLS), lambda calls: set(calls.values()) <= set(space.settings)
        )
        plain_sizes = [d.name for d in plain.dimensions.values() if d.kind is Kind.SIZE]
        self.wide: Choices = dict.fromkeys(plain_sizes[-1:], _PAST_A_VECTOR)
        axes = [d.name for d in self._dimensions(Kind.SIZE) if len(plain.shapes) == 1]
        self.outer = [name for name in axes if name.startswith(f"{self.lead}[") and name not in self.wide]

    def alone(self) -> Iterator[Choices]:
        yield from self.attributes + self.entries + self._one_sample()
        for kind in (Kind.PRESENCE, Kind.BACKWARD, Kind.GRADIENT, Kind.CALLS, Kind.LAYOUT):
            yield from self._variations(kind)
        for kind in (Kind.VALUES, Kind.SPECIAL):
            yield from self._variations(kind, self.lead)
            variations = self._variations(kind)
            yield from self._typical(variations) if self.effort == "quick" else variations

    def values(self) -> Iterator[Choices]:
        """Hard values against each other dimension."""
        lead = self._variations(Kind.VALUES, self.lead)
        together = self._together(Kind.VALUES)
        specials = self._variations(Kind.SPECIAL, self.lead)
        own, remoter = _split(
            self._variations(Kind.LAYOUT, self.lead), lambda v: v[f"{self.lead}.layout"] in _OWN_KERNELS
        )
        yield from self._pairs(self._typical(lead), own)
        yield from self._pairs(self._typical(lead), remoter, one_in=2)
        yield from self._pairs(self._typical(lead), self._together(Kind.LAYOUT), one_in=3)
        yield from self._pairs(self._typical(lead + specials), self.attributes)
        # An option that only shapes the operands seldom changes the arithmetic.
        passed, shaping = _split(self._attribute_rows(), self._changes_more_than_shapes)
        yield from self._pairs(self._typical(together), passed)
        yield from self._pairs(self._typical(together), shaping, one_in=2)
        yield from self._pairs(self._typical(specials), self.layouts, one_in=2)
        yield from self._pairs(self._typical(lead), self._variations(Kind.PRESENCE))
        yield from self._pairs(self._typical(lead), self._typical(specials), one_in=3)
        yield from self._pairs(self._typical(lead), [{f"{COTANGENT}.values": _UNIFORM}])
        yield from together
        yield from self._together(Kind.SPECIAL) if self.compares else ()
        # A reciprocal that is taken once for a broadcast operand leaves the range.
        ends = [variation for variation in together if set(variation.values()) <= set(_RANGE_ENDS)]
        yield from self._pairs(ends, self._attribute_rows())
        yield from self._pairs(lead + specials, [self.wide])
        yield from self._pairs(lead, [{**row, **self.wide} for row in passed])
        yield from self._pairs(lead, [{**row, **self.wide} for row in shaping], one_in=3)
        yield from self._pairs(self._typical(lead + specials), self.entries)
        for peer in self.peers:
            hard = self._variations(Kind.VALUES, peer) + self._variations(Kind.SPECIAL, peer)
            yield from self._pairs(self._typical(hard), [self.wide])
            # A kernel that skips zeros loses the NaN that 0·NaN and 0·∞ must give.
            for zero, special in ((self.lead, peer), (peer, self.lead)):
                nonfinite = self._typical(self._variations(Kind.SPECIAL, special))
                yield from ({**variation, f"{zero}.values": _ZEROS} for variation in nonfinite)
        for other in self.others:
            hard = self._variations(Kind.VALUES, other) + self._variations(Kind.SPECIAL, other)
            yield from self._pairs(self._typical(hard), self._attribute_rows(), one_in=2)

    def structure(self) -> Iterator[Choices]:
        """Attributes, optional inputs, wanted gradients, layouts and repeated calls against each other."""
        subsets = self._subsets(Kind.PRESENCE), self._subsets(Kind.GRADIENT)
        for first, second in itertools.combinations(self._dimensions(Kind.ATTRIBUTE), 2):
            yield from self._pairs(self._options(first), self._options(second))
        yield from self._pairs(*subsets)
        yield from self._pairs(self.entries, [self.wide, *self.attributes])
        if not self.lead:
            # With no arrays to vary, the attributes are all there is: take them in threes.
            yield from map(_merged, itertools.combinations(self.attributes, 3))
        dtypes = self._variations(Kind.DTYPE)
        yield from self._pairs(dtypes, self._variations(Kind.ATTRIBUTE) + self._variations(Kind.LAYOUT))
        yield from self._pairs(
            self._variations(Kind.BACKWARD), [self.wide, *self.attributes, *self.layouts, *subsets[0]]
        )
        yield from self._pairs(
            self._variations(Kind.GRADIENT) + self._variations(Kind.PRESENCE), self.layouts
        )
        yield from self._pairs(
            self.attributes, self._variations(Kind.PRESENCE) + self._variations(Kind.GRADIENT)
        )
        yield from self._pairs(self.attributes, self._variations(Kind.LAYOUT, self.lead))
        others = self._together(Kind.LAYOUT) + self._variations(Kind.LAYOUT, COTANGENT)
        yield from self._pairs(self.attributes, others, one_in=3)
        rest = [
            v
            for d in self._dimensions(Kind.LAYOUT)
            if d.operand not in (self.lead, COTANGENT)
            for v in self._options(d)
        ]
        yield from self._pairs(self._attribute_rows(), rest, one_in=3)
        yield from self._pairs(self.repeats, [self.wide, *self.layouts, *self._attribute_rows()])
        yield from self._pairs(self.settings, [self.wide, *self._attribute_rows()])
        yield from self._pairs(self.settings, self.layouts, one_in=3)
        yield from self._pairs(self._variations(Kind.CALLS), self._variations(Kind.BACKWARD))
        yield from self._pairs(self._variations(Kind.LAYOUT), [self.wide])
        # Channels-last has kernels of its own.
        with_gaps = [{f"{self.lead}.layout": "channels-last", f"{n}.layout": "strided"} for n in self.others]
        yield from self._pairs(self._one_sample(self.lead) + with_gaps, [{}, *self._attribute_rows()])

    def sizes(self) -> Iterator[Choices]:
        """Each axis in turn: empty, around each power of two, aligned, and long enough to exhaust a sum."""
        same_sign = {f"{d.operand}.values": _UNIFORM for d in self._dimensions(Kind.VALUES)}
        hard = [{**variation, f"{COTANGENT}.values": _UNIFORM} for variation in self._typical_lead()]
        axes = self._dimensions(Kind.SIZE)
        for axis in axes:
            smallest = [self._at(axis, axis.least), self._at(axis, 1)]
            lengths = _QUICK_LADDER if self.effort == "quick" else sorted((*LADDER, *ALIGNED))
            ladder = [self._at(axis, size) for size in lengths]
            yield from smallest + self._share_of(axis, ladder)
            long = {**same_sign, **self._at(axis, _PAST_FLOAT16)}
            yield long
            if self.effort == "quick":
                continue
            yield {**same_sign, **self._at(axis, PAST_16_BITS)}
            yield from self._pairs(
                self.attributes, [*smallest, {**same_sign, **self._at(axis, _PAST_BFLOAT16)}]
            )
            yield from self._pairs(self.entries, [*smallest, long])
            yield from self._pairs(self.layouts, [*smallest, self._at(axis, _PAST_A_VECTOR)], one_in=2)
            yield from self._pairs(
                self._share_of(axis, hard),
                [self._at(axis, _PAST_FLOAT16 if axis.name in self.wide else _TILED)],
            )
            if self.effort == "deep":
                yield from self._pairs(self.attributes, ladder)
        for first, second in itertools.combinations(axes, 2):
            yield {**self._at(first, 2 * _TILED - 1), **self._at(second, _TILED)}
            yield {**self._at(first, 1), **self._at(second, 1)}
        yield {axis.name: 1 for axis in axes}
        usual = [axis.name for axis in axes if not self.found[axis.name][1]]
        side = int(_ALL_LARGE[self.effort] ** (1 / max(len(usual), 1))) | 1
        yield from self._pairs([dict.fromkeys(usual, side)], [{}, same_sign])
        # Only so large a call is split among threads.
        yield from self._pairs([dict.fromkeys(usual, side)], self.settings)
        # A sum that is blocked along each axis is nearly right on one long axis, and wrong on several short.
        block = dict.fromkeys(usual, int(_ALL_LARGE["quick"] ** (1 / max(len(usual), 1))) | 1)
        ties = {**same_sign, f"{self.lead}.values": _CONSTANT, **block}
        yield from self._pairs([ties], self._attribute_rows())

    def _share_of(self, axis: Dimension, variations: Sequence[Choices]) -> list[Choices]:
        """The outer axes of a lone tensor only count its rows, so at standard effort they take turns."""
        if self.effort != "standard" or axis.name not in self.outer:
            return list(variations)
        turn, count = self.outer.index(axis.name), len(self.outer)
        return [each for i, each in enumerate(variations) if (i + i // count) % count == turn]

    def _changes_more_than_shapes(self, variation: Choices) -> bool:
        case = self.space.case(variation)
        return (case.attrs, case.dtypes) != (self.plain.attrs, self.plain.dtypes)

    def _one_sample(self, operand: str | None = None) -> list[Choices]:
        first = {axis.name: 1 for axis in self._dimensions(Kind.SIZE)[:1]}
        layouts = self._dimensions(Kind.LAYOUT, operand)
        return [{**self._at(d, UNSQUEEZED), **first} for d in layouts if UNSQUEEZED in d.options]

    def _typical_lead(self) -> list[Choices]:
        return self._typical(
            self._variations(Kind.VALUES, self.lead) + self._variations(Kind.SPECIAL, self.lead)
        )

    def _dimensions(self, kind: Kind, operand: str | None = None) -> list[Dimension]:
        return [d for d, _ in self.found.values() if d.kind is kind and operand in (None, d.operand)]

    def _at(self, dimension: Dimension, choice: Any) -> Choices:
        return {**self.found[dimension.name][1], dimension.name: choice}

    def _options(self, dimension: Dimension) -> list[Choices]:
        return [self._at(dimension, option) for option in _unusual(dimension)]

    def _variations(self, kind: Kind, operand: str | None = None) -> list[Choices]:
        return [variation for d in self._dimensions(kind, operand) for variation in self._options(d)]

    def _together(self, kind: Kind) -> list[Choices]:
        """The lead operand and its peers, all with the same option."""
        names = [f"{operand}.{kind.value}" for operand in (self.lead, *self.peers)]
        options = _unusual(self.found[names[0]][0]) if self.peers else ()
        return [dict.fromkeys(names, option) for option in options]

    def _integers_together(self) -> list[Choices]:
        """A sum of products leaves its range only if both factors are large."""
        patterns = integer_patterns(is_quantised=False)
        names = [d.name for d in self._dimensions(Kind.ENTRIES) if patterns[0] in d.options]
        return [dict.fromkeys(names, pattern) for pattern in patterns] if len(names) > 1 else []

    def _subsets(self, kind: Kind) -> list[Choices]:
        switches: list[tuple[Choices, Choices]] = [
            ({}, self._at(dimension, False)) for dimension in self._dimensions(kind)
        ]
        if len(switches) > _MOST_SWITCHES:
            offs = [off for _, off in switches]
            return [{}, *offs, *(_merged(o for o in offs if o is not on) for on in offs), _merged(offs)]
        return [_merged(subset) for subset in itertools.product(*switches)]

    def _attribute_rows(self) -> list[Choices]:
        """A few variations that between them hold every option of every attribute."""
        columns = [self._options(d) for kind in (Kind.ATTRIBUTE, Kind.DTYPE) for d in self._dimensions(kind)]
        return [_merged(row) for row in itertools.zip_longest(*columns, fillvalue={})]

    def _typical(self, variations: Sequence[Choices]) -> list[Choices]:
        """One of each family, short of deep effort."""
        if self.effort == "deep":
            return list(variations)
        firsts: dict[Any, Choices] = {}
        for variation in variations:
            firsts.setdefault(
                tuple((name, family_of(choice)) for name, choice in variation.items()), variation
            )
        return list(firsts.values())

    def _pairs(
        self, first: Sequence[Choices], second: Sequence[Choices], one_in: int = 1
    ) -> Iterator[Choices]:
        """Every pair, or one in so many, spread over both sides. Deep effort takes all, and quick few."""
        step = {"quick": 7, "standard": one_in, "deep": 1}[self.effort]
        for (i, a), (j, b) in itertools.product(enumerate(first), enumerate(second)):
            if (i - j) % step == 0:
                yield {**a, **b}


def _unusual(dimension: Dimension) -> list[Any]:
    """Without the layout that differs from channels-last only for one sample."""
    return [option for option in dimension.options[1:] if option != UNSQUEEZED]


def _split(
    variations: Sequence[Choices], test: Callable[[Choices], bool]
) -> tuple[list[Choices], list[Choices]]:
    """Those that pass the test, and the others."""
    passing = list(filter(test, variations))
    return passing, [variation for variation in variations if variation not in passing]


def _merged(variations: Iterable[Choices]) -> Choices:
    return {name: choice for variation in variations for name, choice in variation.items()}
