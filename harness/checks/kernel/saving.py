"""A failing call with its arguments as JSON, so that it can be made again without its test."""

import sys
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

from ...core.errors import UsageError
from ...core.seam import Buffer
from ...engine.check import REFUSED_BY_WHERE
from ...inputs.example import ExampleSpace
from ...inputs.layouts import arrange, layout_name
from ...inputs.sample import Sample
from ...places.backend import Backend, Kernel
from ...places.binding import Slot
from ...places.guards import Guarded
from ..call.saved import SavedCase, case_of
from ..call.scope import Scope
from .example import Call, example_call
from .judge import Judge

ATEN = "aten"  # the key under which the call of a model's op names that op
_CONSTANTS = ("dtype", "layout", "memory_format")  # PyTorch's


def saved_case(judge: Judge, sample: Sample, description: str) -> SavedCase:
    subject = judge.subject
    how = (subject.arrays, judge.precision, subject.out, subject.device)
    return SavedCase(subject.name, sample, description, None, *how, call=_call(judge))


def _call(judge: Judge) -> dict[str, Any]:
    """Its arguments are None if one is neither an array, a number, a string nor a container of those."""
    binding, arguments = judge.reference.binding, None
    with suppress(TypeError):
        arguments = _encoded((binding.args, binding.kwargs))
    return {"inputs": list(judge.subject.op.inputs), "arguments": arguments}


def has_arguments(case: SavedCase) -> bool:
    return isinstance(case.call, Mapping) and case.call.get("arguments") is not None


def why_left_out(case: SavedCase, judge: Judge, scope: Scope, space: ExampleSpace) -> str:
    """Empty if this check could have made it. The cure for a failure may be an option that rules it out."""
    if case.call != _call(judge):
        return "it has other arguments"
    given, plain = case_of(space.op, case.sample, with_values=False), space.case({})
    if given.dtypes != plain.dtypes or (given.shapes != plain.shapes and not plain.sizes):
        return "it has other shapes or dtypes"
    if not scope.allows(given):
        return REFUSED_BY_WHERE
    if not set(given.wanted) <= set(space.gradients):
        return "its gradient is not checked"
    is_usual = all(layout_name(x) == "contiguous" for x in case.sample.cotangents if x)
    for buffer, example in zip(filter(None, case.sample.inputs), space.examples.values(), strict=True):
        values, (low, high) = buffer.values(), example.domain or (0, 0)
        is_same = values.tobytes() == example.values.tobytes()
        if example.is_fixed and not is_same:
            return f"{example.name} is fixed"
        if example.is_stated and not (is_same or ((values >= low) & (values <= high)).all()):
            return f"{example.name} is outside its stated values"
        strides = (example.strides, arrange(buffer.shape, example.layout)[0])
        is_usual &= buffer.offset == 0 and buffer.strides in strides
    return "" if space.varies_layouts or is_usual else "layouts are not varied"


def _encoded(x: Any) -> Any:
    if isinstance(x, Slot):
        return {"array": x.position}
    if isinstance(x, Mapping):
        return {"dict": [[_encoded(key), _encoded(part)] for key, part in x.items()]}
    if type(x) in (tuple, list):
        return {type(x).__name__: [_encoded(part) for part in x]}
    if type(x).__module__ == "torch" and type(x).__name__ in _CONSTANTS:
        return {"torch": str(x).removeprefix("torch.")}
    if not isinstance(x, bool | int | float | str | None):
        raise TypeError(type(x).__name__)
    return x


def saved_example(reference: Kernel, saved: SavedCase, backend: Backend) -> Call:
    """A module's tensors keep their own values, and get the saved ones when the case runs."""
    buffers = [buffer for buffer in saved.sample.inputs if buffer]
    plain = (Buffer.of(x.values(), *arrange(x.shape, "contiguous")) for x in buffers)
    arrays = [Guarded(backend, x, writable=True, nan_filler=False).array() for x in plain]
    example = example_call(reference, *arguments_of(saved, arrays))
    if [each.values.shape for each in example.examples] != [x.shape for x in buffers]:
        raise UsageError("this reference has other tensors than the one that it was saved with")
    pairs = zip(example.examples, buffers, strict=True)
    return replace(example, examples=tuple(replace(each, values=x.values()) for each, x in pairs))


def arguments_of(saved: SavedCase, arrays: Sequence[Any]) -> tuple[tuple[Any, ...], dict[str, Any]]:
    """(args, kwargs), around these arrays."""
    if not (saved.call and has_arguments(saved)):
        raise UsageError("an argument of its call could not be saved; run its check again")
    match _decoded(saved.call["arguments"], arrays):
        case (tuple(args), dict(kwargs)):
            return args, kwargs
    raise UsageError("it is damaged: its arguments are not those of a call")


def _decoded(encoded: Any, arrays: Sequence[Any]) -> Any:
    match encoded:
        case {"array": int(position)} if 0 <= position < len(arrays):
            return arrays[position]
        case {"torch": str(name)} if (
            type(x := getattr(sys.modules.get("torch"), name, None)).__name__ in _CONSTANTS
        ):
            return x
        case {"dict": [*items]}:
            return dict(_decoded({"tuple": item}, arrays) for item in items)
        case {"tuple": [*parts]} | {"list": [*parts]}:
            return (tuple if "tuple" in encoded else list)(_decoded(part, arrays) for part in parts)
        case dict() | list():
            raise UsageError("it is damaged: its arguments are not those of a call")
    return encoded
