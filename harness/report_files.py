"""The files that a run reads its known failures from, and writes its report to."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from .errors import UsageError
from .files import require_writable, write_atomically
from .report import Report

if TYPE_CHECKING:
    from .known import Known


def chosen_known(paths: Sequence[Path], *, no_known: bool) -> "Known":
    from .known import load_known

    if paths and no_known:
        raise UsageError("pass either --known or --no-known")
    return load_known(paths, bundled=not no_known)


@dataclass(frozen=True)
class ReportFiles:
    json: Path | None = None
    starting_list: Path | None = None

    def checked(self, inputs: Sequence[Path] = ()) -> "ReportFiles":
        """To refuse a path before the run, not after it."""
        taken = {path.resolve(): path for path in inputs}
        for option, path in (("--json", self.json), ("--write-known", self.starting_list)):
            if path and path.resolve() in taken:
                raise UsageError(f"{option} would overwrite {taken[path.resolve()]}")
            if path:
                require_writable(path)
                taken[path.resolve()] = path
        return self

    def write(self, report: Report) -> None:
        if self.json:
            write_atomically(self.json, report.to_json().encode())
        if self.starting_list:
            from .known import starting_file

            write_atomically(self.starting_list, starting_file(report).encode())
