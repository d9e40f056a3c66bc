"""The graph of primitives that a front end records. It can be evaluated again, under another model."""

import itertools
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from operator import attrgetter
from typing import Any, Self, TypeVar

import numpy as np

from .model import ErrorModel, Estimate
from .primitives import PRIMITIVES, SUMS, Value

_Held = TypeVar("_Held")
_Node = TypeVar("_Node", bound="Node")
_FREED = Estimate(np.empty(0), np.empty(0))
_MOST_PRODUCTS_OF_ONE_OP = 2  # as in attention
_MOST_SUMS_IN_FULL = 4  # one after another. Each may double the tolerance


@dataclass(eq=False, slots=True)
class Step:
    """What made a value, and from what, as plain data. An input or a constant has no primitive.

    A step that no gradient flows through keeps no arrays, so that those are freed early.
    """

    result: Estimate
    primitive: str = ""
    inputs: tuple["Step", ...] = ()
    parameters: Mapping[str, Any] = field(default_factory=dict)
    operands: tuple[Estimate, ...] = ()
    needs_gradient: bool = False
    sums: int = 0  # on the longest path to it
    products: int = 0
    terms: int = 0  # of the matrix product that it is, but for moves and addends
    order: int = field(default_factory=itertools.count().__next__)

    @property
    def sources(self) -> list["Step | None"]:
        """None for an operand that needs no gradient."""
        return [step if step.needs_gradient else None for step in self.inputs]

    def holding(self, result: Estimate, operands: tuple[Estimate, ...]) -> "Step":
        return replace(self, result=result, operands=operands)


class Node(Value):
    """A value that records how it was made."""

    def __init__(self, model: ErrorModel, estimate: Estimate, step: Step | None = None) -> None:
        self.model, self.estimate, self.step = model, estimate, step or Step(estimate)

    @classmethod
    def leaf(cls, model: ErrorModel, estimate: Estimate) -> Self:
        """An input whose gradient is wanted."""
        return cls(model, estimate, Step(estimate, needs_gradient=True))

    def apply(self, name: str, *others: Any, **parameters: Any) -> Self:
        model, row, nodes = self.model, PRIMITIVES[name], (self, *map(self.lift, others))
        operands, inputs = tuple([node.estimate for node in nodes]), tuple([node.step for node in nodes])
        sums, products, flows = 0, 0, False
        for step in inputs:
            sums, products = max(sums, step.sums), max(products, step.products)
            flows = flows or step.needs_gradient
        if name in SUMS and (sums := sums + 1) > _MOST_SUMS_IN_FULL:
            model.start_chain()
        if name == "matmul" and (products := products + 1) > _MOST_PRODUCTS_OF_ONE_OP:
            model.is_deep = True
        result = model.applied(name, row, operands, parameters)
        flows = flows and bool(row.derivatives or row.is_move)
        kept = (result, operands) if flows or row.as_result or model.is_recording else (_FREED, ())
        if name == "matmul":
            terms = operands[0].value.shape[-1]
        else:
            terms = max([step.terms for step in inputs]) if row.is_move or name in ("add", "cast") else 0
        return type(self)(
            model, result, Step(kept[0], name, inputs, parameters, kept[1], flows, sums, products, terms)
        )

    def as_result(self) -> Estimate:
        """Its estimate where it is returned as it is. Some functions are then held more closely."""
        step, after = self.step, list[Step]()
        while len(step.inputs) == 1 and (step.primitive == "cast" or PRIMITIVES[step.primitive].is_move):
            step, after = step.inputs[0], [step, *after]
        if not (step.primitive and (rule := PRIMITIVES[step.primitive].as_result)):
            return self.estimate
        own = rule(self.model, PRIMITIVES[step.primitive].value, *step.operands)
        value = Value(self.model, self.model.as_declared(step.primitive, own))
        for later in after:
            value = value.apply(later.primitive, **later.parameters)
        return value.estimate


def steps_to(outputs: Iterable[Step]) -> list[Step]:
    """All that they depend on, in the order in which it was recorded."""
    found, waiting = set[Step](), list(outputs)
    while waiting:
        if (step := waiting.pop()) not in found:
            found.add(step)
            waiting += step.inputs
    return sorted(found, key=attrgetter("order"))


def walk(outputs: Sequence[Step], make: Callable[[Step, list[_Held]], _Held]) -> list[_Held]:
    """Makes something of each step from what was made of its inputs, and drops that after its last use."""
    steps, made = steps_to(outputs), dict[Step, _Held]()
    uses = Counter([*outputs, *(source for step in steps for source in step.inputs)])
    for step in steps:
        made[step] = make(step, [made[source] for source in step.inputs])
        for source in step.inputs:
            uses[source] -= 1
            if not uses[source]:
                del made[source]
    return [made[output] for output in outputs]


def replayed(model: ErrorModel, outputs: Sequence[Step], kind: type[_Node]) -> list[_Node]:
    """Each new step has the `order` of the one that it repeats."""

    def again(step: Step, operands: list[_Node]) -> _Node:
        if step.primitive:
            node = operands[0].apply(step.primitive, *operands[1:], **step.parameters)
        else:
            node = (kind.leaf if step.needs_gradient else kind)(model, model.loaded(step.result))
        node.step.order = step.order
        return node

    return walk(outputs, again)
