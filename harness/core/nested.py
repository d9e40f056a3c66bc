"""Arguments and results that are nested in tuples, lists and dicts."""

from collections.abc import Callable, Iterator, Mapping
from typing import Any, TypeAlias

Place: TypeAlias = tuple[str, ...]  # the keys and positions that lead to a leaf


def leaves(tree: Any, place: Place = ()) -> Iterator[tuple[Place, Any]]:
    if isinstance(tree, Mapping | tuple | list):
        for key, part in tree.items() if isinstance(tree, Mapping) else enumerate(tree):
            yield from leaves(part, (*place, str(key)))
    else:
        yield place, tree


def mapped(function: Callable[[Any], Any], tree: Any) -> Any:
    """In the order of `leaves`. The containers are new."""
    if isinstance(tree, Mapping):
        return {key: mapped(function, part) for key, part in tree.items()}
    if not isinstance(tree, tuple | list):
        return function(tree)
    parts = [mapped(function, part) for part in tree]
    return type(tree)(*parts) if hasattr(tree, "_fields") else type(tree)(parts)
