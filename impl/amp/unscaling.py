"""Dividing an optimizer's gradients by the loss scale, each exactly once."""

from dataclasses import replace
from functools import reduce
from itertools import groupby
from operator import attrgetter

import numpy as np

from .. import ops
from ..devices import check_same_place
from ..dtypes import ACCUMULATOR, FLOAT16, FLOAT32, DType
from ..ops import cast
from ..ops._checks import check_float
from ..ops.plumbing import logical_or, ones_like, zeros
from ..optimizer import Optimizer
from ..sparse import SparseRows
from ..tensor import Tensor
from ..tracing.context import capturing
from ..tracing.variable import Variable


def unscale(optimizer: Optimizer, scale: Tensor, done: set[Tensor]) -> Tensor:
    """Whether any gradient is not finite, as a bool of shape (1,).

    Optimizers may share parameters, so the gradients in `done` are only checked. The others join it.
    """
    values = _gradient_values(optimizer)
    if optimizer.multi_precision and any(each.dtype == FLOAT16 for each in values):
        _widen_for_masters(optimizer, done)
        values = _gradient_values(optimizer)
    calls: dict[tuple[bool, DType], list[Tensor]] = {}
    for dtype, alike in groupby(values, attrgetter("dtype")):
        for is_done, neighbours in groupby(alike, done.__contains__):
            calls.setdefault((is_done, ACCUMULATOR[dtype]), []).extend(neighbours)
    flags = []
    for (is_done, wide), grads in calls.items():
        divisor = scale if scale.dtype == wide else scale.astype(wide.name)
        flags.append(ops.check_finite_and_unscale(ones_like(divisor) if is_done else divisor, *grads)[0])
        done.update(grads)
    return reduce(logical_or, flags) if flags else zeros(scale, (1,), np.dtype(bool))


def _widen_for_masters(optimizer: Optimizer, done: set[Tensor]) -> None:
    """In float16 the quotient would lose the small entries that the scale is there to keep."""
    program = capturing.get()
    wide: dict[Tensor, Tensor] = {}
    for parameter in optimizer.parameters:
        grad = parameter.grad
        values = grad.values if isinstance(grad, SparseRows) else grad
        if values is None or values in done or parameter.dtype != FLOAT16:
            continue
        if values not in wide and values.dtype == FLOAT16:
            wide[values] = _in_float32(values)
        if (new := wide.get(values, values)) is not values:
            parameter.grad = replace(grad, values=new) if isinstance(grad, SparseRows) else new
            if program:
                program._name_gradient(parameter)


def _in_float32(values: Tensor) -> Tensor:
    """The same object wherever it can be, so that a gradient taken earlier is the one that steps."""
    if (program := capturing.get()) is None:
        values._recast(FLOAT32)
        return values
    wide = program._traced(cast(values.detach(), dtype="float32"))
    return program._redirect(values, wide) if isinstance(values, Variable) else wide


def _gradient_values(optimizer: Optimizer) -> list[Tensor]:
    """Each tensor once, also if it is the gradient of two parameters."""
    if program := capturing.get():
        program._take_gradients(optimizer.parameters)
    found = []
    for position, parameter in enumerate(optimizer.parameters):
        if (grad := parameter.grad) is not None:
            found.append(grad.values if isinstance(grad, SparseRows) else grad)
            if type(grad) is Tensor:
                given, own = grad._storage, parameter._storage
                if given.device is own.device and given.array.dtype is own.array.dtype:
                    continue
            name = f"the gradient of parameter {position}"
            check_float(name, found[-1])
            check_same_place(name, found[-1].place, "its parameter", parameter.place)
    return list(dict.fromkeys(found))
