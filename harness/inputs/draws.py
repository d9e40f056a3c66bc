"""The cases of a seed: the planned ones, and then random ones that Hypothesis draws."""

import hashlib
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from functools import cache
from typing import Any

import hypothesis
from hypothesis import strategies as st

from ..core.catalogue import find_op
from ..core.choices import Dimension, Kind
from ..core.formats import DEFAULT_DTYPES, dtype_name
from ..core.op import Op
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


def cases(op: str | Op, dtype: str | None = None) -> st.SearchStrategy[Case]:
    """A Hypothesis strategy for the valid cases of an op, in one dtype or in any."""
    declaration = find_op(op)
    names = list(DEFAULT_DTYPES) if dtype is None else [dtype_name(dtype)]
    gradients = declaration.gradient_inputs if set(names) <= set(DEFAULT_DTYPES) else ()
    return st.one_of([_cases(Space(declaration, name, gradients)) for name in names])


@cache
def _index_below(count: int) -> st.SearchStrategy[int]:
    return st.sampled_from(range(count))


@st.composite
def _cases(draw: st.DrawFn, space: Space) -> Case:
    # Only short lists are sampled. Hypothesis mixes the constants of imported modules into wider draws,
    # and then a seed would no longer fix the cases.
    def one(options: Any) -> Any:
        return options[draw(_index_below(len(options)))]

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
    found: list[Case] = []

    @hypothesis.seed(seed)
    @hypothesis.settings(
        max_examples=count,
        phases=[hypothesis.Phase.generate],
        database=None,
        deadline=None,
        derandomize=False,
        backend="hypothesis",
        verbosity=hypothesis.Verbosity.quiet,
        suppress_health_check=list(hypothesis.HealthCheck),
    )
    @hypothesis.given(_cases(space))
    def collect(case: Case) -> None:
        found.append(case)

    collect()
    return found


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
