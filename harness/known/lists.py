"""The lists of a run: the user's own, and those that packages bundle for a version of a framework."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import cache
from importlib.metadata import entry_points
from importlib.resources import files
from importlib.resources.abc import Traversable
from pathlib import Path

from ..core.errors import UsageError
from ..core.files import blaming, content_of
from ..places.hardware import kind_of
from ..places.lookup import is_place, parsed, version_of
from .entry import Entry, entries_in, read_entries
from .filter import KnownFilter

_BUNDLED_NAME = re.compile(r"(?P<framework>.+?)-(?P<version>\d.*)\.toml")


@dataclass(frozen=True)
class Known:
    entries: tuple[Entry, ...] = ()
    bundled: bool = False


def filter_for(known: Known | None, place: str, op: str, dtype: str) -> KnownFilter:
    """For one search. `place` may be the name of a user's kernel, to which no bundled list applies."""
    if known is None:
        return KnownFilter()
    is_bundled = known.bundled and is_place(place)
    bundled, notes = _bundled_for(place.partition(":")[0], version_of(place)) if is_bundled else ([], ())
    if bundled and not parsed(place)[0].is_listed(kind_of(parsed(place)[1])):
        # What a framework gets wrong on its own devices excuses nothing on a plug-in.
        bundled = [entry for entry in bundled if entry.places]
    entries = [entry for entry in (*known.entries, *bundled) if entry.applies_to(place, op, dtype)]
    return KnownFilter(entries, notes, drafts=True)


@cache
def _bundled_for(framework: str, version: str | None) -> tuple[list[Entry], tuple[str, ...]]:
    """With a note if there is no list for the version in use."""
    lists = [(listed, file) for name, listed, file in bundled_lists() if name == framework]
    if fitting := [file for listed, file in lists if version and _is_release_of(listed, version)]:
        return [entry for file in fitting for entry in read_entries(file, file.name)], ()
    if not (version or lists):
        return [], ()
    others = f"; there are lists for {', '.join(listed for listed, _ in lists)}" if lists else ""
    return [], (f"no list is bundled for {framework} {version or 'of unknown version'}{others}",)


def _is_release_of(listed: str, version: str) -> bool:
    """2.1 covers 2.1.3+cpu, and not 2.13."""
    return re.match(rf"{re.escape(listed)}($|[.+])", version) is not None


def bundled_lists() -> list[tuple[str, str, Traversable]]:
    """The framework, the version and the file of each."""
    found = []
    for entry_point in entry_points(group="opproof.known"):
        for file in sorted(files(entry_point.module).iterdir(), key=lambda file: file.name):
            if named := _BUNDLED_NAME.fullmatch(file.name):
                found.append((named["framework"], named["version"], file))
            elif file.name.endswith(".toml"):
                raise UsageError(f"{file.name} in {entry_point.module} must be named FRAMEWORK-VERSION.toml")
    return found


def read_lists(names: Iterable[str]) -> dict[str, bytes]:
    lists = {}
    for name in names:
        with blaming(name):
            lists[name] = content_of(Path(name))
    return lists


def known_from(lists: Mapping[str, bytes], *, no_known: bool) -> Known:
    if lists and no_known:
        raise UsageError("pass either --known or --no-known")
    entries = (entry for name, content in lists.items() for entry in entries_in(content, name))
    return Known(tuple(entries), bundled=not no_known)
