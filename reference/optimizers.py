import numpy as np

from ._types import Array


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
    step_size = lr[0] * np.sqrt(1 - beta2_pow[0]) / (1 - beta1_pow[0])
    param = param - step_size * moment1 / (np.sqrt(moment2) + epsilon)
    if use_global_beta_pow:
        return param, moment1, moment2, beta1_pow[:0], beta2_pow[:0]
    return param, moment1, moment2, beta1_pow * beta1, beta2_pow * beta2


def _moments(grad: Array, moment1: Array, moment2: Array, beta1: float, beta2: float) -> tuple[Array, Array]:
    return beta1 * moment1 + (1 - beta1) * grad, beta2 * moment2 + (1 - beta2) * np.square(grad)
