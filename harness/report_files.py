"""The files that a run keeps its report in."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

from .errors import UsageError
from .files import is_stream, require_writable, write_atomically
from .inert import inert_line
from .report import Report

MOST_REPORT_BYTES = 2**28


def read_report(path: Path) -> Report:
    """The inverse of `--json`. A file that is damaged, too large or of a later format is a UsageError."""
    from .reports.reading import parse_report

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
            # /dev/stdout is a link, which leads nowhere once its file has been replaced.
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
    from .known import starting_file

    return starting_file(report).encode()


def _junit(report: Report) -> bytes:
    from .reports.junit import junit_xml

    return junit_xml(report)


def _html(report: Report) -> bytes:
    from .reports.page import html_page

    return html_page(report).encode()
