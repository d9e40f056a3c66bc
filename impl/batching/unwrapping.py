"""Takes the innermost vmap off a call: checks it as one slice, applies a rule or loops, maps the outputs."""

from dataclasses import replace

from ..aliasing import _name, check_writable
from ..casting import uncast
from ..definition import Call, Tensors
from ..tensor import Tensor
from ..tracing.context import capturing
from ..tracing.layer import examples
from .looping import loop
from .mapped import Level, Mapped
from .rules import RULES
from .steps import advancing_once
from .wholes import Whole, WholeCall


def on_wholes(call: Call) -> Tensors:
    level = _innermost_level(call.operands)
    operands = tuple(None if each is None else Whole.of(each, level) for each in call.operands)
    whole_call, rule = WholeCall(call.op, operands, call.attrs, level.length), RULES.get(call.op.name)
    try:
        # A loop checks each slice as it runs it, values included.
        if rule and call.op.check:
            for one in examples(call) if capturing.get() else [call]:
                call.op.check(*one.operands, **one.attrs)
        if call.op.writes:
            _check_writes(call, whole_call)
    except (TypeError, ValueError, IndexError) as error:
        error.args = (f"{call.op.name}: {error}",)
        raise
    with uncast():
        wholes = (rule or loop)(whole_call)
    outputs = [_mapped(whole, level) for whole in wholes]
    for position, written in enumerate(call.op.writes):
        if written is not None:
            outputs[position] = call.operands[written]
    return tuple(outputs)


def _innermost_level(operands: Tensors) -> Level:
    levels = {each._level for each in operands if isinstance(each, Mapped)}
    for level in levels:
        level.check_open()
    return max(levels, key=lambda level: level.time)


def _mapped(whole: Whole | None, level: Level) -> Tensor | None:
    if whole is None:
        return None
    return whole.tensor if whole.axis is None else Mapped(whole.tensor, whole.axis, level)


def _check_writes(call: Call, whole_call: WholeCall) -> None:
    for position in call.op.written:
        if not whole_call.is_mapped(position) and position not in advancing_once(whole_call):
            raise ValueError(
                f"{_name(call, position)} is shared by the slices of a vmap, but would be updated in place "
                "from mapped values: map it too"
            )
    # Rules and loops may work on copies, which would hide an overlap.
    if not capturing.get() and all(isinstance(each, Tensor | None) for each in call.operands):
        check_writable(replace(call, operands=tuple(map(_unmapped, call.operands))))


def _unmapped(tensor: Tensor | None) -> Tensor | None:
    return _unmapped(tensor._whole) if isinstance(tensor, Mapped) else tensor
