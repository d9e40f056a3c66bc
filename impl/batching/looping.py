"""What vmap does with an op that has no rule: it runs the op on each slice in turn."""

from collections.abc import Sequence
from contextlib import nullcontext

from .. import ops
from ..dtypes import ACCUMULATOR
from ..recording import is_recording, no_grad
from ..tensor import Tensor
from ..tracing.context import CaptureError
from ..tracing.values import Size
from .moves import overwrite, repeat, stack, take
from .wholes import Whole, WholeCall, Wholes

_FEW = 16


def loop(call: WholeCall) -> Wholes:
    """The slices are copies, so an op that works in place changes nothing until all of them are done."""
    if isinstance(call.length, Size):
        raise CaptureError(
            f"{call.op.name} has no batching rule, and vmap cannot loop over {call.length}, which is "
            "dynamic: give that size in the declaration"
        )
    with nullcontext() if call.op.backward else no_grad():
        columns = [_column(operand, call.length) for operand in call.operands]
        results = [call.run(*operands) for operands in zip(*columns, strict=True)]
        targets = {
            at: call.operands[written] for at, written in enumerate(call.op.writes) if written is not None
        }
        outputs = tuple(
            None if slices[0] is None else _joined(slices, targets.get(at), call.length)
            for at, slices in enumerate(zip(*results, strict=True))
        )
        for at, target in targets.items():
            output = outputs[at]
            assert target is not None and output is not None
            overwrite(target.tensor, output.tensor)
    return outputs


def _column(operand: Whole | None, length: int) -> Sequence[Tensor | None]:
    """The operand of each turn. With no slices, one turn on zeros finds the shapes of the outputs."""
    if operand is None:
        return [None] * max(length, 1)
    if not length and (operand.axis is not None or operand.tensor.dtype in ACCUMULATOR):
        # Shared floats too, so that nothing of that turn reaches their gradients.
        return [take(operand.along(0, 0), axis=0, index=0)]
    if operand.axis is None:
        return [operand.tensor] * max(length, 1)
    return _slices(operand.tensor, operand.axis, length)


def _slices(x: Tensor, axis: int, length: int) -> list[Tensor]:
    if length <= _FEW or x.stop_gradient or not is_recording():
        return [take(x, axis=axis, index=index) for index in range(length)]
    # The gradient of a slice is as large as its source. Halving keeps their total at n·log n, not n².
    half = length // 2
    first, second = ops.slice(x, axis=axis, stop=half), ops.slice(x, axis=axis, start=half)
    return _slices(first, axis, half) + _slices(second, axis, length - half)


def _joined(slices: Sequence[Tensor], target: Whole | None, length: int) -> Whole:
    axis = (target.axis if target else None) or 0
    return Whole(stack(*slices, axis=axis) if length else repeat(slices[0], axis=axis, length=0), axis)
