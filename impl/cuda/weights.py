"""A norm's scale and bias: how a kernel receives them, and how their gradients are added up."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from ..definition import Arrays
from ..dtypes import ACCUMULATOR, Array, Shape
from .geometry import by_columns
from .runtime import Runtime

# The partial sums are few, so another launch costs more than idle multiprocessors do.
_RUN_WORTH_A_LAUNCH = 64


def weight_arguments(runtime: Runtime, x: Array, *weights: Array | None) -> list[Any]:
    """For each: a pointer, and whether it has the accumulator type. The kernel widens, to spare a copy."""
    arguments: list[Any] = []
    for weight in weights:
        dense = None if weight is None else runtime.xp.ascontiguousarray(weight)
        arguments += [dense, np.int32(weight is not None and weight.dtype == ACCUMULATOR[x.dtype])]
    return arguments


def weight_gradients(runtime: Runtime, partials: Array, shapes: Sequence[Shape | None]) -> Arrays:
    """Adds up `partials`, which is (dscale and dbias, terms, channels), for each shape that is not None."""
    if all(shape is None for shape in shapes):
        return (None,) * len(shapes)
    while partials.shape[1] > 1:
        columns = by_columns(runtime, partials.dtype, *partials.shape, split_run=_RUN_WORTH_A_LAUNCH)
        sums = runtime.xp.empty(columns.partial_shape, partials.dtype)
        columns.launch("column_sums", "column_sums", partials, sums)
        partials = sums
    return tuple(None if shape is None else partials[at].reshape(shape) for at, shape in enumerate(shapes))
