"""`shapes=` for an example call: which of its axes move, and which move together."""

from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np

from ...core.choices import Picker
from ...core.errors import UsageError
from ...core.formats import Shape
from ...core.op import Op
from ...inputs.example import Example
from ...inputs.shapes import Shapes, Stated, stated_shapes
from .example import Call

VARY = "vary"


@dataclass(frozen=True)
class Sizes:
    inputs: Mapping[str, tuple[int | str, ...]]
    usual: Mapping[str, int] = field(default_factory=dict)  # each named axis's in the example
    stated: Stated | None = None

    @property
    def listed(self) -> Mapping[str, tuple[int, ...]]:
        return self.stated.axes if self.stated else {}

    def draw(self, pick: Picker) -> dict[str, Shape]:
        sizes: dict[str, int] = {}
        for axis, usual in self.usual.items():
            listed = self.listed.get(axis, (usual,))
            sizes[axis] = pick.size(axis, usual if usual in listed else listed[0], least=1)
        return {
            name: tuple(sizes[n] if isinstance(n, str) else n for n in shape)
            for name, shape in self.inputs.items()
        }

    def indexed_by(self, example: Example) -> str:
        """The shortest axis that its integers could index. They are scaled when that changes."""
        if example.values.dtype.kind not in "iu" or example.values.itemsize < 4 or not example.values.size:
            return ""
        highest = int(np.max(example.values))
        fitting = [axis for axis, size in self.usual.items() if highest <= size < 4 * (highest + 1)]
        return min(fitting, key=lambda axis: (self.usual[axis] == highest, self.usual[axis]), default="")


def sizes_for(call: Call, shapes: Shapes | str | None) -> Sizes:
    own: dict[str, tuple[int | str, ...]] = {each.name: each.values.shape for each in call.examples}
    if shapes is None:
        return Sizes(own)
    if isinstance(shapes, str):
        if shapes != VARY:
            raise UsageError(f'shapes must be "{VARY}" or a dict of inputs\' shapes, not {shapes!r}')
        return _varying(call)
    stated = stated_shapes(Op(lambda: None, lambda pick: {}, name="the example", inputs=tuple(own)), shapes)
    assert stated
    usual: dict[str, int] = {}
    for example in (each for each in call.examples if each.name in stated.inputs):
        name, spec, shape = example.name, stated.inputs[example.name], example.values.shape
        if len(spec) != len(shape):
            raise UsageError(
                f"shapes gives {name} {len(spec)} axes, and the example's {name} has shape {shape}"
            )
        if example.kind and any(isinstance(axis, str) and axis not in stated.axes for axis in spec):
            raise UsageError(f"{name} is a module's {example.kind}, and so its shape cannot vary")
        for axis, size in zip(spec, shape, strict=True):
            if isinstance(axis, str) and usual.setdefault(axis, size) != size:
                raise UsageError(
                    f"the axis {axis!r} of shapes is both {usual[axis]} and {size} in the example"
                )
    return Sizes(own | dict(stated.inputs), usual, stated)


def _varying(call: Call) -> Sizes:
    """Equal sizes move together. One of a module's or of a fixed input stays, but as a batch."""
    held = {size for each in call.examples if each.kind or each.is_fixed for size in each.values.shape}
    names, inputs = dict[int, str](), dict[str, tuple[int | str, ...]]()
    for example in call.examples:
        inputs[example.name] = tuple(
            size
            if size < 2 or example.kind or example.is_fixed or (size in held and axis)
            else names.setdefault(size, f"{example.name}[{axis}]")
            for axis, size in enumerate(example.values.shape)
        )
    return Sizes(inputs, {name: size for size, name in names.items()})
