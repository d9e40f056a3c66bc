"""Reverse-mode differentiation of a tracked run: every gradient, with its error, in one sweep."""

import itertools
import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import reduce
from typing import Any, NamedTuple

import numpy as np

from ..dtypes import Array, Shape
from .derivatives import DERIVATIVES
from .elementwise import ROUNDING_UFUNCS
from .model import ErrorModel, Estimate
from .summation import total
from .tracked import Move, Step, Tracked


class _Flow(NamedTuple):
    gradient: Any
    # Elements that lie in a `where` branch not taken. Their gradient stays 0 even past a NaN or an overflow.
    cut: Array | None = None


def leaf(model: ErrorModel, estimate: Estimate) -> Tracked:
    """An input whose gradient is wanted."""
    return Tracked(model, estimate, Step(None, (), (), estimate))


def backward(model: ErrorModel, seeds: Sequence[tuple[Tracked, Tracked]]) -> dict[Step, Tracked]:
    """The gradient of each leaf that the outputs depend on, from (output, cotangent) pairs."""
    arriving: dict[Step, list[_Flow]] = defaultdict(list)
    for output, cotangent in seeds:
        if output.step:
            arriving[output.step].append(_Flow(cotangent))
    gradients = {}
    while arriving:
        step = max(arriving, key=lambda waiting: waiting.order)
        flow = _fan_in(arriving.pop(step))
        if step.primitive is None:
            gradients[step] = flow.gradient
            continue
        send = _through_move if isinstance(step.primitive, Move) else _through_rule
        for source, sent in send(model, step, flow):
            arriving[source].append(sent)
    return gradients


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
    error = np.where(both.error == 0, 0, np.maximum(both.error, a.estimate.error + b.estimate.error))
    return Tracked(a.model, both._replace(error=error))


def _through_rule(model: ErrorModel, step: Step, flow: _Flow) -> Iterator[tuple[Step, _Flow]]:
    operands = [Tracked(model, operand) for operand in step.operands]
    is_elementwise = step.primitive in ROUNDING_UFUNCS or step.primitive in (np.where, np.negative)
    for position, source in enumerate(step.sources):
        if source is None:
            continue
        gradient = DERIVATIVES[step.primitive][position](
            flow.gradient, Tracked(model, step.result), *operands
        )
        cut = flow.cut if is_elementwise else None
        if cut is not None:
            gradient = np.where(cut, 0, gradient)
        if step.primitive is np.where:
            mask = step.operands[0]
            untaken = (mask.value.astype(bool) != (position == 1)) & gradient.estimate.is_exact_zero
            cut = untaken if cut is None else cut | untaken
        shape = operands[position].shape
        yield source, _Flow(gradient, cut) if gradient.shape == shape else _Flow(_sum_to(gradient, shape))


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
    ends = list(itertools.accumulate(operand.value.size for operand in step.operands))
    spans = [
        (slice(end - a.value.size, end), a.value.shape) for a, end in zip(step.operands, ends, strict=True)
    ]
    if not step.primitive.keeps_order:
        numbers = np.arange(ends[-1])
        origins = step.primitive.apply(*(numbers[span].reshape(shape) for span, shape in spans))
        origins = np.ravel(origins).astype(np.int64, copy=False)
        if not np.array_equal(origins, numbers):
            value, error = _scatter(model, Estimate(value, error, arrived.stored), origins, ends[-1])
    for source, (span, shape) in zip(step.sources, spans, strict=True):
        if source is not None:
            returned = Estimate(value[span].reshape(shape), error[span].reshape(shape), arrived.stored)
            yield source, _Flow(Tracked(model, returned))


def _scatter(model: ErrorModel, arrived: Estimate, origins: Array, size: int) -> tuple[Array, Array]:
    """Return each element to its origin. Those that share one are added as a single reduction."""
    value, error = np.zeros(size), np.zeros(size)
    value[origins], error[origins] = arrived.value, arrived.error
    counts = np.bincount(origins, minlength=size)
    shared_counts = np.unique(counts[counts > 1])
    if shared_counts.size:
        by_origin, starts = np.argsort(origins, kind="stable"), np.cumsum(counts) - counts
        for count in shared_counts:
            targets = np.flatnonzero(counts == count)
            members = by_origin[starts[targets, None] + np.arange(count)]
            summed = total(model, Estimate(arrived.value[members], arrived.error[members], arrived.stored))
            value[targets], error[targets] = summed.value, summed.error
    return value, error
