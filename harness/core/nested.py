"""Arguments and results that are nested in tuples, lists, dicts and dataclasses."""

import copy
from collections.abc import Callable, Iterator, Mapping
from dataclasses import is_dataclass
from typing import Any, TypeAlias

Place: TypeAlias = tuple[str, ...]  # the keys and positions that lead to a leaf


def leaves(tree: Any, place: Place = ()) -> Iterator[tuple[Place, Any]]:
    if _is_a_record(tree):
        yield from leaves(vars(tree), place)
    elif isinstance(tree, Mapping | tuple | list):
        for key, part in tree.items() if isinstance(tree, Mapping) else enumerate(tree):
            yield from leaves(part, (*place, str(key)))
    else:
        yield place, tree


def mapped(function: Callable[[Any], Any], tree: Any) -> Any:
    """In the order of `leaves`. The containers are new."""
    if _is_a_record(tree):
        record = copy.copy(tree)
        vars(record).update(mapped(function, vars(tree)))
        return record
    if isinstance(tree, Mapping):
        return {key: mapped(function, part) for key, part in tree.items()}
    if not isinstance(tree, tuple | list):
        return function(tree)
    parts = [mapped(function, part) for part in tree]
    return type(tree)(*parts) if hasattr(tree, "_fields") else type(tree)(parts)


def _is_a_record(x: object) -> bool:
    return is_dataclass(x) and hasattr(x, "__dict__") and not (callable(x) or isinstance(x, Mapping))
