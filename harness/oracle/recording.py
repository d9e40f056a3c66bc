"""Recording a large call's graph from shapes alone, so that it can be evaluated a block at a time."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from ..core.formats import Array, Shape
from . import selection
from .model import ErrorModel, Estimate
from .primitives import Primitive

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
        if (name in _VIEWS and not parameters.get("copy")) or (
            name == "index" and is_basic(parameters["key"])
        ):
            # A real view, since a front end must know which arrays share their memory.
            shown = values[0] if not any(values[0].strides) else blank(values[0].shape, values[0].dtype).value
            view = np.asarray(row.value(shown, **parameters))
            return Estimate(view, view)
        if row.is_move:
            shape = np.shape(row.value(*(np.empty(x.shape, _NO_BYTES) for x in values), **parameters))
            return blank(shape, np.result_type(*values))
        dtype = bool if row.error in _MASKS else np.int64 if name == "argmax" else np.float64
        return blank(_shape(name, [x.shape for x in values], parameters), dtype)


def blank(shape: Shape, dtype: Any = np.float64) -> Estimate:
    nothing = np.broadcast_to(np.zeros((), dtype), shape)
    return Estimate(nothing, nothing)


def is_basic(key: Any) -> bool:
    parts = key if isinstance(key, tuple) else (key,)
    return all(part is None or part is Ellipsis or type(part) in (int, slice) for part in parts)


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
