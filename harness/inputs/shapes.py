"""`shapes=`: the sizes that a kernel is built for, and the choices of a declaration that give them."""

import itertools
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from numbers import Integral
from typing import Any, TypeAlias

from ..core.choices import Choices, Dimension, Kind, Picker
from ..core.errors import UsageError
from ..core.formats import Shape
from ..core.op import Op

# An input's shape, in sizes and names of axes, or the sizes that a named axis may have.
Shapes: TypeAlias = Mapping[str, int | Sequence[int | str]]
Target: TypeAlias = tuple[str, int, int]  # an input, one of its axes, and the size for that

_EXAMPLE = 'as in {"x": ("rows", "width"), "width": [64, 128]}'


@dataclass(frozen=True)
class Stated:
    inputs: Mapping[str, tuple[int | str, ...]]
    axes: Mapping[str, tuple[int, ...]]  # ascending. A named axis that is not here may have any size

    def admits(self, shapes: Mapping[str, Shape]) -> bool:
        targets = self.targets(shapes, shapes)
        return targets is not None and all(shapes[name][axis] == size for name, axis, size in targets)

    def targets(self, shapes: Mapping[str, Shape], plain: Mapping[str, Shape]) -> list[Target] | None:
        """The admitted sizes nearest to `shapes`, led by those that left `plain`. None for another rank."""
        given = {name: spec for name, spec in self.inputs.items() if name in shapes}
        if any(len(spec) != len(shapes[name]) for name, spec in given.items()):
            return None
        places = [(name, axis, size) for name, spec in given.items() for axis, size in enumerate(spec)]
        chosen: dict[int | str, int] = {}
        for name, axis, size in sorted(places, key=lambda at: _is_same(shapes, plain, *at[:2])):
            chosen.setdefault(
                size, size if isinstance(size, int) else self._nearest(size, shapes[name][axis])
            )
        return [(name, axis, chosen[size]) for name, axis, size in places]

    def _nearest(self, axis: str, size: int) -> int:
        """Any size may stand for any that is listed, so that each of those meets its share of the cases."""
        listed = self.axes.get(axis, (size,))
        return size if size in listed else listed[size % len(listed)]


def _is_same(shapes: Mapping[str, Shape], plain: Mapping[str, Shape], name: str, axis: int) -> bool:
    return shapes[name][axis : axis + 1] == plain.get(name, ())[axis : axis + 1]


def stated_shapes(op: Op, shapes: Shapes | None) -> Stated | None:
    if shapes is None:
        return None
    if not isinstance(shapes, Mapping) or not shapes:
        raise UsageError(f"shapes must be a dict of inputs' shapes, {_EXAMPLE}, not {shapes!r}")
    listed = {
        name: tuple(map(_size_or_name, [spec] if isinstance(spec, Integral | str) else _items(name, spec)))
        for name, spec in shapes.items()
    }
    inputs = {name: spec for name, spec in listed.items() if name in op.inputs}
    axes = {}
    for name, spec in listed.items():
        if name in inputs:
            continue
        if not any(name in used for used in inputs.values()):
            raise UsageError(
                f"shapes has {name!r}, which is neither an input of {op.name} ({', '.join(op.inputs)}) "
                "nor an axis in the shape of one"
            )
        if not (sizes := [size for size in spec if isinstance(size, int)]) or len(sizes) < len(spec):
            raise UsageError(f"the axis {name!r} of shapes needs one size or a list of them, not {spec!r}")
        axes[name] = tuple(sorted(set(sizes)))
    return Stated(inputs, axes)


def _items(name: str, spec: object) -> Sequence[object]:
    if not isinstance(spec, Sequence | set | frozenset):
        raise UsageError(f"shapes needs a tuple or a list for {name!r}, {_EXAMPLE}, not {spec!r}")
    return list(spec)


def _size_or_name(item: object) -> int | str:
    if isinstance(item, str):
        return item
    if isinstance(item, bool) or not isinstance(item, Integral) or int(item) < 0:
        raise UsageError(f"shapes takes sizes from 0 up and names of axes, {_EXAMPLE}, not {item!r}")
    return int(item)


class Outline:
    """What a declaration draws for some choices, without the cost of a whole case."""

    def __init__(self, op: Op, choices: Choices, further: Choices) -> None:
        def decide(dimension: Dimension) -> Any:
            choice = choices.get(dimension.name, dimension.plain)
            return choice if dimension.accepts(choice) else dimension.plain

        pick = Picker(decide, {}, further)
        call = op.draw(pick)
        drawn = {name: call[name] for name in op.inputs if call.get(name) is not None}
        self.op, self.further, self.choices, self.dimensions = op, further, pick.choices, pick.dimensions
        self.shapes: dict[str, Shape] = {n: tuple(getattr(d, "shape", d)) for n, d in drawn.items()}

    def changed(self, changes: Choices) -> "Outline":
        is_new = [name for name, choice in changes.items() if not self.dimensions[name].accepts(choice)]
        further = {name: changes[name] for name in is_new if self.dimensions[name].kind is not Kind.SIZE}
        return Outline(self.op, {**self.choices, **changes}, {**self.further, **further})

    def size(self, target: Target) -> int | None:
        shape = self.shapes.get(target[0], ())
        return shape[target[1]] if target[1] < len(shape) else None

    def meets(self, target: Target) -> bool:
        return self.size(target) == target[2]


def solved(
    outline: Outline, targets: Sequence[Target], *, any_number: bool = False, met: Sequence[Target] = ()
) -> Outline | None:
    """With other sizes, so that it meets the targets. With `any_number`, other counts may change too."""
    if not targets:
        return outline
    met = (*met, targets[0])
    nearer = (each for each in _meeting(outline, targets[0], any_number) if all(map(each.meets, met)))
    return next(
        filter(None, (solved(each, targets[1:], any_number=any_number, met=met) for each in nearer)), None
    )


def _meeting(outline: Outline, target: Target, any_number: bool) -> Iterator[Outline]:
    """An axis is a sum or a product of sizes. Each is solved for, with the others as they are, or at 1."""
    if outline.meets(target):
        yield outline
    numbers = [
        name
        for name, dimension in outline.dimensions.items()
        if dimension.kind is Kind.SIZE or (any_number and _counts(dimension))
    ]
    factors = [name for name in numbers if _slope(outline, name, target)]
    for count in range(len(factors)):
        for ones in itertools.combinations(factors, count):
            start = outline.changed(dict.fromkeys(ones, 1))
            for name in (name for name in reversed(factors) if name not in ones):
                size, slope = start.size(target), _slope(start, name, target)
                if size is not None and slope and not (target[2] - size) % slope:
                    value = start.choices[name] + (target[2] - size) // slope
                    if value >= start.dimensions[name].least and (ones or size != target[2]):
                        yield start.changed({name: value})


def _counts(dimension: Dimension) -> bool:
    """An option such as the heads that share a key. An axis is none, and a rank is not solved for."""
    is_count = all(type(option) is int and option >= 0 for option in dimension.options)
    return is_count and not dimension.name.endswith(" rank")


def _slope(outline: Outline, name: str, target: Target) -> int:
    if name not in outline.choices:
        return 0
    before, after = outline.size(target), outline.changed({name: outline.choices[name] + 1}).size(target)
    return 0 if before is None or after is None else after - before
