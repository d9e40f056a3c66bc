"""ATen's ops that return indices. Each takes the run's choices first, and may defer its indices."""

import math
from functools import partial
from typing import Any

import numpy as np

from ...core.formats import Array
from ..choices import Choices
from ..numpy import now
from .elementwise import Rules
from .windows import Pool


def _indices(
    choices: Choices,
    x: Any,
    count: int,
    dim: int,
    largest: bool,
    is_sorted: bool = True,
    is_stable: bool = False,
) -> Array:
    rows = np.moveaxis(x.reshape(x.shape or 1), dim, -1)
    found = choices.largest(
        now(rows if largest else -rows), x.model.k, count, dim, is_sorted=is_sorted, is_stable=is_stable
    )
    return np.moveaxis(found, -1, dim)


def _topk(
    choices: Choices,
    x: Any,
    k: int,
    dim: int = -1,
    largest: bool = True,
    sorted: bool = True,
    stable: Any = False,
) -> tuple[Any, Array]:
    indices = _indices(choices, x, k, dim, largest, sorted, bool(stable))
    return np.take_along_axis(x.reshape(x.shape or 1), indices, dim), indices


def _sort(choices: Choices, x: Any, dim: int = -1, descending: bool = False, stable: Any = False) -> Any:
    return _topk(choices, x, (x.shape or (1,))[dim], dim, descending, True, stable)


def _arg(largest: bool, choices: Choices, x: Any, dim: int | None = None, keepdim: bool = False) -> Array:
    return _indices(choices, x.reshape(-1) if dim is None else x, 1, dim or 0, largest)


def _extreme(largest: bool, choices: Choices, x: Any, dim: int | None = None, keepdim: bool = False) -> Any:
    values = (np.max if largest else np.min)(x, axis=dim if x.ndim else None)
    return values if dim is None else (values, partial(_arg, largest, choices, x, dim))


def _kth(choices: Choices, x: Any, k: int, dim: int = -1, keepdim: bool = False) -> tuple[Any, Any]:
    values, indices = (np.take(each, k - 1, axis=dim) for each in _topk(choices, x, k, dim, False))
    return values, indices


def _median(choices: Choices, x: Any, dim: int | None = None, keepdim: bool = False) -> Any:
    if dim is None:
        return np.sort(x, axis=None)[(x.size - 1) // 2]
    return _kth(choices, x, ((x.shape or (1,))[dim] + 1) // 2, dim)


def _max_pool(rank: int, choices: Choices, x: Any, *settings: Any) -> tuple[Any, Any]:
    space = x.shape[-rank:]
    pool = Pool(space, *settings)
    rows = pool.rows(x, -np.inf)

    def indices() -> Array:
        places = np.broadcast_to(pool.rows(np.arange(math.prod(space)).reshape(space), 0), rows.shape)
        return np.take_along_axis(places, _indices(choices, rows, 1, -1, True), axis=-1)

    return np.max(rows, axis=-1), indices


RANKINGS: Rules = {
    "topk": _topk,
    "sort": _sort,
    "kthvalue": _kth,
    "median": _median,
    "argmax": partial(_arg, True),
    "argmin": partial(_arg, False),
    "max": partial(_extreme, True),
    "min": partial(_extreme, False),
    **{f"max_pool{rank}d_with_indices": partial(_max_pool, rank) for rank in (2, 3)},
}
