"""What a vendor declares of their device, in a file: its arithmetic, and the dtypes that its ops give."""

import os
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from typing import Any

from ..core.catalogue import catalogue
from ..core.errors import UsageError, require_one_of
from ..core.files import blaming, content_of, parsed, text_at, with_plain_keys, words_at
from ..oracle.arithmetic import INTRINSICS, MATRIX_UNIT, joined
from ..places.isolation import DECLARED
from ..places.lookup import known_place
from ..places.lookup import parsed as parsed_place

AUTOCAST_RULES = ("low", "float32", "widest", "input", "chain")
OTHER_OPS = "*"
_KEYS = ("places", "matrix_unit", "ulps", "precisions", "promotion", "autocast")


@dataclass(frozen=True)
class Declared:
    file: str = ""
    places: tuple[str, ...] = ()
    arithmetic: str = "strict"  # of every op
    precisions: Mapping[str, str] = field(default_factory=dict)
    promoted: Collection[str] = ()  # the ops that give float32 for half-precision operands
    autocast: Mapping[str, str] = field(default_factory=dict)

    def covers(self, place: str) -> bool:
        """With each of its indices and modes."""
        return any(_spelt(place).startswith(_spelt(own)) for own in self.places)

    def precision_of(self, op: str) -> str:
        return joined(self.arithmetic, self.precisions.get(op, self.precisions.get(OTHER_OPS, "strict")))

    def notes(self, op: str) -> tuple[str, ...]:
        stated = [self.precision_of(op)] * (self.precision_of(op) != "strict")
        stated += ["float32 results for half types"] * (op in self.promoted)
        return (f"{Path(self.file).name} declares {' and '.join(stated)}",) * bool(stated)


def _spelt(place: str) -> str:
    """One place may have several names."""
    return "".join(f"{part}:" for part in (place.partition(":")[0], *parsed_place(place)[1:]) if part).lower()


def declared_for(place: str) -> Declared:
    declared = read_declared(os.environ[DECLARED]) if os.environ.get(DECLARED) else Declared()
    return declared if declared.covers(place) else Declared()


def read_declared(file: str) -> Declared:
    with blaming(file):
        return _declared(file, content_of(Path(file)))


@cache
def _declared(file: str, content: bytes) -> Declared:
    table = with_plain_keys(parsed(content), {"place": "places"})
    for key in table:
        require_one_of("key", key, _KEYS)
    if "places" not in table:
        raise UsageError('it must say what it is about, as in places = ["torch:npu"]')
    numbers = _section(table, "matrix_unit", MATRIX_UNIT) | _section(table, "ulps", INTRINSICS)
    if "sum_terms" in numbers and "sum_bits" not in numbers:
        raise UsageError("sum_terms says nothing without sum_bits")
    ops = [*catalogue(), OTHER_OPS]
    precisions, promotion, autocast = (
        {op: text_at(section, op).lower() for op in section}
        for section in (
            _section(table, "precisions", ops),
            _section(table, "promotion", catalogue()),
            _section(table, "autocast", ops),
        )
    )
    return Declared(
        file,
        tuple(map(known_place, words_at(table, "places"))),
        joined(*(f"{name}={str(number).strip()}" for name, number in numbers.items())),
        {op: joined(precision) for op, precision in precisions.items()},
        [op for op, to in promotion.items() if require_one_of(f"promotion of {op}", to, ["float32"])],
        {op: require_one_of(f"autocast rule of {op}", rule, AUTOCAST_RULES) for op, rule in autocast.items()},
    )


def _section(table: Mapping[str, Any], name: str, keys: Collection[str]) -> dict[str, Any]:
    if not isinstance(section := table.get(name, {}), dict):
        raise UsageError(f"{name} must be a table, as in [{name}]")
    return {require_one_of(f"key of [{name}]", key, keys): x for key, x in with_plain_keys(section).items()}
