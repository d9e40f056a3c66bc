"""The cases of a seed: the planned ones, and then random ones."""

import hashlib
import random
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import Any

from ..core.choices import Dimension, Kind
from .case import Case, Space
from .plan import ALIGNED, LADDER, planned

# How many cases are drawn at random, after the planned ones.
DRAWS = {"quick": 15, "standard": 100, "deep": 1000}
_SIZES = sorted({*range(13), 20, 100, 1000, *ALIGNED, *LADDER})
_MOST_ELEMENTS = 2**14
# One draw in so many leaves the plain option. Several hard choices at once mostly hide each other.
_RARITY = {
    Kind.BACKWARD: 8,
    Kind.VALUES: 2,
    Kind.ENTRIES: 2,
    Kind.LAYOUT: 2,
    Kind.SPECIAL: 8,
    Kind.PRESENCE: 3,
    Kind.GRADIENT: 4,
    Kind.CALLS: 4,
}


def random_case(space: Space, one: Callable[[Sequence[Any]], Any]) -> Case:
    """`one` picks among options, of which the first is the plainest."""
    room = _MOST_ELEMENTS

    def decide(dimension: Dimension) -> Any:
        nonlocal room
        if dimension.name in space.base and one((True, True, True, False)):
            room //= max(dimension.plain, 1) if dimension.kind is Kind.SIZE else 1
            return dimension.plain
        if dimension.kind is Kind.SIZE:
            most = room if one((False, False, True)) else min(room, 8)
            sizes = [size for size in _SIZES if max(dimension.least, 1) <= size <= most] or [
                dimension.least or 1
            ]
            size = dimension.least if one(range(32)) == 31 else one(sizes)
            room //= max(size, 1)
            return size
        rarity = _RARITY.get(dimension.kind, 1)
        if rarity == 1 or len(dimension.options) == 1:
            return one(dimension.options)
        return one(dimension.options[1:]) if one(range(rarity)) == rarity - 1 else dimension.plain

    return space.decided_by(decide, seed=one(range(64)))


def drawn(space: Space, count: int, seed: int) -> list[Case]:
    """Up to `count` distinct cases, the same for the same seed."""
    rng = random.Random(seed)
    # Of its methods, only `random` is sure to give the same numbers in every Python.
    found = (
        random_case(space, lambda options: options[int(rng.random() * len(options))]) for _ in range(count)
    )
    return list({(case.seed, *case.choices.items()): case for case in found}.values())


def all_cases(space: Space, effort: str, seed: int) -> Iterator[Case]:
    """They depend on the seed, the op and the dtype alone, and so not on what else runs, or where."""
    root = derive_seed(seed, space.op.name, space.dtype)
    # Cases of one content follow each other, so that the reference runs once for them all.
    by_content: dict[Any, list[Case]] = defaultdict(list)
    for case in planned(space, effort):
        by_content[case.content].append(case)
    for content, alike in by_content.items():
        # By recipe and not by position, so that a case keeps its values when the plan grows.
        shared = derive_seed(root, content)
        yield from (replace(case, seed=shared, is_planned=True) for case in alike)
    for case in drawn(space, DRAWS[effort], root):
        yield replace(case, seed=derive_seed(root, case.seed, case.choices))


def derive_seed(*parts: object) -> int:
    return int.from_bytes(hashlib.sha256(repr(parts).encode()).digest()[:6])
