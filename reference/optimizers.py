import numpy as np

from ._types import Array
from .movement import checked_indices

__all__ = ["adam", "adam_raw", "adamw", "clip_by_global_norm", "momentum", "sgd", "sparse_adam"]


def sgd(param: Array, grad: Array, *, lr: float, weight_decay: float = 0.0) -> Array:
    return param - lr * (grad + weight_decay * param)


def momentum(
    param: Array,
    grad: Array,
    velocity: Array,
    *,
    lr: float,
    momentum: float = 0.9,
    nesterov: bool = False,
    weight_decay: float = 0.0,
) -> tuple[Array, Array]:
    """The parameter and the velocity, which does not hold the learning rate."""
    grad = grad + weight_decay * param
    velocity = momentum * velocity + grad
    return param - lr * (grad + momentum * velocity if nesterov else velocity), velocity


def adam(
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
) -> tuple[Array, Array, Array]:
    """Step number `step` (from 1) of Adam in the paper's "hat" form: ε joins the corrected root."""
    moment1, moment2 = _moments(grad, moment1, moment2, beta1, beta2)
    moment1_hat = moment1 / (1 - beta1**step)
    moment2_hat = moment2 / (1 - beta2**step)
    return param - lr * moment1_hat / (np.sqrt(moment2_hat) + epsilon), moment1, moment2


def adamw(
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
    weight_decay: float = 0.01,
) -> tuple[Array, Array, Array]:
    """`adam`, after the parameter decays. The moments never see the decay."""
    decayed = param * (1 - lr * weight_decay)
    return adam(decayed, grad, moment1, moment2, step=step, lr=lr, beta1=beta1, beta2=beta2, epsilon=epsilon)


def sparse_adam(
    param: Array,
    rows: Array,
    grad: Array,
    moment1: Array,
    moment2: Array,
    *,
    step: int,
    lr: float,
    beta1: float = 0.9,
    beta2: float = 0.999,
    epsilon: float = 1e-8,
    lazy: bool = True,
) -> tuple[Array, Array, Array]:
    """A step in the "raw" form, where grad[k] belongs to row `rows[k]` of the parameter.

    Duplicates are summed before they are squared. If `lazy`, the other rows keep their parameter and moments.
    Otherwise they step with a gradient of zero.
    """
    dense = np.zeros_like(param)
    np.add.at(dense, checked_indices(rows, len(param)), grad)
    new1, new2 = _moments(dense, moment1, moment2, beta1, beta2)
    stepped = _raw_step(param, new1, new2, lr, beta1**step, beta2**step, epsilon)
    moves = (np.isin(np.arange(len(param)), rows) | (not lazy)).reshape(-1, *[1] * (param.ndim - 1))
    return np.where(moves, stepped, param), np.where(moves, new1, moment1), np.where(moves, new2, moment2)


def adam_raw(
    param: Array,
    grad: Array,
    moment1: Array,
    moment2: Array,
    lr: Array,
    beta1_pow: Array,
    beta2_pow: Array,
    beta1_tensor: Array | None = None,
    beta2_tensor: Array | None = None,
    epsilon_tensor: Array | None = None,
    skip_update: Array | None = None,
    *,
    beta1: float = 0.9,
    beta2: float = 0.999,
    epsilon: float = 1e-8,
    use_global_beta_pow: bool = False,
) -> tuple[Array, Array, Array, Array, Array]:
    """One step of Adam in the "raw" form: ε joins the uncorrected root.

    The operands from `lr` on have shape (1,). At step t the incoming powers are βᵗ. A β or ε given as a
    tensor replaces the attribute. Returns the parameter, both moments and both advanced powers. Global powers
    are advanced by their owner, so they come back empty. A skipped update returns all five as they were.
    """
    if skip_update is not None and skip_update[0]:
        return param, moment1, moment2, beta1_pow, beta2_pow
    beta1 = beta1 if beta1_tensor is None else beta1_tensor[0]
    beta2 = beta2 if beta2_tensor is None else beta2_tensor[0]
    epsilon = epsilon if epsilon_tensor is None else epsilon_tensor[0]

    moment1, moment2 = _moments(grad, moment1, moment2, beta1, beta2)
    param = _raw_step(param, moment1, moment2, lr[0], beta1_pow[0], beta2_pow[0], epsilon)
    if use_global_beta_pow:
        return param, moment1, moment2, beta1_pow[:0], beta2_pow[:0]
    return param, moment1, moment2, beta1_pow * beta1, beta2_pow * beta2


def clip_by_global_norm(*grads: Array, max_norm: float) -> tuple[Array, ...]:
    """The norm of all the gradients together, as a scalar, then each times max_norm / max(max_norm, norm)."""
    norm = np.sqrt(np.sum(np.square(np.concatenate([np.ravel(grad) for grad in grads]))))
    factor = max_norm / np.maximum(norm, max_norm)
    return norm, *(grad * factor for grad in grads)


def _raw_step(
    param: Array,
    moment1: Array,
    moment2: Array,
    lr: float,
    beta1_pow: float,
    beta2_pow: float,
    epsilon: float,
) -> Array:
    step_size = lr * np.sqrt(1 - beta2_pow) / (1 - beta1_pow)
    return param - step_size * moment1 / (np.sqrt(moment2) + epsilon)


def _moments(grad: Array, moment1: Array, moment2: Array, beta1: float, beta2: float) -> tuple[Array, Array]:
    return beta1 * moment1 + (1 - beta1) * grad, beta2 * moment2 + (1 - beta2) * np.square(grad)
