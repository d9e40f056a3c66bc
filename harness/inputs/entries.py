"""What an operand of indices or booleans can hold. The first pattern of each table is the plain one."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.random import Generator

from ..choices import Discrete
from ..dtypes import Array, Shape


def _counting(shape: Shape) -> Array:
    return np.arange(math.prod(shape)).reshape(shape)


def _random(rng: Generator, shape: Shape, bound: int) -> Array:
    """The last is the highest, since that is the one that a narrow index type loses."""
    indices = np.asarray(rng.integers(0, bound, shape))
    indices.flat[-1:] = bound - 1
    return indices


def _along_rows(shape: Shape) -> Array:
    """How far along its row each element is, from 0 to below 1."""
    return np.arange(shape[-1]) / max(shape[-1], 1) if shape else np.zeros(())


_INDICES: dict[str, Callable[[Generator, Shape, int], Any]] = {
    "random indices": _random,
    "one index throughout": lambda rng, shape, bound: rng.integers(0, bound),
    "only the first and last index": lambda rng, shape, bound: rng.integers(0, 2, shape) * (bound - 1),
    "sorted indices": lambda rng, shape, bound: _counting(shape) * bound // max(math.prod(shape), 1),
    "indices down from the last": lambda rng, shape, bound: (-1 - _counting(shape)) % bound,
}
# The share of the indices that is ignored.
_IGNORING = {"some indices ignored": 0.4, "every index ignored": 1.0}
_BOOLEANS: dict[str, Callable[[Generator, Shape], Any]] = {
    "mostly true": lambda rng, shape: (rng.random(shape) < 0.6) | (_along_rows(shape) == 0),
    "all true": lambda rng, shape: True,
    "all false": lambda rng, shape: False,
    "mostly false": lambda rng, shape: rng.random(shape) < 0.3,
    "false over the leading columns": lambda rng, shape: _along_rows(shape) >= _cut(shape),
    "false over the trailing columns": lambda rng, shape: _along_rows(shape) < 0.3,
}


def _cut(shape: Shape) -> float:
    """Three quarters of a row, short of its last element."""
    return min(0.75, float(_along_rows(shape).max(initial=0)))


def entry_patterns(operand: Discrete) -> tuple[str, ...]:
    if operand.bound is None:
        return tuple(_BOOLEANS)
    return (*_INDICES, *(() if operand.ignored is None else _IGNORING))


def entries(operand: Discrete, pattern: str, rng: Generator, shape: Shape) -> Any:
    if operand.bound is None:
        return _BOOLEANS[pattern](rng, shape)
    # With nothing to index, a valid call has no indices either.
    bound = max(operand.bound, 1)
    if pattern in _INDICES:
        return _INDICES[pattern](rng, shape, bound)
    return np.where(
        rng.random(shape) < _IGNORING[pattern], operand.ignored or 0, rng.integers(0, bound, shape)
    )
