"""Joining the reports of a run's shards, or those of separate runs."""

import itertools
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path

from ..core.errors import UsageError
from ..core.files import blaming
from ..core.result import Report, Result
from .selection import Selection, Target, selection_from, selection_text

Named = Sequence[tuple[Path, Report]]


def merged(reports: Named) -> Report:
    """What is selected and has no result in any of them is missing."""
    _require_alike(reports, "seed", lambda report: report.seed)
    _require_alike(reports, "effort", lambda report: report.effort)
    selections = [_selection(path, report) for path, report in reports]
    if shards := [(path, report) for path, report in reports if report.shard]:
        _require_one_selection(reports, selections)
        _require_alike(shards, "number of shards", lambda report: report.shard and report.shard[1])
        _require_distinct(shards)
    results = _results(reports)
    expected = {target for _, report in reports for target in report.missing}
    for selection in set(filter(None, selections)) if shards else ():
        expected |= selection.results_for(selection.targets)
    first, joined = reports[0][1], _joined(selections)
    return Report(
        tuple(results[target] for target in sorted(results)),
        first.seed,
        first.effort,
        missing=tuple(sorted(expected - results.keys())),
        selection=selection_text(joined) if joined else None,
        named_dtypes=tuple(sorted({named for _, report in reports for named in report.named_dtypes})),
    )


def absent_shards(reports: Named) -> list[str]:
    """The first few."""
    given = {report.shard for _, report in reports if report.shard}
    count = max((count for _, count in given), default=0)
    absent = (f"{number}/{count}" for number in range(1, count + 1) if (number, count) not in given)
    return list(itertools.islice(absent, 20))


def _selection(path: Path, report: Report) -> Selection | None:
    with blaming(str(path)):
        if report.shard and not report.selection:
            raise UsageError("it is a shard, and does not say of what")
        return selection_from(report.selection) if report.selection else None


def _require_alike(reports: Named, what: str, value_of: Callable[[Report], object]) -> None:
    (first_path, first), *others = reports
    for path, report in others:
        if value_of(report) != value_of(first):
            raise UsageError(
                f"{first_path} and {path} differ in {what}: {value_of(first)} and {value_of(report)}"
            )


def _require_one_selection(reports: Named, selections: Sequence[Selection | None]) -> None:
    first = selections[0]
    for (path, _), selection in zip(reports, selections, strict=True):
        if selection != first:
            ours, theirs = (vars(each) if each else {} for each in (first, selection))
            names = ", ".join(name for name in ours | theirs if ours.get(name) != theirs.get(name))
            raise UsageError(
                f"{reports[0][0]} and {path} differ in their selection ({names}): they are not of one run"
            )


def _require_distinct(shards: Named) -> None:
    seen: dict[tuple[int, int] | None, Path] = {}
    for path, report in shards:
        if report.shard and report.shard in seen:
            number, count = report.shard
            raise UsageError(f"{seen[report.shard]} and {path} are both shard {number}/{count}")
        seen[report.shard] = path


def _results(reports: Named) -> dict[Target, Result]:
    found: dict[Target, tuple[Path, Result]] = {}
    for path, report in reports:
        for result in report.results:
            target = result.place, result.op, result.dtype
            if target in found:
                title = f"{result.op} {result.dtype} on {result.place}"
                raise UsageError(f"{found[target][0]} and {path} both have a result for {title}")
            found[target] = path, result
    return {target: result for target, (_, result) in found.items()}


def _joined(selections: Sequence[Selection | None]) -> Selection | None:
    """That of one run, if they differ in nothing but their places."""
    known = [selection for selection in selections if selection]
    if len(known) < len(selections) or len({replace(selection, places=()) for selection in known}) > 1:
        return None
    return replace(known[0], places=tuple(place for selection in known for place in selection.places))
