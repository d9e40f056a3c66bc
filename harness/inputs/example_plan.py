"""The order of the cases around an example: the most telling first, since a slow reference affords few."""

import itertools
import random
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from typing import Any

from ..core.choices import Choices, Dimension, Kind
from ..core.seam import COTANGENT
from .case import REFILLED, REPEATED, Case
from .draws import DRAWS, derive_seed
from .entries import ASCENDING, ENDS, REPEATS, SHUFFLED
from .example import REDRAWN, ExampleSpace
from .patterns import AT_TIES, PEAKS, USUAL_PATTERNS, family_of

_FORWARD = {"kernel.backward": False}
_ONE_SIGN, _TIES = "values in [0, 1)", "small integers"
# One past and one short of usual tiles, and past what bfloat16 and float16 can count.
_SIZES = (1, 33, 259, 7, 64, 1025, 2, 127, 2051, 17, 96, 513, 3, 128, 65, 4099, 31, 256, 768, 66_001)
_SPARE = 3
_ROOM, _GROWTH = 2**18, 2  # an input may have so many elements, or so many times the example's


class ExamplePlan:
    def __init__(self, space: ExampleSpace, effort: str, seed: int, listed: Choices) -> None:
        """`listed` has the only sizes that some axes may take."""
        self._space, self._effort, self._listed = space, effort, listed
        self._root = derive_seed(seed, space.dtype)
        self._rng, self._plain = random.Random(self._root), space.case({})
        floats = [d.operand for d in self._of(Kind.VALUES) if d.operand != COTANGENT]
        examples = space.examples
        self._floats = sorted(floats, key=lambda name: bool(examples[name].kind))
        # The first argument that is more than a number, and those like it, such as a residual.
        lead = next((n for n in self._floats if examples[n].values.size > 1), next(iter(self._floats), ""))
        self._lead = [lead] * bool(lead)
        self._peers = [
            n for n in floats if not examples[n].kind and self._plain.shapes[n] == self._plain.shapes[lead]
        ]
        self._near = self._values(floats, SHUFFLED) | self._entries(SHUFFLED)

    def essential(self) -> Iterator[Case]:
        """Each stands for a kind of fault that no other of them shows. They run whatever they cost."""
        fresh, lead, peers = self._near | self._values(self._floats, REDRAWN), self._lead, self._peers
        unwritten = {"kernel.calls": "under deterministic algorithms"}
        hard = (
            self._values(peers, "values around ±1e-3") | unwritten,
            self._values(lead, "values through ±256") | self._entries(ENDS),
            self._values(peers, "values near 1000") | self._entries(ASCENDING),
            self._values(self._floats, _ONE_SIGN),
            self._values(peers, _ONE_SIGN) | self._values(lead, "values near -100"),
            self._values(peers, "values through ±8"),
        )
        sizes = [{d.name: size for d in self._of(Kind.SIZE)} for size in (_SIZES[1], 1)]
        has_loss_scale = self._space.dtype == "float16" and bool(self._space.gradients)
        variations = (
            {},
            fresh,
            self._near | self._values(lead, REDRAWN) | {"kernel.calls": REFILLED} | _FORWARD,
            *(self._near | each | _FORWARD for each in hard),
            self._near | self._values(peers, _TIES) | self._entries(REPEATS),
            *[self._near | self._values(lead, AT_TIES) | _FORWARD] * self._space.op.rounds,
            *[self._near | self._values([COTANGENT], "values through ±256")] * has_loss_scale,
            self._near | self._layouts("transposed", "strided") | _FORWARD,
            *(self._near | each for each in (*sizes, *self._each_listed()) if each),
        )
        return self._cases(variations, "essential")

    def further(self) -> Iterator[Case]:
        """Each kind of variation in turn, so that all are met however soon the search ends."""
        singles = [
            self._values([name], pattern) for pattern in _typical(USUAL_PATTERNS) for name in self._floats[1:]
        ]
        self._rng.shuffle(singles)
        kinds = (
            (self._values(self._peers, pattern) for pattern in _spread(USUAL_PATTERNS)),
            singles,
            self._each(Kind.LAYOUT),
            itertools.chain(
                self._each(Kind.ENTRIES), self._each(Kind.CALLS), self._each(Kind.VALUES, COTANGENT)
            ),
            self._sizes(),
            itertools.chain(
                (self._values(self._lead, pattern) for pattern in _spread(USUAL_PATTERNS)),
                (self._values(self._floats, pattern) for pattern in _spread(USUAL_PATTERNS)),
            ),
            _in_turn(self._each(Kind.SPECIAL), self._each(Kind.GRADIENT), self._only_one_gradient()),
            self._drawn(),
        )
        variations = (
            self._near | each | (_FORWARD if i % 3 == 1 and not _is_about_backward(each) else {})
            for i, each in enumerate(_in_turn(*kinds))
        )
        return self._cases(variations, "further")

    def spare(self) -> Iterator[Case]:
        """Plain ones with gradients, for when too few of the others could have shown a fault in those."""
        for i in range(_SPARE):
            yield from self._cases([self._near], f"spare {i}")

    def last(self) -> Iterator[Case]:
        """A plain case again, for a kernel that is right only at first."""
        return self._cases([self._near | _FORWARD | {"kernel.calls": REPEATED}], "last")

    def _cases(self, variations: Iterable[Choices], stage: str) -> Iterator[Case]:
        seen, room = set[int](), max(_ROOM, _GROWTH * self._plain.largest)
        for variation in variations:
            case = self._space.case(variation)
            seed = derive_seed(self._root, stage, case.choices)
            is_affordable = case.largest <= room or variation.keys() & self._listed.keys()
            if (
                seed not in seen
                and is_affordable
                and all(case.choices[n] in s for n, s in self._listed.items())
            ):
                seen.add(seed)
                yield replace(case, seed=seed, is_planned=True)

    def _of(self, kind: Kind) -> list[Dimension]:
        return [dimension for dimension in self._plain.dimensions.values() if dimension.kind is kind]

    def _values(self, names: Iterable[str], pattern: str) -> dict[str, Any]:
        return {f"{name}.values": pattern for name in names}

    def _entries(self, pattern: str) -> dict[str, Any]:
        return {dimension.name: pattern for dimension in self._of(Kind.ENTRIES)}

    def _layouts(self, *layouts: str) -> dict[str, Any]:
        """For each operand, the first of these that it can have."""
        found = {d.name: [each for each in layouts if each in d.options[1:]] for d in self._of(Kind.LAYOUT)}
        return {name: options[0] for name, options in found.items() if options}

    def _each(self, kind: Kind, operand: str = "") -> Iterator[Choices]:
        dimensions = [d for d in self._of(kind) if operand in ("", d.operand)]
        columns = ([{d.name: option} for option in _spread(d.options[1:])] for d in dimensions)
        return _in_turn(*columns)

    def _only_one_gradient(self) -> Iterator[Choices]:
        switches = self._of(Kind.GRADIENT)
        return ({d.name: d is kept for d in switches} for kept in switches)

    def _each_listed(self) -> list[dict[str, int]]:
        columns = ([(name, size) for size in sizes] for name, sizes in self._listed.items())
        return [dict(filter(None, row)) for row in itertools.zip_longest(*columns)]

    def _sizes(self) -> Iterator[Choices]:
        """A long axis has terms of one sign, or a few peaks, so that a narrow sum or a lost tail shows."""
        axes, listed = self._of(Kind.SIZE), itertools.cycle(self._each_listed() or [{}])
        for size, axis in itertools.product(_SIZES, axes):
            if axis.name in self._listed:
                continue
            others = {d.name: min(d.plain, 3) for d in axes if d is not axis and size > _SIZES[2]}
            sizes = others | next(listed) | {axis.name: size}
            yield sizes
            if size > _SIZES[2]:
                yield sizes | self._values(self._floats, _ONE_SIGN if size % 2 else PEAKS)

    def _drawn(self) -> Iterator[Choices]:
        """Two or three hard choices at once."""
        kinds = (Kind.VALUES, Kind.VALUES, Kind.ENTRIES, Kind.LAYOUT, Kind.SIZE)
        dimensions, rng = [d for kind in kinds for d in self._of(kind)], self._rng
        for _ in range(DRAWS[self._effort] * bool(dimensions)):
            picked = rng.choices(dimensions, k=3)
            yield {
                d.name: rng.choice(
                    self._listed.get(d.name, _SIZES[:-1]) if d.kind is Kind.SIZE else d.options
                )
                for d in picked
            }


def _is_about_backward(variation: Choices) -> bool:
    return any(name.startswith(f"{COTANGENT}.") or name.endswith(".gradient") for name in variation)


def _typical(options: Iterable[Any]) -> list[Any]:
    return list({family_of(option): option for option in reversed(list(options))}.values())[::-1]


def _spread(options: Iterable[Any]) -> list[Any]:
    """One of each family, and then the rest."""
    return list(dict.fromkeys([*_typical(options), *options]))


def _in_turn(*columns: Iterable[Choices]) -> Iterator[dict[str, Any]]:
    rows: Iterable[Sequence[Choices | None]] = itertools.zip_longest(*columns)
    return (dict(each) for row in rows for each in row if each is not None)
