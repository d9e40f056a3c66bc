"""How `.grad` enters and leaves a function that `to_static` captures, so that it works as in eager code."""

from collections.abc import Mapping, Sequence
from typing import Any, TypeAlias

from ..sparse import SparseRows
from ..tensor import Tensor
from ..tracing.context import CaptureError
from ..tracing.program import Program
from ..tracing.values import Value
from ..tracing.variable import Variable
from .scope import parts_of, values_of

_Leaf: TypeAlias = Tensor | int  # a tensor of the function's own, or the position of an argument


class Carried:
    """The gradient that a leaf starts with is an input of the program, and its last one a result."""

    def __init__(self) -> None:
        self._entering: dict[_Leaf, tuple[Any, Any]] = {}  # the form of the gradient, and its stand-in
        self._leaving: dict[_Leaf, Any] = {}

    def stand_in(
        self, program: Program, inputs: Sequence[Variable], tensors: Sequence[Tensor], leaf: Tensor
    ) -> Any:
        if (key := _key(leaf, inputs)) is None:
            return None
        gradient = _real(key, tensors).grad
        traced: Any = None
        if isinstance(gradient, SparseRows):
            rows, values = (_declared(program, each, (None, *each.shape[1:])) for each in parts_of(gradient))
            traced = SparseRows(rows, values, gradient.height)
        elif isinstance(gradient, Tensor):
            traced = _declared(program, gradient, gradient.shape)
        elif gradient is not None:
            raise TypeError(f".grad must be a Tensor, a SparseRows or None, not {type(gradient).__name__}")
        self._entering[key] = _form(gradient), traced
        return traced

    def close(self, program: Program, inputs: Sequence[Variable]) -> None:
        """Call when the program has been closed."""
        for leaf, gradient in program._other_gradients.items():
            if (key := _key(leaf, inputs)) is not None:
                self._leaving[key] = gradient

    @property
    def leaves(self) -> list[Tensor]:
        return [key for key in self._leaving if isinstance(key, Tensor)]

    @property
    def results(self) -> list[Variable]:
        parts = (part for gradient in self._leaving.values() for part in parts_of(gradient))
        return [part for part in parts if isinstance(part, Variable)]

    def fits(self, tensors: Sequence[Tensor]) -> bool:
        return all(_form(_real(key, tensors).grad) == form for key, (form, _) in self._entering.items())

    def given(self, tensors: Sequence[Tensor]) -> dict[Value, Tensor]:
        self._check_arguments(tensors)
        given: dict[Value, Tensor] = {}
        for key, (_, traced) in self._entering.items():
            if traced is not None:
                given.update(zip(values_of(traced), parts_of(_real(key, tensors).grad), strict=True))
        return given

    def store(self, tensors: Sequence[Tensor], outputs: Mapping[Any, Tensor]) -> None:
        """`outputs` has what each of `results` came to."""
        for key, gradient in self._leaving.items():
            parts = [outputs.get(part, part) for part in parts_of(gradient)]
            is_sparse = isinstance(gradient, SparseRows)
            _real(key, tensors).grad = (
                SparseRows(parts[0], parts[1], gradient.height) if is_sparse else parts[0]
            )

    def _check_arguments(self, tensors: Sequence[Tensor]) -> None:
        for tensor in (tensors[key] for key in self._leaving if isinstance(key, int)):
            if tensor._node is not None:
                raise CaptureError(
                    "a captured backward pass cannot go on into the eager ops that made an argument: "
                    "compute that argument inside the function, or detach it"
                )
            if tensor._hooks or tensor in self._leaving:
                raise CaptureError(
                    "a captured backward pass reaches an argument that has a hook or an optimizer: "
                    "let the function read that tensor itself, not as an argument"
                )


def _key(leaf: Tensor, inputs: Sequence[Variable]) -> _Leaf | None:
    """None for a leaf that each run makes anew."""
    if not isinstance(leaf, Variable):
        return leaf
    return inputs.index(leaf) if leaf in inputs else None


def _real(key: _Leaf, tensors: Sequence[Tensor]) -> Tensor:
    return tensors[key] if isinstance(key, int) else key


def _form(gradient: Any) -> Any:
    if not isinstance(gradient, Tensor | SparseRows):
        return type(gradient)
    return gradient.shape, gradient.place, [each.dtype for each in parts_of(gradient)]


def _declared(program: Program, tensor: Tensor, shape: tuple[int | None, ...]) -> Variable:
    name = program._unused_name("gradient")
    return program._declare(name, shape, tensor.dtype, tensor._device, stop_gradient=True)
