"""`to_static`: a function or a layer, captured for each form of its arguments and then run as a program."""

import inspect
from collections import deque
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial, update_wrapper
from typing import Any

import numpy as np

from ..batching.layer import is_mapping
from ..casting import active_policy
from ..decomposition import RULES
from ..devices import chosen_device
from ..nests import map_tensors, tensors_in
from ..nn import Layer
from ..ops._checks import check_flag
from ..tape import is_recording
from ..tensor import Tensor
from ..tracing.context import CaptureError, capturing
from ..tracing.program import Program
from ..tracing.values import Value
from ..tracing.variable import Variable
from .as_op import call_as_op
from .binding import check_fits, held_tensors
from .declaring import InputSpec, program_guard
from .scope import Scope

_MOST_PROGRAMS = 32


def to_static(
    function: Callable[..., Any], input_spec: Sequence[InputSpec] | None = None, *, decompose: bool = False
) -> "StaticFunction":
    """`function`, or a layer, as a captured program. Also a decorator.

    `input_spec` has an entry for each tensor among the arguments, and says which sizes are dynamic.
    Without it, each new shape is captured anew. With `decompose`, composite ops become primitives.
    """
    return StaticFunction(function, input_spec, decompose)


@dataclass(frozen=True)
class Captured:
    program: Program
    returned: Any  # what the function gave, with variables for tensors
    key: Any = None


class StaticFunction:
    def __init__(
        self, function: Callable[..., Any], input_spec: Sequence[InputSpec] | None, decompose: bool
    ) -> None:
        if not callable(function):
            raise TypeError(f"to_static takes a function or a Layer, not {type(function).__name__}")
        check_flag("decompose", decompose)
        if not isinstance(function, Layer):
            update_wrapper(self, function, updated=())
        self._function, self._decompose = function, decompose
        self._specs = None if input_spec is None else checked_specs(input_spec)
        self._signature = inspect.signature(function.forward if isinstance(function, Layer) else function)
        self._captured: deque[tuple[Captured, Any]] = deque(maxlen=_MOST_PROGRAMS)

    def __get__(self, instance: object, owner: type | None = None) -> Callable[..., Any]:
        return self if instance is None else partial(self, instance)

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        if capturing.get() or is_mapping():
            return self._function(*args, **kwargs)
        arguments = self._signature.bind(*args, **kwargs)
        captured, held = self._current(arguments)
        program, results = captured.program, _variables_in(captured.returned)
        given = {}
        for variable, tensor in zip(program._inputs.values(), tensors_in(arguments.arguments), strict=True):
            check_fits(variable._value, tensor)
            given[variable._value] = tensor
        given |= held
        if program._forward_length is None:
            outputs = iter(call_as_op(program, given, results))
        else:  # it has its own backward pass
            scope = Scope(given)
            scope.run(program._nodes, {result._value for result in results})
            outputs = map(scope.result, results)
        return map_tensors(
            lambda each: next(outputs) if isinstance(each, Variable) else each, captured.returned
        )

    def program(self, *args: Any, **kwargs: Any) -> Program:
        """The program that these arguments would run. With none, that of `input_spec`."""
        if args or kwargs or self._specs is None:
            return self._current(self._signature.bind(*args, **kwargs))[0].program
        return capture_with(self._function, self._specs, decompose=self._decompose).program

    def _current(self, arguments: inspect.BoundArguments) -> tuple[Captured, dict[Value, Tensor]]:
        tensors = list(tensors_in(arguments.arguments))
        if self._specs is not None and len(self._specs) != len(tensors):
            raise TypeError(
                f"input_spec has {len(self._specs)} entries, but the call has {len(tensors)} tensors"
            )
        forms = [(t._device, t.stop_gradient, self._specs or (t.shape, t.dtype)) for t in tensors]
        key = (_skeleton(arguments.arguments), forms, active_policy(), is_recording())
        for captured, trainable in self._captured:
            if captured.key == key and _layers_are_unchanged(captured.program):
                try:
                    held = held_tensors(captured.program)
                except CaptureError:
                    continue
                if _trainable(held) == trainable:
                    return captured, held
        captured = replace(self._capture(arguments, tensors), key=key)
        held = held_tensors(captured.program)
        self._captured.appendleft((captured, _trainable(held)))
        return captured, held

    def _capture(self, arguments: inspect.BoundArguments, tensors: list[Tensor]) -> Captured:
        program = _new_program(self._decompose)
        specs = iter(self._specs or [InputSpec(tensor.shape, tensor.dtype) for tensor in tensors])

        def declared(name: str, tensor: Tensor) -> Variable:
            spec = replace(next(specs), stop_gradient=tensor.stop_gradient)
            name = program._unused_name(name) if name in program._variables else name
            return spec._declare(program, name, tensor._device)

        traced = {
            name: map_tensors(partial(declared, name), each) for name, each in arguments.arguments.items()
        }
        call = inspect.BoundArguments(self._signature, traced)
        return _captured(program, self._function, *call.args, **call.kwargs)


def capture_with(function: Callable[..., Any], specs: Sequence[InputSpec], *, decompose: bool) -> Captured:
    """The function on one positional argument for each spec, on the default place."""
    program, device = _new_program(decompose), chosen_device(None)
    inputs = [spec._declare(program, f"input_{at}", device) for at, spec in enumerate(specs)]
    return _captured(program, function, *inputs)


def checked_specs(input_spec: object) -> tuple[InputSpec, ...]:
    if not isinstance(input_spec, list | tuple) or not all(isinstance(s, InputSpec) for s in input_spec):
        raise TypeError("input_spec must be a list of InputSpec")
    return tuple(input_spec)


def _new_program(decompose: bool) -> Program:
    program = Program()
    program._rules = RULES if decompose else {}
    return program


def _captured(program: Program, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Captured:
    with program_guard(program):
        for owner in (getattr(function, "__self__", None), *args):
            if isinstance(owner, Layer):  # of a `forward` that is called without its layer
                program._meet_layer(owner)
        returned = function(*args, **kwargs)
        _check_returned(returned)
        for variable in _variables_in(returned):
            program._traced(variable)
    return Captured(program, returned)


def _check_returned(returned: object) -> None:
    if isinstance(returned, list | tuple | dict):
        for member in returned.values() if isinstance(returned, dict) else returned:
            _check_returned(member)
    elif not isinstance(returned, Tensor | bool | int | float | str | None):
        raise TypeError(
            "a captured function returns tensors, numbers and strings, in tuples, lists and dicts, "
            f"not {type(returned).__name__}"
        )


def _variables_in(nest: object) -> list[Variable]:
    return [tensor for tensor in tensors_in(nest) if isinstance(tensor, Variable)]


def _skeleton(argument: Any) -> Any:
    """All of an argument but its tensors, in a form that is equal only where the program would be."""
    if isinstance(argument, Tensor):
        return Tensor
    if isinstance(argument, dict):
        return dict, [(key, _skeleton(member)) for key, member in argument.items()]
    if isinstance(argument, list | tuple):
        return type(argument), [_skeleton(member) for member in argument]
    if isinstance(argument, np.ndarray):
        raise TypeError("a captured function takes Tensors, not NumPy arrays; to_tensor converts")
    return repr(argument) if isinstance(argument, int | float | np.generic) else (argument,)


def _layers_are_unchanged(program: Program) -> bool:
    return all(
        vars(layer).keys() == attributes.keys() and all(vars(layer)[k] is v for k, v in attributes.items())
        for layer, attributes in program._layers.values()
    )


def _trainable(held: dict[Value, Tensor]) -> list[bool]:
    return [not tensor.stop_gradient for tensor in held.values()]
