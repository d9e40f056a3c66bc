"""Random cases, drawn by Hypothesis."""

from functools import cache
from typing import Any

import hypothesis
from hypothesis import strategies as st

from ..core.catalogue import find_op
from ..core.choices import Dimension, Kind
from ..core.formats import FORMATS, float_name
from ..core.op import Op
from .case import Case, Space
from .plan import LADDER

_SIZES = (*range(13), 20, 24, 48, 96, 100, 192, 320, 768, 1000, *(size for size in LADDER if size > 12))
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
    names = list(FORMATS) if dtype is None else [float_name(dtype)]
    return st.one_of([_cases(Space(declaration, name, declaration.gradient_inputs)) for name in names])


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
