"""The user's lists of known failures, from their content, which can travel to another machine."""

from collections.abc import Iterable, Mapping
from pathlib import Path

from ..errors import UsageError
from ..known import Known
from ..known.reading import entries_in
from ..toml_files import blaming, content_of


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
