"""The derivative of each primitive. The rules run on tracked arrays, so a gradient gets its own error."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from scipy import special

from ..core.formats import Array
from . import selection
from .model import Estimate
from .tracked import Tracked


def _max(g: Tracked, z: Tracked, rows: Tracked) -> Tracked:
    """The winner takes the gradient. Between rivals, any share is a valid subgradient."""
    winner, cotangent = _as_column(z.estimate), _as_column(g.estimate)
    versus_winner = selection.compare(g.model, np.greater_equal, rows.estimate, winner)
    contends = versus_winner.value | (versus_winner.error > 0)
    contested = contends & (np.einsum("...i->...", contends, dtype=int)[..., None] > 1)
    shares = selection.gate(g.model, cotangent, contends, contested)
    return Tracked(g.model, shares.unjudged_where(np.isnan(winner.value)))


def _as_column(a: Estimate) -> Estimate:
    return Estimate(a.value[..., None], a.error[..., None], a.stored, a.exact)


def _unsort(g: Tracked, z: Tracked, rows: Tracked) -> Tracked:
    """Rivals for a place may take each other's cotangent, so their gradients are unjudged."""
    rivals = selection.compare(g.model, np.equal, z[..., 1:].estimate, z[..., :-1].estimate).error > 0
    error = g.estimate.error.copy()
    error[..., 1:][rivals] = error[..., :-1][rivals] = np.inf
    places = np.argsort(np.argsort(rows.estimate.value))
    value, error = (np.take_along_axis(part, places, axis=-1) for part in (g.estimate.value, error))
    return Tracked(g.model, g.estimate._replace(value=value, error=error))


def _divisor(g: Tracked, z: Tracked, a: Tracked, b: Tracked) -> Tracked:
    """Kernels also compute −g·a/b², in any grouping, and a part of that may leave the range on its own."""
    gradient, square, form = (-g * (z / b)).estimate, b.estimate.value**2, g.model.accumulator
    tiny, size = form.smallest_normal, g.estimate.size
    flushed = np.where(np.minimum(size, 1) < tiny * square, tiny * a.estimate.size * np.maximum(size, 1), 0)
    error = np.where(gradient.error == 0, 0, gradient.error + tiny / square + np.nan_to_num(flushed))
    out_of_range = np.isfinite(b.estimate.value) & ((square > form.largest) | (square < tiny))
    return Tracked(g.model, gradient.with_error(error).unjudged_where(out_of_range))


def _root(g: Tracked, z: Tracked, a: Tracked) -> Tracked:
    """Behind a reciprocal, as in every norm, kernels form the cube of the root or of its inverse, times ½."""
    root, most = z.estimate.value, (2 * g.model.accumulator.smallest_normal) ** (-1 / 3)
    out_of_range = np.isfinite(root) & (root > 0) & ((root > most) | (root < 1 / most))
    return Tracked(g.model, (g / (2 * z)).estimate.unjudged_where(out_of_range))


def _logarithm(g: Tracked, z: Tracked, a: Tracked) -> Tracked:
    """Past an infinite sum, its finite terms get 0 from one formula and NaN from another."""
    return Tracked(g.model, (g / a).estimate.unjudged_where(np.isinf(a.estimate.value)))


def _spread(g: Tracked, rows: Tracked) -> Tracked:
    """Each row's cotangent, for every element of the row."""
    column, count = _as_column(g.estimate), rows.shape[-1]
    value, error = column.value.repeat(count, axis=-1), column.error.repeat(count, axis=-1)
    return Tracked(g.model, Estimate(value, error, column.stored, column.exact))


def at_kink(mask: Estimate, a: Estimate, b: Estimate) -> Array:
    """Where the two branches of a `where` meet, at a tie of its comparison."""
    meet: Array = (mask.error > 0) & (a.value == b.value)
    return meet


def _branch(taken_when: bool) -> Callable[..., Tracked]:
    def rule(g: Tracked, z: Tracked, mask: Tracked, a: Tracked, b: Tracked) -> Tracked:
        doubtful = selection.is_unsure(g.model, mask.estimate) | at_kink(
            mask.estimate, a.estimate, b.estimate
        )
        is_open = mask.estimate.value.astype(bool) == taken_when
        gradient = selection.gate(g.model, g.estimate, is_open, doubtful)
        # A NaN takes one branch of x > 0 and the other of x <= 0.
        return Tracked(
            g.model, gradient.unjudged_where((mask.estimate.error > 0) & np.isnan(z.estimate.value))
        )

    return rule


# One rule for each operand, from the cotangent g, the result z and the operands.
# The tape undoes broadcasting.
DERIVATIVES: dict[Any, tuple[Callable[..., Any], ...]] = {
    np.add: (lambda g, z, a, b: g, lambda g, z, a, b: g),
    np.subtract: (lambda g, z, a, b: g, lambda g, z, a, b: -g),
    np.multiply: (lambda g, z, a, b: g * b, lambda g, z, a, b: g * a),
    np.divide: (lambda g, z, a, b: g / b, _divisor),
    np.power: (lambda g, z, a, b: g * (b * a ** (b - 1)), lambda g, z, a, b: g * (z * np.log(a))),
    np.negative: (lambda g, z, a: -g,),
    np.square: (lambda g, z, a: 2 * g * a,),
    np.sqrt: (_root,),
    np.exp: (lambda g, z, a: g * z,),
    np.expm1: (lambda g, z, a: g * (z + 1),),
    np.log: (_logarithm,),
    np.log1p: (lambda g, z, a: g / (1 + a),),
    np.tanh: (lambda g, z, a: g * (1 - z**2),),
    special.erf: (lambda g, z, a: g * (2 / math.sqrt(math.pi) * np.exp(-(a**2))),),
    np.sin: (lambda g, z, a: g * np.cos(a),),
    np.cos: (lambda g, z, a: -g * np.sin(a),),
    np.where: (lambda g, z, mask, a, b: np.zeros_like(g), _branch(True), _branch(False)),
    np.logaddexp: (lambda g, z, a, b: g * special.expit(a - b), lambda g, z, a, b: g * special.expit(b - a)),
    special.expit: (lambda g, z, a: g * z * (1 - z),),
    np.add.at: (lambda g, z, addends, targets: g[targets.estimate.value.astype(np.int64)],),
    np.astype: (lambda g, z, a: g,),
    np.sort: (_unsort,),
    np.cumsum: (lambda g, z, rows: g[..., ::-1].cumsum(axis=-1)[..., ::-1],),
    np.max: (_max,),
    np.sum: (lambda g, z, rows: _spread(g, rows),),
    np.mean: (lambda g, z, rows: _spread(g / rows.shape[-1], rows),),
    np.matmul: (lambda g, z, a, b: g @ b.swapaxes(-1, -2), lambda g, z, a, b: a.swapaxes(-1, -2) @ g),
}
