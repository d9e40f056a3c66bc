"""Writing the ops and weights that inference needs to one file."""

import copy
import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from ..casting import uncast
from ..definition import DEFINED
from ..dtypes import ACCUMULATOR, DType, converted, float_dtype
from ..nests import tensors_in
from ..nn import Layer
from ..recording import with_grad
from ..tensor import Tensor
from ..tracing.program import Node, Program
from ..tracing.values import Value
from ..tracing.variable import Variable
from . import program_file
from .binding import fetched, held_tensors
from .calls import Captured, capture_with, checked_specs
from .declaring import InputSpec
from .function import StaticFunction
from .program_file import is_for_inference, stored_attribute
from .schedule import needed_for, read_by


def export(
    model: Callable[..., Any] | Program,
    path: str | os.PathLike[str],
    *,
    input_spec: Sequence[InputSpec] | None = None,
    fetch_list: Iterable[Any] | None = None,
    save_dtype: str | None = None,
) -> None:
    """Write a layer or function on inputs of `input_spec`, or what `fetch_list` needs of a program.

    Weights are stored in `save_dtype`, by default the one that `amp.decorate` gave the layer. Those of a
    layer that this widens also compute in it. All others return to their own dtype when they are loaded.
    """
    dtype = None if save_dtype is None else float_dtype("save_dtype", save_dtype)
    saved_as: dict[Tensor, DType] = {}
    if isinstance(model, Program):
        if input_spec is not None or not fetch_list:
            raise TypeError("a Program is exported with a fetch_list, and without an input_spec")
        model._check_members()
        captured = Captured(model, fetched(model, fetch_list))
    elif fetch_list is not None:
        raise TypeError("fetch_list is for a Program; a layer or function exports what it returns")
    else:
        captured, saved_as = _capture(model, input_spec, dtype)
    content = _content(captured, lambda tensor: dtype or saved_as.get(tensor), model is captured.program)
    program_file.write(content, Path(path))


def _capture(
    model: Callable[..., Any], input_spec: Sequence[InputSpec] | None, dtype: DType | None
) -> tuple[Captured, dict[Tensor, DType]]:
    decompose, saved_as = False, {}
    if isinstance(model, StaticFunction):
        input_spec, decompose = input_spec or model._specs, model._decompose
        model = model._function
    if not callable(model):
        raise TypeError(f"export takes a Layer, a function or a Program, not {type(model).__name__}")
    if isinstance(model, Layer):
        model = _widened(model, dtype)
        saved_as = {tensor: stored for _, tensor, stored in model._state()}
    with uncast(), with_grad():
        return capture_with(model, checked_specs(input_spec), decompose=decompose), saved_as


def _widened(layer: Layer, dtype: DType | None) -> Layer:
    """The layer, or a copy of it if the save dtype is wider than a weight."""
    state = [(tensor, dtype or stored) for _, tensor, stored in layer._state()]
    wider = [
        (tensor, stored)
        for tensor, stored in state
        if tensor.dtype in ACCUMULATOR and stored.itemsize > tensor.dtype.itemsize
    ]
    if not wider:
        return layer
    stand_ins: dict[int, Any] = {id(tensor): tensor for tensor, _ in state}
    for tensor, stored in wider:
        stand_ins[id(tensor)] = type(tensor)(converted(tensor._array, stored))
        stand_ins[id(tensor)].stop_gradient = tensor.stop_gradient
    return copy.deepcopy(layer, stand_ins)


def _content(
    captured: Captured, dtype_for: Callable[[Tensor], DType | None], drops_unused_inputs: bool
) -> dict[str, Any]:
    program = captured.program._fork(captured.program._forward_nodes())
    results = [program._traced(tensor) for tensor in tensors_in(captured.returned)]
    program._check_in_forward(result._value for result in results)
    nodes = needed_for((result._value for result in results), program._nodes)
    values = read_by(nodes).union((result._value for result in results), *(node.outputs for node in nodes))
    inputs = [each for each in program._inputs.values() if each._value in values or not drops_unused_inputs]
    values.update(each._value for each in inputs)
    held = {value: tensor for value, tensor in held_tensors(program).items() if value in values}
    ordered = [each._value for each in program._variables.values() if each._value in values]
    equalities = {
        repr(equality): stored_attribute(equality)
        for value in ordered
        for equality in value.equalities
        if values.issuperset([*equality[0].values(), *equality[1].values()])
    }
    return {
        "inputs": [
            {"name": v.name, "shape": v._value.shape, "dtype": v.dtype.name, "stop_gradient": v.stop_gradient}
            for v in inputs
        ],
        "parameters": {
            value.name: _weight(value, tensor, dtype_for(tensor)) for value, tensor in held.items()
        },
        "ops": [_op(node, held) for node in nodes],
        "returned": _returned(captured.returned, program),
        "differentiable": _is_differentiable(nodes, results, inputs, held),
        "shapes relied on": [value.name for value in ordered if value.is_shape_read],
        "equalities": list(equalities.values()),
    }


def _weight(value: Value, tensor: Tensor, dtype: DType | None) -> dict[str, Any]:
    stored = array = tensor.numpy()
    if dtype is not None and array.dtype in ACCUMULATOR:
        with np.errstate(all="ignore"):
            stored = converted(array, dtype)
        if np.any(np.isinf(stored) & np.isfinite(array)):
            raise ValueError(f"{value.name} has values too large for the save dtype {dtype}")
    return {"values": Tensor(stored), "dtype": array.dtype.name, "trainable": not tensor.stop_gradient}


def _op(node: Node, held: Mapping[Value, Tensor]) -> dict[str, Any]:
    for value in (node.operands[position] for position in node.op.written):
        if value in held or node.op.writes != (0,):
            hint = ": call eval() on the layer first" if node.type == "batch_norm" else ""
            raise ValueError(f"{node.type} updates {value and value.name}, which inference cannot do{hint}")
    if not is_for_inference(DEFINED[node.type]):
        raise ValueError(f"{node.type} is no op of inference, and cannot be exported")
    return {
        "op": node.type,
        "operands": [value and value.name for value in node.operands],
        "flows": node.flows,
        "attrs": {name: stored_attribute(attribute) for name, attribute in node.attrs.items()},
        "outputs": [value and value.name for value in node.outputs],
        "in place": bool(node.op.writes),
    }


def _returned(nest: Any, program: Program) -> dict[str, Any]:
    if isinstance(nest, Tensor):
        return {"variable": program._traced(nest).name, "flows": not nest.stop_gradient}
    if isinstance(nest, dict):
        return {"dict": {key: _returned(member, program) for key, member in nest.items()}}
    if isinstance(nest, list | tuple):
        return {"list" if isinstance(nest, list) else "tuple": [_returned(each, program) for each in nest]}
    return {"constant": nest}


def _is_differentiable(
    nodes: Sequence[Node],
    results: Sequence[Variable],
    inputs: Sequence[Variable],
    held: Mapping[Value, Tensor],
) -> bool:
    """Whether the ops' own rules give every gradient. A PyLayer's rule is not stored, nor a composite's."""
    reached: set[Value | None] = {each._value for each in inputs if not each.stop_gradient}
    reached.update(value for value, tensor in held.items() if not tensor.stop_gradient)
    for node in nodes:
        sources = {value for value, flows in zip(node.operands, node.flows, strict=True) if flows}
        if not sources <= reached:
            return False
        if sources and node.op.backward:
            reached.add(node.outputs[0])
    return all(result.stop_gradient or result._value in reached for result in results)
