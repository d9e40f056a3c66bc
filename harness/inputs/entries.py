"""New integers and masks, drawn from an example's own. What was sorted or unique stays so."""

import math

import numpy as np
from numpy.random import Generator

from ..core.formats import Array

SHUFFLED = "the example's values shuffled"
REPEATS, ENDS = "a few of the example's values repeated", "the example's lowest and highest values"
ASCENDING, DESCENDING = "the example's values in rising order", "the example's values in falling order"
ENTRIES = (SHUFFLED, REPEATS, ENDS, ASCENDING, DESCENDING)


@np.errstate(invalid="ignore")
def redrawn(own: Array, pattern: str, rng: Generator, domain: tuple[float, float] | None) -> Array:
    """With a `domain`, from all of that."""
    if not own.size:
        return own
    rows = own.reshape(-1, own.shape[-1] if own.ndim else 1).astype(
        np.int64 if own.dtype.kind in "iu" else float
    )
    is_padding = rows == rows.min()
    if own.dtype.kind == "i" and rows.min() < 0 and is_padding.sum() > 1 and _is_unique(rows[~is_padding]):
        rows[~is_padding] = redrawn(rows[~is_padding], pattern, rng, domain)
        return np.asarray(rows.reshape(own.shape))
    drawn = _in_domain(rows, pattern, rng, domain) if domain else _from_its_own(rows, pattern, rng)
    return np.asarray(_in_order(rows, drawn, keeps_ends=not domain).reshape(own.shape))


def is_settled(own: Array) -> bool:
    """No other array can be drawn from it."""
    rng = np.random.default_rng(0)
    some = own[:64] if own.ndim > 1 else own
    return all(np.array_equal(redrawn(some, pattern, rng, None), some) for pattern in ENTRIES * 2)


def _is_unique(values: Array, axis: int | None = None) -> bool:
    ordered = np.sort(values, axis=axis)
    return ordered.shape[-1] > 1 and bool((ordered[..., 1:] != ordered[..., :-1]).all())


def _arranged(rows: Array, pattern: str) -> Array:
    return {ASCENDING: np.sort(rows), DESCENDING: np.sort(rows)[:, ::-1]}.get(pattern, rows)


def _from_its_own(rows: Array, pattern: str, rng: Generator) -> Array:
    if _is_unique(rows, -1) and not _is_unique(rows):
        picks = (
            np.full(len(rows), rng.integers(len(rows))) if pattern == REPEATS else rng.permutation(len(rows))
        )
        return _arranged(rng.permuted(rows[picks], axis=-1), pattern)
    if pattern in (REPEATS, ENDS) and not _is_unique(rows):
        few = (
            rng.choice(rows.ravel(), 1 + (rows.size > 8)) if pattern == REPEATS else [rows.min(), rows.max()]
        )
        return np.asarray(rng.choice(few, rows.shape))
    return _arranged(rng.permutation(rows.ravel()).reshape(rows.shape), pattern)


def _in_domain(rows: Array, pattern: str, rng: Generator, domain: tuple[float, float]) -> Array:
    ends = zip(domain, (rows.min(), rows.max()), strict=True)
    low, high = (int(end if math.isfinite(end) else own) for end, own in ends)
    if _is_unique(rows) and high - low >= rows.size - 1:
        return _arranged(low + rng.choice(high - low + 1, rows.shape, replace=False), pattern)
    if _is_unique(rows, -1) and high - low >= rows.shape[1] - 1:
        return _arranged(
            low + np.array([rng.choice(high - low + 1, len(x), replace=False) for x in rows]), pattern
        )
    few = {REPEATS: rng.integers(low, high + 1, 2), ENDS: np.array([low, high])}
    drawn = (
        rng.choice(few[pattern], rows.shape) if pattern in few else rng.integers(low, high + 1, rows.shape)
    )
    return _arranged(drawn, pattern)


def _in_order(rows: Array, drawn: Array, *, keeps_ends: bool) -> Array:
    """Offsets keep their ends too, and a row that rose at every step keeps doing so."""
    rises, falls = (not (way * np.diff(rows) < 0).any() for way in (1, -1))
    if rises == falls:
        return drawn
    drawn = np.sort(drawn)[:, :: 1 if rises else -1]
    if not keeps_ends:
        return drawn
    first, last = rows[:, :1], rows[:, -1:]
    drawn = drawn.clip(np.minimum(first, last), np.maximum(first, last))
    drawn[:, :1], drawn[:, -1:] = first, last
    has_stalled = (np.diff(rows) != 0).all(axis=-1) & ~(np.diff(drawn) != 0).all(axis=-1)
    return np.where(np.reshape(has_stalled, (-1, 1)), rows, drawn)
