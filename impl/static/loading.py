"""Reading an exported program. Each op is looked up by name and checked again, and none is run."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from ..casting import uncast
from ..definition import DEFINED
from ..devices import chosen_device, moved
from ..dispatch import dispatch
from ..dtypes import ACCUMULATOR, converted, float_dtype
from ..nests import map_tensors, tensors_in
from ..nn import Layer
from ..parameter import Parameter
from ..recording import is_recording, with_grad
from ..tensor import Tensor
from ..tensor_files import CheckpointError
from ..tracing.context import CaptureError
from ..tracing.program import Program
from ..tracing.values import Size
from ..tracing.variable import Variable
from ..tracing.watching import watch
from . import program_file
from .binding import bound
from .declaring import InputSpec, hold, program_guard
from .forms import FORM_RULES
from .program_file import is_for_inference, restored_attribute
from .scope import Scope


class LoadedLayer(Layer):
    """Call it with a tensor for each input, or give `program` and `fetch_list` to an Executor."""

    def __init__(self, program: Program, returned: Any) -> None:
        self.program, self._returned = program, returned
        self.weights = list(program.parameters.values())
        self._buffer_names = tuple(
            f"weights.{at}" for at, tensor in enumerate(self.weights) if not isinstance(tensor, Parameter)
        )
        watch(program._watched, self)

    @property
    def fetch_list(self) -> list[Tensor]:
        return list(tensors_in(self._returned))

    def forward(self, *inputs: Tensor) -> Any:
        program, results = self.program, self.fetch_list
        if len(inputs) != len(program._inputs):
            raise TypeError(
                f"the layer takes {', '.join(program._inputs) or 'nothing'}, not {len(inputs)} inputs"
            )
        given = bound(program, dict(zip(program._inputs, inputs, strict=True)), program._nodes, results)
        for name, declared in program._inputs.items():
            if is_recording() and declared.stop_gradient and not given[declared._value].stop_gradient:
                raise CaptureError(
                    f"the program was exported without a gradient for {name!r}: detach that input"
                )
        scope = Scope(given)
        scope.run(program._nodes, {each._value for each in results if isinstance(each, Variable)}, taped=True)
        return map_tensors(
            lambda each: scope.result(each).detach() if each.stop_gradient else scope.result(each),
            self._returned,
        )


def load(path: str | os.PathLike[str]) -> LoadedLayer:
    """What `export` wrote, on the default place. Raises CheckpointError for any other file."""
    content = program_file.read(Path(path))
    program = Program()
    program._form_rules = FORM_RULES
    try:
        with program_guard(program), uncast(), with_grad():
            returned = _rebuild(program, content)
    except Exception as error:  # the file chose every operand and attribute
        raise CheckpointError(f"{path} holds no valid program: {type(error).__name__}: {error}") from error
    program._form_rules = {}
    return LoadedLayer(program, returned)


def _rebuild(program: Program, content: Mapping[str, Any]) -> Any:
    is_differentiable, device = content["differentiable"], chosen_device(None)
    for entry in content["inputs"]:
        spec = InputSpec(
            entry["shape"], entry["dtype"], None, entry["stop_gradient"] or not is_differentiable
        )
        spec._declare(program, str(entry["name"]), device)
    tensors: dict[str, Any] = dict(program._inputs)
    for name, entry in content["parameters"].items():
        array = entry["values"].numpy()
        if array.dtype in ACCUMULATOR and array.dtype.name != entry["dtype"]:
            array = converted(array, float_dtype("dtype", entry["dtype"]))
        tensors[name] = (Parameter if entry["trainable"] and is_differentiable else Tensor)(
            moved(array, device)
        )
        hold(name, tensors[name])
    variables = dict(program._inputs) | {
        value.name: Variable(value, stop_gradient=tensor.stop_gradient)
        for value, tensor in program._held.items()
    }
    for entry in content["ops"]:
        for name, output in zip(entry["outputs"], _append(entry, tensors, variables), strict=True):
            if name not in tensors:
                tensors[name] = variables[name] = output
                program._rename(output, name)
    for name in content["shapes relied on"]:
        variables[name]._value.is_shape_read = True
    for first, second, are_equal in restored_attribute(content["equalities"], variables):
        if not (isinstance(first, Size) and (first == second) == are_equal):  # which also records it
            raise ValueError(f"{first} and {second} are not as the program relies on")
    return _returned(content["returned"], variables)


def _append(
    entry: Mapping[str, Any], tensors: Mapping[str, Tensor], variables: Mapping[str, Variable]
) -> Any:
    op = DEFINED.get(entry["op"])
    if op is None or not is_for_inference(op):
        raise ValueError(f"{entry['op']!r} is no op of inference")
    operands = (
        None if name is None else tensors[name] if flows else tensors[name].detach()
        for name, flows in zip(entry["operands"], entry["flows"], strict=True)
    )
    attrs = {name: restored_attribute(stored, variables) for name, stored in entry["attrs"].items()}
    return dispatch(op.in_place() if entry["in place"] else op, *operands, **attrs)


def _returned(stored: Mapping[str, Any], variables: Mapping[str, Variable]) -> Any:
    match stored:
        case {"variable": name, "flows": flows}:
            return variables[name] if flows else variables[name].detach()
        case {"dict": members}:
            return {key: _returned(member, variables) for key, member in members.items()}
        case {"list": members}:
            return [_returned(member, variables) for member in members]
        case {"tuple": members}:
            return tuple(_returned(member, variables) for member in members)
        case {"constant": None | bool() | int() | float() | str() as constant}:
            return constant
    raise ValueError(f"{stored!r} is no result")
