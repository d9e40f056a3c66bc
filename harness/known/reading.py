"""From a TOML file to entries. Whatever is not understood is refused by name."""

import math
from collections.abc import Mapping, Sequence
from importlib.resources.abc import Traversable
from typing import Any

from ..dtypes import float_name
from ..errors import UsageError, require_one_of
from ..places.lookup import place_names
from ..toml_files import blaming, content_of, parsed, text_at, with_plain_keys, words_at
from .entry import ACCEPTED, CRASH, ERROR, Entry, Symptom
from .grammar import parse_condition
from .vocabulary import checkable_names, vocabulary_of

FORMAT = 1
_REQUIRED = ("op", "reason", "fails", "when")
_OPTIONAL = ("fault", "places", "dtypes", "message", "at_most", "off_by")


def read_entries(file: Traversable, name: str) -> list[Entry]:
    with blaming(name):
        content = content_of(file)
    return entries_in(content, name)


def entries_in(content: bytes, name: str) -> list[Entry]:
    with blaming(name):
        document = with_plain_keys(parsed(content))
        _check_format(document.get("format"))
        for key in document:
            require_one_of("key", key, ("format", "known"))
        tables = document.get("known", [])
        if not (isinstance(tables, list) and all(isinstance(table, dict) for table in tables)):
            raise UsageError("each entry must begin with [[known]]")
    return [_entry(table, f"{name}, entry {number}") for number, table in enumerate(tables, 1)]


def _check_format(found: object) -> None:
    if found is None:
        raise UsageError(f"it must begin with format = {FORMAT}")
    if type(found) is not int or found < 1:
        raise UsageError(f"format must be a whole number from 1, not {found!r}")
    if found > FORMAT:
        raise UsageError(f"it has format {found}, and this opproof reads format {FORMAT}; upgrade opproof")


def _entry(table: Mapping[str, Any], source: str) -> Entry:
    with blaming(source):
        table = with_plain_keys(table)
        for key in table:
            require_one_of("key", key, _REQUIRED + _OPTIONAL)
        if missing := [key for key in _REQUIRED if key not in table]:
            raise UsageError(f"it needs {' and '.join(missing)}")
        ops = tuple(require_one_of("op", op, checkable_names()) for op in words_at(table, "op"))
        return Entry(
            source,
            ops,
            text_at(table, "reason"),
            tuple(_symptom(words, ops) for words in words_at(table, "fails")),
            parse_condition(text_at(table, "when"), ops),
            text_at(table, "fault").lower() or None,
            tuple(require_one_of("place", place, place_names()) for place in words_at(table, "places")),
            tuple(map(float_name, words_at(table, "dtypes"))),
            text_at(table, "message").replace("\N{NO-BREAK SPACE}", " "),  # as pasted from a web page
            _bound(table, "at_most", "a multiple of the allowed error", above=1),
            _bound(table, "off_by", "an absolute error", above=0),
        )


def _bound(table: Mapping[str, Any], key: str, meaning: str, *, above: int) -> float:
    given = table.get(key, math.inf)
    if isinstance(given, bool) or not isinstance(given, int | float) or not given > above:
        raise UsageError(f"{key} is {meaning}, so a number above {above}, not {given!r}")
    return given


def _symptom(words: str, ops: Sequence[str]) -> Symptom:
    kind, _, subject = words.partition(" ")
    subjects = [vocabulary_of(op).subjects for op in ops]
    require_one_of("kind of failure", kind, (*subjects[0], ERROR, CRASH, ACCEPTED))
    if kind == ERROR and not subject:
        raise UsageError('name the exception, as in "error RuntimeError"')
    if kind in (CRASH, ACCEPTED) and subject:
        raise UsageError(f'"{kind}" stands alone, without {subject!r}')
    if subject and kind in subjects[0]:
        names = dict.fromkeys(name.lower() for of_op in subjects for name in of_op[kind])
        require_one_of(f"name after {kind!r}", subject, names)
    return Symptom(kind, subject)
