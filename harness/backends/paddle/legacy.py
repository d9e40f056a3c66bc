"""The old ops whose attributes do more than Paddle's table of ops can say."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import paddle


@dataclass
class Call:
    op_type: str
    inputs: dict[str, Any]  # by slot
    attrs: dict[str, Any]
    function: str = ""  # if it is not the one that the table names
    arguments: dict[str, Any] = field(default_factory=dict)  # by the function's names, and before all else
    left_out: tuple[str, ...] = ()  # the arguments that the table has, and the function does not

    def number(self, *slots: str | None) -> Any:
        """What the first of these inputs holds, which stands in for an attribute."""
        for slot in filter(None, slots):
            if isinstance(given := self.inputs.get(slot), list) and given:
                return np.concatenate([x.numpy().ravel() for x in given])
            if given is not None and not isinstance(given, list):
                return given.numpy()
        return None


def data_type(value: Any) -> Any:
    """Tests give the number of the old enumeration."""
    core = paddle.base.core
    if isinstance(value, core.DataType):
        return value
    if value is None or (isinstance(value, int) and value < 0):
        return core.DataType.UNDEFINED
    if isinstance(value, int | core.VarDesc.VarType):
        return paddle.pir.core.vartype_to_datatype[core.VarDesc.VarType(int(value))]
    return paddle.pir.core.convert_np_dtype_to_dtype_(value)


def _elementwise(call: Call) -> None:
    """`axis` says where the operand of lower rank begins."""
    axis, rank = call.attrs.get("axis", -1), max(call.inputs[slot].ndim for slot in "XY")
    for slot in "XY" if axis >= 0 else ():
        if 0 < (x := call.inputs[slot]).ndim < rank:
            call.inputs[slot] = x.reshape([*x.shape, *[1] * (rank - axis - x.ndim)])


def _reduce(call: Call) -> None:
    if call.attrs.get("reduce_all"):
        call.attrs["dim"] = []


def _first(*values: Any) -> Any:
    return next((value for value in values if value is not None), None)


def _extreme(call: Call) -> None:
    call.left_out = ("flatten",)
    call.arguments |= {"axis": None} if call.attrs.get("flatten") else {}


def _assign_value(call: Call) -> None:
    call.arguments["output"] = paddle.empty([0], data_type(call.attrs["dtype"]))


def _one_hot(call: Call) -> None:
    call.arguments["num_classes"] = _first(call.number("depth_tensor"), call.attrs.get("depth"))


def _fill(call: Call) -> None:
    text = call.attrs.get("str_value")
    call.arguments["value"] = _first(
        call.number("ValueTensor"), float(text) if text else None, call.attrs.get("value", 0)
    )
    call.arguments["shape"] = _first(call.number("ShapeTensor", "ShapeTensorList"), call.attrs.get("shape"))


def _split(call: Call) -> None:
    call.arguments["axis"] = _first(call.number("AxisTensor"), call.attrs.get("axis", 0))
    call.arguments["sections"] = _first(call.number("SectionsTensorList"), call.attrs.get("sections"))
    call.function = "split_with_num" if call.attrs.get("num") else "split"


def _triangle(call: Call) -> None:
    call.function, call.arguments["x"] = "tril" if call.attrs["lower"] else "triu", call.inputs["X"]


def _cast(call: Call) -> None:
    call.arguments["dtype"] = call.attrs["out_dtype"]


_BINARY = ("add", "sub", "mul", "div", "pow", "max", "min", "mod", "floordiv", "fmax", "fmin", "heaviside")
RESTATED: dict[str, Callable[[Call], None]] = {
    **{f"elementwise_{name}": _elementwise for name in _BINARY},
    **{
        f"reduce_{name}": _reduce
        for name in ("all", "amax", "amin", "any", "max", "mean", "min", "prod", "sum")
    },
    **dict.fromkeys(("arg_max", "arg_min"), _extreme),
    **dict.fromkeys(("fill_constant", "fill_constant_batch_size_like"), _fill),
    "assign_value": _assign_value,
    "one_hot_v2": _one_hot,
    "cast": _cast,
    "split": _split,
    "tril_triu": _triangle,
}
