"""SGD, momentum and Adam in one pass over memory, with clipping, decay and master weights."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from ..definition import Arrays
from ..dtypes import Array
from ..ops import updates
from ..ops._batch import Batch
from ..ops.optimizers import compute_adam, compute_adam_raw
from .compiler import DoubleInput, Input, IntegerTable, SecondInput, ThirdInput, WideTable, helper, kernel
from .intrinsics import accumulator, differ_in_type, narrow, pointer, widen
from .lists import launch_over, share, typed_as

_PARAM, _GRAD, _FIRST_STATE, _SECOND_STATE = range(2, 6)
# Without master weights the last row is another operand, which a kernel then never reads as one.
_MASTER = -1


def _update(compiled: Callable[..., Callable[..., None]], batch: Batch, scalars: Array, *own: int) -> None:
    if batch.skip is not None and batch.skip[0]:
        return
    kept = [*batch.state, batch.masters] if batch.masters else batch.state
    dtypes = [column[0].dtype for column in (batch.params, batch.grads, kept[0] if kept else batch.params)]
    clip_factor = 1.0 if batch.clip_factor is None else float(batch.clip_factor[0])
    adjustments = (clip_factor, batch.l1, batch.l2)
    # Vectorised, a branch that is not taken still costs its arithmetic. So the plain step is its own kernel.
    if adjustments == (1, 0, 0):
        chosen, packed = compiled(*dtypes, absent=("adjustments",)), None
    else:
        chosen, packed = compiled(*dtypes), np.array(adjustments)
    columns = [batch.params, batch.grads, *kept]
    launch_over(chosen, columns, (1,), scalars, packed, *map(typed_as, dtypes), *own)


@helper
def _load_weight(param: Array, master: Array, i: int) -> Any:
    weight = widen(param[i])
    if differ_in_type(param, master):
        exact = widen(master[i])
        return exact if widen(narrow(exact, param)) == weight else weight
    return weight


@helper
def _store_weight(param: Array, master: Array, i: int, weight: Any) -> None:
    param[i] = narrow(weight, param)
    if differ_in_type(param, master):
        master[i] = narrow(weight, master)


@helper
def _unpacked(adjustments: Array | None) -> tuple[float, float, float]:
    if adjustments is None:
        return 1.0, 0.0, 0.0
    return adjustments[0], adjustments[1], adjustments[2]


@helper
def _load_gradient(grad: Array, i: int, weight: Any, adjusted: tuple[float, float, float]) -> Any:
    clip_factor, l1, l2 = adjusted
    g = widen(grad[i])
    if clip_factor != 1:
        g = accumulator(g * clip_factor, grad)
    if l1:
        g += accumulator(l1, grad) * np.sign(weight)
    return g + accumulator(l2, grad) * weight if l2 else g


@kernel
def _sgd(
    start: int,
    stop: int,
    table: IntegerTable,
    scalars: WideTable,
    adjustments: DoubleInput,
    stored: Input,
    gradient: SecondInput,
    kept: ThirdInput,
) -> None:
    adjusted = _unpacked(adjustments)
    for k in range(len(scalars)):
        first, count = share(table, k, start, stop)
        param, master = pointer(table[_PARAM, k], first, stored), pointer(table[_MASTER, k], first, kept)
        grad = pointer(table[_GRAD, k], first, gradient)
        lr = scalars[k, 0]
        for i in range(count):
            weight = _load_weight(param, master, i)
            g = _load_gradient(grad, i, weight, adjusted)
            _store_weight(param, master, i, weight - lr * g)


@kernel
def _momentum(
    start: int,
    stop: int,
    table: IntegerTable,
    scalars: WideTable,
    adjustments: DoubleInput,
    stored: Input,
    gradient: SecondInput,
    kept: ThirdInput,
    nesterov: int,
) -> None:
    adjusted = _unpacked(adjustments)
    for k in range(len(scalars)):
        first, count = share(table, k, start, stop)
        param, master = pointer(table[_PARAM, k], first, stored), pointer(table[_MASTER, k], first, kept)
        grad, velocity = (
            pointer(table[_GRAD, k], first, gradient),
            pointer(table[_FIRST_STATE, k], first, kept),
        )
        lr, momentum = scalars[k, 0], scalars[k, 1]
        for i in range(count):
            weight = _load_weight(param, master, i)
            g = _load_gradient(grad, i, weight, adjusted)
            v = momentum * widen(velocity[i]) + g
            _store_weight(param, master, i, weight - lr * (g + momentum * v if nesterov else v))
            velocity[i] = narrow(v, velocity)


@kernel
def _adam(
    start: int,
    stop: int,
    table: IntegerTable,
    scalars: WideTable,
    adjustments: DoubleInput,
    stored: Input,
    gradient: SecondInput,
    kept: ThirdInput,
) -> None:
    adjusted = _unpacked(adjustments)
    for k in range(len(scalars)):
        first, count = share(table, k, start, stop)
        param, master = pointer(table[_PARAM, k], first, stored), pointer(table[_MASTER, k], first, kept)
        grad = pointer(table[_GRAD, k], first, gradient)
        moment1 = pointer(table[_FIRST_STATE, k], first, kept)
        moment2 = pointer(table[_SECOND_STATE, k], first, kept)
        beta1, beta1_complement, beta2, beta2_complement, step_size, epsilon, shrink = scalars[k]
        for i in range(count):
            weight = _load_weight(param, master, i)
            g = _load_gradient(grad, i, weight, adjusted)
            m = beta1 * widen(moment1[i]) + beta1_complement * g
            v = beta2 * widen(moment2[i]) + beta2_complement * g * g
            _store_weight(param, master, i, shrink * weight - step_size * m / (np.sqrt(v) + epsilon))
            moment1[i] = narrow(m, moment1)
            moment2[i] = narrow(v, moment2)


def _one_adam_step(scalars: Array, param: Array, grad: Array, moment1: Array, moment2: Array) -> Arrays:
    _update(_adam, Batch([param], [grad], [[moment1], [moment2]]), scalars[None])
    return param, moment1, moment2


def momentum_update(*operands: Any, nesterov: bool, **attrs: Any) -> Arrays:
    def update(batch: Batch, scalars: Array) -> None:
        _update(_momentum, batch, scalars, int(nesterov))

    return updates.momentum_update(np, *operands, nesterov=nesterov, update=update, **attrs)


sgd_update = partial(updates.sgd_update, np, update=partial(_update, _sgd))
adam_update = partial(updates.adam_update, np, update=partial(_update, _adam))
adam = adamw = partial(compute_adam, np, rule=_one_adam_step)
adam_raw = partial(compute_adam_raw, np, rule=_one_adam_step)
