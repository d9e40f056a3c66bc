"""The dispatcher's capture layer: it appends each call to the open program, in place of running it."""

from collections.abc import Sequence
from typing import Any

from ..definition import Call, Run, Tensors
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
    operands = tuple(each._example(trial) if isinstance(each, Tensor) else each for each in call.operands)
    return Call(call.op, operands, evaluated(call.attrs, lambda value: value.trials[trial]))


def capture(call: Call, run: Run) -> Tensors:
    program = capturing.get()
    if program is None:
        return run(call)
    operands = [None if each is None else program._traced(each) for each in call.operands]
    trials = examples(call)
    results = [run(trial) for trial in trials]
    # An output may be absent, or be one of the operands.
    given = dict(zip(map(id, (None, *trials[0].operands)), (None, *operands), strict=True))
    name = program._unused_name(call.op.name)
    outputs = tuple(
        given[id(found[0])]
        if id(found[0]) in given
        else _new(program, call, f"{name}.{at}" if at else name, found)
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


def _new(program: Program, call: Call, name: str, found: Sequence[Any]) -> Variable:
    first, last = found[0], found[-1]
    varying = set(varying_axes(call, first.shape))
    shape = tuple(
        size if size == other and axis not in varying else None
        for axis, (size, other) in enumerate(zip(first.shape, last.shape, strict=True))
    )
    name = program._unused_name(name) if name in program._variables else name
    return program._add(Value(name, first.dtype, first._device, shape, (first.shape, last.shape)))
