"""The Python objects that captured code may have read, and whether they are still as they were."""

from collections import deque
from collections.abc import Mapping
from dataclasses import dataclass, fields, is_dataclass
from operator import is_
from types import SimpleNamespace
from typing import Any, TypeAlias

Watched: TypeAlias = dict[int, tuple[Any, list[Any]]]
"""By its id, each object with the members that it had."""

CONTAINERS = (list, tuple, dict, set, deque)
_ABSENT = object()


@dataclass(frozen=True, slots=True, eq=False)
class Entry:
    """A global, or an attribute in an object's or a class's own namespace."""

    namespace: Mapping[str, Any]
    name: str


@dataclass(frozen=True, slots=True, eq=False)
class Slot:
    """An attribute that is in no namespace, such as the content of a closure's cell."""

    owner: object
    name: str


def watch(watched: Watched, thing: Any) -> None:
    """Remember its members, and those of the containers and records among them."""
    if id(thing) not in watched:
        members = members_of(thing)
        watched[id(thing)] = thing, members
        for member in members:
            if isinstance(member, list | tuple | dict) or is_record(member):
                watch(watched, member)


def is_record(thing: object) -> bool:
    return isinstance(thing, set | SimpleNamespace) or (is_dataclass(thing) and not callable(thing))


def is_unchanged(watched: Watched) -> bool:
    for thing, before in watched.values():
        now = members_of(thing)
        if len(now) != len(before) or not all(map(is_, now, before)):
            return False
    return True


def members_of(thing: Any) -> list[Any]:
    if type(thing) is Entry:
        return [thing.namespace.get(thing.name, _ABSENT)]
    if type(thing) is Slot:
        try:
            return [getattr(thing.owner, thing.name, _ABSENT)]
        except ValueError:  # an empty cell
            return [_ABSENT]
    if isinstance(thing, list | tuple | set | deque):
        return list(thing)
    if not isinstance(thing, dict) and not hasattr(thing, "__dict__"):
        return [getattr(thing, each.name) for each in fields(thing)]
    named = thing if isinstance(thing, dict) else vars(thing)
    return [*named, *named.values()]


def put_back(thing: Any, members: list[Any]) -> None:
    """Give it the members that it had. What cannot be written to stays as it is."""
    if isinstance(thing, Entry):
        if isinstance(thing.namespace, dict):
            thing.namespace[thing.name] = members[0]
    elif isinstance(thing, Slot):
        setattr(thing.owner, thing.name, members[0])
    elif isinstance(thing, list | deque):
        thing.clear()
        thing.extend(members)
    elif not isinstance(thing, tuple | set):
        named, count = thing if isinstance(thing, dict) else vars(thing), len(members) // 2
        named.clear()
        named.update(zip(members[:count], members[count:], strict=True))
