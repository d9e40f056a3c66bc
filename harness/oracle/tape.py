"""Every gradient of a recorded graph, with its error, in one sweep."""

import math
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from functools import reduce
from operator import attrgetter
from typing import NamedTuple

import numpy as np

from ..core.formats import Array, Shape
from .elementwise import Rule
from .fusion import Element, fused
from .graph import Node, Step
from .model import Constants, ErrorModel, Estimate, high, larger
from .noise import NoisyModel
from .primitives import PRIMITIVES, Value
from .selection import at_kink, hull, is_unsure
from .summation import scattered
from .verdict import Grid, grid_of, half_ulp

# A stored output's rounding enters a backward formula up to this many times, all at their worst.
_USES_OF_SAVED_OUTPUT = 2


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
    sides = (len(shapes) == 1 and not model.is_noisy and _kink_sides(model, outputs)) or [{}]
    sweeps = [_sweep(model, seeds, leaves, saved | side) for side in sides]
    return [hull(model, of_one_leaf) for of_one_leaf in zip(*sweeps, strict=True)]


def as_stored(model: ErrorModel, y: Estimate) -> Estimate:
    """An output once it is rounded to the storage type, in which it may overflow."""
    if isinstance(model, NoisyModel):
        return y if y.exact else model.as_stored(y)
    return y if y.exact else y.with_error(_stored_error(model.constants, grid_of(model.storage.dtype), y))


@fused
def _stored_error(m: Constants, storage: Grid, y: Element) -> float:
    if math.isfinite(y.value) and high(m, y) > storage.largest + half_ulp(storage, storage.largest):
        return math.inf
    return 0.0 if y.error == 0 else y.error + _USES_OF_SAVED_OUTPUT * half_ulp(storage, abs(y.value)) / m.k


def _sweep(
    model: ErrorModel, seeds: Seeds, leaves: Sequence[Step], as_seen: Mapping[Step, Step]
) -> list[Estimate]:
    """`as_seen` replaces some steps by what a kernel's backward pass may hold for them."""
    arriving: dict[Step, list[_Flow]] = defaultdict(list)
    for output, cotangent in seeds:
        if output.step.needs_gradient:
            arriving[output.step].append(_Flow(Value(model, cotangent)))
    reached = {}
    while arriving:
        step = max(arriving, key=attrgetter("order"))
        flow = _fan_in(arriving.pop(step))
        if not step.primitive:
            reached[step] = flow.gradient.estimate
            continue
        if step.primitive in ("max", "mean") and _is_shift(model, step, flow.gradient.estimate):
            continue
        send = _through_move if PRIMITIVES[step.primitive].is_move else _through_rule
        for source, sent in send(model, as_seen.get(step, step), flow):
            arriving[source].append(sent)
    return [reached.get(leaf) or model.literal(np.zeros(leaf.result.value.shape)) for leaf in leaves]


def _is_shift(model: ErrorModel, step: Step, g: Estimate) -> bool:
    """Kernels send no gradient to a softmax's peak or a variance's mean. Here it would cancel errors."""
    if not model.is_noisy and not np.count_nonzero(g.size > g.error):
        model.shifts.add(step.order)
    return model.is_noisy and step.order in model.shifts


def _last_arithmetic(output: Node) -> Step | None:
    """The step whose result is the output, but for the order of its elements."""
    step = output.step
    while len(step.inputs) == 1 and (PRIMITIVES[step.primitive].is_move or "source" in step.parameters):
        step = step.inputs[0]
    return step if step.needs_gradient and step.primitive else None


def _kink_sides(model: ErrorModel, outputs: Sequence[Node]) -> list[dict[Step, Step]]:
    """The `where` steps that have an exact kink: with each kink on its own side, then on the other."""
    sides: list[dict[Step, Step]] = [{}, {}]
    waiting: list[Step | None] = [output.step for output in outputs if output.step.needs_gradient]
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
    if a.model.is_chain or a.model.is_noisy:
        return Value(a.model, both)
    return Value(a.model, both.with_error(_in_full(both.error, a.estimate.error, b.estimate.error)))


@fused
def _in_full(error: float, first: float, second: float) -> float:
    return 0.0 if error == 0 else larger(error, first + second)


def _through_rule(model: ErrorModel, step: Step, flow: _Flow) -> Iterator[tuple[Step, _Flow]]:
    primitive, held = PRIMITIVES[step.primitive], [step.result, *step.operands]
    # Kernels square no constant divisor, such as the count of a mean.
    stored = step.primitive != "divide" or step.sources[1] is not None
    held[primitive.factors] = [_unjudged_near_overflow(model, a, stored) for a in held[primitive.factors]]
    result, *operands = [Value(model, estimate) for estimate in held]
    rounds = isinstance(primitive.error, Rule)
    is_elementwise = rounds or step.primitive in ("where", "negative", "cast", "start", "logits")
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


def _unjudged_near_overflow(model: ErrorModel, a: Estimate, may_be_stored: bool) -> Estimate:
    is_large = a.size > model.near_overflow(stored=a.stored and may_be_stored)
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
    value, error, exact = arrived.value.ravel(), arrived.error.ravel(), arrived.exact
    spans, end = [], 0
    for operand in step.operands:
        spans.append((slice(end, end := end + operand.value.size), operand.value.shape))
    if step.primitive != "reshape":  # which keeps their order
        numbers = np.arange(end)
        numbered = [numbers[span].reshape(shape) for span, shape in spans]
        origins = np.asarray(PRIMITIVES[step.primitive].value(*numbered, **step.parameters), np.int64).ravel()
        if len(origins) != end or np.count_nonzero(origins != numbers):
            addends = Estimate(value, error, arrived.stored, exact)
            value, error, _, exact = scattered(model, np.add.reduce, addends, origins, end)
    for source, (span, shape) in zip(step.sources, spans, strict=True):
        if source is not None:
            returned = Estimate(value[span].reshape(shape), error[span].reshape(shape), arrived.stored, exact)
            yield source, _Flow(Value(model, returned))
