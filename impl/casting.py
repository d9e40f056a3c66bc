"""The dispatcher's autocast layer: it casts a call's operands to the dtype that the active policy chooses."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, replace

from .definition import Call, Op, Run, Tensors
from .dtypes import ACCUMULATOR, FLOAT32, FLOAT64, DType
from .tensor import Tensor

NEVER_CAST = frozenset({"cast", "embedding", "gather_rows", "transfer"})
"""A cast of a table would copy all of it to read a few rows, and would make its gradient dense."""

NORMS = frozenset({"batch_norm", "group_norm", "instance_norm", "layer_norm", "rms_norm"})

# These take float32 coefficients beside an x of any narrower type.
_LED_BY_X = NORMS | {"rope"}


@dataclass(frozen=True)
class Policy:
    """What an `auto_cast` region does. The lists hold op names, with the custom ones merged in."""

    level: str
    dtype: DType
    white_list: frozenset[str]
    black_list: frozenset[str]

    def _dtype_for(self, op: Op, given: set[DType]) -> DType:
        if op.name in self.black_list:
            return FLOAT32
        if op.name in self.white_list or self.level == "O2":
            return self.dtype
        return next(iter(given)) if len(given) == 1 else FLOAT32


regions: ContextVar[tuple[Policy | None, ...]] = ContextVar("regions", default=(None,))
"""The open regions, innermost last. None stands for a disabled one."""


def active_policy() -> Policy | None:
    """The policy of the innermost `auto_cast` region in this thread or task, or None if nothing is cast."""
    return regions.get()[-1]


@contextmanager
def uncast() -> Iterator[None]:
    """For calls whose dtypes have been chosen already."""
    token = regions.set((None,))
    try:
        yield
    finally:
        regions.reset(token)


def cast_operands(call: Call, run: Run) -> Tensors:
    policy, op = active_policy(), call.op
    if policy is None or not _is_cast(op):
        return run(call)
    floats = {
        position: operand
        for position, operand in enumerate(call.operands)
        if isinstance(operand, Tensor) and operand.dtype in ACCUMULATOR and position not in op.written
    }
    if any(operand.dtype == FLOAT64 for operand in floats.values()):
        return run(call)

    leading = {position for position in floats if position == 0 or op.name not in _LED_BY_X}
    chosen = policy._dtype_for(op, {floats[position].dtype for position in leading})
    target = chosen if chosen in op.dtypes else FLOAT32
    operands = list(call.operands)
    for position, operand in floats.items():
        dtype = target if position in leading else FLOAT32
        if operand.dtype not in (target, dtype):
            operands[position] = operand.astype(dtype.name)
    return run(replace(call, operands=tuple(operands)))


def _is_cast(op: Op) -> bool:
    # Gradients and optimizer steps have no backward rule. An in-place op would write into the copy.
    return op.backward is not None and 0 not in op.written and op.name not in NEVER_CAST
