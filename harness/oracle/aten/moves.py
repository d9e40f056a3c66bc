"""ATen's ops that copy, pick and scatter elements. Indices and masks come as plain arrays."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch

from ..numpy import Tracked
from ..numpy.composites import refuse
from .elementwise import Rules, scaled


def padded(x: Any, widths: Sequence[tuple[int, int]], filler: float = 0) -> Any:
    """Along the last axes. A negative width cuts."""
    for axis, (before, after) in enumerate(widths, x.ndim - len(widths)):
        if min(before, after) < 0:
            x = x[(*[slice(None)] * axis, slice(max(-before, 0), x.shape[axis] + min(after, 0)))]
        if max(before, after) > 0:
            ends = (
                np.full((*x.shape[:axis], max(n, 0), *x.shape[axis + 1 :]), filler) for n in (before, after)
            )
            x = np.concatenate([next(ends), x, next(ends)], axis=axis)
    return x


def _cat(tensors: Sequence[Any], dim: int = 0) -> Any:
    return np.concatenate([x for x in tensors if x.shape != (0,)] or tensors, axis=dim)


def _key(indices: Sequence[Any]) -> tuple[Any, ...]:
    return tuple(slice(None) if index is None else index for index in indices)


def _key_along(x: Any, dim: int, index: Any) -> tuple[Any, ...]:
    key: list[Any] = list(np.indices(np.atleast_1d(index).shape, sparse=True))
    key[dim] = np.atleast_1d(index)
    return tuple(key)


def _put(x: Any, key: tuple[Any, ...], values: Any, accumulate: bool = False) -> Any:
    x = x.reshape(x.shape or 1).copy() if key else x.copy()
    if accumulate:
        np.add.at(x, key, values)
    else:
        x[key] = values
    return x


def _scatter(x: Any, dim: int, index: Any, src: Any, reduce: str | None = None) -> Any:
    if reduce not in (None, "add"):
        refuse(f"scatter with reduce={reduce!r}")
    values = src[tuple(map(slice, index.shape))] if np.ndim(src) else src
    return _put(x, _key_along(x, dim, index), values, reduce == "add")


def _scatter_reduce(x: Any, dim: int, index: Any, src: Any, reduce: str, include_self: bool = True) -> Any:
    if reduce in ("amax", "amin"):
        return _scatter_extreme(x, dim, index, src, 1 if reduce == "amax" else -1, include_self)
    if reduce not in ("sum", "mean"):
        refuse(f"scatter_reduce with reduce={reduce!r}")
    counts = _scatter(np.zeros(x.shape), dim, index, 1, "add").reshape(x.shape)
    total = _scatter(x if include_self else np.where(counts > 0, 0, x), dim, index, src, "add")
    return total if reduce == "sum" else total / np.maximum(counts + include_self, 1)


def _scatter_extreme(x: Any, dim: int, index: Any, src: Any, sign: int, include_self: bool) -> Any:
    """Each target gets a row of its rivals."""
    targets = np.arange(x.size).reshape(x.shape or 1)[_key_along(x, dim, index)].ravel()
    counts, order = np.bincount(targets, minlength=x.size), np.argsort(targets, kind="stable")
    ranks = np.arange(len(targets)) - (counts.cumsum() - counts)[targets[order]]
    rows = np.full((x.size, counts.max(initial=0) + 1), -1)
    rows[targets[order], ranks] = x.size + order
    rows[:, -1] = np.where(include_self | (counts == 0), np.arange(x.size), -1)
    pool = np.concatenate([x.reshape(-1), src[tuple(map(slice, index.shape))].reshape(-1), [-sign * np.inf]])
    return (np.max if sign > 0 else np.min)(pool[rows], axis=-1)


def _slab(x: Any, dim: int, index: Any) -> tuple[Any, ...]:
    return (*[slice(None)] * (dim % max(x.ndim, 1)), np.atleast_1d(index))


def by_numbers(op: Callable[..., Any]) -> Callable[..., Any]:
    """PyTorch moves the elements' numbers, which gives the index map. The number 0 is a new zero."""

    def rule(*args: Any, **kwargs: Any) -> Any:
        sources, numbered = list[Any](), []
        for argument in args:
            if isinstance(argument, Tracked):
                start = 1 + sum(source.size for source in sources)
                sources.append(argument)
                argument = np.arange(start, start + argument.size, dtype=np.float64).reshape(argument.shape)
            numbered.append(torch.from_numpy(argument) if isinstance(argument, np.ndarray) else argument)
        positions = op(*numbered, **kwargs).numpy().astype(np.int64)
        if len(sources) == 1 and positions.min(initial=1):
            return sources[0].apply("gather", positions=positions - 1)
        return np.concatenate([np.zeros(1), *(source.reshape(-1) for source in sources)])[positions]

    return rule


COPIES: Rules = {
    **dict.fromkeys(("clone", "_to_copy", "lift_fresh_copy"), lambda x: x),
    "copy": lambda x, source, non_blocking=False: source,
    "fill": lambda x, value: value,
    "cat": _cat,
    "stack": lambda tensors, dim=0: np.stack(tensors, axis=dim),
    "flip": lambda x, dims: np.flip(x, dims) if x.ndim else x,
    "constant_pad_nd": lambda x, pad, value=0: padded(
        x, list(zip(pad[::2], pad[1::2], strict=True))[::-1], value
    ),
    "tril": lambda x, diagonal=0: np.tril(x, diagonal),
    "triu": lambda x, diagonal=0: np.triu(x, diagonal),
}
PICKS: Rules = {
    "index": lambda x, indices: x[_key(indices)],
    "_unsafe_index": lambda x, indices: x[_key(indices)],
    "index_select": lambda x, dim, index: x.reshape(x.shape or 1)[_slab(x, dim, index)],
    "gather": lambda x, dim, index, sparse_grad=False: x.reshape(x.shape or 1)[_key_along(x, dim, index)],
    "scatter": _scatter,
    "index_fill": lambda x, dim, index, value: _put(x, _slab(x, dim, index), value),
}
SCATTERED_SUMS: Rules = {
    "scatter_add": lambda x, dim, index, src: _scatter(x, dim, index, src, "add"),
    "scatter_reduce": _scatter_reduce,
    "index_add": lambda x, dim, index, source, alpha=1: _put(
        x, _slab(x, dim, index), scaled(source, alpha), True
    ),
}
BY_NUMBERS = (
    "repeat", "roll", "rot90", "take", "masked_select", "masked_scatter", "index_copy", "diag_embed",
    "im2col", "pixel_shuffle", "pixel_unshuffle", "channel_shuffle", "slice_scatter", "select_scatter",
    "diagonal_scatter", "max_unpool2d", "max_unpool3d",
    *(f"{kind}{rank}d" for kind in ("reflection_pad", "replication_pad") for rank in (1, 2, 3)),
    *(f"{kind}{rank}d" for kind in ("upsample_nearest", "_upsample_nearest_exact") for rank in (1, 2, 3)),
)  # fmt: skip


def _embedding(weight: Any, indices: Any, padding_idx: int = -1, scale_grad: bool = False, *_: Any) -> Any:
    if scale_grad and weight.step.needs_gradient:
        refuse("an embedding with scale_grad_by_freq")
    rows = weight[indices]
    return (
        rows if padding_idx < 0 else np.where((indices == padding_idx)[..., None], rows.apply("detach"), rows)
    )


def index_put(x: Any, indices: Sequence[Any], values: Any, accumulate: bool = False, *_: Any) -> Any:
    return _put(x, _key(indices), values, accumulate)


def fills_a_mask(indices: Sequence[Any], values: Any, accumulate: bool = False, *_: Any) -> bool:
    """As in `x[x < 0] = 0`, which needs no decision on any element."""
    is_mask = len(indices) == 1 and indices[0].dtype == torch.bool
    return is_mask and math.prod(values.shape) == 1 and not accumulate


def masked_put(x: Any, indices: Sequence[Any], values: Any, *_: Any) -> Any:
    (mask,) = indices
    return np.where(mask.reshape(mask.shape + (1,) * (x.ndim - mask.ndim)), values.reshape(()), x)


PICKS["embedding"] = _embedding
