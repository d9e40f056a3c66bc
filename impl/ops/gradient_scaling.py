"""Clipping and dynamic loss scaling. They update in place, and autograd never records them.

The gradients of one call may differ in dtype, but share an accumulator type.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import lru_cache, partial
from typing import Any

import numpy as np

from ..definition import Arrays, Namespace, Op
from ..dispatch import dispatch, dispatch_one
from ..dtypes import ACCUMULATOR, Array, widen
from ..tensor import Tensor
from ._checks import (
    check_count,
    check_float,
    check_integers,
    check_non_negative,
    check_number,
    check_operand,
    check_share,
)


def _check_grads(grads: tuple[Tensor, ...]) -> None:
    if not grads:
        raise ValueError("at least one gradient is needed")
    passed = None
    for position, grad in enumerate(grads):
        if type(grad) is not Tensor or grad._storage.array.dtype is not passed:
            check_float(f"grads[{position}]", grad)
            if ACCUMULATOR[grad.dtype] != ACCUMULATOR[grads[0].dtype]:
                raise TypeError(f"gradients of dtypes {grads[0].dtype} and {grad.dtype} cannot be mixed")
            passed = grad.dtype


def clip_by_global_norm(*grads: Tensor, max_norm: float) -> tuple[Tensor, ...]:
    """Multiplies each gradient by max_norm / max(max_norm, norm), with the norm of all of them together.

    Returns that norm, at rank 0 in the accumulator type, and then the gradients.
    """
    return dispatch(replace(_CLIP, writes=(None, *range(len(grads)))), *grads, max_norm=max_norm)


def _check_clip(*grads: Tensor, max_norm: float) -> None:
    _check_grads(grads)
    check_non_negative("max_norm", max_norm)


def _clip(xp: Namespace, *grads: Array, max_norm: float) -> Arrays:
    factor, norm = compute_clip_factor(xp, *grads, max_norm=max_norm)
    for grad in grads:
        # In float64, because the factor for a huge norm underflows in float32.
        xp.multiply(grad, factor[0], out=grad, dtype=xp.float64, casting="unsafe")
    return norm.astype(ACCUMULATOR[grads[0].dtype]), *grads


_CLIP = Op("clip_by_global_norm", _clip, _check_clip, native=True)


def clip_factor(*grads: Tensor, max_norm: float) -> Tensor:
    """What `clip_by_global_norm` would multiply by, in float64 and of shape (1,). Any floats may be mixed."""
    return dispatch_one(_CLIP_FACTOR, *grads, max_norm=max_norm)


def compute_clip_factor(
    xp: Namespace,
    *grads: Array,
    max_norm: float,
    sum_of_squares: Callable[[Sequence[Array]], Any] | None = None,
) -> tuple[Array, Array]:
    norm = xp.sqrt((sum_of_squares or partial(_sum_of_squares, xp))(grads))
    return (max_norm / xp.maximum(norm, max_norm)).reshape(1), norm


def _sum_of_squares(xp: Namespace, grads: Sequence[Array]) -> Any:
    return sum(xp.square(grad, dtype=xp.float64).sum() for grad in grads)


_CLIP_FACTOR = Op("clip_factor", compute_clip_factor, native=True)


def check_finite_and_unscale(scale: Tensor, *grads: Tensor) -> tuple[Tensor, ...]:
    """Divides each gradient by `scale`, which has shape (1,) and the accumulator type.

    Returns whether any gradient held a NaN or an infinity, as a bool of shape (1,), and then the gradients.
    """
    return dispatch(_unscale_of(len(grads)), scale, *grads)


@lru_cache(maxsize=64)
def _unscale_of(count: int) -> Op:
    return replace(_UNSCALE, writes=(None, *range(1, count + 1)))


def _check_unscale(scale: Tensor, *grads: Tensor) -> None:
    _check_grads(grads)
    check_operand("scale", scale, ACCUMULATOR[grads[0].dtype], (1,))


def _unscale(xp: Namespace, scale: Array, *grads: Array) -> Arrays:
    found_inf = xp.zeros(1, bool)
    for grad in grads:
        wide = widen(grad)
        found_inf |= ~xp.isfinite(wide).all()
        xp.divide(wide, scale[0], out=grad, casting="unsafe")
    return found_inf, *grads


_UNSCALE = Op("check_finite_and_unscale", _unscale, _check_unscale, native=True)


def update_loss_scaling(
    found_inf: Tensor,
    scale: Tensor,
    good_steps: Tensor,
    bad_steps: Tensor,
    *,
    incr_every_n_steps: int = 2000,
    decr_every_n_nan_or_inf: int = 1,
    incr_ratio: float = 2.0,
    decr_ratio: float = 0.5,
) -> tuple[Tensor, Tensor, Tensor]:
    """Updates and returns the scale, and the counts of consecutive steps without and with an overflow.

    A count that reaches its period restarts, and the scale changes: never to below 1, nor to infinity.
    Every operand has shape (1,).
    """
    periods = {"incr_every_n_steps": incr_every_n_steps, "decr_every_n_nan_or_inf": decr_every_n_nan_or_inf}
    state = (scale, good_steps, bad_steps)
    return dispatch(_UPDATE, found_inf, *state, incr_ratio=incr_ratio, decr_ratio=decr_ratio, **periods)


def _check_update(
    found_inf: Tensor,
    scale: Tensor,
    good_steps: Tensor,
    bad_steps: Tensor,
    *,
    incr_ratio: float,
    decr_ratio: float,
    **periods: int,
) -> None:
    check_operand("found_inf", found_inf, np.dtype(bool), (1,))
    check_float("scale", scale)
    check_operand("scale", scale, ACCUMULATOR[scale.dtype], (1,))
    check_integers("good_steps", good_steps, (1,))
    check_integers("bad_steps", bad_steps, (1,))
    for name, period in periods.items():
        check_count(name, period)
    check_share("decr_ratio", decr_ratio)
    check_number("incr_ratio", incr_ratio)
    if not incr_ratio >= 1:
        raise ValueError(f"incr_ratio must be at least 1, not {incr_ratio}")


def _update(
    xp: Namespace,
    found_inf: Array,
    scale: Array,
    good_steps: Array,
    bad_steps: Array,
    *,
    incr_every_n_steps: int,
    decr_every_n_nan_or_inf: int,
    incr_ratio: float,
    decr_ratio: float,
) -> Arrays:
    good, bad = (good_steps + 1) * ~found_inf, (bad_steps + 1) * found_inf
    grows, shrinks = good >= incr_every_n_steps, bad >= decr_every_n_nan_or_inf
    larger, smaller = scale * float(incr_ratio), xp.maximum(scale * float(decr_ratio), 1)
    scale = xp.where(shrinks, smaller, xp.where(grows & xp.isfinite(larger), larger, scale))
    return scale, good * ~grows, bad * ~shrinks


_UPDATE = Op("update_loss_scaling", _update, _check_update, unrounded=(1, 2), writes=(1, 2, 3))
