"""Evaluating a recorded graph a block at a time: with its errors, or much faster as plain values."""

import copy
import itertools
import math
from collections.abc import Sequence
from typing import Any, TypeVar

import numpy as np

from ..core.formats import Array, Shape
from .devices import HOST, Device
from .graph import Node, Step, steps_to, walk
from .model import ErrorModel, Estimate
from .primitives import PRIMITIVES
from .recording import REDUCTIONS, Recorder
from .slicing import Box, Held, Needs, lengths, shape_of, slices, whole

_Node = TypeVar("_Node", bound=Node)

# The elements of all of a block's steps: those that stay in the cache, and the most that it should have.
_CACHED, _MOST = 2**20, 5 * 2**20
_TOO_MANY, _LARGEST_HELD = 2**25, 2**22
_LONGEST_ROW = 2**18


def partition(outputs: Sequence[Step], held: Held) -> list[Box]:
    """Halves the axis that saves most, until a block is small, or more of its work would be repeated."""
    shape = sizes = shape_of(outputs[0])

    def cost(block: Shape) -> int:
        return Needs(outputs, whole(block), held).elements()

    now = cost(shape) if math.prod(shape) else 0
    if now <= _MOST:
        return [whole(shape)]
    while now > _CACHED and (axes := [axis for axis, size in enumerate(sizes) if size > 1]):
        halves = [(*sizes[:axis], -(-sizes[axis] // 2), *sizes[axis + 1 :]) for axis in axes]
        costs = list(map(cost, halves))
        # Between axes that save about as much, the first keeps the rows whole.
        best = next(i for i, each in enumerate(costs) if each <= 1.1 * min(costs))
        if costs[best] > now * (0.9 if now > _MOST else 0.6):
            break
        sizes, now = halves[best], costs[best]
    spans = (
        [range(i, min(i + step, size)) for i in range(0, size, step)]
        for size, step in zip(shape, sizes, strict=True)
    )
    return list(itertools.product(*spans))


def bottlenecks(outputs: Sequence[Step]) -> list[Step]:
    """Small steps to evaluate first and hold, such as the losses of which a mean is taken, in their order."""
    held: dict[Step, Estimate] = {}

    def is_too_large(step: Step, box: Box) -> bool:
        return Needs([step], box, held).elements(computed=True) > _TOO_MANY

    def corner(step: Step) -> Box:
        return tuple(range(min(size, 1)) for size in shape_of(step))

    if any(is_too_large(output, corner(output)) for output in outputs):
        for step in steps_to(outputs):
            if step.primitive in (*REDUCTIONS, "matmul") and is_too_large(step, corner(step)):
                small = (s for s in step.inputs if s.primitive and 0 < s.result.value.size <= _LARGEST_HELD)
                held |= {source: source.result for source in small}
    return sorted(held, key=lambda step: step.order)


def in_runs(name: str, rows: _Node) -> _Node:
    """A reduction. While recording, a very long one is made of shorter ones, which blocks can hold."""
    count = rows.shape[-1]
    if not rows.model.is_recording or count <= 16 * _LONGEST_ROW or name == "argmax":
        return rows.apply(name)
    end = count - count % _LONGEST_ROW
    runs = rows[..., :end].apply("reshape", shape=(*rows.shape[:-1], -1, _LONGEST_ROW)).apply(name)
    if end == count:
        return runs.apply(name)
    rest = rows[..., end:].apply(name)[..., None]
    if name != "mean":
        return runs.apply("concatenate", rest, axis=-1).apply(name)
    # Means of means, since a total may be too large for a half type.
    runs = runs.apply("concatenate", rest * ((count - end) / _LONGEST_ROW), axis=-1)
    return runs.apply(name).apply("multiply", (end + _LONGEST_ROW) / count)


def evaluated(model: ErrorModel, graph: Sequence[Step]) -> list[Node]:
    """The outputs of a block's graph, under a model of their own."""
    model = copy.copy(model)

    def make(step: Step, operands: list[Node]) -> Node:
        if step.primitive:
            return operands[0].apply(step.primitive, *operands[1:], **step.parameters)
        source = step.parameters
        return Node(model, source["load"](source["values"], source["unjudged"]) if source else step.result)

    with np.errstate(all="ignore"):
        return walk(graph, make)


def plain(output: Step, device: Device = HOST) -> Array:
    """Its values in float64, with no errors."""

    def make(step: Step, operands: list[Any]) -> Any:
        if not step.primitive:
            return device.upload(step.parameters["values"] if step.parameters else step.result.value)
        return device.apply(step.primitive, PRIMITIVES[step.primitive], operands, step.parameters)

    with np.errstate(all="ignore"):
        return np.asarray(device.download(walk([output], make)[0]))


class Blocks:
    """Outputs of one shape, such as one output by each of an op's formulas."""

    def __init__(self, recorder: Recorder, outputs: Sequence[Step], held: Held) -> None:
        self._recorder, self._outputs, self._held = recorder, outputs, held
        self.shape, self.boxes = shape_of(outputs[0]), partition(outputs, held)

    def nodes(self, box: Box) -> list[Node]:
        return evaluated(self._recorder.actual, Needs(self._outputs, box, self._held).graph(self._recorder))

    def inputs(self, box: Box) -> list[Array]:
        return Needs(self._outputs[:1], box, self._held).inputs()

    def values(self, box: Box, device: Device) -> Array:
        return plain(Needs(self._outputs[:1], box, self._held).graph(self._recorder)[0], device)


def estimate_of(recorder: Recorder, step: Step, held: Held | None = None) -> Estimate:
    """All of it, with every error worked out."""
    blocks = Blocks(recorder, [step], holding(recorder, [step]) if held is None else held)
    value, error, stored, exact = (
        np.empty(blocks.shape, step.result.value.dtype),
        np.empty(blocks.shape),
        False,
        True,
    )
    for box in blocks.boxes:
        part = blocks.nodes(box)[0].estimate
        assert part.value.shape == lengths(box)
        value[slices(box)], error[slices(box)] = part[:2]
        stored, exact = stored or part.stored, exact and part.exact
    return Estimate(value, error, stored, exact)


def holding(recorder: Recorder, outputs: Sequence[Step]) -> Held:
    held: dict[Step, Estimate] = {}
    for step in bottlenecks(outputs):
        held[step] = estimate_of(recorder, step, held)
    return held
