"""Recording a large call's graph from shapes alone, so that it can be evaluated a block at a time."""

import copy
import math
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import as_strided

from ..core.formats import Array, Shape
from . import selection
from .model import ErrorModel, Estimate
from .primitives import PRIMITIVES, Primitive

REDUCTIONS = ("sum", "mean", "max", "argmax", "any")
_MASKS = (selection.compare, selection.connect, selection.test_class, selection.any_true)
_VIEWS = ("reshape", "transpose", "broadcast", "windows")
_NO_BYTES = np.dtype([])

# An input's estimate, from its values and from the mask of those that are unjudged, or parts of both.
Load = Callable[[Array, Array | None], Estimate]


class Recorder(ErrorModel):
    """Its estimates have shapes and dtypes, and take no memory."""

    is_recording = True

    def __init__(self, model: ErrorModel) -> None:
        vars(self).update(vars(model))
        self.actual = model

    def evaluate(
        self, name: str, row: Primitive, operands: tuple[Estimate, ...], parameters: Mapping[str, Any]
    ) -> Estimate:
        values = [operand.value for operand in operands]
        if _may_be_a_view(name, parameters):
            shown = blank(values[0].shape).value
            return blank(np.shape(row.value(shown, **parameters)), values[0].dtype)
        if row.is_move:
            shape = np.shape(row.value(*(np.empty(x.shape, _NO_BYTES) for x in values), **parameters))
            return blank(shape, np.result_type(*values))
        dtype = bool if row.error in _MASKS else np.int64 if name == "argmax" else np.float64
        return blank(_shape(name, [x.shape for x in values], parameters), dtype)


class Layout:
    """The strides that a recorded array would have, which say whether NumPy makes a view or a copy."""

    def __init__(self, shape: Shape) -> None:
        strides = [math.prod(shape[axis + 1 :]) for axis in range(len(shape))]
        # It points at no memory, so nothing may read it.
        self._array = as_strided(np.empty(1, bool), shape, strides, writeable=False)

    @property
    def is_contiguous(self) -> bool:
        return bool(self._array.flags.c_contiguous)

    def viewed(self, name: str, parameters: Mapping[str, Any], shape: Shape) -> "Layout | None":
        """After a move whose result has that shape. None if it copies."""
        if not (_may_be_a_view(name, parameters) and shape and 0 not in shape):
            return None
        view, in_place = copy.copy(self), {"copy": False} if name == "reshape" else {}
        try:
            view._array = PRIMITIVES[name].value(self._array, **{**parameters, **in_place})
        except ValueError:
            return None
        return view


def _may_be_a_view(name: str, parameters: Mapping[str, Any]) -> bool:
    return (name in _VIEWS and not parameters.get("copy")) or (
        name == "index" and is_basic(parameters["key"])
    )


def blank(shape: Shape, dtype: Any = np.float64) -> Estimate:
    nothing = np.broadcast_to(np.zeros((), dtype), shape)
    return Estimate(nothing, nothing)


def is_basic(key: Any) -> bool:
    parts = key if isinstance(key, tuple) else (key,)
    return all(
        part is None or part is Ellipsis or type(part) in (int, slice) or isinstance(part, np.integer)
        for part in parts
    )


def _shape(name: str, shapes: list[Shape], parameters: Mapping[str, Any]) -> Shape:
    if name == "matmul":
        a, b = shapes
        if min(len(a), len(b)) < 2 or a[-1] != b[-2]:
            raise ValueError(f"matrices of shapes {a} and {b} cannot be multiplied")
        return (*np.broadcast_shapes(a[:-2], b[:-2]), a[-2], b[-1])
    if name == "scatter_add":
        return (parameters["size"],)
    if name in ("max", "argmax") and not shapes[0][-1]:
        raise ValueError("an empty axis has no maximum")
    return shapes[0][:-1] if name in REDUCTIONS else np.broadcast_shapes(*shapes)
