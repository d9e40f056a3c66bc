"""A run's outcome in the terminal: each failure, then a table of op by dtype for each place."""

import itertools
from collections import Counter

from rich.console import Console
from rich.table import Column, Table
from rich.text import Text

from ..dtypes import FORMATS
from ..report import Report, Result

_STYLES = {"passed": "green", "failed": "bold red", "crashed": "bold red", "unsupported": "dim"}
_MOST_UNSUPPORTED_ROWS = 10
_TABLE_WIDTH = 110  # room for the longest op name beside four statuses, so that none is cut short


def print_summary(report: Report) -> None:
    for failure in report.failures:
        print(failure.message, end="\n\n")
    console = Console(markup=False, highlight=False)
    console.width = max(console.width, _TABLE_WIDTH)
    dtypes = [name for name in FORMATS if any(result.dtype == name for result in report.results)]
    for place, results in itertools.groupby(report.results, key=lambda result: result.place):
        table = Table(
            Column(place, no_wrap=True), *dtypes, "cases", "blind", "unjudged", box=None, pad_edge=False
        )
        rows = {op: list(row) for op, row in itertools.groupby(results, key=lambda result: result.op)}
        lacking = [op for op, row in rows.items() if all(result.status == "unsupported" for result in row)]
        folded = lacking if len(lacking) > _MOST_UNSUPPORTED_ROWS else []
        for op in (op for op in rows if op not in folded):
            table.add_row(op, *_cells(rows[op], dtypes))
        console.print(table)
        if folded:
            console.print(f"unsupported: {', '.join(folded)}")
    for result in report.results:
        for note in filter(lambda note: note.startswith("no huge call"), result.notes):
            print(f"{result.op} {result.dtype} on {result.place}: {note}")
    counts = Counter(result.status for result in report.results)
    shown = [status for status in _STYLES if counts[status] or status in ("passed", "failed")]
    print(
        ", ".join(f"{counts[status]} {status}" for status in shown),
        f"({report.effort} effort, seed {report.seed})",
    )


def _cells(results: list[Result], dtypes: list[str]) -> list[str | Text]:
    statuses = {result.dtype: Text(result.status, _STYLES[result.status]) for result in results}
    cases, blind = sum(result.cases for result in results), sum(result.blind for result in results)
    unjudged = max(result.unjudged_share for result in results)
    return [
        *(statuses.get(dtype, "") for dtype in dtypes),
        f"{cases:,}",
        f"{blind:,}",
        f"{unjudged:.1%}" if cases else "",
    ]
