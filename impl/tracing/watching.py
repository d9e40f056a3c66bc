"""The Python objects that captured code may have read, and whether they are still as they were."""

from dataclasses import fields, is_dataclass
from operator import is_
from types import SimpleNamespace
from typing import Any, TypeAlias

Watched: TypeAlias = dict[int, tuple[Any, list[Any]]]
"""By its id, each object with the members that it had."""


def watch(watched: Watched, thing: Any) -> None:
    """Remember its members, and those of the containers and records among them."""
    if id(thing) not in watched:
        members = _members(thing)
        watched[id(thing)] = thing, members
        for member in members:
            if isinstance(member, list | tuple | dict) or is_record(member):
                watch(watched, member)


def is_record(thing: object) -> bool:
    return isinstance(thing, set | SimpleNamespace) or (is_dataclass(thing) and not callable(thing))


def is_unchanged(watched: Watched) -> bool:
    for thing, before in watched.values():
        now = _members(thing)
        if len(now) != len(before) or not all(map(is_, now, before)):
            return False
    return True


def _members(thing: Any) -> list[Any]:
    if isinstance(thing, list | tuple | set):
        return list(thing)
    if not isinstance(thing, dict) and not hasattr(thing, "__dict__"):
        return [getattr(thing, each.name) for each in fields(thing)]
    named = thing if isinstance(thing, dict) else vars(thing)
    return [*named, *named.values()]
