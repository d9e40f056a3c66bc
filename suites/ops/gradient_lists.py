"""What happens to a model's gradients before a step: clipping, and loss scaling."""

from functools import partial
from typing import Any

import numpy as np

from opproof import reference
from opproof.harness import Op, Picker

from ._calls import LONG_LISTS, shaped

_GRADS = tuple(f"grad{i}" for i in range(max(LONG_LISTS)))
_SCALER = ("scale", "good_steps", "bad_steps")


def _grads(pick: Picker) -> dict[str, Any]:
    others = _GRADS[1 : pick.one_of("count", 3, 1, 2)]
    shapes = {name: (pick.size(f"length of {name}", 4 + 3 * (i % 7)),) for i, name in enumerate(others)}
    return {"grad0": pick.shape("grad0", ranks=(2, 0, 1, 4)), **shapes}


def _clip(pick: Picker) -> dict[str, Any]:
    return _grads(pick) | {"max_norm": pick.one_of("max_norm", 1.0, 1e-3, 100.0)}


def _clip_with_a_guard(*grads: Any, max_norm: Any) -> tuple[Any, ...]:
    """PyTorch divides by the norm plus 1e-6."""
    norm = reference.clip_by_global_norm(*grads, max_norm=max_norm)[0]
    factor = np.minimum(max_norm / (norm + 1e-6), 1)
    return norm, *(grad * factor for grad in grads)


def _clip_by_dividing_first(*grads: Any, max_norm: Any) -> tuple[Any, ...]:
    """As optax does. The quotient may underflow before the limit scales it."""
    norm = reference.clip_by_global_norm(*grads, max_norm=max_norm)[0]
    return norm, *(np.where(norm <= max_norm, grad, grad / norm * max_norm) for grad in grads)


def _unscale(pick: Picker) -> dict[str, Any]:
    return _grads(pick) | {"scale": np.array([pick.one_of("scale", 3.3, 1.0, 65536.0, 2.0**24)])}


def _update(pick: Picker) -> dict[str, Any]:
    up, down = (
        pick.one_of("incr_every_n_steps", 3, 1, 2000, 100_000),
        pick.one_of("decr_every_n_nan_or_inf", 1, 2, 300),
    )
    found_inf, short_by = (
        pick.one_of("overflow", False, True),
        pick.one_of("steps to the period", 1, 2, 10**6),
    )
    # Only one count runs at a time: that of the step before.
    was_bad = pick.one_of("the step before was alike", True, False) == found_inf
    return {
        "found_inf": np.array([found_inf]),
        "scale": np.array([pick.one_of("scale", 1000.3, 1.0, 1.5, 65536.0, 3e38, 1e308)]),
        "good_steps": np.array([0 if was_bad else max(up - short_by, 0)]),
        "bad_steps": np.array([max(down - short_by, 0) if was_bad else 0]),
        "incr_every_n_steps": up,
        "decr_every_n_nan_or_inf": down,
        "incr_ratio": pick.one_of("incr_ratio", 2.0, 1.001),
        "decr_ratio": pick.one_of("decr_ratio", 0.5, 0.999, 0.1),
    }


_of_a_list = partial(
    Op,
    updated=_GRADS,
    differentiable=(),
    large={"count": LONG_LISTS},
    models={
        "GPT-2, feed-forward": {**shaped("grad0", 768, 3072), "length of grad1": 3072, "length of grad2": 768}
    },
)

OPS = (
    _of_a_list(
        reference.clip_by_global_norm,
        _clip,
        inputs=_GRADS,
        outputs=("norm", *_GRADS),
        roles={"norm": "accumulator"},
        also_right=(_clip_with_a_guard,),
        also_right_if_loose=(_clip_by_dividing_first,),
    ),
    _of_a_list(
        reference.check_finite_and_unscale,
        _unscale,
        inputs=("scale", *_GRADS),
        outputs=("found_inf", *_GRADS),
        roles={"scale": "accumulator", "found_inf": "bool"},
    ),
    Op(
        reference.update_loss_scaling,
        _update,
        outputs=_SCALER,
        updated=_SCALER,
        roles={"found_inf": "bool", "scale": "accumulator", "good_steps": "index", "bad_steps": "index"},
    ),
)
