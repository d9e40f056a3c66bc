"""What the ops' checks are made of. The dispatcher adds the op's name to each message."""

from numbers import Integral, Real

import numpy as np

from ..dtypes import ACCUMULATOR, DType, Shape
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


def check_number(name: str, value: object) -> None:
    if not isinstance(value, float | Real):
        raise TypeError(f"{name} must be a number, not {type(value).__name__}")


def check_flag(name: str, value: object) -> None:
    if not isinstance(value, bool | np.bool_):
        raise TypeError(f"{name} must be True or False, not {value!r}")


def check_epsilon(epsilon: float) -> None:
    check_number("epsilon", epsilon)
    if not epsilon >= 0:
        raise ValueError(f"epsilon must be at least 0, not {epsilon}")


def _tensor(name: str, operand: object) -> Tensor:
    if not isinstance(operand, Tensor):
        raise TypeError(f"{name} must be a Tensor, not {type(operand).__name__}")
    return operand
