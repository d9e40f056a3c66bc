"""The base of every layer: what it holds, and how that is saved and restored."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Any, ClassVar, Self, TypeAlias, TypeVar

from numpy.typing import DTypeLike

from ..aliasing import is_writable
from ..devices import device_named
from ..dtypes import ACCUMULATOR, Array, DType, converted, float_dtype
from ..parameter import Parameter
from ..tensor import Tensor
from ..tracing.context import capturing

_Member = TypeVar("_Member")
Branch: TypeAlias = tuple[str, "Layer", DTypeLike | None]


class Layer:
    """Define `forward`. Parameters and layers count as members once they are attributes, or in a list."""

    keeps_float32: ClassVar[bool] = False
    """Whether `amp.decorate` leaves this layer's parameters as they are."""

    _ignored_keys: ClassVar[tuple[str, ...]] = ()
    """What other libraries save for this layer, and it has no use for."""

    training: bool = True
    _buffer_names: tuple[str, ...] = ()
    _save_dtype: DTypeLike | None = None

    def forward(self, *args: Any, **kwargs: Any) -> Any:
        raise NotImplementedError(f"{type(self).__name__} does not define forward")

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        if program := capturing.get():
            program._meet_layer(self)
        return self.forward(*args, **kwargs)

    def register_buffer(self, name: str, tensor: Tensor) -> None:
        """Set an attribute that is saved with the parameters, but not trained."""
        if not isinstance(tensor, Tensor) or isinstance(tensor, Parameter):
            raise TypeError(f"buffer {name!r} must be a plain Tensor, not {type(tensor).__name__}")
        if not name.isidentifier() or (hasattr(self, name) and name not in self._buffer_names):
            raise ValueError(f"{name!r} cannot name a buffer: it must be an identifier that is not in use")
        setattr(self, name, tensor)
        if name not in self._buffer_names:
            self._buffer_names += (name,)

    def sublayers(self, include_self: bool = False) -> list[Layer]:
        """Every layer below this one, once, parents first."""
        return [layer for _, layer, _ in self._tree() if include_self or layer is not self]

    def parameters(self) -> list[Parameter]:
        return [parameter for _, parameter in self.named_parameters()]

    def named_parameters(self) -> list[tuple[str, Parameter]]:
        """A parameter that is shared appears once, under its first name."""
        return [(key, tensor) for key, tensor, _ in self._state() if isinstance(tensor, Parameter)]

    def buffers(self) -> list[Tensor]:
        return [tensor for _, tensor, _ in self._state() if not isinstance(tensor, Parameter)]

    def train(self) -> Self:
        return self._set_training(True)

    def eval(self) -> Self:
        return self._set_training(False)

    def clear_gradients(self) -> None:
        for parameter in self.parameters():
            parameter.grad = None

    def astype(self, dtype: DTypeLike) -> Self:
        """Convert the parameters and float buffers in place. Norm statistics take the accumulator type."""
        target = float_dtype("dtype", dtype)
        for parameter in self.parameters():
            parameter._recast(target)
        for layer in self.sublayers(include_self=True):
            for _, buffer in layer._own_buffers():
                if buffer.dtype in ACCUMULATOR:
                    buffer._recast(ACCUMULATOR[target] if layer.keeps_float32 else target)
        return self

    def to(self, place: str) -> Self:
        """Move the parameters, their gradients and the buffers, in place. An optimizer's state follows."""
        device = device_named(place)
        for _, tensor, _ in self._state():
            tensor._move(device)
        return self

    def state_dict(self) -> dict[str, Tensor]:
        """A copy of each parameter and buffer, by its dotted name."""
        return {key: Tensor(converted(tensor._array, saved_as)) for key, tensor, saved_as in self._state()}

    def set_state_dict(self, state: Mapping[str, Any]) -> None:
        """Copy `state` in. Unless every key, shape and dtype fits, raise and change nothing."""
        if not isinstance(state, Mapping):
            raise TypeError(f"a layer's state must be a dict, not {type(state).__name__}")
        entries = self._state()
        self._check_keys(state, [key for key, _, _ in entries])
        arrays = [_fitted(key, state[key], tensor, saved_as) for key, tensor, saved_as in entries]
        for (_, tensor, _), array in zip(entries, arrays, strict=True):
            tensor._overwrite(array)

    def _exact_state(self) -> dict[str, Tensor]:
        """As `state_dict`, but never rounded to a save dtype."""
        return {key: Tensor(tensor._array.copy()) for key, tensor, _ in self._state()}

    def _check_keys(self, state: Mapping[str, Any], keys: list[str]) -> None:
        ignored = [prefix + key for prefix, layer, _ in self._tree() for key in layer._ignored_keys]
        known = {*keys, *ignored}
        faults = {
            "lacks": [key for key in keys if key not in state],
            "has the unknown": [key for key in state if key not in known],
        }
        found = [f"{fault} {_listed(keys)}" for fault, keys in faults.items() if keys]
        if found:
            raise ValueError(f"the state for {type(self).__name__} {', and '.join(found)}")

    def _set_training(self, training: bool) -> Self:
        for layer in self.sublayers(include_self=True):
            layer.training = training
        return self

    def _members(self, kind: type[_Member]) -> Iterator[tuple[str, _Member]]:
        for name, value in vars(self).items():
            if isinstance(value, kind):
                yield name, value
            elif isinstance(value, list | tuple):
                yield from ((f"{name}.{at}", item) for at, item in enumerate(value) if isinstance(item, kind))

    def _own_buffers(self) -> list[tuple[str, Tensor]]:
        return [(name, tensor) for name, tensor in self._members(Tensor) if name in self._buffer_names]

    def _tree(self) -> list[Branch]:
        """Each layer once, with the prefix of its keys and the save dtype that is set nearest above it."""
        found: dict[int, Branch] = {}
        pending: list[Branch] = [("", self, None)]
        while pending:
            prefix, layer, inherited = pending.pop()
            if id(layer) not in found:
                save_dtype = inherited if layer._save_dtype is None else layer._save_dtype
                found[id(layer)] = prefix, layer, save_dtype
                children = [(f"{prefix}{name}.", child, save_dtype) for name, child in layer._members(Layer)]
                pending += reversed(children)
        return list(found.values())

    def _state(self) -> list[tuple[str, Tensor, DType]]:
        """Each parameter and buffer once, with its key and the dtype that it is saved in."""
        found: dict[Tensor, tuple[str, Tensor, DType]] = {}
        for prefix, layer, save_dtype in self._tree():
            for name, tensor in (*layer._members(Parameter), *layer._own_buffers()):
                as_stored = save_dtype is None or tensor.dtype not in ACCUMULATOR
                saved_as = tensor.dtype if as_stored else float_dtype("save_dtype", save_dtype)
                found.setdefault(tensor, (prefix + name, tensor, saved_as))
        return list(found.values())


def _fitted(key: str, value: object, target: Tensor, saved_as: DType) -> Array:
    """A copy of `value` that `target` can take. A copy, because a state may hold the layer's own tensors."""
    if not isinstance(value, Tensor):
        raise TypeError(f"{key!r} must be a Tensor, not {type(value).__name__}")
    if value.shape != target.shape:
        raise ValueError(f"{key!r} has shape {value.shape}, but the layer's has {target.shape}")
    if value.dtype not in (target.dtype, saved_as):
        raise TypeError(f"{key!r} has dtype {value.dtype}, but the layer's has {target.dtype}")
    if not is_writable(target._array):
        raise ValueError(f"the layer's {key!r} is read-only")
    return converted(value._array, target.dtype)


def _listed(keys: list[str]) -> str:
    shown = ", ".join(map(repr, keys[:5]))
    return shown if len(keys) <= 5 else f"{shown} and {len(keys) - 5} more"
