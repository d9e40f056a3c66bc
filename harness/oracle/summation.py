"""The error of a sum, whatever order a kernel adds in."""

import numpy as np

from ..dtypes import Array
from .model import ErrorModel, Estimate

# Incommensurate, since the real spacing depends on the binade of each partial sum.
_SPACINGS = np.array([2.0, 1.37])


def order_error(model: ErrorModel, addends: Array) -> Array:
    """L(x): the rounding that builds up in the accumulator along the last axis.

    Independent roundings grow as √n. Addends that lie alike on the accumulator's grid, as constant or
    clustered data does, all round the same way and grow as n; `drift` measures that.
    """
    count = addends.shape[-1]
    peak = np.abs(addends.cumsum(axis=-1)).max(axis=-1, initial=model.accumulator.floor)
    scaled = addends / peak[..., None]
    scattered = np.sqrt(count * (1 / 3 + np.einsum("...i,...i", scaled, scaled) / 2))
    error: Array = model.ua * peak * np.hypot(scattered, _drift(scaled / model.ua) / 2)
    return error


def _drift(addends: Array) -> Array:
    """D, in units of ua·P like `addends`: the resultant of their phases on the accumulator's grid."""
    spacings = _SPACINGS.reshape(-1, *(1,) * addends.ndim)
    turns = addends / spacings
    weight = np.minimum(np.abs(turns), 0.5).astype(np.float32)
    turns -= np.rint(turns)
    angle = turns.astype(np.float32) * np.float32(2 * np.pi)
    across, along = (np.einsum("...i,...i", weight, part(angle)) for part in (np.sin, np.cos))
    resultant: Array = (np.hypot(across, along) * spacings[..., 0]).max(axis=0)
    return resultant


def stored_partial_sums(model: ErrorModel, squares: Array) -> Array:
    """An unfused kernel may store a few partial sums, as before it adds a bias, but not one for each term.

    Where the terms cancel, a partial sum is about as large as the root of their summed `squares`.
    """
    error: Array = model.compute.unit_roundoff * np.sqrt(squares)
    return error


def total(model: ErrorModel, rows: Estimate, *, average: bool = False) -> Estimate:
    """The sum or the mean along the last axis."""
    values = np.ascontiguousarray(rows.value, dtype=np.float64)
    divisor = values.shape[-1] if average else 1
    z = np.asarray(values.sum(axis=-1) / divisor)
    if values.shape[-1] == 0:
        return Estimate(z, np.zeros(z.shape), rows.stored)

    finite = np.isfinite(values)
    addends = values if finite.all() else np.where(finite, values, 0)
    inherited, magnitude = rows.error.sum(axis=-1), np.abs(addends).sum(axis=-1)
    carried = inherited
    if rows.stored and model.is_loose:
        # In full: at a tie the inherited error is a range of subgradients, and a kernel may be at its end.
        carried = inherited + stored_partial_sums(model, np.einsum("...i,...i", addends, addends))
    terms = (carried / divisor, order_error(model, addends) / divisor)
    error = model.result(z, terms, stored=rows.stored).error

    fits = never_overflows(model, magnitude, addends.sum(axis=-1), inherited)
    certain = (magnitude == 0) & (inherited == 0)
    if addends is not values:
        certain |= (fits & ~finite.all(axis=-1)) | (np.isnan(values) & (rows.error == 0)).any(axis=-1)
    return Estimate(z, np.where(certain, 0, np.where(fits, error, np.inf)), rows.stored)


def running_total(model: ErrorModel, rows: Estimate) -> Estimate:
    """Every prefix's sum. L is taken at lengths that double, and stands for the prefixes up to each."""
    z = np.cumsum(rows.value, axis=-1, dtype=np.float64)
    finite = np.isfinite(rows.value)
    addends = np.where(finite, rows.value, 0.0)
    accumulated, start = np.zeros(z.shape), 1
    while start < z.shape[-1]:
        so_far = np.maximum(order_error(model, addends[..., : 2 * start]), accumulated[..., start - 1])
        accumulated[..., start : 2 * start] = so_far[..., None]
        start *= 2
    inherited, magnitude = rows.error.cumsum(axis=-1), np.abs(addends).cumsum(axis=-1)
    error = model.result(z, (inherited, accumulated), stored=rows.stored).error
    fits = never_overflows(model, magnitude, addends.cumsum(axis=-1), inherited)
    certain = fits & (((magnitude == 0) & (inherited == 0)) | ~np.logical_and.accumulate(finite, axis=-1))
    return Estimate(z, np.where(certain, 0, np.where(fits, error, np.inf)), rows.stored)


def scattered(model: ErrorModel, addends: Estimate, targets: Array, size: int) -> Estimate:
    """Each of the flat `addends` goes to its target. Those that share one are added as a single reduction."""
    value, error = np.zeros(size), np.zeros(size)
    value[targets], error[targets] = addends.value, addends.error
    counts = np.bincount(targets, minlength=size)
    shared_counts = np.unique(counts[counts > 1])
    if shared_counts.size:
        by_target, starts = np.argsort(targets, kind="stable"), np.cumsum(counts) - counts
        for count in shared_counts:
            shared = np.flatnonzero(counts == count)
            members = by_target[starts[shared, None] + np.arange(count)]
            summed = total(model, Estimate(addends.value[members], addends.error[members], addends.stored))
            value[shared], error[shared] = summed.value, summed.error
    return Estimate(value, error, addends.stored)


def never_overflows(model: ErrorModel, magnitude: Array, net: Array, inherited: Array | float = 0.0) -> Array:
    """No partial sum overflows, even in the worst order, where all the addends of one sign meet first."""
    fits: Array = magnitude / 2 + np.abs(net) / 2 + model.k * inherited <= model.compute.largest
    return fits
