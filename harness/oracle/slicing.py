"""The part of a recorded graph that one box of its result needs."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple, TypeAlias, TypeVar

import numpy as np

from ..core.formats import Array, Shape
from .graph import Node, Step, steps_to
from .model import Estimate
from .primitives import PRIMITIVES
from .recording import REDUCTIONS, Load, Recorder, blank, is_basic

_Node = TypeVar("_Node", bound=Node)
Box: TypeAlias = tuple[range, ...]  # never empty along an axis that is not
Held: TypeAlias = Mapping[Step, Estimate]  # steps that have been evaluated, and so are constants


class _Part(NamedTuple):
    """What a step needs of each input for one box, and how to make the box from that."""

    boxes: Sequence[Box | None]
    make: Callable[..., Node]


def shape_of(step: Step) -> Shape:
    return step.result.value.shape


def whole(shape: Shape) -> Box:
    return tuple(map(range, shape))


def lengths(box: Box) -> Shape:
    return tuple(map(len, box))


def slices(box: Box, within: Box | None = None) -> tuple[slice, ...]:
    starts = [outer.start for outer in within] if within else [0] * len(box)
    return tuple(
        slice(span.start - start, span.stop - start) for span, start in zip(box, starts, strict=True)
    )


def taken(array: Array, box: Box) -> Array:
    """The box of what `array` broadcasts to. An axis of one element stays as it is."""
    return np.asarray(array[slices(_aligned(array.shape, box))])


class Needs:
    """The box of each step that one box of `outputs` depends on."""

    def __init__(self, outputs: Sequence[Step], box: Box, held: Held) -> None:
        self._outputs, self._box, self._held = outputs, box, held
        self.boxes = dict.fromkeys(outputs, box)
        self._parts: dict[Step, _Part] = {}
        for step in reversed(steps_to(outputs)):
            if step in self.boxes and step.primitive and step not in held:
                part = self._parts[step] = _RULES.get(step.primitive, _usual)(step, self.boxes[step])
                for source, needed in zip(step.inputs, part.boxes, strict=True):
                    if needed is not None:
                        self.boxes[source] = _around(self.boxes.get(source, needed), needed)

    def elements(self, *, computed: bool = False) -> int:
        """Of all that is held, or of what is `computed`, which leaves out inputs and their moves."""
        steps = [s for s in self._parts if not PRIMITIVES[s.primitive].is_move] if computed else self.boxes
        return sum(math.prod(lengths(self.boxes[step])) for step in steps)

    def inputs(self) -> list[Array]:
        """The part of each input, in a fixed order."""
        sources = sorted((step for step in self.boxes if "values" in step.parameters), key=lambda s: s.order)
        return [taken(step.parameters["values"], self.boxes[step]) for step in sources]

    def graph(self, recorder: Recorder) -> list[Step]:
        made: dict[Step, Node] = {}

        def cropped(step: Step, box: Box) -> Node:
            return _cropped(made[step], self.boxes[step], box)

        for step in sorted(self.boxes, key=lambda step: step.order):
            if part := self._parts.get(step):
                needed = zip(step.inputs, part.boxes, strict=True)
                made[step] = part.make(*(cropped(source, box) for source, box in needed if box is not None))
            else:
                made[step] = self._constant(recorder, step)
        return [cropped(output, self._box).step for output in self._outputs]

    def _constant(self, recorder: Recorder, step: Step) -> Node:
        box = self.boxes[step]
        if step.parameters and step not in self._held:
            values, unjudged, load = (step.parameters[name] for name in ("values", "unjudged", "load"))
            return deferred(
                Node, recorder, taken(values, box), None if unjudged is None else taken(unjudged, box), load
            )
        a = self._held.get(step, step.result)
        return Node(recorder, a._replace(value=taken(a.value, box), error=taken(a.error, box)))


def deferred(
    kind: type[_Node], recorder: Recorder, values: Array, unjudged: Array | None, load: Load
) -> _Node:
    """An input that stays in its own dtype until a block needs it."""
    shown = blank(values.shape)
    return kind(
        recorder, shown, Step(shown, parameters={"values": values, "unjudged": unjudged, "load": load})
    )


def _cropped(node: Node, has: Box, box: Box) -> Node:
    return node if has == box else node.apply("index", key=slices(box, has))


def _around(a: Box, b: Box) -> Box:
    return tuple(range(min(x.start, y.start), max(x.stop, y.stop)) for x, y in zip(a, b, strict=True))


def _aligned(shape: Shape, box: Box) -> Box:
    spans = box[len(box) - len(shape) :]
    return tuple(range(1) if size == 1 else span for size, span in zip(shape, spans, strict=True))


def _again(step: Step, first: Node, *others: Node, **changes: Any) -> Node:
    return first.apply(step.primitive, *others, **{**step.parameters, **changes})


def _usual(step: Step, box: Box) -> _Part:
    if step.primitive in REDUCTIONS:
        return _Part([(*box, range(shape_of(step.inputs[0])[-1]))], partial(_again, step))
    return _Part([_aligned(shape_of(source), box) for source in step.inputs], partial(_again, step))


def _in_full(step: Step, box: Box) -> _Part:
    boxes = [whole(shape_of(source)) for source in step.inputs]
    return _Part(boxes, lambda *operands: _cropped(_again(step, *operands), whole(shape_of(step)), box))


def _along_rows(step: Step, box: Box) -> _Part:
    rows = (*box[:-1], range(shape_of(step)[-1]))
    return _Part([rows], lambda x: _cropped(_again(step, x), rows, box))


def _matmul(step: Step, box: Box) -> _Part:
    (a, b), (*batch, rows, columns) = map(shape_of, step.inputs), box
    left, right = (_aligned(shape[:-2], tuple(batch)) for shape in (a, b))
    return _Part([(*left, rows, range(a[-1])), (*right, range(a[-1]), columns)], partial(_again, step))


def _broadcast(step: Step, box: Box) -> _Part:
    return _Part([_aligned(shape_of(step.inputs[0]), box)], partial(_again, step, shape=lengths(box)))


def _transpose(step: Step, box: Box) -> _Part:
    axes = step.parameters["axes"]
    order = np.arange(len(box))[::-1] if axes is None else np.atleast_1d(axes) % max(len(box), 1)
    return _Part([tuple(box[i] for i in np.argsort(order))], partial(_again, step))


def _join(step: Step, box: Box) -> _Part:
    if step.parameters["axis"] is None:
        return _in_full(step, box)
    axis, start, boxes = step.parameters["axis"] % len(box), 0, list[Box | None]()
    for source in step.inputs:
        count = 1 if step.primitive == "stack" else shape_of(source)[axis]
        span = range(max(box[axis].start - start, 0), min(box[axis].stop - start, count))
        own = () if step.primitive == "stack" else (span,)
        boxes.append((*box[:axis], *own, *box[axis + 1 :]) if span else None)
        start += count
    return (
        _Part(boxes, partial(_again, step))
        if any(each is not None for each in boxes)
        else _in_full(step, box)
    )


def _windows(step: Step, box: Box) -> _Part:
    sizes, rank = np.atleast_1d(step.parameters["shape"]), len(shape_of(step.inputs[0]))
    axes = range(rank) if step.parameters["axes"] is None else np.atleast_1d(step.parameters["axes"])
    needed = list(box[:rank])
    for axis, size in zip(axes, sizes, strict=True):
        needed[axis] = range(needed[axis].start, needed[axis].stop + int(size) - 1)
    made = (*box[:rank], *whole(shape_of(step)[rank:]))
    return _Part([tuple(needed)], lambda x: _cropped(_again(step, x), made, box))


def _reshape(step: Step, box: Box) -> _Part:
    """Within each group of axes that it merges or splits, the least run of elements that holds the box."""
    old, new = shape_of(step.inputs[0]), shape_of(step)
    if not math.prod(new):
        return _in_full(step, box)
    needed, made, runs, kept = list[range](), list[range](), [], []
    for before, after in _groups(old, new):
        made += (outer := _run_around(new[after], *_flat_ends(new[after], box[after])))
        first, last = _flat_ends(new[after], outer)
        needed += (inner := _run_around(old[before], first, last))
        start = _flat_ends(old[before], inner)[0]
        runs.append(math.prod(lengths(inner)))
        kept.append(range(first - start, last - start + 1))

    def make(x: Node) -> Node:
        flat = _cropped(x.apply("reshape", shape=tuple(runs)), whole(tuple(runs)), tuple(kept))
        return _cropped(flat.apply("reshape", shape=lengths(tuple(made))), tuple(made), box)

    return _Part([tuple(needed)], make)


def _groups(old: Shape, new: Shape) -> Iterator[tuple[slice, slice]]:
    i = j = 0
    while i < len(old) or j < len(new):
        first_i, first_j, i, j = i, j, i + 1, j + 1
        while (before := math.prod(old[first_i:i])) != (after := math.prod(new[first_j:j])):
            i, j = (i + 1, j) if before < after else (i, j + 1)
        yield slice(first_i, i), slice(first_j, j)


def _flat_ends(shape: Shape, box: Box) -> tuple[int, int]:
    first = last = 0
    for size, span in zip(shape, box, strict=True):
        first, last = first * size + span[0], last * size + span[-1]
    return first, last


def _run_around(shape: Shape, first: int, last: int) -> Box:
    """The least box that holds these two flat positions and has no gaps."""
    box: list[range] = []
    for axis, size in enumerate(shape):
        inner = math.prod(shape[axis + 1 :])
        is_open = any(len(span) > 1 for span in box)
        box.append(range(size) if is_open else range(first // inner % size, last // inner % size + 1))
    return tuple(box)


def _gather(step: Step, box: Box) -> _Part:
    shape, positions = shape_of(step.inputs[0]), np.asarray(step.parameters["positions"])[slices(box)]
    if not positions.size:
        return _in_full(step, box)
    needed = _run_around(shape, int(positions.min()), int(positions.max()))
    return _Part([needed], lambda x: _again(step, x, positions=positions - _flat_ends(shape, needed)[0]))


def _index(step: Step, box: Box) -> _Part:
    shape, entries = shape_of(step.inputs[0]), _entries(step.parameters["key"], len(shape_of(step.inputs[0])))
    if entries is None or not math.prod(lengths(box)):
        return _in_full(step, box)
    arrays = [i for i, entry in enumerate(entries) if isinstance(entry, np.ndarray)]
    rank = max((entries[i].ndim for i in arrays), default=0)
    # NumPy puts the axes of index arrays in their place if they stand together, and otherwise first.
    are_together = not arrays or arrays[-1] - arrays[0] < len(arrays)
    axis, picked = (0, None) if are_together else (rank, box[:rank])
    needed, key = list[range](), list[Any]()
    for entry in entries:
        if entry is None or entry is Ellipsis:
            key.append(entry)
            axis += entry is None
            continue
        size = shape[len(needed)]
        if isinstance(entry, slice):
            places, axis = range(size)[entry][box[axis].start : box[axis].stop], axis + 1
            needed.append(range(min(places[0], places[-1]), max(places[0], places[-1]) + 1))
            key.append(slice(None, None, places.step))
            continue
        if picked is None and arrays:
            picked, axis = box[axis : axis + rank], axis + rank
        indices = (taken(entry, picked or ()) if arrays else np.asarray(entry)).astype(np.int64) % size
        needed.append(range(int(indices.min()), int(indices.max()) + 1))
        key.append(indices - needed[-1].start if arrays else 0)
    return _Part([tuple(needed)], partial(_again, step, key=tuple(key)))


def _assign(step: Step, box: Box) -> _Part:
    """Along the axes that it leaves whole."""
    shape, new, key = shape_of(step), shape_of(step.inputs[1]), step.parameters["key"]
    entries = [entry for entry in _entries(key, len(shape)) or () if entry is not Ellipsis]
    if not is_basic(key) or None in entries or len(new) > sum(isinstance(each, slice) for each in entries):
        return _in_full(step, box)
    made, chosen, key = list[range](), list[range](), []
    for entry, size, span in zip(entries, shape, box, strict=True):
        is_whole = isinstance(entry, slice) and range(size)[entry] == range(size)
        made.append(span if is_whole else range(size))
        key.append(slice(None) if is_whole else entry)
        if isinstance(entry, slice):
            chosen.append(span if is_whole else range(len(range(size)[entry])))

    def make(x: Node, values: Node) -> Node:
        return _cropped(_again(step, x, values, key=tuple(key)), tuple(made), box)

    return _Part([tuple(made), _aligned(new, tuple(chosen))], make)


def _entries(key: Any, rank: int) -> list[Any] | None:
    """One for each axis, and any None or empty Ellipsis. Beside an array, an integer is an array too."""
    entries: list[Any] = []
    for part in key if isinstance(key, tuple) else (key,):
        if part is None or part is Ellipsis or isinstance(part, slice):
            entries.append(part)
        elif (array := np.asarray(part)).dtype != bool:
            entries.append(array if array.ndim else int(array))
        elif array.ndim:
            entries += array.nonzero()
        else:
            return None
    missing = rank - sum(entry is not None and entry is not Ellipsis for entry in entries)
    at = next((i for i, entry in enumerate(entries) if entry is Ellipsis), len(entries))
    entries[at : at + bool(missing)] = [slice(None)] * missing
    if any(isinstance(entry, np.ndarray) for entry in entries):
        return [np.asarray(entry) if isinstance(entry, int) else entry for entry in entries]
    return entries


_RULES: dict[str, Callable[[Step, Box], _Part]] = {
    "matmul": _matmul,
    "cumsum": _along_rows,
    "cumprod": _along_rows,
    "sort": _along_rows,
    "scatter_add": _in_full,
    "assign": _assign,
    "gather": _gather,
    "index": _index,
    "reshape": _reshape,
    "transpose": _transpose,
    "broadcast": _broadcast,
    "windows": _windows,
    "concatenate": _join,
    "stack": _join,
}
