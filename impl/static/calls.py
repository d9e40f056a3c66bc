"""Capturing one call of a Python function, for `to_static` and for export."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

from ..decomposition import RULES
from ..devices import chosen_device
from ..nests import tensors_in
from ..nn import Layer
from ..tensor import Storage, Tensor
from ..tracing.context import CaptureError
from ..tracing.program import Program
from ..tracing.variable import Variable
from ..tracing.watching import is_record, watch
from .carrying import Carried
from .declaring import InputSpec, program_guard


@dataclass(frozen=True)
class Captured:
    program: Program
    returned: Any  # what the function gave, with variables for tensors
    key: Any = None
    inputs: Sequence[Variable] = ()  # for the tensors among the arguments
    carried: Carried = field(default_factory=Carried)
    fresh: frozenset[Storage] = frozenset()  # of the tensors that each call makes anew


def capture_with(function: Callable[..., Any], specs: Sequence[InputSpec], *, decompose: bool) -> Captured:
    """The function on one positional argument for each spec, on the default place."""
    program, device = new_program(decompose), chosen_device(None)
    inputs = [spec._declare(program, f"input_{at}", device) for at, spec in enumerate(specs)]
    return capture_call(program, function, *inputs)


def checked_specs(input_spec: object) -> tuple[InputSpec, ...]:
    if not isinstance(input_spec, list | tuple) or not all(isinstance(s, InputSpec) for s in input_spec):
        raise TypeError("input_spec must be a list of InputSpec")
    return tuple(input_spec)


def new_program(decompose: bool) -> Program:
    program = Program()
    program._rules = RULES if decompose else {}
    return program


def capture_call(program: Program, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Captured:
    with program_guard(program):
        _meet(program, (getattr(function, "__self__", None), args, kwargs))
        try:
            returned = function(*args, **kwargs)
        finally:
            stored = _take_back_variables(program)
        if stored:
            raise CaptureError(f"{stored[0]} is set to a traced tensor, which no run would do: return it")
        _check_returned(returned)
        for variable in variables_in(returned):
            program._traced(variable)
    return Captured(program, returned)


def _meet(program: Program, argument: object) -> None:
    """A layer may be used without being called, as when its `forward` is what is captured."""
    if isinstance(argument, Layer):
        program._meet_layer(argument)
    elif is_record(argument):
        watch(program._watched, argument)
    elif isinstance(argument, list | tuple | dict):
        for member in argument.values() if isinstance(argument, dict) else argument:
            _meet(program, member)


def _take_back_variables(program: Program) -> list[str]:
    """Restore each attribute of a layer that was set to a variable, and name them."""
    names = []
    for layer, before in program._layers.values():
        for name, now in list(vars(layer).items()):
            if now is not before.get(name) and variables_in(now):
                names.append(f"{type(layer).__name__}.{name}")
                delattr(layer, name)
                vars(layer).update({name: before[name]} if name in before else {})
    return names


def _check_returned(returned: object) -> None:
    if isinstance(returned, list | tuple | dict):
        for member in returned.values() if isinstance(returned, dict) else returned:
            _check_returned(member)
    elif not isinstance(returned, Tensor | bool | int | float | str | None):
        raise TypeError(
            "a captured function returns tensors, numbers and strings, in tuples, lists and dicts, "
            f"not {type(returned).__name__}"
        )


def variables_in(nest: object) -> list[Variable]:
    return [tensor for tensor in tensors_in(nest) if isinstance(tensor, Variable)]
