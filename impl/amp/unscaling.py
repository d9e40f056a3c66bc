"""Dividing an optimizer's gradients by the loss scale, each exactly once."""

from .. import ops
from ..devices import check_same_place
from ..dtypes import ACCUMULATOR, DType
from ..ops._checks import check_float
from ..optimizer import Optimizer
from ..sparse import SparseRows
from ..tensor import Tensor


def unscale(optimizer: Optimizer, scale: Tensor, done: set[Tensor]) -> Tensor:
    """Whether any gradient is not finite, as a bool of shape (1,).

    Optimizers may share parameters, so the gradients in `done` are only checked. The others join it.
    """
    calls: dict[tuple[bool, DType], list[Tensor]] = {}
    for values in _gradient_values(optimizer):
        calls.setdefault((values in done, ACCUMULATOR[values.dtype]), []).append(values)
    xp = scale._device.xp
    found_inf = xp.zeros(1, bool)
    for (is_done, wide), grads in calls.items():
        divisor = xp.ones(1, wide) if is_done else scale._array.astype(wide, copy=False)
        found_inf |= ops.check_finite_and_unscale(Tensor(divisor), *grads)[0]._array
        done.update(grads)
    return Tensor(found_inf)


def _gradient_values(optimizer: Optimizer) -> list[Tensor]:
    """Each tensor once, also if it is the gradient of two parameters."""
    found = []
    for position, parameter in enumerate(optimizer.parameters):
        if (grad := parameter.grad) is not None:
            found.append(grad.values if isinstance(grad, SparseRows) else grad)
            name = f"the gradient of parameter {position}"
            check_float(name, found[-1])
            check_same_place(name, found[-1].place, "its parameter", parameter.place)
    return list(dict.fromkeys(found))
