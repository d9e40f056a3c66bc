"""One step of further optimizers, as PyTorch defines them. `step` counts from 1.

Each returns the parameter and then its state. The decay joins the gradient, but for Lion and Muon.
"""

import math
from functools import partial

import numpy as np

from ._types import Array, stored, untracked

__all__ = ["adadelta", "adagrad", "adamax", "lion", "muon", "nadam", "radam", "rmsprop"]


def rmsprop(
    param: Array,
    grad: Array,
    moment2: Array,
    moment1: Array,
    velocity: Array,
    *,
    lr: float,
    alpha: float = 0.99,
    eps: float = 1e-8,
    weight_decay: float = 0.0,
    momentum: float = 0.0,
    centered: bool = False,
) -> tuple[Array, Array, Array, Array]:
    """`moment1` changes only if `centered`, and `velocity` only with a momentum."""
    grad = grad + weight_decay * param
    moment2 = _average(moment2, np.square(grad), alpha)
    moment1 = _average(moment1, grad, alpha) if centered else moment1
    # Through its reciprocal, a centred variance that rounding could take below 0 leaves the step open.
    root = 1 / (1 / np.sqrt(moment2 - np.square(moment1))) if centered else np.sqrt(moment2)
    direction = grad / (root + eps)
    if momentum:
        direction = velocity = momentum * velocity + direction
    return param - lr * direction, moment2, moment1, velocity


def adagrad(
    param: Array,
    grad: Array,
    squares: Array,
    *,
    step: int,
    lr: float,
    lr_decay: float = 0.0,
    eps: float = 1e-10,
    weight_decay: float = 0.0,
) -> tuple[Array, Array]:
    grad = grad + weight_decay * param
    squares = squares + np.square(grad)
    return param - lr / (1 + (step - 1) * lr_decay) * grad / (np.sqrt(squares) + eps), squares


def adadelta(
    param: Array,
    grad: Array,
    moment2: Array,
    update2: Array,
    *,
    lr: float,
    rho: float = 0.9,
    eps: float = 1e-6,
    weight_decay: float = 0.0,
) -> tuple[Array, Array, Array]:
    """`update2` is the running mean of the squared updates."""
    grad = grad + weight_decay * param
    moment2 = _average(moment2, np.square(grad), rho)
    update = np.sqrt(update2 + eps) / np.sqrt(moment2 + eps) * grad
    return param - lr * update, moment2, _average(update2, np.square(update), rho)


def adamax(
    param: Array,
    grad: Array,
    moment1: Array,
    peak: Array,
    *,
    step: int,
    lr: float,
    beta1: float = 0.9,
    beta2: float = 0.999,
    epsilon: float = 1e-8,
    weight_decay: float = 0.0,
) -> tuple[Array, Array, Array]:
    grad = grad + weight_decay * param
    moment1, peak = _average(moment1, grad, beta1), np.maximum(beta2 * peak, np.abs(grad) + epsilon)
    return param - lr / (1 - beta1**step) * moment1 / peak, moment1, peak


def nadam(
    param: Array,
    grad: Array,
    moment1: Array,
    moment2: Array,
    *,
    step: int,
    lr: float,
    beta1: float = 0.9,
    beta2: float = 0.999,
    epsilon: float = 1e-8,
    weight_decay: float = 0.0,
    momentum_decay: float = 4e-3,
) -> tuple[Array, Array, Array]:
    """Adam with Nesterov's term, under Dozat's schedule of momenta."""
    grad = grad + weight_decay * param
    moment1, moment2 = _average(moment1, grad, beta1), _average(moment2, np.square(grad), beta2)
    momenta = nadam_momenta(step + 1, beta1, momentum_decay)
    products = np.cumprod(momenta)
    ahead = (1 - momenta[-2]) / (1 - products[-2]) * grad + momenta[-1] / (1 - products[-1]) * moment1
    return param - lr * ahead / (np.sqrt(moment2 / (1 - beta2**step)) + epsilon), moment1, moment2


def nadam_momenta(steps: int, beta1: float, momentum_decay: float) -> Array:
    return beta1 * (1 - 0.5 * np.exp(math.log(0.96) * momentum_decay * np.arange(1, steps + 1)))


def radam(
    param: Array,
    grad: Array,
    moment1: Array,
    moment2: Array,
    *,
    step: int,
    lr: float,
    beta1: float = 0.9,
    beta2: float = 0.999,
    epsilon: float = 1e-8,
    weight_decay: float = 0.0,
) -> tuple[Array, Array, Array]:
    """Adam in the "raw" form times a rectifier, or plain momentum in the first few steps."""
    grad = grad + weight_decay * param
    moment1, moment2 = _average(moment1, grad, beta1), _average(moment2, np.square(grad), beta2)
    # This difference cancels, so in float32 it would take the wrong branch.
    beta = float(untracked(beta2))
    most = 2 / (1 - beta) - 1
    length, update = most - 2 * step * beta**step / (1 - beta**step), lr * moment1 / (1 - beta1**step)
    if length > 5:
        rectifier = math.sqrt((length - 4) * (length - 2) * most / ((most - 4) * (most - 2) * length))
        update = update * rectifier * np.sqrt(1 - beta2**step) / (np.sqrt(moment2) + epsilon)
    return param - update, moment1, moment2


def lion(
    param: Array,
    grad: Array,
    moment1: Array,
    *,
    lr: float,
    beta1: float = 0.9,
    beta2: float = 0.99,
    weight_decay: float = 0.0,
) -> tuple[Array, Array]:
    """The update is the sign of the β₁ average, and 0 where that is 0. The state is the β₂ average."""
    direction = np.sign(_average(moment1, grad, beta1))
    return param * (1 - lr * weight_decay) - lr * direction, _average(moment1, grad, beta2)


def muon(
    param: Array,
    grad: Array,
    moment1: Array,
    *,
    lr: float,
    weight_decay: float = 0.1,
    momentum: float = 0.95,
    nesterov: bool = True,
    eps: float = 1e-7,
    ns_steps: int = 5,
    adjust_lr_fn: str = "original",
) -> tuple[Array, Array]:
    """A matrix moves along its momentum, made nearly orthogonal by an iteration that may run in bfloat16."""
    rows, columns = param.shape
    moment1 = _average(moment1, grad, momentum)
    x = _average(moment1, grad, momentum) if nesterov else moment1
    x = _orthogonalised(x.T, eps, ns_steps).T if rows > columns else _orthogonalised(x, eps, ns_steps)
    gains = {
        "original": math.sqrt(max(1, rows / max(columns, 1))),
        "match_rms_adamw": 0.2 * math.sqrt(max(rows, columns)),
    }
    return param * (1 - lr * weight_decay) - lr * gains[adjust_lr_fn] * x, moment1


def _orthogonalised(x: Array, eps: float, steps: int) -> Array:
    """By Newton and Schulz's iteration, with Jordan's coefficients."""
    half = partial(stored, dtype="bfloat16")
    x = half(x)
    x = half(x / half(np.maximum(np.sqrt(np.sum(np.square(x))), eps)))
    for _ in range(steps):
        gram = half(x @ x.T)
        factor = half(half(-4.775 * gram) + half(half(2.0315 * gram) @ gram))
        x = half(half(3.4445 * x) + half(factor @ x))
    return x


def _average(old: Array, new: Array, weight: float) -> Array:
    return weight * old + (1 - weight) * new
