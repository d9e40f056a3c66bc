"""A program as one differentiable op of eager code."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, NoReturn

from ..autograd import partial_gradients
from ..casting import uncast
from ..gradients import Gradient
from ..recording import is_recording
from ..tape import CustomCall, CustomOutput, Saved, source_of
from ..tensor import Tensor
from ..tracing.context import CaptureError
from ..tracing.program import Node, Program
from ..tracing.values import Value
from ..tracing.variable import Variable
from .binding import bound, fetched
from .declaring import check_program, program_guard
from .scope import Scope, values_of


def run_program(program: Program, feed: Mapping[str, Any], fetch_list: Iterable[Any]) -> list[Tensor]:
    """Run the ops before any appended backward pass, as one op that autograd can go back through.

    Gradients reach the program's parameters, and the inputs declared with `stop_gradient=False`.
    """
    check_program(program)
    nodes, results = program._forward_nodes(), fetched(program, fetch_list)
    program._check_in_forward(value for result in results for value in values_of(result))
    given = bound(program, feed, nodes, results)
    for value in _wanted(given):
        _check_differentiated(program, value)
    return call_as_op(program, given, results)


def call_as_op(program: Program, given: Mapping[Value, Tensor], results: Sequence[Variable]) -> list[Tensor]:
    wanted = _wanted(given)
    if wanted:
        _check_histories(program, given)
        _check_leaves(program, wanted)
    roots = tuple(dict.fromkeys(result for result in results if wanted and result._node is not None))
    saved = _backward_pass(program, roots, wanted).reads if roots else ()

    scope = Scope(given)
    scope.run(program._forward_nodes(), {*saved, *(result._value for result in results)})
    outputs = {result: _output(program, result, given, scope) for result in results}
    if roots:
        kept = Saved.of(scope.tensors[value] for value in saved)
        pullback = _Pullback(program, roots, wanted, saved, kept, scope.shapes)
        call = CustomCall(tuple(source_of(given[value]) for value in wanted), pullback)
        for position, root in enumerate(roots):
            outputs[root].stop_gradient = False
            outputs[root]._node = CustomOutput((call,), root.dtype, position)
    return [outputs[result] for result in results]


def call_whole(program: Program, given: Mapping[Value, Tensor], results: Sequence[Variable]) -> list[Tensor]:
    """For a program with its own backward pass, which frees what another one would need."""
    _check_histories(program, given)
    for variable in program._inputs.values():
        if not variable.stop_gradient:
            _check_alone(variable._value, given, "is differentiated inside the program")
    scope = Scope(given)
    scope.run(program._nodes, {result._value for result in results})
    outputs = [_output(program, result, given, scope) for result in results]
    refusal = CustomCall(tuple(map(source_of, given.values())), _refuse_backward)
    for position, (result, output) in enumerate(zip(results, outputs, strict=True)):
        if result._node is not None:
            output.stop_gradient, output._node = False, CustomOutput((refusal,), result.dtype, position)
    return outputs


def _refuse_backward(arrived: Mapping[int, Tensor]) -> NoReturn:
    raise CaptureError(
        "a captured function with its own backward pass keeps nothing for another: "
        "detach its result, or differentiate inside it"
    )


def _wanted(given: Mapping[Value, Tensor]) -> tuple[Value, ...]:
    return tuple(value for value, tensor in given.items() if is_recording() and not tensor.stop_gradient)


def _check_histories(program: Program, given: Mapping[Value, Tensor]) -> None:
    """Refuse the writes that autograd did not see, or cannot pass on to the caller."""
    for name, variable in program._inputs.items():
        if variable._node is not None:
            raise CaptureError(
                f"the input {name!r} is overwritten with a result that needs a gradient: "
                "use the op that does not work in place"
            )
        if program._writes[variable._value]:
            _check_alone(variable._value, given, "is updated in place")


def _check_alone(value: Value, given: Mapping[Value, Tensor], why: str) -> None:
    for other, tensor in given.items() if value in given else ():
        if other is not value and tensor._storage is given[value]._storage:
            raise CaptureError(
                f"the input {value.name!r} {why}, but is given the same tensor as {other.name!r}, "
                "which the program takes for another: pass a copy"
            )


def _check_leaves(program: Program, wanted: Iterable[Value]) -> None:
    for value in wanted:
        if value in program._twinned:
            raise CaptureError(f"two tensors on the memory of {value.name} need gradients: copy one of them")
        if value not in program._held and program._inputs[value.name]._hooks:
            raise CaptureError(
                f"the input {value.name!r} has a hook, which needs the gradient from outside the program "
                f"too: register it outside, or on {value.name} * 1"
            )


def _check_differentiated(program: Program, value: Value) -> None:
    if value in program._held and value not in program._differentiated:
        raise CaptureError(f"{value.name} stopped gradients when it was captured: capture the program again")
    if value not in program._held and program._inputs[value.name].stop_gradient:
        raise CaptureError(
            f"the input {value.name!r} is given a tensor that needs a gradient, but is declared with "
            "stop_gradient=True: declare it with False, or detach the tensor"
        )


def _output(program: Program, result: Variable, given: Mapping[Value, Tensor], scope: Scope) -> Tensor:
    """An input or a held tensor comes back as itself, as it would from eager code."""
    value = result._value
    if value in given and result is program._variables[value.name] and result._node is None:
        return given[value]
    return scope.tensors[value].detach()


@dataclass(frozen=True)
class _BackwardPass:
    nodes: Sequence[Node]
    cotangents: Sequence[Value]
    gradients: Sequence[Gradient | None]
    reads: tuple[Value, ...]  # of the forward pass
    constants: Mapping[Value, Tensor]  # that only a hook or a PyLayer reads


def _backward_pass(program: Program, roots: tuple[Variable, ...], wanted: tuple[Value, ...]) -> _BackwardPass:
    """Captured once, on a fork of the forward pass."""
    if (roots, wanted) not in program._cache:
        forward = program._forward_nodes()
        fork = program._fork(forward)
        fork._other_gradients = {}
        with program_guard(fork), uncast():
            seeds = [
                fork._add(replace(root._value, name=fork._unused_name("cotangent"), equalities=[]))
                for root in roots
            ]
            leaves = [program._held[v] if v in program._held else program._inputs[v.name] for v in wanted]
            gradients = partial_gradients(roots, leaves, seeds)
        nodes = fork._nodes[len(forward) :]
        read = {value for node in nodes for value in node.operands}
        reads = tuple(each._value for each in program._variables.values() if each._value in read)
        constants = {value: tensor for value, tensor in fork._held.items() if value not in program._held}
        program._cache[roots, wanted] = _BackwardPass(
            nodes, [s._value for s in seeds], gradients, reads, constants
        )
    found: _BackwardPass = program._cache[roots, wanted]
    return found


@dataclass(frozen=True)
class _Pullback:
    program: Program
    roots: tuple[Variable, ...]
    wanted: tuple[Value, ...]
    saved: tuple[Value, ...]
    kept: Saved
    shapes: Mapping[Value, Any]

    def __call__(self, arrived: Mapping[int, Tensor]) -> list[Gradient | None]:
        self.kept.check("run_program")
        # An output without a cotangent is left out. Zeros in its place could meet an infinity.
        positions = sorted(arrived)
        backward = _backward_pass(self.program, tuple(self.roots[at] for at in positions), self.wanted)
        given: dict[Value, Any] = {
            **backward.constants,
            **dict(zip(self.saved, self.kept.tensors, strict=True)),
            **dict(zip(backward.cotangents, (arrived[at] for at in positions), strict=True)),
        }
        scope = Scope(given, self.shapes)
        found = [gradient for gradient in backward.gradients if gradient is not None]
        scope.run(backward.nodes, {value for gradient in found for value in values_of(gradient)})
        return [None if gradient is None else scope.result(gradient) for gradient in backward.gradients]
