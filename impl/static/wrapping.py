"""`to_static`, and what keeps a captured layer a layer."""

import copy
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from ..nn import Layer
from ..tensor import Tensor
from .declaring import InputSpec
from .function import StaticFunction


def to_static(
    function: Callable[..., Any], input_spec: Sequence[InputSpec] | None = None, *, decompose: bool = False
) -> StaticFunction:
    """`function`, or a layer, as a captured program. Also a decorator.

    `input_spec` has an entry for each tensor among the arguments, and says which sizes are dynamic.
    Without it, each new shape is captured anew. With `decompose`, composite ops become primitives.
    """
    return (StaticLayer if isinstance(function, Layer) else StaticFunction)(function, input_spec, decompose)


def _of_the_layer(name: str) -> Any:
    return property(
        lambda self: getattr(self._function, name), lambda self, value: setattr(self._function, name, value)
    )


class StaticLayer(StaticFunction, Layer):
    """It has the members of the layer under the same keys, so a model that holds it trains and saves them."""

    _function: Layer
    training, keeps_float32 = _of_the_layer("training"), _of_the_layer("keeps_float32")
    _save_dtype, _ignored_keys = _of_the_layer("_save_dtype"), _of_the_layer("_ignored_keys")

    def forward(self, *args: Any, **kwargs: Any) -> Any:
        return self(*args, **kwargs)

    def __deepcopy__(self, memo: dict[int, Any]) -> "StaticLayer":
        return StaticLayer(copy.deepcopy(self._function, memo), self._specs, self._decompose)

    def _members(self, kind: type[Any]) -> Iterator[tuple[str, Any]]:
        return self._function._members(kind)

    def _own_buffers(self) -> list[tuple[str, Tensor]]:
        return self._function._own_buffers()
