"""The two steps of dynamic loss scaling. The scale, the flag and the counters have shape (1,)."""

import numpy as np

from ._types import Array

__all__ = ["check_finite_and_unscale", "update_loss_scaling"]


def check_finite_and_unscale(scale: Array, *grads: Array) -> tuple[Array, ...]:
    """Whether any gradient holds a NaN or an infinity, then every gradient divided by `scale`."""
    found_inf = np.any(np.concatenate([~np.isfinite(np.ravel(grad)) for grad in grads]), keepdims=True)
    return found_inf, *(grad / scale[0] for grad in grads)


def update_loss_scaling(
    found_inf: Array,
    scale: Array,
    good_steps: Array,
    bad_steps: Array,
    *,
    incr_every_n_steps: int = 2000,
    decr_every_n_nan_or_inf: int = 1,
    incr_ratio: float = 2.0,
    decr_ratio: float = 0.5,
) -> tuple[Array, Array, Array]:
    """The new scale, and the new counts of consecutive steps without and with an overflow.

    A count that reaches its period restarts, and the scale changes: never to below 1, nor to infinity.
    """
    good, bad = np.where(found_inf, 0, good_steps + 1), np.where(found_inf, bad_steps + 1, 0)
    if bad[0] >= decr_every_n_nan_or_inf:
        return np.maximum(scale * decr_ratio, 1), good, np.zeros_like(bad)
    if good[0] >= incr_every_n_steps:
        grown = scale * incr_ratio
        return np.where(np.isfinite(grown), grown, scale), np.zeros_like(good), bad
    return scale, good, bad
