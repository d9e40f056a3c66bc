"""An op called by the slots and attributes of an op test, as Paddle's own table of ops says."""

import ast
import re
from collections.abc import Callable, Mapping
from functools import cache
from typing import Any, NamedTuple

import numpy as np
import paddle
from paddle.incubate.autograd.phi_ops_map import op_info, op_map

from .legacy import RESTATED, Call, data_type

_PARAMETER = re.compile(r"\s*([\w()\[\]]+) +(\w+)(?: *= *(\{.*?\}|[^,]*))? *(?:,|$)")
_NUMBERS: dict[str, Callable[[Any], Any]] = {
    "int": int,
    "int64_t": int,
    "float": float,
    "double": float,
    "bool": bool,
    "str": str,
}


class Parameter(NamedTuple):
    kind: str
    name: str
    default: str


def has(op_type: str) -> bool:
    return op_type in RESTATED or _function_name(op_type) in op_info


@cache
def _function_name(op_type: str) -> str:
    name = op_map.get(op_type, {}).get("phi_name", op_type)
    return next((each for each in (name, f"{name}_") if each in op_info), name)


def run(
    op_type: str, inputs: Mapping[str, Any], attrs: Mapping[str, Any], *, with_intermediates: bool = False
) -> dict[str, Any]:
    """By slot. Only a static program holds the intermediates, such as a norm's mean."""
    call = Call(op_type, dict(inputs), {**_legacy_defaults(op_type), **attrs})
    if restate := RESTATED.get(op_type):
        restate(call)
    name, entry = call.function or _function_name(call.op_type), op_map.get(call.op_type, {})
    parameters, names = _signature(name)
    arguments = [_argument(each, call, entry) for each in parameters if each.name not in call.left_out]
    returned = getattr(paddle._C_ops, name)(*arguments)
    results = list(returned) if isinstance(returned, tuple | list) and len(names) > 1 else [returned]
    if with_intermediates and len(results) < len(names):
        results = results[0].get_defining_op().results()
    slots = {"out": "Out"} | entry.get("outputs", {})
    return {slots.get(name, name): x for name, x in zip(names, results, strict=False) if x is not None}


@cache
def _signature(function: str) -> tuple[list[Parameter], list[str]]:
    """With the names of its results."""
    results = re.findall(r"Tensor(?:\[\])? *(?:\((\w+)\))?", op_info[function]["output"])
    parameters = map(Parameter._make, _PARAMETER.findall(op_info[function]["args"]))
    return list(parameters), [name or "out" for name in results]


@cache
def _legacy_defaults(op_type: str) -> dict[str, Any]:
    try:
        return dict(paddle.base.core.get_op_attrs_default_value(op_type.encode()))
    except (RuntimeError, ValueError):  # the op is not registered in that form
        return {}


def _argument(parameter: Parameter, call: Call, entry: Mapping[str, Any]) -> Any:
    kind, name, default = parameter
    if name in call.arguments:
        value = call.arguments[name]
        return value if kind.startswith("Tensor") or value is None else _converted(kind, value)
    if kind.startswith("Tensor"):
        given = call.inputs.get(entry.get("inputs", {}).get(name, name), call.inputs.get(name))
        listed = given if isinstance(given, list) else [] if given is None else [given]
        return (listed or None) if kind.endswith("[]") else next(iter(listed), None)
    if kind == "Place":
        return paddle.framework._current_expected_place_()
    carriers = (entry.get("scalar", {}) | entry.get("int_array", {})).get(name, {})
    value = call.number(carriers.get("tensor_name"), carriers.get("tensors_name"))
    if value is None:
        # The table has a few attributes among its inputs.
        slot = entry.get("attrs", {}).get(name) or entry.get("inputs", {}).get(name)
        value = call.attrs.get(slot, call.attrs.get(name))
    return _converted(kind, _literal(default) if value is None else value)


@cache
def _literal(text: str) -> Any:
    """A default, which is written in C++."""
    if text.startswith("DataType::"):
        return getattr(paddle.base.core.DataType, text.removeprefix("DataType::").strip())
    text = re.sub(r"(?<=[\d.])f\b", "", text.strip()).replace("{", "[").replace("}", "]")
    return (
        {"": None, "true": True, "false": False}[text]
        if text in ("", "true", "false")
        else ast.literal_eval(text)
    )


def _converted(kind: str, value: Any) -> Any:
    if kind == "DataType":
        return data_type(value)
    if kind == "IntArray" or kind.endswith("[]"):
        convert = _NUMBERS.get("int" if kind == "IntArray" else kind.removesuffix("[]"), lambda x: x)
        return [convert(x) for x in np.ravel([] if value is None else value).tolist()]
    if value is None:
        return "" if kind == "str" else _NUMBERS.get(kind, int)(0)
    return _NUMBERS.get(kind, lambda x: x)(np.ravel(value)[0].item())
