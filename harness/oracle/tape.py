"""Reverse-mode differentiation of a tracked run: every gradient, with its error, in one sweep."""

import math
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from functools import reduce
from operator import attrgetter
from typing import Any, NamedTuple

import numpy as np

from ..core.formats import Array, Shape
from .derivatives import DERIVATIVES, at_kink
from .elementwise import ROUNDING_UFUNCS
from .fusion import fused
from .model import ErrorModel, Estimate, larger
from .selection import is_unsure
from .summation import scattered
from .tracked import Move, Step, Tracked

# Their derivatives are products, whose factors a backward kernel multiplies in an order of its own.
_PRODUCTS = {np.multiply, np.divide, np.power, np.square, np.matmul}
_RESULT_IS_A_FACTOR = {np.divide, np.power}


class _Flow(NamedTuple):
    gradient: Any
    # Elements that lie in a `where` branch not taken. Their gradient stays 0 even past a NaN or an overflow.
    cut: Array | None = None


def leaf(model: ErrorModel, estimate: Estimate) -> Tracked:
    """An input whose gradient is wanted."""
    return Tracked(model, estimate, Step(None, (), (), estimate))


def backward(
    model: ErrorModel, seeds: Sequence[tuple[Tracked, Tracked]], as_seen: Mapping[Step, Step]
) -> dict[Step, Tracked]:
    """The gradient of each leaf that the outputs depend on, from (output, cotangent) pairs.

    `as_seen` replaces some steps by what a kernel's backward pass may hold for them.
    """
    arriving: dict[Step, list[_Flow]] = defaultdict(list)
    for output, cotangent in seeds:
        if output.step:
            arriving[output.step].append(_Flow(cotangent))
    gradients = {}
    while arriving:
        step = max(arriving, key=attrgetter("order"))
        flow = _fan_in(arriving.pop(step))
        if step.primitive is None:
            gradients[step] = flow.gradient
            continue
        send = _through_move if isinstance(step.primitive, Move) else _through_rule
        for source, sent in send(model, as_seen.get(step, step), flow):
            arriving[source].append(sent)
    return gradients


def last_arithmetic(output: Tracked) -> Step | None:
    """The step whose result is the output, but for the order of its elements."""
    step = output.step
    while step and isinstance(step.primitive, Move) and len(step.sources) == 1:
        step = step.sources[0]
    return step


def kink_sides(model: ErrorModel, outputs: Sequence[Tracked]) -> list[dict[Step, Step]]:
    """The `where` steps that have an exact kink: with each kink on its own side, then on the other."""
    sides: list[dict[Step, Step]] = [{}, {}]
    waiting = [output.step for output in outputs]
    seen: set[Step | None] = {None}
    while waiting:
        step = waiting.pop()
        if step in seen or step is None:
            continue
        seen.add(step)
        waiting += step.sources
        if step.primitive is np.where:
            mask, *branches = step.operands
            kinks = at_kink(mask, *branches) & ~is_unsure(model, mask)
            for side, turned in zip(
                sides, (kinks & False, kinks) if np.count_nonzero(kinks) else (), strict=False
            ):
                decided = Estimate(mask.value.astype(bool) ^ turned, np.where(kinks, 0, mask.error))
                side[step] = step.holding((decided, *branches), step.result)
    return sides if sides[0] else []


def _fan_in(flows: list[_Flow]) -> _Flow:
    if len(flows) == 1:
        return flows[0]
    gradients = [flow.gradient for flow in flows]
    # A chain of additions would miss the error that builds up in a long one.
    gradient = _add_pair(*gradients) if len(flows) == 2 else np.stack(gradients, axis=-1).sum(axis=-1)
    cuts = [flow.cut for flow in flows if flow.cut is not None]
    return _Flow(gradient, reduce(np.logical_and, cuts) if len(cuts) == len(flows) else None)


def _add_pair(a: Tracked, b: Tracked) -> Tracked:
    """The errors add in full, as in any sum: at a kink both flows can be at their limit together."""
    both = (a + b).estimate
    return Tracked(a.model, both.with_error(_in_full(both.error, a.estimate.error, b.estimate.error)))


@fused
def _in_full(error: float, first: float, second: float) -> float:
    return 0.0 if error == 0 else larger(error, first + second)


def _through_rule(model: ErrorModel, step: Step, flow: _Flow) -> Iterator[tuple[Step, _Flow]]:
    held = [step.result, *step.operands]
    if step.primitive in _PRODUCTS:
        first = 0 if step.primitive in _RESULT_IS_A_FACTOR else 1
        held[first:] = [_unjudged_near_overflow(model, estimate) for estimate in held[first:]]
    result, *operands = [Tracked(model, estimate) for estimate in held]
    is_elementwise = step.primitive in ROUNDING_UFUNCS or step.primitive in (np.where, np.negative)
    for position, source in enumerate(step.sources):
        if source is None:
            continue
        gradient = DERIVATIVES[step.primitive][position](flow.gradient, result, *operands)
        if step.primitive in ROUNDING_UFUNCS:
            gradient = _unjudged_at_edges(gradient, flow.gradient, step)
        cut = flow.cut if is_elementwise else None
        if cut is not None:
            gradient = _zero_where(cut, gradient)
        if step.primitive is np.where:
            mask = step.operands[0]
            untaken = (mask.value.astype(bool) != (position == 1)) & gradient.estimate.is_exact_zero
            cut = untaken if cut is None else cut | untaken
        shape = operands[position].shape
        yield source, _Flow(gradient, cut) if gradient.shape == shape else _Flow(_sum_to(gradient, shape))


def _zero_where(cut: Array, gradient: Tracked) -> Tracked:
    value, error, stored, exact = gradient.estimate
    return Tracked(gradient.model, Estimate(np.where(cut, 0, value), np.where(cut, 0, error), stored, exact))


def _unjudged_near_overflow(model: ErrorModel, a: Estimate) -> Estimate:
    is_large = a.size > model.near_overflow(stored=a.stored)
    return a.unjudged_where(is_large & np.isfinite(a.value)) if np.count_nonzero(is_large) else a


def _unjudged_at_edges(gradient: Tracked, cotangent: Tracked, step: Step) -> Tracked:
    """Outside a function's domain, and where its derivative is 0·∞, frameworks follow no common rule."""
    is_nan, gradient_is_nan = np.isnan(step.result.value), np.isnan(gradient.estimate.value)
    if not (np.count_nonzero(is_nan) or np.count_nonzero(gradient_is_nan)):
        return gradient
    from_nan = reduce(np.logical_or, (np.isnan(operand.value) for operand in step.operands))
    arrived = cotangent.estimate
    # A kernel that took the other branch at a NaN never multiplies by it.
    made_here = gradient_is_nan & (np.isinf(arrived.error) | ~(from_nan | np.isnan(arrived.value)))
    return Tracked(gradient.model, gradient.estimate.unjudged_where((is_nan != from_nan) | made_here))


def _sum_to(gradient: Any, shape: Shape) -> Any:
    if gradient.size == math.prod(shape):
        return gradient.reshape(shape)
    padded = (1,) * (gradient.ndim - len(shape)) + shape
    axes = tuple(axis for axis, size in enumerate(padded) if size != gradient.shape[axis])
    return gradient.sum(axis=axes).reshape(shape)


def _through_move(model: ErrorModel, step: Step, flow: _Flow) -> Iterator[tuple[Step, _Flow]]:
    """Move the elements' numbers as their values were moved, to learn where each result came from."""
    arrived = flow.gradient.estimate
    value, error = arrived.value.ravel(), arrived.error.ravel()
    spans, end = [], 0
    for operand in step.operands:
        spans.append((slice(end, end := end + operand.value.size), operand.value.shape))
    if not step.primitive.keeps_order:
        numbers = np.arange(end)
        origins = step.primitive.apply(*[numbers[span].reshape(shape) for span, shape in spans])
        origins = np.asarray(origins, np.int64).ravel()
        if len(origins) != end or np.count_nonzero(origins != numbers):
            value, error = scattered(model, Estimate(value, error, arrived.stored), origins, end)[:2]
    for source, (span, shape) in zip(step.sources, spans, strict=True):
        if source is not None:
            returned = Estimate(value[span].reshape(shape), error[span].reshape(shape), arrived.stored)
            yield source, _Flow(Tracked(model, returned))
