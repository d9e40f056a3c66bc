"""Adam and AdamW. The rate, the powers and the skip flag are read on the device, so the host never waits."""

from dataclasses import replace
from typing import Any

import numpy as np

from ..definition import Arrays
from ..dtypes import ACCUMULATOR, FLOAT64, Array
from ..ops._batch import Batch
from ..ops._rules import adam_scalars
from .lists import BLOCKS_PER_MULTIPROCESSOR, THREADS, launch_over, made_dense
from .runtime import Runtime

_COEFFICIENTS = 7  # the fields of AdamCoefficients
_GRAD = 1


def adam(runtime: Runtime, param: Array, grad: Array, moment1: Array, moment2: Array, **hyper: Any) -> Arrays:
    _step(runtime, Batch([param], [grad], [[moment1], [moment2]]), _coefficients(runtime, "hat", **hyper))
    return param, moment1, moment2


adamw = adam


def adam_raw(
    runtime: Runtime,
    param: Array,
    grad: Array,
    moment1: Array,
    moment2: Array,
    *scalars: Any,
    beta1: float,
    beta2: float,
    epsilon: float,
    use_global_beta_pow: bool,
) -> Arrays:
    lr, *powers, _, _, _, skip = scalars
    coefficients = runtime.xp.empty((1, _COEFFICIENTS), FLOAT64)
    numbers = *map(np.float64, (beta1, beta2, epsilon)), np.bool_(not use_global_beta_pow)
    runtime.launch("adam_scalars", "adam_raw_coefficients", lr.dtype, 1, 1, coefficients, *scalars, *numbers)
    _step(runtime, Batch([param], [grad], [[moment1], [moment2]], skip=skip), coefficients)
    # The one case that waits for the flag, because the shapes of the results depend on it.
    if use_global_beta_pow and (skip is None or not skip.item()):
        powers = [runtime.xp.empty(0, lr.dtype) for _ in powers]
    return param, moment1, moment2, *powers


def sparse_adam(
    runtime: Runtime,
    param: Array,
    rows: Array,
    grad: Array,
    moment1: Array,
    moment2: Array,
    *,
    lazy: bool,
    **hyper: Any,
) -> Arrays:
    xp, wide = runtime.xp, ACCUMULATOR[param.dtype]
    totals = xp.empty(grad.shape, wide) if lazy else xp.zeros(param.shape, wide)
    targets = xp.empty(rows.shape, np.int64) if lazy else None
    if grad.size:
        rows = xp.ascontiguousarray(rows, np.int64)
        blocks = min(-(-grad.size // THREADS), runtime.multiprocessors * BLOCKS_PER_MULTIPROCESSOR)
        sources = xp.ascontiguousarray(grad), rows, xp.argsort(rows)
        arguments = *sources, np.int64(len(rows)), np.int64(grad.size // len(rows)), totals, targets
        runtime.launch("sum_rows", "sum_duplicate_rows", grad.dtype, blocks, THREADS, *arguments)
    batch = Batch([param], [totals], [[moment1], [moment2]])
    _step(runtime, batch, _coefficients(runtime, "raw", **hyper), targets)
    return param, moment1, moment2


def adam_update(
    runtime: Runtime,
    lr: Array,
    skip: Array | None,
    clip_factor: Array | None,
    rows: Array | None,
    powers: Array,
    beta1: Array,
    beta2: Array,
    epsilon: Array,
    *tensors: Array,
    power_rows: tuple[int, ...],
    lr_ratio: float,
    epsilon_form: str,
    decoupled_decay: float,
    count: int,
    l1: float,
    l2: float,
) -> Arrays:
    coefficients = runtime.xp.empty((count, _COEFFICIENTS), FLOAT64)
    arguments = (
        *(coefficients, np.int32(count), powers, _uploaded(runtime, power_rows)),
        *_in_float64(lr, beta1, beta2, epsilon),
        *(np.float64(lr_ratio), np.bool_(epsilon_form == "hat"), np.float64(decoupled_decay)),
    )
    runtime.launch(
        "adam_scalars", "adam_coefficients", powers.dtype, -(-count // THREADS), THREADS, *arguments
    )
    params, grads, *kept = (tensors[start : start + count] for start in range(0, len(tensors), count))
    batch = Batch(params, grads, kept[:2], kept[2] if kept[2:] else (), skip, clip_factor, l1, l2)
    _step(
        runtime, batch, coefficients, None if rows is None else runtime.xp.ascontiguousarray(rows, np.int64)
    )
    return tuple(batch.written)


def advance_powers(
    runtime: Runtime,
    powers: Array,
    beta1: Array,
    beta2: Array,
    skip: Array | None,
    *,
    power_rows: tuple[int, ...],
) -> Arrays:
    count = len(power_rows)
    arguments = powers, _uploaded(runtime, power_rows), np.int32(count), *_in_float64(beta1, beta2), skip
    runtime.launch("adam_scalars", "advance_powers", powers.dtype, -(-count // THREADS), THREADS, *arguments)
    return (powers,)


def _coefficients(
    runtime: Runtime,
    epsilon_form: str,
    *,
    step: int,
    lr: float,
    beta1: float,
    beta2: float,
    epsilon: float,
    weight_decay: float = 0.0,
) -> Any:
    """Those of a step whose every setting is a number on the host."""
    betas = float(beta1), float(beta2)
    powers = [beta**step for beta in betas]
    scalars = adam_scalars(np, float(lr), betas, powers, float(epsilon), epsilon_form, float(weight_decay))
    return runtime.xp.asarray(np.array([scalars], FLOAT64))


def _uploaded(runtime: Runtime, indices: tuple[int, ...]) -> Any:
    return runtime.xp.asarray(np.array(indices, np.int64))


def _in_float64(*scalars: Array) -> list[Array]:
    return [scalar.astype(FLOAT64, copy=False) for scalar in scalars]


def _step(runtime: Runtime, batch: Batch, coefficients: Array, rows: Any = None) -> None:
    """With `rows`, the batch is one parameter, whose gradient holds those rows. A row of -1 is left out."""
    if rows is None:
        columns = [batch.params, batch.grads, *batch.state, *([batch.masters] if batch.masters else [])]
        with made_dense(columns, read_only=(_GRAD,)) as tensors:
            _launch(runtime, batch, tensors, coefficients, None)
    elif batch.grads[0].size:
        (param, *kept), grad = batch.written, runtime.xp.ascontiguousarray(batch.grads[0])
        if all(array.flags.c_contiguous for array in batch.written):
            _launch(runtime, batch, [[param, grad, *kept]], coefficients, rows)
        else:
            _step_copied_rows(runtime, batch, coefficients, rows)


def _step_copied_rows(runtime: Runtime, batch: Batch, coefficients: Array, rows: Array) -> None:
    """A copy of only the listed rows keeps a lazy step's cost independent of the parameter's height."""
    listed = rows >= 0
    rows = rows[listed]
    part = replace(batch.gathered(rows), grads=[batch.grads[0][listed]])
    _step(runtime, part, coefficients)
    for whole, stepped in zip(batch.written, part.written, strict=True):
        whole[rows] = stepped


def _launch(runtime: Runtime, batch: Batch, tensors: list[list[Any]], coefficients: Array, rows: Any) -> None:
    param, grad, moment = tensors[0][:3]
    kernel = (
        "adam" + "_wide_grad" * (grad.dtype != param.dtype) + "_wide_state" * (moment.dtype != param.dtype)
    )
    sizes = [operands[_GRAD].size for operands in tensors]
    decays = map(ACCUMULATOR[param.dtype].type, (batch.l1, batch.l2))
    row_size = np.int64(0 if rows is None else grad.size // len(rows))
    if not batch.masters:
        tensors = [[*operands, None] for operands in tensors]
    controls = coefficients, batch.skip, batch.clip_factor, *decays, rows, row_size
    launch_over(runtime, "adam", kernel, tensors, sizes, *controls)
