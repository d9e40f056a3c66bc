"""A function or a layer, captured for each form of its arguments and then run as a program."""

import inspect
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial, update_wrapper
from typing import Any

import numpy as np

from ..batching.layer import is_mapping
from ..casting import active_policy
from ..nests import map_tensors, tensors_in
from ..nn import Layer
from ..ops._checks import check_flag
from ..recording import is_recording
from ..tensor import Tensor
from ..tracing.context import CaptureError, capturing
from ..tracing.program import Program
from ..tracing.values import Value
from ..tracing.variable import Variable
from ..tracing.watching import is_unchanged
from .as_op import call_as_op, call_whole
from .binding import check_fits, held_tensors
from .calls import Captured, capture_call, capture_with, checked_specs, new_program, variables_in
from .carrying import Carried
from .declaring import InputSpec, program_guard
from .reach import Reach
from .surroundings import Renewed, made_in_each_call, refuse_traced_state, watch_surroundings

_MOST_PROGRAMS = 32


class StaticFunction:
    def __init__(
        self, function: Callable[..., Any], input_spec: Sequence[InputSpec] | None, decompose: bool
    ) -> None:
        if not callable(function):
            raise TypeError(f"to_static takes a function or a Layer, not {type(function).__name__}")
        check_flag("decompose", decompose)
        if not isinstance(function, Layer):
            update_wrapper(self, function, updated=())
        self._function = self.__wrapped__ = function
        self._decompose = decompose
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
        program, carried = captured.program, captured.carried
        tensors, given = list(tensors_in(arguments.arguments)), {}
        for variable, tensor in zip(captured.inputs, tensors, strict=True):
            check_fits(variable._value, tensor)
            given[variable._value] = tensor
        renewed = Renewed(captured.fresh)
        if captured.fresh:
            held = {value: renewed[tensor] for value, tensor in held.items()}
        given |= held | carried.given(tensors)
        results = [*variables_in(captured.returned), *carried.results]
        call = call_as_op if program._forward_length is None else call_whole
        outputs: dict[Tensor, Tensor] = dict(zip(results, call(program, given, results), strict=True))
        carried.store(tensors, outputs)
        return map_tensors(
            lambda each: outputs[each] if each in outputs else renewed[each], captured.returned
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
        leaves: list[Tensor] = []
        for captured, autograd in tuple(self._captured):  # a copy, since another thread may add one
            if captured.key != key or not is_unchanged(captured.program._watched):
                continue
            if not captured.program._reads_hold():
                continue
            if not captured.carried.fits(tensors):
                leaves = leaves or _held_leaves(captured)
                continue
            try:
                held = held_tensors(captured.program)
            except CaptureError:
                continue
            if _autograd_of(captured.program, held) == autograd:
                return captured, held
        captured = replace(self._capture_watched(arguments, tensors, leaves), key=key)
        held = held_tensors(captured.program)
        self._captured.appendleft((captured, _autograd_of(captured.program, held)))
        return captured, held

    def _capture_watched(
        self, arguments: inspect.BoundArguments, tensors: list[Tensor], leaves: list[Tensor]
    ) -> Captured:
        roots = self._function, *_others_in(arguments.arguments)
        before = Reach(*roots)
        capture = partial(self._capture, arguments, tensors, before)
        captured = capture(leaves)
        if read := _with_held_gradients(captured.program):
            captured = capture(leaves := leaves + read)
        after = Reach(*roots)
        watch_surroundings(captured.program, before, after)
        return replace(captured, fresh=made_in_each_call(captured, before, after, partial(capture, leaves)))

    def _capture(
        self, arguments: inspect.BoundArguments, tensors: list[Tensor], before: Reach, leaves: list[Tensor]
    ) -> Captured:
        """The function may read or clear the `.grad` of `leaves` directly, where capture cannot see it."""
        program, carried = new_program(self._decompose), Carried()
        program._reachable = {*before.found, *(id(tensor._array) for tensor in before.tensors)}
        specs = iter(self._specs or [InputSpec(tensor.shape, tensor.dtype) for tensor in tensors])

        def declared(name: str, tensor: Tensor) -> Variable:
            spec = replace(next(specs), stop_gradient=tensor.stop_gradient)
            name = program._unused_name(name) if name in program._variables else name
            return spec._declare(program, name, tensor._device)

        traced = {
            name: map_tensors(partial(declared, name), each) for name, each in arguments.arguments.items()
        }
        call, inputs = inspect.BoundArguments(self._signature, traced), list(program._inputs.values())
        program._first_gradient = partial(carried.stand_in, program, inputs, tensors)
        with program_guard(program):
            program._take_gradients(leaves)
        captured = capture_call(program, self._function, *call.args, **call.kwargs)
        program._reachable = set()
        refuse_traced_state(before)
        program._first_gradient = lambda leaf: None  # or the program would keep these arguments alive
        carried.close(program, inputs)
        return replace(captured, inputs=inputs, carried=carried)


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


def _others_in(argument: Any) -> Iterator[Any]:
    """What `_skeleton` knows only by identity or equality."""
    if isinstance(argument, list | tuple | dict):
        for member in argument.values() if isinstance(argument, dict) else argument:
            yield from _others_in(member)
    elif not isinstance(argument, Tensor):
        yield argument


def _autograd_of(program: Program, held: dict[Value, Tensor]) -> list[Any]:
    """A backward pass inside the program has the hooks of its leaves built in."""
    has_backward = program._forward_length is not None
    return [(tensor.stop_gradient, has_backward and list(tensor._hooks)) for tensor in held.values()]


def _held_leaves(captured: Captured) -> list[Tensor]:
    return [leaf for leaf in captured.carried.leaves if leaf._storage in captured.program._stand_ins]


def _with_held_gradients(program: Program) -> list[Tensor]:
    """The leaves whose eager `.grad` the program took for a constant."""
    layers = [layer for layer, _ in program._layers.values() if isinstance(layer, Layer)]
    own = [each for layer in layers for _, each in layer._members(Tensor)]
    return [
        leaf
        for leaf in (*program._held.values(), *own)
        if isinstance(values := getattr(leaf.grad, "values", leaf.grad), Tensor)
        and values._storage in program._stand_ins
    ]
