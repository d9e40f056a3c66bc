"""A full search for a kernel with limits: each case that it cannot take gives way to one that it can."""

import itertools
import math
import random
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator
from dataclasses import replace

from ...core.choices import Choices, Kind
from ...inputs.case import OF_VALUES, Case
from ...inputs.draws import derive_seed
from ...inputs.shapes import Outline, solved
from .bases import USUAL_SIZES, switches
from .scope import Scope

_TILES = (2, 4, 8, 16, 32, 64, 128, 256)
_POWERS = tuple(2**k for k in range(21))
# The sizes that a kernel needs multiply those under test. In elements of an operand: what any case may
# have, by what factor it may outgrow the same case of a kernel without limits, and up to what.
_ROOM, _GROWTH, _MOST_ROOM = 2**17, 64, 2**21
_WORK_FOR_AN_ELEMENT = 128
_SIZES_WITH_EACH_SWITCH = 3


class Limits:
    """One search's. Sizes are stated with `shapes=`, or else learned from what the kernel accepts."""

    def __init__(self, scope: Scope, seed: int) -> None:
        self._scope, self._space, self._plain = scope, scope.space, scope.space.case({})
        self._rng = random.Random(derive_seed(seed, scope.subject.name, scope.subject.dtype))
        self._seen: set[Hashable] = set()
        self._accepted: dict[Hashable, bool] = {}
        self._nearest: dict[tuple[str, int], Choices] = {}
        self._moved: dict[str, dict[int, Choices]] = defaultdict(dict)  # by axis, the sizes that it was given

    def fitted(self, cases: Iterable[Case]) -> Iterator[Case]:
        """With the stated shapes, and no larger than is affordable."""
        if not self.has_sizes:
            yield from cases
            return
        for case in cases:
            if fitted := self._slimmed(case, self._stated):
                yield from self._new(case, fitted)
        yield from self.crossed()

    @property
    def has_sizes(self) -> bool:
        return self._scope.shapes is not None or any(name in self._space.base for name in self._plain.sizes)

    def instead_of(self, case: Case) -> Iterator[Case]:
        """The nearest that is accepted: with other sizes, and if need be plain layouts and attributes."""
        for kinds in ((), (Kind.LAYOUT,), (Kind.LAYOUT, Kind.ATTRIBUTE, Kind.DTYPE, Kind.PRESENCE)):
            start = self._scope.varied(
                case, {n: d.plain for n, d in case.dimensions.items() if d.kind in kinds}
            )
            near = start if kinds and self._accepts(start) else self._slimmed(start, self._learned)
            if near and near.structure != case.structure and self._accepts(near):
                yield from self._new(case, near)
                return

    def crossed(self) -> Iterator[Case]:
        """A kernel often has code of its own for each size that it takes, so some meet every attribute."""
        moved, self._moved = self._moved, defaultdict(dict)
        for name, by_size in moved.items():
            others = sorted(size for size in by_size if size != self._plain.choices.get(name))
            for size, switch in itertools.product(others[:_SIZES_WITH_EACH_SWITCH], switches(self._space)):
                case = self._stated(self._space.case({**switch, **by_size[size]}, self._rng.getrandbits(48)))
                if case and _identity(case) not in self._seen and self._accepts(case):
                    self._seen.add(_identity(case))
                    yield case

    def _new(self, original: Case, case: Case) -> Iterator[Case]:
        """Where many cases fall on one, each gets other values."""
        if _identity(case) == _identity(original) and _identity(case) not in self._seen:
            self._seen.add(_identity(case))
            yield original
            return
        for name, size in case.sizes.items():
            if size != original.choices.get(name):
                self._moved[name].setdefault(size, case.sizes)
        if _identity(case) in self._seen:
            open_ = [d for d in case.dimensions.values() if d.kind in (*OF_VALUES, Kind.LAYOUT)]
            values = [d for d in open_ if d.kind is Kind.VALUES]
            picked = [self._rng.choice(some) for some in (values, open_) if some]
            changes = [(d.name, self._rng.choice(d.options)) for d in picked]
            varied = self._scope.varied(case, dict(changes))
            varied = varied if self._accepts(varied) else self._scope.varied(case, dict(changes[:-1]))
            case = replace(varied, seed=self._rng.getrandbits(48))
        self._seen.add(_identity(case))
        yield case

    def _accepts(self, case: Case) -> bool:
        if case.structure not in self._accepted:
            self._accepted[case.structure] = self._scope.refusal(case) is None
        return self._accepted[case.structure]

    def _stated(self, case: Case) -> Case | None:
        stated = self._scope.shapes
        if stated is None or stated.admits(case.shapes):
            return case
        outline = Outline(self._space.op, case.choices, self._space.further)
        targets = stated.targets(outline.shapes, self._plain.shapes)
        if targets is not None and (found := solved(outline, targets)):
            return self._scope.varied(case, found.choices)
        # Its rank or its attributes rule the shapes out.
        plain = {n: d.plain for n, d in case.dimensions.items() if d.kind is Kind.ATTRIBUTE}
        return (
            None if plain.items() <= case.choices.items() else self._stated(self._scope.varied(case, plain))
        )

    def _learned(self, case: Case) -> Case | None:
        changes: dict[str, int] = {}
        for name, size in case.sizes.items():
            if name in self._plain.sizes and size != self._plain.sizes[name] and name not in changes:
                changes |= self._nearest_to(name, size)
        return self._stated(self._scope.varied(case, changes))

    def _nearest_to(self, name: str, size: int) -> Choices:
        """The least that is accepted from `size` up, or else the most. Equal axes may move together."""
        if (name, size) not in self._nearest:
            plain = self._plain.sizes[name]
            tied = [other for other, usual in self._plain.sizes.items() if usual == plain and other != name]
            groups = [(name,), *((name, other) for other in tied), *[(name, *tied)] * (len(tied) > 1)]
            sizes = {size, *self._scope.hints, *USUAL_SIZES, *_POWERS, plain}
            if any(self._takes(dict.fromkeys(group, 3 * plain)) for group in groups):
                sizes |= {-(-size // tile) * tile for tile in (*_TILES, max(plain, 1))}
            tries = (
                dict.fromkeys(group, near)
                for near in sorted(sizes, key=lambda near: (near < size, abs(near - size)))
                for group in groups
            )
            self._nearest[name, size] = next(filter(self._takes, tries), {name: plain})
        return self._nearest[name, size]

    def _takes(self, sizes: Choices) -> bool:
        case = self._space.case(sizes)
        return case.largest <= _MOST_ROOM and self._accepts(case)

    def _slimmed(self, case: Case, fit: Callable[[Case], Case | None]) -> Case | None:
        """Fitted, with its longest axis halved until it is affordable."""
        needed = {name: size for name, size in self._plain.sizes.items() if name in self._space.base}
        own = {name: choice for name, choice in case.choices.items() if choice != needed.get(name)}
        usual = replace(self._space, base={}).case(own).largest
        room = max(_ROOM, 2 * self._plain.largest, usual, min(_GROWTH * usual, _MOST_ROOM))
        most_work = max(_WORK_FOR_AN_ELEMENT * room, 2 * _work(self._plain), _work(case) * (not needed))
        fitted = fit(case)
        while fitted and (fitted.largest > room or _work(fitted) > most_work):
            longer = {n: size for n, size in case.sizes.items() if size > self._plain.sizes.get(n, 1)}
            if not longer:
                return None
            longest = max(longer, key=lambda name: fitted.sizes.get(name, 0) if fitted else 0)
            case = self._scope.varied(case, {longest: longer[longest] // 2 | (longer[longest] > 3)})
            fitted = fit(case)
        return fitted


def _identity(case: Case) -> Hashable:
    return tuple(case.choices.items())


def _work(case: Case) -> int:
    return math.prod(case.sizes.values())
