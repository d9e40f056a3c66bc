"""The graph of primitives that a front end records, and every gradient, with its error, in one sweep."""

import itertools
import math
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import reduce
from operator import attrgetter
from typing import Any, NamedTuple, Self

import numpy as np

from ..core.formats import Array, Shape
from .elementwise import Rule
from .fusion import Element, fused
from .model import Constants, ErrorModel, Estimate, larger
from .primitives import PRIMITIVES, Value
from .selection import at_kink, hull, is_unsure
from .summation import scattered
from .verdict import Grid, grid_of, half_ulp

# A stored output's rounding enters a backward formula up to this many times, all at their worst.
_USES_OF_SAVED_OUTPUT = 2


@dataclass(eq=False, slots=True)
class Step:
    """One entry of the tape, as plain data: what made a value, and from what. An input has no primitive."""

    result: Estimate
    primitive: str = ""
    operands: tuple[Estimate, ...] = ()
    parameters: Mapping[str, Any] = field(default_factory=dict)
    sources: tuple["Step | None", ...] = ()  # None for an operand that needs no gradient
    order: int = field(default_factory=itertools.count().__next__)

    def holding(self, result: Estimate, operands: tuple[Estimate, ...]) -> "Step":
        return Step(result, self.primitive, operands, self.parameters, self.sources, self.order)


class Node(Value):
    """A value that records how it was made, if a gradient can flow through it. The rest is freed early."""

    def __init__(self, model: ErrorModel, estimate: Estimate, step: Step | None = None) -> None:
        self.model, self.estimate, self.step = model, estimate, step

    @classmethod
    def leaf(cls, model: ErrorModel, estimate: Estimate) -> Self:
        """An input whose gradient is wanted."""
        return cls(model, estimate, Step(estimate))

    def apply(self, name: str, *others: Any, **parameters: Any) -> Self:
        row, nodes, step = PRIMITIVES[name], (self, *map(self.lift, others)), None
        operands, sources = tuple([node.estimate for node in nodes]), tuple([node.step for node in nodes])
        result = row.error(self.model, row.value, *operands, **parameters)
        if any(sources) and (row.derivatives or row.is_move):
            step = Step(result, name, operands, parameters, sources)
        return type(self)(self.model, result, step)


Seeds = Sequence[tuple[Node, Estimate]]  # each output, and its cotangent


class _Flow(NamedTuple):
    gradient: Value
    # Elements that lie in a `where` branch not taken. Their gradient stays 0 even past a NaN or an overflow.
    cut: Array | None = None


def gradients(model: ErrorModel, seeds: Seeds, leaves: Sequence[Step]) -> list[Estimate]:
    outputs = [output for output, _ in seeds]
    # A kernel's backward pass may start from its stored outputs.
    last_steps = filter(None, map(_last_arithmetic, outputs))
    saved = {step: step.holding(as_stored(model, step.result), step.operands) for step in last_steps}
    # An elementwise op's subgradients lie between those of the two sides. Elsewhere kinks can combine.
    shapes = {leaf.result.value.shape for leaf in leaves} | {output.shape for output in outputs}
    sides = (len(shapes) == 1 and _kink_sides(model, outputs)) or [{}]
    sweeps = [_sweep(model, seeds, leaves, saved | side) for side in sides]
    return [hull(model, of_one_leaf) for of_one_leaf in zip(*sweeps, strict=True)]


def as_stored(model: ErrorModel, y: Estimate) -> Estimate:
    """An output once it is rounded to the storage type, in which it may overflow."""
    return y if y.exact else y.with_error(_stored_error(model.constants, grid_of(model.storage.dtype), y))


@fused
def _stored_error(m: Constants, storage: Grid, y: Element) -> float:
    if math.isfinite(y.value) and abs(y.value) > storage.largest:
        return math.inf
    return 0.0 if y.error == 0 else y.error + _USES_OF_SAVED_OUTPUT * half_ulp(storage, abs(y.value)) / m.k


def _sweep(
    model: ErrorModel, seeds: Seeds, leaves: Sequence[Step], as_seen: Mapping[Step, Step]
) -> list[Estimate]:
    """`as_seen` replaces some steps by what a kernel's backward pass may hold for them."""
    arriving: dict[Step, list[_Flow]] = defaultdict(list)
    for output, cotangent in seeds:
        if output.step:
            arriving[output.step].append(_Flow(Value(model, cotangent)))
    reached = {}
    while arriving:
        step = max(arriving, key=attrgetter("order"))
        flow = _fan_in(arriving.pop(step))
        if not step.primitive:
            reached[step] = flow.gradient.estimate
            continue
        send = _through_move if PRIMITIVES[step.primitive].is_move else _through_rule
        for source, sent in send(model, as_seen.get(step, step), flow):
            arriving[source].append(sent)
    return [reached.get(leaf) or model.literal(np.zeros(leaf.result.value.shape)) for leaf in leaves]


def _last_arithmetic(output: Node) -> Step | None:
    """The step whose result is the output, but for the order of its elements."""
    step = output.step
    while step and len(step.sources) == 1 and PRIMITIVES[step.primitive].is_move:
        step = step.sources[0]
    return step


def _kink_sides(model: ErrorModel, outputs: Sequence[Node]) -> list[dict[Step, Step]]:
    """The `where` steps that have an exact kink: with each kink on its own side, then on the other."""
    sides: list[dict[Step, Step]] = [{}, {}]
    waiting = [output.step for output in outputs]
    seen: set[Step] = set()
    while waiting:
        step = waiting.pop()
        if step is None or step in seen:
            continue
        seen.add(step)
        waiting += step.sources
        if step.primitive == "where":
            mask, *branches = step.operands
            kinks = at_kink(mask, *branches) & ~is_unsure(model, mask)
            if np.count_nonzero(kinks):
                for side, turned in zip(sides, (kinks & False, kinks), strict=True):
                    decided = Estimate(mask.value.astype(bool) ^ turned, np.where(kinks, 0, mask.error))
                    side[step] = step.holding(step.result, (decided, *branches))
    return sides if sides[0] else []


def _fan_in(flows: list[_Flow]) -> _Flow:
    if len(flows) == 1:
        return flows[0]
    g, *rest = [flow.gradient for flow in flows]
    # A chain of additions would miss the error that builds up in a long one.
    gradient = _add_pair(g, *rest) if len(rest) == 1 else g.apply("stack", *rest, axis=-1).apply("sum")
    cuts = [flow.cut for flow in flows if flow.cut is not None]
    return _Flow(gradient, reduce(np.logical_and, cuts) if len(cuts) == len(flows) else None)


def _add_pair(a: Value, b: Value) -> Value:
    """The errors add in full, as in any sum: at a kink both flows can be at their limit together."""
    both = (a + b).estimate
    return Value(a.model, both.with_error(_in_full(both.error, a.estimate.error, b.estimate.error)))


@fused
def _in_full(error: float, first: float, second: float) -> float:
    return 0.0 if error == 0 else larger(error, first + second)


def _through_rule(model: ErrorModel, step: Step, flow: _Flow) -> Iterator[tuple[Step, _Flow]]:
    primitive, held = PRIMITIVES[step.primitive], [step.result, *step.operands]
    held[primitive.factors] = [_unjudged_near_overflow(model, factor) for factor in held[primitive.factors]]
    result, *operands = [Value(model, estimate) for estimate in held]
    rounds = isinstance(primitive.error, Rule)
    is_elementwise = rounds or step.primitive in ("where", "negative")
    for position, source in enumerate(step.sources):
        if source is None:
            continue
        gradient = primitive.derivatives[position](flow.gradient, result, *operands, **step.parameters)
        if rounds:
            gradient = _unjudged_at_edges(gradient, flow.gradient, step)
        cut = flow.cut if is_elementwise else None
        if cut is not None:
            value, error, *flags = gradient.estimate
            gradient = Value(model, Estimate(np.where(cut, 0, value), np.where(cut, 0, error), *flags))
        if step.primitive == "where":
            mask = step.operands[0]
            untaken = (mask.value.astype(bool) != (position == 1)) & gradient.estimate.is_exact_zero
            cut = untaken if cut is None else cut | untaken
        shape = operands[position].shape
        yield source, _Flow(gradient, cut) if gradient.shape == shape else _Flow(_sum_to(gradient, shape))


def _unjudged_near_overflow(model: ErrorModel, a: Estimate) -> Estimate:
    is_large = a.size > model.near_overflow(stored=a.stored)
    return a.unjudged_where(is_large & np.isfinite(a.value)) if np.count_nonzero(is_large) else a


def _unjudged_at_edges(gradient: Value, cotangent: Value, step: Step) -> Value:
    """Outside a function's domain, and where its derivative is 0·∞, frameworks follow no common rule."""
    is_nan, gradient_is_nan = np.isnan(step.result.value), np.isnan(gradient.estimate.value)
    if not (np.count_nonzero(is_nan) or np.count_nonzero(gradient_is_nan)):
        return gradient
    from_nan = reduce(np.logical_or, (np.isnan(operand.value) for operand in step.operands))
    arrived = cotangent.estimate
    # A kernel that took the other branch at a NaN never multiplies by it.
    made_here = gradient_is_nan & (np.isinf(arrived.error) | ~(from_nan | np.isnan(arrived.value)))
    return Value(gradient.model, gradient.estimate.unjudged_where((is_nan != from_nan) | made_here))


def _sum_to(gradient: Value, shape: Shape) -> Value:
    if gradient.size != math.prod(shape):
        padded = (1,) * (gradient.ndim - len(shape)) + shape
        axes = [axis for axis, size in enumerate(padded) if size != gradient.shape[axis]]
        gradient = gradient.as_rows(axes).apply("sum")
    return gradient.apply("reshape", shape=shape)


def _through_move(model: ErrorModel, step: Step, flow: _Flow) -> Iterator[tuple[Step, _Flow]]:
    """Move the elements' numbers as their values were moved, to learn where each result came from."""
    arrived = flow.gradient.estimate
    value, error = arrived.value.ravel(), arrived.error.ravel()
    spans, end = [], 0
    for operand in step.operands:
        spans.append((slice(end, end := end + operand.value.size), operand.value.shape))
    if step.primitive != "reshape":  # which keeps their order
        numbers = np.arange(end)
        numbered = [numbers[span].reshape(shape) for span, shape in spans]
        origins = np.asarray(PRIMITIVES[step.primitive].value(*numbered, **step.parameters), np.int64).ravel()
        if len(origins) != end or np.count_nonzero(origins != numbers):
            addends = Estimate(value, error, arrived.stored)
            value, error = scattered(model, np.add.reduce, addends, origins, end)[:2]
    for source, (span, shape) in zip(step.sources, spans, strict=True):
        if source is not None:
            returned = Estimate(value[span].reshape(shape), error[span].reshape(shape), arrived.stored)
            yield source, _Flow(Value(model, returned))
