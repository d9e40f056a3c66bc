"""One known failure, and reading entries from TOML. Whatever is not understood is refused by name."""

import math
import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from importlib.resources.abc import Traversable
from typing import Any, NamedTuple

from ..core.errors import UsageError, require_one_of
from ..core.files import blaming, content_of, parsed, text_at, with_plain_keys, words_at
from ..core.finding import Facts, Finding, Wrong
from ..core.formats import dtype_name
from ..core.seam import COTANGENT, GRADIENT, OUTPUT, STATE
from ..core.toml_limits import require_cheap_to_parse
from ..places.lookup import known_place
from .conditions import Condition, parse_condition
from .facts import checkable_names, vocabulary_of
from .values import BOUNDS, FINITE, KINDS, Limits, Range

CRASH, ERROR, ACCEPTED, SETTING = "crash", "error", "accepted", "setting"
_WORDS = {
    **dict.fromkeys((Wrong.SHAPE, Wrong.TYPE, Wrong.COUNT), "shape"),
    Wrong.DTYPE: "dtype",
    **dict.fromkeys((Wrong.MODIFIED, Wrong.STRAY_WRITE), "memory"),
    **dict.fromkeys((Wrong.ALIASED, Wrong.SPOILT), "aliased"),
    Wrong.SETTING: SETTING,
    Wrong.RAISED: ERROR,
    **dict.fromkeys((Wrong.CRASH, Wrong.INVALID_CRASH), CRASH),
    **dict.fromkeys((Wrong.ACCEPTED, Wrong.OUT_OF_ORDER), ACCEPTED),
}
OF_VALUES = (OUTPUT, GRADIENT, STATE, "determinism")  # the kinds of failure that an entry's limits apply to


class Fails(NamedTuple):
    """What goes wrong, in the words of a list."""

    kind: str
    subject: str = ""  # the array, the setting, or the type of the exception

    @classmethod
    def of(cls, finding: Finding) -> "Fails":
        kind = _WORDS.get(finding.kind, finding.check)
        if kind in (CRASH, ACCEPTED):
            return cls(kind)
        if kind == "memory" and finding.role == COTANGENT:
            return cls(kind, COTANGENT)
        # These kinds do not tell an output from a gradient, so its name must.
        is_of_either = kind in ("shape", "dtype", "determinism", "aliased")
        return cls(kind, finding.name if is_of_either else finding.about)

    def describes(self, finding: Finding) -> bool:
        """One without a subject stands for all of its kind."""
        is_missing = self.kind == "missing" and finding.kind is Wrong.MISSING
        kind, subject = (self.kind, finding.name) if is_missing else Fails.of(finding)
        return self.kind == kind and self.subject in ("", subject.lower())

    def __str__(self) -> str:
        return f"{self.kind} {self.subject}".strip()


@dataclass(frozen=True, eq=False)
class Entry:
    source: str  # the file, and the entry's number in it
    ops: tuple[str, ...]
    reason: str
    fails: tuple[Fails, ...]
    when: Condition
    fault: str | None = None
    places: tuple[str, ...] = ()  # none for all
    dtypes: tuple[str, ...] = ()
    message: str = ""
    limits: Limits = field(default_factory=Limits)

    @property
    def lists_a_crash(self) -> bool:
        return any(listed.kind == CRASH for listed in self.fails)

    def applies_to(self, place: str, op: str, dtype: str) -> bool:
        is_there = not self.places or place.lower() in self.places
        return op in self.ops and is_there and dtype in (self.dtypes or (dtype,))

    def is_met_by(self, facts: Facts) -> bool:
        """Only a condition that names invalid calls is about them."""
        if facts.get("invalid") and "invalid" not in self.when.names:
            return False
        try:
            return self.when.holds(facts)
        except TypeError as error:
            raise UsageError(f"{self.source}: cannot evaluate its condition: {error}") from error

    def describes(self, finding: Finding) -> bool:
        """Whatever its values."""
        text = f"{finding.headline}\n{finding.detail}"
        return self.message.lower() in text.lower() and any(fails.describes(finding) for fails in self.fails)

    def covers_without_values(self, finding: Finding) -> bool:
        """For a finding that it describes. Limits on a gradient's values do not cover its absence."""
        kinds = {fails.kind for fails in self.fails if fails.describes(finding)}
        return not (self.limits.are_stated and kinds <= set(OF_VALUES))


FORMAT = 1
_REQUIRED = ("op", "reason", "fails", "when")
_OPTIONAL = ("fault", "places", "dtypes", "message", "got", "expected", *BOUNDS)


def read_entries(file: Traversable, name: str) -> list[Entry]:
    with blaming(name):
        content = content_of(file)
    return entries_in(content, name)


def entries_in(content: bytes, name: str) -> list[Entry]:
    with blaming(name):
        require_cheap_to_parse(content)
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
            tuple(_fails(words, ops) for words in words_at(table, "fails")),
            parse_condition(text_at(table, "when"), ops),
            text_at(table, "fault").lower() or None,
            tuple(map(known_place, words_at(table, "places"))),
            tuple(map(dtype_name, words_at(table, "dtypes"))),
            text_at(table, "message").replace("\N{NO-BREAK SPACE}", " "),  # as pasted from a web page
            Limits(
                _ranges(table, "got"),
                _ranges(table, "expected"),
                {key: bound for key in BOUNDS if (bound := _bound(table, key)) < math.inf},
            ),
        )


def _bound(table: Mapping[str, Any], key: str) -> float:
    given, (meaning, above) = table.get(key, math.inf), BOUNDS[key]
    if isinstance(given, bool) or not isinstance(given, int | float) or not given > above:
        raise UsageError(f"{key} is {meaning}, so a number above {above}, not {given!r}")
    return float(given) if given <= sys.float_info.max else math.inf


def _ranges(table: Mapping[str, Any], key: str) -> tuple[Range, ...]:
    given = table.get(key, [])
    choices = f'a number, nan, inf, "{FINITE}", "LOW to HIGH" or a list of those'
    refusal = UsageError(f"{key} must be {choices}, not {given!r}")

    def parsed_range(item: object) -> Range:
        if str(item).strip().lower() == FINITE:
            return KINDS[FINITE]
        ends = str(item).lower().replace("\N{MINUS SIGN}", "-").split("to", 1)
        try:
            low, high = float(ends[0]), float(ends[-1])
        except ValueError:
            raise refusal from None
        if len(ends) > 1 and not low <= high:
            raise refusal
        return low, high

    if key in table and given == []:
        raise refusal
    return tuple(map(parsed_range, given if isinstance(given, list) else [given]))


def _fails(words: str, ops: Sequence[str]) -> Fails:
    kind, _, subject = words.partition(" ")
    subjects = [vocabulary_of(op).subjects for op in ops]
    require_one_of("kind of failure", kind, (*subjects[0], SETTING, ERROR, CRASH, ACCEPTED))
    if kind == ERROR and not subject:
        raise UsageError('name the exception, as in "error RuntimeError"')
    if kind in (CRASH, ACCEPTED) and subject:
        raise UsageError(f'"{kind}" stands alone, without {subject!r}')
    if subject and kind in subjects[0]:
        names = dict.fromkeys(name.lower() for of_op in subjects for name in of_op[kind])
        require_one_of(f"name after {kind!r}", subject, names)
    return Fails(kind, subject)
