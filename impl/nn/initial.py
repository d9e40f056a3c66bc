"""How a layer makes its parameters."""

import math
from collections.abc import Callable
from dataclasses import KW_ONLY, dataclass
from typing import Literal, TypeAlias

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from ..devices import chosen_device, moved
from ..dtypes import FLOAT64, Array, Shape, converted, float_dtype
from ..parameter import Parameter, Regularizer
from ..seeding import generator
from ..tensor import to_tensor


@dataclass(frozen=True, eq=False)
class ParamAttr:
    """Settings for one parameter. `initializer` is a number to fill it with, or values of its shape."""

    initializer: ArrayLike | None = None
    _: KW_ONLY
    learning_rate: float = 1.0
    regularizer: Regularizer | None = None
    trainable: bool = True


OptionalAttr: TypeAlias = ParamAttr | Literal[False] | None
"""None asks for the defaults, and False for no parameter."""

Draw: TypeAlias = Callable[[Shape], Array]


def fan_in_uniform(fan_in: int) -> Draw:
    bound = 1 / math.sqrt(fan_in)
    return lambda shape: generator().uniform(-bound, bound, shape)


def standard_normal(shape: Shape) -> Array:
    return generator().standard_normal(shape)


def parameter(name: str, attr: ParamAttr | None, shape: Shape, dtype: DTypeLike, default: Draw) -> Parameter:
    """Values are drawn in float64, so that one seed gives every dtype the same network up to rounding."""
    if not isinstance(attr, ParamAttr | None):
        raise TypeError(f"{name} must be a ParamAttr, not {type(attr).__name__}")
    attr, storage = attr or ParamAttr(), float_dtype("dtype", dtype)
    values = (
        default(shape)
        if attr.initializer is None
        else to_tensor(attr.initializer, FLOAT64, place="cpu").numpy()
    )
    if values.shape not in ((), shape):
        raise ValueError(f"{name} has initial values of shape {values.shape}, but the layer needs {shape}")
    array = converted(np.ascontiguousarray(np.broadcast_to(values, shape)), storage)
    made = Parameter(
        moved(array, chosen_device(None)), learning_rate=attr.learning_rate, regularizer=attr.regularizer
    )
    made.stop_gradient = not attr.trainable
    return made


def optional_parameter(
    name: str, attr: OptionalAttr, shape: Shape, dtype: DTypeLike, default: Draw
) -> Parameter | None:
    return None if attr is False else parameter(name, attr, shape, dtype, default)
