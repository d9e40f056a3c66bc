"""The references under the names and keys that Paddle's op tests use.

Tests call these directly on arrays of the kernel's dtype, so they widen to float64 first: an expectation
computed in float16 is less accurate than the kernel it judges.
"""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from ._types import Array
from .normalization import group_norm
from .optimizers import adam_raw

__all__ = ["adam_step", "adam_step_sparse", "adamw_step", "group_norm_naive"]

_ADAM_SLOTS = ("Param", "Grad", "Moment1", "Moment2", "LearningRate", "Beta1Pow", "Beta2Pow")


def adam_step(inputs: Mapping[str, Any], attributes: Mapping[str, Any]) -> tuple[Array, Array, Array]:
    """The parameter and both moments after one raw-form step.

    Each β is its attribute if present, else element 0 of its tensor, else the default. ε is the attribute.
    """
    param, grad, moment1, moment2, *scalars = (_wide(inputs[slot]) for slot in _ADAM_SLOTS)
    lr, beta1_pow, beta2_pow = (np.ravel(scalar) for scalar in scalars)
    hyper = {name: attributes[name] for name in ("beta1", "beta2", "epsilon") if name in attributes}
    for name, slot in (("beta1", "Beta1Tensor"), ("beta2", "Beta2Tensor")):
        if name not in hyper and slot in inputs:
            hyper[name] = np.ravel(_wide(inputs[slot]))[0]
    skip = np.ravel(inputs.get("SkipUpdate", False))
    return adam_raw(param, grad, moment1, moment2, lr, beta1_pow, beta2_pow, skip_update=skip, **hyper)[:3]


def adamw_step(inputs: Mapping[str, Any], attributes: Mapping[str, Any]) -> tuple[Array, Array, Array]:
    """`adam_step`, after the parameter decays by 1 − lr·coeff if `with_decay` is set."""
    coeff = attributes["coeff"]
    if attributes.get("with_decay", False) and not np.any(inputs.get("SkipUpdate", False)):
        lr = np.ravel(_wide(inputs["LearningRate"]))[0]
        inputs = {**inputs, "Param": _wide(inputs["Param"]) * (1 - lr * coeff)}
    return adam_step(inputs, attributes)


def adam_step_sparse(
    inputs: Mapping[str, Any],
    attributes: Mapping[str, Any],
    height: int,
    rows: Sequence[int] | Array,
    row_numel: int,
    np_grad: Array,
    lazy_mode: bool,
) -> tuple[Array, Array, Array]:
    """`adam_step` for a gradient whose row k belongs to parameter row `rows[k]`; duplicates are summed.

    The other rows step with a zero gradient or, if `lazy_mode`, keep their parameter and moments.
    """
    indices = np.asarray(rows, dtype=np.int64)
    if np.any((indices < 0) | (indices >= height)):
        raise ValueError(f"rows must lie in [0, {height}), not {indices.tolist()}")
    grad = np.zeros((height, row_numel))
    np.add.at(grad, indices, _wide(np_grad))
    stepped = adam_step({**inputs, "Grad": grad}, attributes)
    if not lazy_mode:
        return stepped
    listed = np.isin(np.arange(height), indices)[:, None]
    param, moment1, moment2 = (
        np.where(listed, new, _wide(inputs[slot]))
        for new, slot in zip(stepped, ("Param", "Moment1", "Moment2"), strict=True)
    )
    return param, moment1, moment2


def group_norm_naive(
    x: Array, scale: Array | None, bias: Array | None, epsilon: float, groups: int, data_layout: str
) -> tuple[Array, Array, Array]:
    """`group_norm` with every argument by position. A scale or bias of length 1 broadcasts."""
    scale, bias = (None if operand is None else _wide(operand) for operand in (scale, bias))
    return group_norm(_wide(x), scale, bias, epsilon=epsilon, groups=groups, data_layout=data_layout)


def _wide(operand: Any) -> Array:
    # Arithmetic, where np.asarray would refuse the harness's tracked arrays.
    widened: Array = np.multiply(operand, np.float64(1))
    return widened
