"""From the bytes of a JSON report to its values, with every field checked."""

import json
import math
from collections.abc import Iterator
from typing import Any

import msgspec

from ..errors import UsageError
from ..report import FORMAT, STATUSES, Picture, Report, Result

_LARGEST_COUNT = 2**63


def parse_report(content: bytes) -> Report:
    """The UsageError's message follows the name of the file."""
    try:
        fields = json.loads(content, parse_float=_finite, parse_constant=_finite)
    except (RecursionError, ValueError) as error:
        raise UsageError(f"is damaged, or not a JSON report ({error})") from error
    version = fields.get("format") if isinstance(fields, dict) else None
    if type(version) is not int or ("results" not in fields and version == FORMAT):
        raise UsageError("is not a report: it needs a whole number as `format`, and `results`")
    if version != FORMAT:
        raise UsageError(f"has format {version}, and this release reads format {FORMAT}")
    try:
        report = msgspec.convert(fields, Report)
    except (msgspec.ValidationError, UnicodeError) as error:
        raise UsageError(f"is damaged ({error})") from error
    if flaw := next(_flaws(report, fields), None):
        raise UsageError(f"is damaged ({flaw})")
    return report


def _finite(text: str) -> float:
    if not math.isfinite(number := float(text)):
        raise ValueError(f"{text[:20]} is not a finite number")
    return number


def _flaws(report: Report, fields: dict[str, Any]) -> Iterator[str]:
    """What the types alone do not rule out."""
    if fields.get("complete", report.complete) is not report.complete:
        yield "`complete` does not agree with `missing`"
    if report.shard and not 1 <= report.shard[0] <= report.shard[1]:
        yield f"there is no shard {report.shard[0]} of {report.shard[1]}"
    for i, result in enumerate(report.results):
        yield from (f"{flaw} - at `$.results[{i}]`" for flaw in _result_flaws(result))


def _result_flaws(result: Result) -> Iterator[str]:
    if result.status not in STATUSES:
        yield f"unknown status {result.status!r}"
    if bool(result.failures) != (result.status in ("failed", "crashed")):
        yield f"the status {result.status!r} does not agree with `failures`"
    pictures = [failure.picture for failure in result.failures if failure.picture]
    parts = (
        *result.failures,
        *pictures,
        *result.known,
        *result.evidence.values(),
        *result.agreement.values(),
    )
    for part in filter(None, (result, result.coverage, *parts)):
        for name, value in vars(part).items():
            if isinstance(value, int) and not 0 <= value < _LARGEST_COUNT:
                yield f"`{name}` is out of range"
    if not all(map(_is_whole, pictures)):
        yield "a `picture` does not fit its shape"


def _is_whole(picture: Picture) -> bool:
    widths = set(map(len, picture.cells))
    if len(widths) != 1 or not set("".join(picture.cells)) <= set(Picture.LEVELS):
        return False
    rows, columns = picture.extent
    return (
        all(length > 0 for length in picture.shape)
        and 0 < picture.wrong <= picture.size < _LARGEST_COUNT
        and picture.row_axes <= len(picture.shape)
        and len(picture.cells) <= min(rows, Picture.MOST_ROWS)
        and 0 < widths.pop() <= min(columns, Picture.MOST_COLUMNS)
    )
