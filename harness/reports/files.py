"""The files that a run keeps its report in, and reading a JSON one back with every field checked."""

import codecs
import json
import math
import os
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ..core.errors import UsageError
from ..core.files import is_stream, require_writable, write_atomically
from ..core.result import FORMAT, STATUSES, Picture, Report, Result
from ..core.text import inert_line

MOST_REPORT_BYTES = 2**28
_SUFFIXES = {"--json": (".json",), "--html": (".html", ".htm"), "--junit": (".xml",)}
# How each of our reports begins, in any release.
_BEGINNING = re.compile(
    rb'\{\s*"format":\s*\d+,\s*"(complete|results)"'
    rb"|<!doctype html>.*opproof</title>"
    rb'|<\?xml[^>]*>\s*<testsuites name="opproof"',
    re.DOTALL,
)


def read_report(path: Path) -> Report:
    """The inverse of `--json`. A file that is damaged, too large or of a later format is a UsageError."""

    try:
        if path.exists() and not path.is_file():
            raise UsageError("is not a file")
        if path.stat().st_size > MOST_REPORT_BYTES:
            raise UsageError(f"is larger than the limit for a report, {MOST_REPORT_BYTES >> 20} MiB")
        return parse_report(path.read_bytes())
    except OSError as error:
        raise UsageError(f"cannot read {path}: {error.strerror}") from error
    except UsageError as error:
        raise UsageError(f"{path} {inert_line(str(error))}") from error


def remove_report(path: Path) -> None:
    """Only one of ours. A link stays, and leads to the next one. `checked` names a path that is no use."""
    with suppress(OSError, ValueError):
        if not is_stream(path) and _BEGINNING.match(_head(path)):
            try:
                path.resolve().unlink()
            except PermissionError:  # its folder's
                os.truncate(path, 0)


def _head(path: Path) -> bytes:
    with path.open("rb") as file:
        return file.read(1024).removeprefix(codecs.BOM_UTF8).lstrip()


def _is_something_else(path: Path, option: str) -> bool:
    """A file that neither its name nor its content marks as such a report."""
    if option not in _SUFFIXES or path.suffix.lower() in _SUFFIXES[option] or is_stream(path):
        return False
    try:
        return bool(head := _head(path)) and not _BEGINNING.match(head)
    except OSError:
        return path.exists()


@dataclass(frozen=True)
class ReportFiles:
    json: Path | None = None
    starting_list: Path | None = None
    html: Path | None = None
    junit: Path | None = None

    def checked(self, inputs: Sequence[Path] = ()) -> "ReportFiles":
        """To refuse a path before the run, not after it."""
        taken = {path.resolve(): path for path in inputs}
        for option, path, _ in self._wanted():
            if path.resolve() in taken:
                raise UsageError(f"{option} would overwrite {taken[path.resolve()]}")
            require_writable(path)
            if _is_something_else(path, option):
                raise UsageError(f"{option} would overwrite {path}, which is not a report")
            taken[path.resolve()] = path
        return self

    def write(self, report: Report) -> None:
        """A file that can no longer be written does not cost the others."""
        errors = []
        for _, path, render in self._wanted():
            try:
                write_atomically(path, render(report))
            except OSError as error:
                errors.append(f"cannot write {path}: {error.strerror}")
        if errors:
            raise UsageError("; ".join(errors))

    def rewritable(self) -> "ReportFiles":
        """Those to write during a run too. A starting list cannot say that it is incomplete."""
        json, html, junit = (
            # A link may lead to /dev/stdout, and then nowhere once that file has been replaced.
            path if path and not (is_stream(path) or path.is_symlink()) else None
            for path in (self.json, self.html, self.junit)
        )
        return ReportFiles(json=json, html=html, junit=junit)

    def _wanted(self) -> list[tuple[str, Path, Callable[[Report], bytes]]]:
        kinds = (
            ("--json", self.json, _json),
            ("--write-known", self.starting_list, _starting_list),
            ("--junit", self.junit, _junit),
            ("--html", self.html, _html),
        )
        return [(option, path, render) for option, path, render in kinds if path]


def _json(report: Report) -> bytes:
    return report.to_json().encode()


def _starting_list(report: Report) -> bytes:
    from .starting_list import starting_file

    return starting_file(report).encode()


def _junit(report: Report) -> bytes:
    from .junit import junit_xml

    return junit_xml(report)


def _html(report: Report) -> bytes:
    from .page import html_page

    return html_page(report).encode()


_LARGEST_COUNT = 2**63


def parse_report(content: bytes) -> Report:
    """The UsageError's message follows the name of the file."""
    import msgspec  # here, since every command loads this module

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
