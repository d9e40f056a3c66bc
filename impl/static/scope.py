"""The tensors of one run of a program, and running ops on them."""

from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from contextlib import nullcontext
from typing import Any

from ..casting import uncast
from ..dispatch import dispatch
from ..recording import no_grad
from ..sparse import SparseRows
from ..tensor import Tensor
from ..tracing.context import CaptureError
from ..tracing.program import Node
from ..tracing.values import Value, evaluated
from . import schedule


class Scope:
    def __init__(self, given: Mapping[Value, Tensor], shapes: Mapping[Value, Any] | None = None) -> None:
        self.tensors: dict[Value, Tensor] = {}
        self.shapes = dict(shapes or {})  # of freed values too, since later attributes may refer to them
        for value, tensor in given.items():
            self._put(value, tensor)

    def run(self, nodes: Sequence[Node], keep: Collection[Value], *, taped: bool = False) -> None:
        """Free each value after its last use, but for those to `keep`. If `taped`, autograd sees each op."""
        expiring = defaultdict(list)
        for value, position in schedule.last_uses(nodes).items():
            if value not in keep:
                expiring[position].append(value)
        with uncast(), nullcontext() if taped else no_grad():
            for position, node in enumerate(nodes):
                self._run_one(node, taped)
                for value in expiring[position]:
                    self.tensors.pop(value, None)

    def result(self, traced: Any) -> Any:
        """What a variable, or a sparse gradient of variables, has come to."""
        if isinstance(traced, SparseRows):
            return SparseRows(self.result(traced.rows), self.result(traced.values), traced.height)
        return self.tensors[traced._value]

    def _run_one(self, node: Node, taped: bool) -> None:
        operands = [None if value is None else self.tensors[value] for value in node.operands]
        if taped:
            operands = [
                operand if flows or operand is None else operand.detach()
                for operand, flows in zip(operands, node.flows, strict=True)
            ]
        attrs = evaluated(node.attrs, self.shapes.__getitem__) if node.is_sized else node.attrs
        for value, tensor in zip(node.outputs, dispatch(node.op, *operands, **attrs), strict=True):
            if value:
                self._put(value, tensor)

    def _put(self, value: Value, tensor: Tensor) -> None:
        self.tensors[value], self.shapes[value] = tensor, tensor.shape
        if value.is_shape_read and not value.fits(tensor.shape):
            raise CaptureError(
                f"{value.name} has shape {tensor.shape} in this run, but the program relies on {value.form}"
            )
        for first, second, are_equal in value.equalities:
            if all(each in self.shapes for each in (*first.values(), *second.values())):
                sizes = evaluated((first, second), self.shapes.__getitem__)
                if (sizes[0] == sizes[1]) != are_equal:
                    raise ValueError(
                        f"the program relies on {first} {'==' if are_equal else '!='} {second}, "
                        f"but in this run they are {sizes[0]} and {sizes[1]}"
                    )


def values_of(traced: Any) -> list[Value]:
    """Those behind a variable, or a sparse gradient of variables."""
    return [part._value for part in parts_of(traced)]


def parts_of(gradient: Any) -> tuple[Any, ...]:
    return (gradient.rows, gradient.values) if isinstance(gradient, SparseRows) else (gradient,)
