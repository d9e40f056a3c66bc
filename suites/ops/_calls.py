"""Shapes and invalid calls that several declarations share."""

import math
from typing import Any

import numpy as np

from opproof.harness import Picker

ANY_RANK = (3, 0, 1, 2, 4)
INFINITIES = (math.inf, -math.inf)
INTEGERS = ("int64", "int32", "int16", "int8", "uint8")
EXACT = (*INTEGERS, "bool")
# Of a list of tensors: whole batches of 32, 64 and 128, one more, and a few more.
LONG_LISTS = (32, 33, 64, 65, 128, 129, 133)
# For the plain call, whose rank is 3.
AXIS_OUT_OF_RANGE = {"axis past the last": {"axis": 3}, "axis before the first": {"axis": -4}}


def elementwise(pick: Picker) -> dict[str, Any]:
    return {"x": pick.shape("x", ranks=ANY_RANK)}


def along_an_axis(pick: Picker) -> dict[str, Any]:
    shape = pick.shape("x", ranks=(3, 1, 2, 4))
    return {"x": shape, "axis": pick.axis(len(shape))}


def with_length(shape: tuple[int, ...], axis: int, length: int) -> tuple[int, ...]:
    return tuple(length if i == axis % len(shape) else size for i, size in enumerate(shape))


def ending_in(index: int, *shape: int) -> Any:
    """Indices of which only the very last is not 0."""
    return np.append(np.zeros(math.prod(shape) - 1), index).reshape(shape).astype(int)


def shaped(name: str, *shape: int) -> dict[str, int]:
    """The choices for which `pick.shape(name, ...)` gives this shape."""
    return {f"{name} rank": len(shape)} | {f"{name}[{i - len(shape)}]": size for i, size in enumerate(shape)}


def activations_of_models() -> dict[str, dict[str, int]]:
    return {
        "ResNet-50, first stage": shaped("x", 2, 256, 56, 56),
        "GPT-2, feed-forward": shaped("x", 1, 256, 3072),
        "Llama, feed-forward": shaped("x", 1, 64, 11008),
    }


def broadcasting(pick: Picker) -> tuple[tuple[int, ...], tuple[int, ...]]:
    """The shapes of two operands."""
    full = pick.shape("x", ranks=ANY_RANK)
    parts = {
        "full": full,
        "row": full[-1:],
        "column": (*full[:-1], 1)[: len(full)],
        "channel": tuple(size if axis == 1 else 1 for axis, size in enumerate(full)),
        "scalar": (),
    }
    form = pick.one_of(
        "broadcast",
        "full,full",
        "full,row",
        "column,full",
        "full,channel",
        "full,scalar",
        "scalar,full",
        "column,row",
    )
    first, second = form.split(",")
    return parts[first], parts[second]
