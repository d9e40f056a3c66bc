"""Adam as a chain of tensor ops often has it: each moment moves by a difference, and the rate comes last.

In float32 that rounds much as the reference does. Stored in a half type, the difference loses a small
gradient beside a large moment, and the quotient may overflow.
"""

from typing import Any

import numpy as np


def adam(param: Any, grad: Any, moment1: Any, moment2: Any, *, step: int, lr: Any, **hyper: Any) -> Any:
    direction, *moments = _direction(grad, moment1, moment2, step, **hyper)
    return param - lr * direction, *moments


def adamw(param: Any, *others: Any, weight_decay: Any, **hyper: Any) -> Any:
    return adam(param * (1 - hyper["lr"] * weight_decay), *others, **hyper)


def adamw_in_one_update(param: Any, *others: Any, lr: Any, weight_decay: Any, **hyper: Any) -> Any:
    """As optax has it: the decay joins the quotient before the rate."""
    direction, *moments = _direction(*others, **hyper)
    return param - lr * (direction + weight_decay * param), *moments


def sparse_adam(
    param: Any, rows: Any, grad: Any, *moments: Any, step: int, lr: Any, lazy: bool = True, **hyper: Any
) -> Any:
    dense = np.zeros_like(param)
    np.add.at(dense, rows, grad)
    moment1, moment2 = _moments(dense, *moments, **hyper)
    step_size = lr * np.sqrt(1 - hyper["beta2"] ** step) / (1 - hyper["beta1"] ** step)
    stepped = param - step_size * (moment1 / (np.sqrt(moment2) + hyper["epsilon"]))
    moves = (np.isin(np.arange(len(param)), rows) | (not lazy)).reshape(-1, *[1] * (param.ndim - 1))
    pairs = zip((stepped, moment1, moment2), (param, *moments), strict=True)
    return tuple(np.where(moves, new, old) for new, old in pairs)


def _direction(grad: Any, moment1: Any, moment2: Any, step: int, **hyper: Any) -> tuple[Any, Any, Any]:
    moment1, moment2 = _moments(grad, moment1, moment2, **hyper)
    root = np.sqrt(moment2 / (1 - hyper["beta2"] ** step))
    return moment1 / (1 - hyper["beta1"] ** step) / (root + hyper["epsilon"]), moment1, moment2


def _moments(
    grad: Any, moment1: Any, moment2: Any, *, beta1: Any, beta2: Any, epsilon: Any
) -> tuple[Any, Any]:
    return moment1 + (1 - beta1) * (grad - moment1), moment2 + (1 - beta2) * (np.square(grad) - moment2)
