"""The one path that every op takes, forward and backward: through the layers, then to a kernel.

A layer is a function `(call, run)`. It may inspect, rewrite or record the call, and `run` does the rest.
A layer's settings live in context variables beside it.
"""

from collections.abc import Callable
from functools import partial
from itertools import chain, repeat
from typing import Any

import numpy as np

from . import cpu, cuda
from .aliasing import check_writable
from .batching.layer import batch
from .casting import cast_operands
from .definition import Arrays, Call, Namespace, Op, Run, Tensors
from .devices import CPU, CUDA, EMULATED, Device
from .dtypes import ACCUMULATOR, Array, DType, widen
from .rewriting import rewrite
from .tape import record
from .tensor import Tensor
from .tracing.context import capturing
from .tracing.layer import capture, examples
from .tracing.values import TRIALS

_NO_FLOATS = np.empty(0)


def dispatch(op: Op, /, *operands: Tensor | None, **attrs: Any) -> tuple[Any, ...]:
    """The outputs of `op`: tensors, and None for a gradient that was not wanted."""
    return _run(Call(op, operands, attrs))


def dispatch_one(op: Op, *operands: Tensor | None, **attrs: Any) -> Tensor:
    """The first output of `op`."""
    output: Tensor = dispatch(op, *operands, **attrs)[0]
    return output


def _validate(call: Call, run: Run) -> Tensors:
    try:
        _check_one_place(call.operands)
        if capturing.get():
            _check_examples(call)
        else:
            if call.op.check:
                call.op.check(*call.operands, **call.attrs)
            if call.op.writes:
                check_writable(call)
    except (TypeError, ValueError, IndexError) as error:
        error.args = (f"{call.op.name}: {error}",)
        raise
    return run(call)


def _check_examples(call: Call) -> None:
    """All that can be checked before a program runs."""
    if not call.op.check:
        return
    trials = examples(call)
    try:
        for example in trials:
            call.op.check(*example.operands, **example.attrs)
    except (ValueError, IndexError) as error:
        if len(trials) > 1:
            error.add_note(f"Capture tries each op with every dynamic size at each of {TRIALS}.")
        raise


def _check_one_place(operands: Tensors) -> None:
    devices = [operand._storage.device for operand in operands if isinstance(operand, Tensor)]
    if devices and devices.count(devices[0]) < len(devices):
        first, second, *_ = (device.name for device in dict.fromkeys(devices))
        raise ValueError(f"the tensors are on different places, {first} and {second}; move one with .to()")


def _fused_kernel(device: Device, op: str) -> Callable[..., Arrays | None] | None:
    if device is CPU:
        return cpu.fused_kernel(op)
    return cuda.fused_kernel(device, op) if device in (CUDA, EMULATED) else device.kernels.get(op)


def _execute(call: Call) -> Tensors:
    arrays = tuple([None if operand is None else operand._storage.array for operand in call.operands])
    device = next(operand._storage.device for operand in call.operands if operand is not None)
    # Only a native op can do without a float operand.
    first = next((array for array in arrays if array is not None and array.dtype in ACCUMULATOR), _NO_FLOATS)
    if first.dtype not in call.op.dtypes:
        raise NotImplementedError(f"{call.op.name} has no {first.dtype} kernel")
    fused = _fused_kernel(device, call.op.name) if first.size else None
    # NaN and infinity are results like any other.
    with np.errstate(all="ignore"):
        results = (fused and fused(*arrays, **call.attrs)) or _compute(device.xp, call, arrays, first.dtype)
    return _outputs(call, results)


def _compute(xp: Namespace, call: Call, arrays: Arrays, storage: DType) -> Arrays:
    if call.op.native:
        return call.op.compute(xp, *arrays, **call.attrs)
    results = call.op.compute(
        xp, *(None if array is None else widen(array) for array in arrays), **call.attrs
    )
    return tuple(
        result if result is None or position in call.op.unrounded else xp.asarray(result, dtype=storage)
        for position, result in enumerate(results)
    )


def _outputs(call: Call, results: Arrays) -> Tensors:
    """One loop without calls, since an optimizer's step writes thousands of tensors."""
    outputs: list[Tensor | None] = []
    operands = call.operands
    for result, written in zip(results, chain(call.op.writes, repeat(None)), strict=False):
        if result is None or written is None or (target := operands[written]) is None:
            outputs.append(None if result is None else _tensor_of(result, operands))
            continue
        storage = target._storage
        if result is not storage.array:
            storage.array[...] = result
        storage.version += 1
        outputs.append(target)
    return tuple(outputs)


def _tensor_of(result: Array, operands: Tensors) -> Tensor:
    for operand in operands:
        if operand is not None and operand._storage.array is result:
            return operand
    return Tensor(result)


_LAYERS = (cast_operands, batch, _validate, record, rewrite, capture)  # outermost first

_run: Run = _execute
for _layer in reversed(_LAYERS):
    _run = partial(_layer, run=_run)
