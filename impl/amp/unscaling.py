"""Dividing an optimizer's gradients by the loss scale, each exactly once."""

import numpy as np

from .. import ops
from ..dtypes import ACCUMULATOR, DType
from ..ops._checks import check_float
from ..optimizer import Optimizer
from ..sparse import SparseRows
from ..tensor import Tensor


def unscale(optimizer: Optimizer, scale: float, done: set[Tensor]) -> Tensor:
    """Whether any gradient is not finite, as a bool of shape (1,).

    Optimizers may share parameters, so the gradients in `done` are only checked. The others join it.
    """
    calls: dict[tuple[float, DType], list[Tensor]] = {}
    for values in _gradient_values(optimizer):
        calls.setdefault((1.0 if values in done else scale, ACCUMULATOR[values.dtype]), []).append(values)
    found_inf = np.zeros(1, bool)
    for (divisor, wide), grads in calls.items():
        found_inf |= ops.check_finite_and_unscale(Tensor(np.full(1, divisor, wide)), *grads)[0].numpy()
        done.update(grads)
    return Tensor(found_inf)


def _gradient_values(optimizer: Optimizer) -> list[Tensor]:
    """Each tensor once, also if it is the gradient of two parameters."""
    found = []
    for position, parameter in enumerate(optimizer.parameters):
        if (grad := parameter.grad) is not None:
            found.append(grad.values if isinstance(grad, SparseRows) else grad)
            check_float(f"the gradient of parameter {position}", found[-1])
    return list(dict.fromkeys(found))
