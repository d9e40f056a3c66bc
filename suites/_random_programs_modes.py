"""The ways in which `impl` can run a program. Each takes cases of one program, and gives a run of each."""

from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, TypeAlias

from opproof import impl
from opproof.impl import Tensor, ops, static
from opproof.impl.tracing.values import TRIALS

from ._random_programs import Step
from ._random_programs_case import ProgramCase, Run

Shapes: TypeAlias = Sequence[tuple[int | None, ...]]
"""Of the inputs, with None for a dynamic size."""


def eager(case: ProgramCase) -> Run:
    tensors = _tensors(case)
    return _differentiated(case, _function(case)(*tensors), tensors, case.wanted)


def captured(*cases: ProgramCase, shapes: Shapes | None = None, decompose: bool = False) -> list[Run]:
    """With `to_static`. With dynamic `shapes` it holds no input, and one capture serves all the cases."""
    first, *others = map(_tensors, cases)
    fed, function = _holding(cases[0], first, holds=shapes is None)
    specs = None if shapes is None else _specs(cases[0], shapes, fed)
    function = static.to_static(function, specs, decompose=decompose)
    return [
        _differentiated(case, function(*(tensors[at] for at in fed)), tensors, case.wanted)
        for case, tensors in zip(cases, (first, *others), strict=True)
    ]


def executed(case: ProgramCase, shapes: Shapes) -> Run:
    """From placeholders, with the backward pass in the program if its cotangents can be declared."""
    inputs, program = case.program.inputs, static.Program()
    with static.program_guard(program):
        variables = [
            static.data(each.name, shape, each.dtype, stop_gradient=not each.is_wanted)
            for each, shape in zip(inputs, shapes, strict=True)
        ]
        outputs = _function(case)(*variables)
        feed = {each.name: array.copy() for each, array in zip(inputs, case.arrays, strict=True)}
        terms, wanted = [], case.wanted if all(map(_can_be_declared, outputs)) else []
        for at, (output, cotangent) in enumerate(zip(outputs, case.cotangents, strict=True)):
            if wanted and cotangent is not None and not output.stop_gradient:
                shape = [size if isinstance(size, int) else None for size in output.shape]
                terms.append((output * static.data(f"d{at}", shape, output.dtype)).sum())
                feed[f"d{at}"] = cotangent
        if terms:
            sum(terms[1:], terms[0]).backward()
        reached = [at for at in wanted if variables[at].grad is not None]
    fetch_list = [*outputs, *(f"{inputs[at].name}@GRAD" for at in reached)]
    arrays = [_array(each) for each in static.Executor().run(program, feed=feed, fetch_list=fetch_list)]
    gradients = dict.fromkeys(wanted) | dict(zip(reached, arrays[len(outputs) :], strict=True))
    return Run(arrays[: len(outputs)], gradients)


def _can_be_declared(output: Tensor) -> bool:
    """A placeholder's dynamic size is the batch itself, and cannot be twice that or a slice of it."""
    sizes: Sequence[Any] = output.shape
    return all(isinstance(size, int) or tuple(map(size.at, range(len(TRIALS)))) == TRIALS for size in sizes)


def exported(case: ProgramCase, shapes: Shapes, *, decompose: bool = False) -> Run:
    """Written to a file and loaded. Gradients are those of the fed inputs, and none if it is decomposed."""
    tensors = _tensors(case, differentiable=not decompose)
    fed, function = _holding(case, tensors, holds=True, shapes=shapes)
    specs = _specs(case, shapes, fed, differentiable=not decompose)
    with TemporaryDirectory() as folder:
        path = Path(folder) / "program"
        static.export(
            static.to_static(function, decompose=True) if decompose else function, path, input_spec=specs
        )
        loaded = static.load(path)
    wanted = [] if decompose else [at for at in case.wanted if at in fed]
    return _differentiated(case, loaded(*(tensors[at] for at in fed)), tensors, wanted)


def _function(case: ProgramCase) -> Callable[..., tuple[Any, ...]]:
    function: Callable[..., Any] = partial(case.program.run, _call)
    for each in case.maps:
        function = impl.vmap(function, each.in_axes, each.out_axes)
    return function


def _call(step: Step, operands: list[Any]) -> Any:
    return getattr(ops, step.op.name)(*operands, **step.attrs)


def _tensors(case: ProgramCase, *, differentiable: bool = True) -> list[Tensor]:
    return [
        impl.to_tensor(array, stop_gradient=not (differentiable and each.is_wanted))
        for each, array in zip(case.program.inputs, case.arrays, strict=True)
    ]


def _holding(
    case: ProgramCase, tensors: list[Tensor], *, holds: bool, shapes: Shapes | None = None
) -> tuple[list[int], Callable[..., Any]]:
    """The positions of the inputs that are fed, and a function of those alone."""
    function = _function(case)
    fed = [
        at
        for at, each in enumerate(case.program.inputs)
        if not (holds and each.is_held) or (shapes and None in shapes[at])
    ]

    def of_the_fed(*given: Tensor) -> Any:
        return function(*(dict(enumerate(tensors)) | dict(zip(fed, given, strict=True))).values())

    return fed, of_the_fed


def _specs(
    case: ProgramCase, shapes: Shapes, fed: list[int], *, differentiable: bool = True
) -> list[static.InputSpec]:
    inputs = case.program.inputs
    return [
        static.InputSpec(
            shapes[at], inputs[at].dtype, stop_gradient=not (differentiable and inputs[at].is_wanted)
        )
        for at in fed
    ]


def _differentiated(
    case: ProgramCase, outputs: Sequence[Tensor], tensors: list[Tensor], wanted: list[int]
) -> Run:
    # An output of another form has its own fault to report.
    seeds = [
        (output, Tensor(cotangent))
        for output, cotangent in zip(outputs, case.cotangents, strict=True)
        if cotangent is not None and (cotangent.shape, cotangent.dtype) == (output.shape, output.dtype)
    ]
    gradients = impl.grad([y for y, _ in seeds], [tensors[at] for at in wanted], [dy for _, dy in seeds])
    return Run(list(map(_array, outputs)), dict(zip(wanted, map(_array, gradients), strict=True)))


def _array(tensor: Any) -> Any:
    return None if tensor is None else tensor.numpy()
