"""The axes of an op's output that are dynamic although both trials give them one size.

A slice with a step of 3 has one row whether it is cut from 2 or from 3. Each run checks what is missed here.
"""

from collections.abc import Iterator

from ..definition import Call
from ..dtypes import Shape
from .values import Size, Value, sized_by
from .variable import Variable


def varying_axes(call: Call, shape: Shape) -> Iterator[int]:
    """`shape` is that of the output in the first trial."""
    name, attrs = call.op.name, call.attrs
    values = [operand._value for operand in call.operands if isinstance(operand, Variable)]
    if name == "merge_rows":
        yield 0
    elif name in ("slice", "concat"):
        axis = attrs["axis"] % len(shape)
        if _is_dynamic(values, axis) or any(sized_by([attrs.get(key) for key in ("start", "stop", "step")])):
            yield axis
    elif name in ("conv2d", "max_pool2d", "avg_pool2d"):
        yield from (axis for axis in (2, 3) if _is_dynamic(values, axis))
    elif name in ("reshape", "expand"):
        is_unsure = name == "reshape" and any(_unsure_axes(value) for value in values)
        for axis, size in enumerate(attrs["shape"]):
            if isinstance(size, Size) or (size == -1 and is_unsure):
                yield axis
    if name == "reshape":
        return
    for value in values:
        for axis in _unsure_axes(value):
            stays = len(shape) == len(value.shape) and name != "transpose"
            heirs = [axis] if stays else range(len(shape))
            yield from (heir for heir in heirs if shape[heir] == value.trials[0][axis])


def _is_dynamic(values: list[Value], axis: int) -> bool:
    return any(None in value.shape[axis : axis + 1] for value in values)


def _unsure_axes(value: Value) -> list[int]:
    sizes = zip(value.shape, *value.trials, strict=True)
    return [axis for axis, (fixed, *trials) in enumerate(sizes) if fixed is None and len(set(trials)) == 1]
