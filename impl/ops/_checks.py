"""What the ops' checks are made of. The dispatcher adds the op's name to each message."""

from collections.abc import Sequence
from numbers import Integral, Real

import numpy as np

from ..dtypes import ACCUMULATOR, Array, DType, Shape
from ..tensor import Tensor


def check_float(name: str, operand: object) -> None:
    dtype = _tensor(name, operand).dtype
    if dtype not in ACCUMULATOR:
        raise TypeError(f"{name} must have dtype float64, float32, float16 or bfloat16, not {dtype}")


def check_operand(name: str, operand: object, dtype: DType, *shapes: Shape) -> None:
    """The operand has this dtype and, if any are given, one of these shapes."""
    tensor = _tensor(name, operand)
    if tensor.dtype != dtype:
        raise TypeError(f"{name} must have dtype {dtype}, not {tensor.dtype}")
    if shapes and tensor.shape not in shapes:
        raise ValueError(f"{name} must have shape {shapes[0]}, not {tensor.shape}")


def check_alike(**operands: Tensor) -> None:
    """The operands are floats of one dtype and one shape."""
    (name, first), *others = operands.items()
    check_float(name, first)
    for name, operand in others:
        check_operand(name, operand, first.dtype, first.shape)


def check_coefficient(name: str, operand: object, x: Tensor, *shapes: Shape) -> None:
    """As `check_operand`, but the dtype is that of x or its accumulator type."""
    wide = ACCUMULATOR[x.dtype]
    check_operand(name, operand, wide if _tensor(name, operand).dtype == wide else x.dtype, *shapes)


def check_constant(name: str, operand: Tensor) -> None:
    if not operand.stop_gradient:
        raise ValueError(f"{name} has no gradient, so its stop_gradient must be True")


def check_integers(name: str, operand: object, *shapes: Shape) -> None:
    dtype = _tensor(name, operand).dtype
    if dtype not in (np.int32, np.int64):
        raise TypeError(f"{name} must have dtype int32 or int64, not {dtype}")
    check_operand(name, operand, dtype, *shapes)


def check_range(name: str, indices: Array, size: int, *, ignored: int | None = None) -> None:
    # An axis that repeats one element is read once: a program's trial may be of any size.
    if 0 in indices.strides:
        indices = indices[tuple(slice(None if stride else 1) for stride in indices.strides)]
    if ignored is not None:
        indices = indices[indices != ignored]
    for extreme in (indices.min(), indices.max()) if indices.size else ():
        if not 0 <= extreme < size:
            raise IndexError(f"{name} holds {extreme}, which is out of range [0, {size})")


def check_rank(name: str, operand: Tensor, rank: int) -> None:
    if operand.ndim != rank:
        raise ValueError(f"{name} must have rank {rank}, not shape {operand.shape}")


def check_expands(name: str, shape: Shape, target: Shape) -> None:
    pairs = zip(reversed(shape), reversed(target), strict=False)
    if len(shape) > len(target) or any(size not in (1, wanted) for size, wanted in pairs):
        raise ValueError(f"{name} of shape {shape} does not broadcast to {target}")


def check_broadcast(what: str, first: Shape, second: Shape) -> None:
    if any(m != n and 1 not in (m, n) for m, n in zip(reversed(first), reversed(second), strict=False)):
        raise ValueError(f"{what} {first} and {second} do not broadcast")


def check_axis(name: str, axis: int, rank: int) -> None:
    check_integer(name, axis)
    if not -rank <= axis < rank:
        raise ValueError(f"{name} {axis} is out of range for rank {rank}")


def check_integer(name: str, value: object) -> None:
    if not isinstance(value, int | Integral) or isinstance(value, bool):
        raise TypeError(f"{name} must be an integer, not {type(value).__name__}")


def check_integer_tuple(name: str, values: Sequence[int]) -> None:
    if not isinstance(values, tuple | list):
        raise TypeError(f"{name} must be a tuple of integers, not {type(values).__name__}")
    for value in values:
        check_integer(f"each entry of {name}", value)


def check_count(name: str, value: int, least: int = 1) -> None:
    check_integer(name, value)
    if value < least:
        raise ValueError(f"{name} must be at least {least}, not {value}")


def check_number(name: str, value: object) -> None:
    if not isinstance(value, float | Real):
        raise TypeError(f"{name} must be a number, not {type(value).__name__}")


def check_flag(name: str, value: object) -> None:
    if not isinstance(value, bool | np.bool_):
        raise TypeError(f"{name} must be True or False, not {value!r}")


def check_non_negative(name: str, value: float) -> None:
    check_number(name, value)
    if not value >= 0:
        raise ValueError(f"{name} must be at least 0, not {value}")


def check_share(name: str, value: float) -> None:
    check_number(name, value)
    if not 0 <= value <= 1:
        raise ValueError(f"{name} must lie in [0, 1], not {value}")


def check_choice(name: str, value: object, *choices: str) -> None:
    if value not in choices:
        listed = ", ".join(map(repr, choices[:-1]))
        raise ValueError(f"{name} must be {listed} or {choices[-1]!r}, not {value!r}")


def _tensor(name: str, operand: object) -> Tensor:
    if not isinstance(operand, Tensor):
        raise TypeError(f"{name} must be a Tensor, not {type(operand).__name__}")
    return operand
