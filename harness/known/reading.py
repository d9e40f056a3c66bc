"""From a TOML file to entries. Whatever is not understood is refused by name."""

import math
import tomllib
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from importlib.resources.abc import Traversable
from typing import Any

from ..dtypes import float_name
from ..errors import UsageError, require_one_of
from ..places.lookup import place_names
from .entry import ACCEPTED, CRASH, ERROR, Entry, Symptom
from .grammar import parse_condition
from .vocabulary import checkable_names, vocabulary_of

FORMAT = 1
MOST_BYTES = 4 * 2**20
_REQUIRED = ("op", "reason", "fails", "when")
_OPTIONAL = ("fault", "places", "dtypes", "message", "at_most", "off_by")


def read_entries(file: Traversable, name: str) -> list[Entry]:
    with _blaming(name):
        document = _lowered(_document(file))
        _check_format(document.get("format"))
        for key in document:
            require_one_of("key", key, ("format", "known"))
        tables = document.get("known", [])
        if not (isinstance(tables, list) and all(isinstance(table, dict) for table in tables)):
            raise UsageError("each entry must begin with [[known]]")
    return [_entry(table, f"{name}, entry {number}") for number, table in enumerate(tables, 1)]


@contextmanager
def _blaming(source: str) -> Iterator[None]:
    try:
        yield
    except UsageError as error:
        raise UsageError(f"{source}: {error}") from error


def _document(file: Traversable) -> dict[str, Any]:
    try:
        with file.open("rb") as stream:
            content = stream.read(MOST_BYTES + 1)
    except OSError as error:
        raise UsageError(f"cannot read it: {error.strerror}") from error
    if len(content) > MOST_BYTES:
        raise UsageError(f"a list of known failures may take {MOST_BYTES // 2**20} MiB")
    try:
        return tomllib.loads(content.decode("utf-8-sig"))
    except UnicodeDecodeError as error:
        raise UsageError(f"it is not UTF-8, as TOML must be: {error}") from error
    except (ValueError, RecursionError) as error:
        raise UsageError(f"it is not valid TOML: {error}") from error


def _check_format(found: object) -> None:
    if found is None:
        raise UsageError(f"it must begin with format = {FORMAT}")
    if type(found) is not int or found < 1:
        raise UsageError(f"format must be a whole number from 1, not {found!r}")
    if found > FORMAT:
        raise UsageError(f"it has format {found}, and this opproof reads format {FORMAT}; upgrade opproof")


def _lowered(table: Mapping[str, Any]) -> dict[str, Any]:
    lowered: dict[str, Any] = {}
    for key, value in table.items():
        if key.lower() in lowered:
            raise UsageError(f"{key.lower()} is given twice, in different letter case")
        lowered[key.lower()] = value
    return lowered


def _entry(table: Mapping[str, Any], source: str) -> Entry:
    with _blaming(source):
        table = _lowered(table)
        for key in table:
            require_one_of("key", key, _REQUIRED + _OPTIONAL)
        if missing := [key for key in _REQUIRED if key not in table]:
            raise UsageError(f"it needs {' and '.join(missing)}")
        ops = tuple(require_one_of("op", op, checkable_names()) for op in _words(table, "op"))
        return Entry(
            source,
            ops,
            _text(table, "reason"),
            tuple(_symptom(words, ops) for words in _words(table, "fails")),
            parse_condition(_text(table, "when"), ops),
            _text(table, "fault").lower() or None,
            tuple(require_one_of("place", place, place_names()) for place in _words(table, "places")),
            tuple(map(float_name, _words(table, "dtypes"))),
            _text(table, "message"),
            _bound(table, "at_most", "a multiple of the allowed error", above=1),
            _bound(table, "off_by", "an absolute error", above=0),
        )


def _text(table: Mapping[str, Any], key: str) -> str:
    """Empty if it is not given."""
    text = table.get(key, "")
    if not isinstance(text, str) or (key in table and not text.strip()):
        raise UsageError(f"{key} must be a string that is not empty, not {text!r}")
    return text.strip()


def _words(table: Mapping[str, Any], key: str) -> list[str]:
    """One string stands for a list of one."""
    given = table.get(key, [])
    words = given if isinstance(given, list) else [given]
    if (key in table and not words) or not all(isinstance(word, str) and word.strip() for word in words):
        raise UsageError(f"{key} must be a name or a list of names, not {given!r}")
    return [" ".join(word.lower().split()) for word in words]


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
