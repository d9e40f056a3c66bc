"""The dispatcher's capture layer: it appends each call to the open program, in place of running it."""

from collections.abc import Callable, Sequence
from itertools import zip_longest
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from ..definition import Call, Run, Tensors
from ..devices import Device
from ..dtypes import Array, Shape
from ..recording import is_recording
from ..tensor import Tensor
from .context import CaptureError, capturing
from .dynamic_axes import varying_axes
from .program import Node, Program
from .values import TRIALS, Value, evaluated, sized_by
from .variable import Variable


def traced(tensor: Tensor) -> Tensor:
    """What the open program, if there is one, knows this tensor as."""
    program = capturing.get()
    return program._traced(tensor) if program else tensor


def examples(call: Call) -> list[Call]:
    """The call on zeros: once, or once for each trial if it has a dynamic size."""
    return [_example(call, trial) for trial in range(len(TRIALS) if is_dynamic(call) else 1)]


def is_dynamic(call: Call) -> bool:
    return any(sized_by(call.attrs)) or any(map(_has_dynamic_size, call.operands))


def _has_dynamic_size(operand: Any) -> bool:
    if isinstance(operand, Variable):
        return None in operand._value.shape
    return isinstance(operand, Tensor) and any(sized_by(operand.shape))


def _example(call: Call, trial: int) -> Call:
    program = capturing.get()
    zeros = _hollow_example if program and call.op.name in program._form_rules else _full_example
    operands = tuple(zeros(each, trial) if isinstance(each, Tensor) else each for each in call.operands)
    return Call(call.op, operands, evaluated(call.attrs, lambda value: value.trials[trial]))


def _full_example(tensor: Tensor, trial: int) -> Tensor:
    return tensor._example(trial)


def _hollow_example(tensor: Tensor, trial: int) -> Tensor:
    shape = tensor._value.trials[trial] if isinstance(tensor, Variable) else tensor.shape
    return Tensor(hollow(shape, tensor.dtype), stop_gradient=tensor.stop_gradient)


def hollow(shape: Shape, dtype: DTypeLike) -> Array:
    """Zeros that share one element on the host, and so cost nothing at any size."""
    return np.broadcast_to(np.zeros((), dtype), shape)


def _inferred(call: Call, rule: Callable[..., Sequence[Array]]) -> Tensors:
    """What running the call would give, in shape and dtype."""
    arrays = [None if operand is None else operand._array for operand in call.operands]
    outputs: list[Tensor | None] = []
    for result, written in zip_longest(rule(*arrays, **call.attrs), call.op.writes):
        same = (each for each, array in zip(call.operands, arrays, strict=True) if array is result)
        outputs.append(next(same, Tensor(result)) if written is None else call.operands[written])
    return tuple(outputs)


def capture(call: Call, run: Run) -> Tensors:
    program = capturing.get()
    if program is None:
        return run(call)
    operands = [None if each is None else program._traced(each) for each in call.operands]
    trials = examples(call)
    rule = program._form_rules.get(call.op.name)
    results = [_inferred(trial, rule) if rule else run(trial) for trial in trials]
    devices = [operand._device for operand in operands if operand is not None]
    # An output may be absent, or be one of the operands.
    given = dict(zip(map(id, (None, *trials[0].operands)), (None, *operands), strict=True))
    name = program._unused_name(call.op.name)
    outputs = tuple(
        given[id(found[0])]
        if id(found[0]) in given
        else _new(program, call, f"{name}.{at}" if at else name, found, devices[0] if rule else None)
        for at, found in enumerate(zip(*results, strict=True))
    )
    flows = tuple(is_recording() and each is not None and not each.stop_gradient for each in call.operands)
    if (
        call.op.backward
        and any(flows)
        and (first := outputs[0]) is not None
        and first._value in program._held
    ):
        raise CaptureError(
            f"{call.op.name} would give a history to {first.name}, which the program only holds: "
            "use the op that does not work in place"
        )
    program._append(Node(call.op, _values(operands), dict(call.attrs), _values(outputs), flows))
    return outputs


def _values(variables: Sequence[Variable | None]) -> tuple[Value | None, ...]:
    return tuple(None if variable is None else variable._value for variable in variables)


def _new(program: Program, call: Call, name: str, found: Sequence[Any], device: Device | None) -> Variable:
    first, last = found[0], found[-1]
    varying = set(varying_axes(call, first.shape))
    shape = tuple(
        size if size == other and axis not in varying else None
        for axis, (size, other) in enumerate(zip(first.shape, last.shape, strict=True))
    )
    name = program._unused_name(name) if name in program._variables else name
    return program._add(Value(name, first.dtype, device or first._device, shape, (first.shape, last.shape)))
