"""The error of a sum, whatever order a kernel adds in."""

import numpy as np

from ..dtypes import Array
from .model import ErrorModel, Estimate


def order_error(model: ErrorModel, addends: Array) -> Array:
    """L(x): the rounding that builds up in the accumulator along the last axis.

    Independent roundings grow as √n. Addends that lie alike on the accumulator's grid, as constant or
    clustered data does, all round the same way and grow as n; `drift` measures that.
    """
    count = addends.shape[-1]
    peak = np.max(np.abs(np.cumsum(addends, axis=-1)), axis=-1, initial=model.accumulator.floor)
    scaled = addends / peak[..., None]
    scattered = np.sqrt(count * (1 / 3 + np.einsum("...i,...i", scaled, scaled) / 2))
    size = np.abs(scaled)
    # Two incommensurate spacings, since the real one depends on the binade of each partial sum.
    drift = np.maximum(_drift(scaled, size, 2.0, model.ua), _drift(scaled, size, 1.37, model.ua))
    error: Array = model.ua * peak * np.hypot(scattered, drift / 2)
    return error


def _drift(scaled: Array, size: Array, spacing: float, ua: float) -> Array:
    turns = scaled / (spacing * ua)
    turns -= np.rint(turns)
    angle = (2 * np.pi * turns).astype(np.float32)
    weight = np.minimum(size / ua, spacing / 2).astype(np.float32)
    across, along = (np.einsum("...i,...i", weight, part(angle)) for part in (np.sin, np.cos))
    resultant: Array = np.hypot(across, along)
    return resultant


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
    terms = (inherited / divisor, order_error(model, addends) / divisor)
    error = model.result(z, terms, stored=rows.stored).error

    # In the worst order, all the addends of one sign meet first.
    worst_partial = magnitude / 2 + np.abs(addends.sum(axis=-1)) / 2 + model.k * inherited
    fits = worst_partial <= model.accumulator.largest
    certain = (magnitude == 0) & (inherited == 0)
    if addends is not values:
        certain |= (fits & ~finite.all(axis=-1)) | (np.isnan(values) & (rows.error == 0)).any(axis=-1)
    return Estimate(z, np.where(certain, 0, np.where(fits, error, np.inf)), rows.stored)
