"""Tensors inside tuples, lists and dicts, as the arguments and results of a user's function hold them."""

from collections.abc import Callable, Iterator
from typing import Any

from .tensor import Tensor


def tensors_in(nest: object) -> Iterator[Tensor]:
    if isinstance(nest, Tensor):
        yield nest
    elif isinstance(nest, list | tuple | dict):
        for member in nest.values() if isinstance(nest, dict) else nest:
            yield from tensors_in(member)


def map_tensors(function: Callable[[Tensor], Any], nest: Any) -> Any:
    """The same nest, with `function` of each tensor, taken in the order of `tensors_in`."""
    if isinstance(nest, Tensor):
        return function(nest)
    if isinstance(nest, dict):
        return {key: map_tensors(function, member) for key, member in nest.items()}
    if isinstance(nest, list | tuple):
        members = [map_tensors(function, member) for member in nest]
        return getattr(type(nest), "_make", type(nest))(members)
    return nest
