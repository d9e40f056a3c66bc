"""From an example call, and what the user says of it, to a reference and the space of its cases."""

import inspect
import math
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from numbers import Real
from typing import Any, TypeAlias

import numpy as np

from ...core.errors import UsageError, unknown
from ...core.formats import DTYPES, FORMATS, FOUR_BITS, Array, cast, name_of
from ...core.nested import leaves, mapped
from ...core.seam import COTANGENT
from ...inputs.example import Example
from ...places.backend import Kernel
from ...places.binding import Binding, Link, Slot
from ...places.lookup import backend_classes, download
from ...places.modules import ATTRIBUTE, BUFFER, PARAMETER, module_behind, tensors_of
from .reference import NumpyReference, Reference, Rejected

Values: TypeAlias = Mapping[str, str | tuple[float | None, float | None]]

_VALUES = 'as in {"scale": (0, None), "table": "fixed"}'


@dataclass(frozen=True)
class Call:
    """An example call, with its arrays and the reference module's tensors as one flat list."""

    binding: Binding
    examples: tuple[Example, ...]
    arrays: str
    device: str
    state: Mapping[str, int] = field(default_factory=dict)  # each name of a module's tensor, and its position

    @property
    def dtype(self) -> str | None:
        """That of the first float argument that is more than a number, or else of the first weight."""
        floats = sorted(
            (each for each in self.examples if each.dtype in FORMATS), key=lambda x: x.values.size < 2
        )
        return floats[0].dtype if floats else None

    def in_dtype(self, dtype: str) -> "Call":
        """Inputs of another type than the main one keep it, as the float32 scales of a half kernel do."""
        examples = (
            replace(each, values=_converted(each.values, dtype))
            if each.dtype == self.dtype and each.kind != ATTRIBUTE
            else each
            for each in self.examples
        )
        return replace(self, examples=tuple(examples))

    def changed(self, positions: Iterable[int], **changes: Any) -> "Call":
        picked = set(positions)
        examples = (replace(each, **changes) if i in picked else each for i, each in enumerate(self.examples))
        return replace(self, examples=tuple(examples))

    def named(self, name: str, what: str) -> list[int]:
        """The input of this name, or all that are nested in it."""
        found = [i for i, each in enumerate(self.examples) if f"{each.name}.".startswith(f"{name}.")]
        if not found:
            raise unknown(f"input in {what}", name, (each.name for each in self.examples))
        return found


def _converted(values: Array, dtype: str) -> Array:
    """A mask's lowest number stays the lowest."""
    largest, wide = FORMATS[dtype].largest, values.astype(np.float64)
    return cast(np.where(np.isfinite(wide), wide.clip(-largest, largest), wide), dtype)


def example_call(reference: Kernel, args: Any, kwargs: Mapping[str, Any] | None) -> Call:
    if not isinstance(args, tuple | list):
        raise UsageError(
            f"args must be a tuple of the example's arguments, as in (x,), not a {type(args).__name__}"
        )
    if not isinstance(kwargs, Mapping | None):
        raise UsageError(f"kwargs must be a dict, not a {type(kwargs).__name__}")
    examples, places = list[Example](), list[tuple[str, str]]()

    def add(name: str, x: Any, kind: str = "") -> int | None:
        arrays, values = (None, None) if isinstance(x, Real | str | None) else download(x)
        if arrays is None or values is None or values.dtype.kind == "c":
            return None
        if arrays == "torch" and name_of(values.dtype) in FOUR_BITS:
            raise UsageError(f"PyTorch cannot compute on {name}, which is {x.dtype}; pass its bytes as uint8")
        if name_of(values.dtype) not in DTYPES:
            raise UsageError(
                f"{name} is {values.dtype}, and the dtypes of an example are {', '.join(DTYPES)}"
            )
        while name == COTANGENT or any(each.name == name for each in examples):
            name += "_"
        strides = (
            x.stride() if arrays == "torch" else tuple(abs(n) // values.itemsize for n in values.strides)
        )
        needs_gradient = bool(getattr(x, "requires_grad", False))
        examples.append(
            Example(name, values, tuple(strides), kind, needs_gradient, is_fixed=kind == ATTRIBUTE)
        )
        places.append((arrays, backend_classes()[arrays]().device_of(x)))
        return len(examples) - 1

    def slotted(name: str, tree: Any) -> Any:
        names = (".".join((name, *place)) for place, _ in leaves(tree))
        return mapped(lambda x: x if (position := add(next(names), x)) is None else Slot(position), tree)

    binding = Binding(
        tuple(map(slotted, _names(reference, len(args)), args)),
        {name: slotted(name, x) for name, x in (kwargs or {}).items()},
    )
    by_identity, state = dict[int, int | None](), {}
    for name, kind, tensor in tensors_of(module_behind(reference, (tuple(args), kwargs or {}))):
        # A complex table stays the module's own.
        if id(tensor) not in by_identity and not tensor.is_complex():
            by_identity[id(tensor)] = add(name, tensor, kind)
        if (position := by_identity.get(id(tensor))) is not None:
            state[name] = position
    if not examples:
        raise UsageError("the example has no array among its arguments")
    # A number may stay on the host beside a device's tensors.
    homes = {place for place, each in zip(places, examples, strict=True) if each.values.ndim} or {places[0]}
    if len(homes) > 1:
        raise UsageError(f"the example mixes {' and '.join(sorted(' on '.join(home) for home in homes))}")
    binding = replace(binding, links=tuple(Link(name, (position,)) for name, position in state.items()))
    call = Call(binding, tuple(examples), *homes.pop(), state)
    return call.changed((i for i, each in enumerate(examples) if _is_structure(each)), is_fixed=True)


def _is_structure(example: Example) -> bool:
    """A module's causal mask or table of indices says what it computes, and a kernel may build that in."""
    return (
        example.kind == BUFFER
        and example.is_discrete
        and not example.dtype.startswith(("float8", "int8", "uint8"))
    )


def _names(reference: Kernel, count: int) -> Iterator[str]:
    try:
        declared = list(inspect.signature(getattr(reference, "forward", reference)).parameters.values())
    except (TypeError, ValueError):
        declared = []
    named = [p.name for p in declared if p.kind in (p.POSITIONAL_ONLY, p.POSITIONAL_OR_KEYWORD)]
    return (named[i] if i < len(named) else f"arg{i}" for i in range(count))


def with_values(call: Call, values: Values | None) -> Call:
    if not isinstance(values, Mapping | None):
        raise UsageError(f"values must be a dict, {_VALUES}, not {values!r}")
    for name, said in (values or {}).items():
        positions = call.named(name, "values")
        if isinstance(said, str) and said == "fixed":
            call = call.changed(positions, is_fixed=True)
            continue
        if not (
            isinstance(said, tuple | list)
            and len(said) == 2
            and all(isinstance(x, Real | None) for x in said)
        ):
            raise UsageError(
                f'values needs "fixed" or (lowest, highest) for {name!r}, {_VALUES}, not {said!r}'
            )
        low, high = -math.inf if said[0] is None else said[0], math.inf if said[1] is None else said[1]
        if not low < high:
            raise UsageError(f"the values of {name} must be (lowest, highest), not {said!r}")
        call = call.changed(positions, domain=(float(low), float(high)), is_stated=True, is_fixed=False)
    return call


def reference_for(code: Kernel, call: Call) -> Reference:
    """One that PyTorch's tensors break, or that takes them out of PyTorch, may be written in NumPy."""
    if call.arrays != "torch":
        return NumpyReference(code, call.binding, call.examples)
    from .torch_reference import LeavesPyTorch, TorchReference

    try:
        return TorchReference(code, call.binding, call.examples, call.device)
    except (LeavesPyTorch, Rejected) as error:
        if call.state:
            raise
        try:
            return NumpyReference(code, call.binding, call.examples)
        except Rejected:
            raise error from error.__cause__


def wanted_gradients(call: Call, gradients: bool | Iterable[str] | None) -> tuple[str, ...]:
    able = [each for each in call.examples if each.dtype in FORMATS and each.kind in ("", PARAMETER)]
    if gradients is None:
        is_asked = any(each.requires_grad and not each.kind for each in able)
        return tuple(each.name for each in able if each.requires_grad and is_asked)
    if isinstance(gradients, bool):
        return tuple(x.name for x in able if x.requires_grad or not (x.kind or x.is_discrete)) * gradients
    if not isinstance(gradients, Iterable):
        raise UsageError(f"gradients must be True, False or the names of inputs, not {gradients!r}")
    names = [gradients] if isinstance(gradients, str) else gradients
    picked = [call.examples[i] for name in names for i in call.named(name, "gradients")]
    if unable := [each.name for each in picked if each not in able]:
        raise UsageError(f"{', '.join(unable)} cannot have a gradient")
    return tuple(each.name for each in able if each in picked)
