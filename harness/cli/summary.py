"""A run's outcome in the terminal: each failure, then a table of op by dtype for each place."""

import itertools
from collections import Counter

from rich.console import Console
from rich.table import Column, Table
from rich.text import Text

from ..dtypes import FORMATS
from ..places.caller import GAVE_UP
from ..report import EMULATED, KNOWN_NOTE, Report, Result

_STYLES = {
    "passed": "green",
    "known": "yellow",
    "failed": "bold red",
    "crashed": "bold red",
    "unsupported": "dim",
}
_MOST_UNSUPPORTED_ROWS = 10
_MOST_REMARKS = 5
_TABLE_WIDTH = 110  # room for the longest op name beside four statuses, so that none is cut short


def print_summary(report: Report) -> None:
    console, dtypes = _begin(report)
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
    _end(report)


def print_comparison(report: Report, first: str, second: str) -> None:
    console, dtypes = _begin(report)
    results = {(result.place, result.op, result.dtype): result for result in report.results}
    table = Table(Column(f"{first} and {second}", no_wrap=True), *dtypes, box=None, pad_edge=False)
    for op in sorted({result.op for result in report.results}):
        table.add_row(op, *(_compared(results[first, op, d], results[second, op, d]) for d in dtypes))
    console.print(table)
    print("ulps: the largest difference on plain inputs, at the array's scale (on any, at the element's)")
    if any(result.overall_agreement.non_finite for result in report.results):
        print("*: they also differ in NaN or infinity, where the reference allows either")
    _end(report)


def _compared(first: Result, second: Result) -> Text:
    wrong = [result.place for result in (first, second) if result.failures]
    if wrong:
        return Text(f"{wrong[0]} is wrong" if len(wrong) == 1 else "both are wrong", _STYLES["failed"])
    if first.status == "unsupported":
        return Text(first.status, _STYLES[first.status])
    if known := [result.place for result in (first, second) if result.status == "known"]:
        return Text(f"known on {known[0] if len(known) == 1 else 'both'}", _STYLES["known"])
    alike = first.overall_agreement
    closeness = (
        "bit-identical" if alike.is_bit_identical else f"{alike.ordinary_ulps:.2g} ulps ({alike.ulps:.2g})"
    )
    return Text(closeness + "*" * bool(alike.non_finite), _STYLES["passed"])


def _begin(report: Report) -> tuple[Console, list[str]]:
    """Prints the failures. Returns a console for the table, and the dtypes that it needs."""
    for failure in report.failures:
        print(failure.message, end="\n\n")
    console = Console(markup=False, highlight=False)
    console.width = max(console.width, _TABLE_WIDTH)
    return console, [name for name in FORMATS if any(result.dtype == name for result in report.results)]


def _end(report: Report) -> None:
    for place, grouped in itertools.groupby(report.results, key=lambda result: result.place):
        results = list(grouped)
        if any(result.emulated for result in results):
            print(f"{place} is {EMULATED}")
        if launching := dict.fromkeys(result.op for result in results if result.device_kernels):
            print(f"ran a CUDA kernel of ours on {place}: {', '.join(launching)}")
    for result in report.results:
        for note in filter(lambda note: note.startswith("no huge call") or GAVE_UP in note, result.notes):
            print(f"{result.op} {result.dtype} on {result.place}: {note}")
    _print_known(report)
    counts = Counter(result.status for result in report.results)
    shown = [status for status in _STYLES if counts[status] or status in ("passed", "failed")]
    print(
        ", ".join(f"{counts[status]} {status}" for status in shown),
        f"({report.effort} effort, seed {report.seed})",
    )


def _print_known(report: Report) -> None:
    entries = report.known
    notes = (note for result in report.results for note in result.notes if note.startswith(KNOWN_NOTE))
    _print_few(list(dict.fromkeys(notes)))
    _print_few([f"{op}: {listed}" for op, listed in entries if listed.too_wrong])
    _print_few([f"{op}: {listed}" for op, listed in entries if listed.no_longer_fails])
    _print_few([f"{op}: {listed}" for op, listed in entries if not listed.met])
    if matching := [listed for _, listed in entries if listed.matched]:
        left_out = sum(listed.left_out for listed in matching)
        print(
            f"{KNOWN_NOTE}{len(matching)} of {len(entries)} entries matched"
            + (f"; {left_out:,} cases were left out as known crashes" if left_out else "")
        )


def _print_few(lines: list[str]) -> None:
    for line in lines[:_MOST_REMARKS]:
        print(line)
    if len(lines) > _MOST_REMARKS:
        print(f"  and {len(lines) - _MOST_REMARKS} more, which --json lists")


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
