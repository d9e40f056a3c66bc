"""A run's outcome on one screen of a terminal: failures, a table, remarks and the totals."""

from collections.abc import Iterable, Iterator, Sequence

from rich.cells import cell_len, set_cell_size
from rich.console import Console
from rich.table import Column, Table
from rich.text import Text

from ..core.result import EMULATED, KNOWN_NOTE, NO_HUGE_CALL, Report, Result
from ..core.text import inert, inert_line
from ..places.worker import GAVE_UP
from .matrix import NOT_RUN, OUTCOMES, WRONG, Matrix

_STYLES = {
    "passed": "green",
    "known": "yellow",
    "failed": "bold red",
    "crashed": "bold red",
    "inconclusive": "bold yellow",
    "unsupported": "dim",
    NOT_RUN: "magenta",
}
_LINES_FOR_FAILURES = 20  # which no table may take from them
_MOST_PLACES = 10
_COMPARISON_WIDTH = 110  # room for the longest op name beside four cells, so that none is cut short


def print_summary(report: Report) -> None:
    matrix = Matrix.of(report)
    ending = _ending(report, matrix)
    room = LINES - height(ending)
    messages = _messages(report)
    for_tables = room - min(sum(height(in_full(message)) for message in messages), _LINES_FOR_FAILURES)
    tables = [_place_table(matrix, place) for place in matrix.places]
    if _height(tables) > for_tables:
        tables = [_overview(matrix)]
        tables += _wrong_rows(matrix, for_tables - _height(tables))
    _print(message_lines(report, room - _height(tables)), tables, ending, COLUMNS)


def print_comparison(report: Report, first: str, second: str) -> None:
    """Its table is the result, and so is whole however long."""
    matrix = Matrix.of(report)
    table = _table(f"{first} and {second}", matrix.dtypes)
    for op in matrix.ops:
        table.add_row(_name(op), *map(_compared, matrix.row(first, op), matrix.row(second, op)))
    legend = ["ulps: the largest difference on plain inputs, at the array's scale (on any, at the element's)"]
    if any(result.overall_agreement.non_finite for result in report.results):
        legend.append("*: they also differ in NaN or infinity, where the reference allows either")
    ending = [*legend, *_ending(report, matrix)]
    room = max(LINES - height(ending) - _height([table]), _LINES_FOR_FAILURES)
    _print(message_lines(report, room), [table], ending, _COMPARISON_WIDTH)


def _print(failures: list[str], tables: Sequence[Table], ending: list[str], width: int) -> None:
    console = Console(markup=False, highlight=False, emoji=False)
    console.width = max(console.width, width)
    for line in failures:
        print(line)
    for table in tables:
        console.print(table)
    print(*ending, sep="\n")


def _table(title: str, headers: Sequence[str]) -> Table:
    """Only the first column gives way."""
    columns = (Column(Text(inert_line(header)), no_wrap=True) for header in headers)
    return Table(Column(_name(title)), *columns, box=None, pad_edge=False)


def _name(text: str) -> Text:
    return Text(inert_line(text), no_wrap=True, overflow="ellipsis")


def _height(tables: Sequence[Table]) -> int:
    return sum(table.row_count + 1 for table in tables)


def _statuses(row: Sequence[Result | None]) -> list[Text]:
    return [Text(result.status, _STYLES[result.status]) if result else Text() for result in row]


def _place_table(matrix: Matrix, place: str) -> Table:
    table = _table(place, [*matrix.dtypes, "cases", "blind", "unjudged"])
    for op in matrix.ops:
        if results := [result for result in matrix.row(place, op) if result]:
            cases, blind = sum(result.cases for result in results), sum(result.blind for result in results)
            shares = [result.unjudged_share for result in results if result.evidence]
            unjudged = f"{max(shares):.1%}" if shares else ""
            table.add_row(_name(op), *_statuses(matrix.row(place, op)), f"{cases:,}", f"{blind:,}", unjudged)
    return table


def _overview(matrix: Matrix) -> Table:
    """A row for each place, those with the most failures first."""
    counts = {place: matrix.counts(place) for place in matrix.places}
    places = sorted(counts, key=lambda place: -sum(counts[place][status] for status in WRONG))
    rows = [(place, counts[place]) for place in places]
    if len(rows) > _MOST_PLACES:
        rows, rest = rows[: _MOST_PLACES - 1], rows[_MOST_PLACES - 1 :]
        rows.append((f"{len(rest)} more places", sum((count for _, count in rest[1:]), rest[0][1])))
    outcomes = _outcomes(matrix)
    table = _table("place", outcomes)
    for place, count in rows:
        cells = (
            Text(f"{count[outcome]:,}", _STYLES[outcome] if count[outcome] else "dim") for outcome in outcomes
        )
        table.add_row(_name(place), *cells)
    return table


def _wrong_rows(matrix: Matrix, room: int) -> list[Table]:
    failing, doubtful = (
        sorted({(place, op) for (place, op, _), result in matrix.cells.items() if result.status in statuses})
        for statuses in (WRONG, ("inconclusive",))
    )
    wrong = list(dict.fromkeys([*failing, *doubtful]))
    shown = wrong[: max(room - 1, 0)]
    title = " or ".join(["failing"] * bool(failing) + ["inconclusive"] * bool(doubtful))
    table = _table(title if shown == wrong else f"{title}: {len(shown)} of {len(wrong)} rows", matrix.dtypes)
    for place, op in shown:
        table.add_row(_name(f"{op} on {place}"), *_statuses(matrix.row(place, op)))
    return [table] if shown else []


def _compared(first: Result | None, second: Result | None) -> Text:
    wrong = [result.place for result in (first, second) if result and result.failures]
    if wrong:
        return Text(f"{wrong[0]} is wrong" if len(wrong) == 1 else "both are wrong", _STYLES["failed"])
    if not (first and second):
        return Text()
    if unjudged := {first.status, second.status} & {NOT_RUN, "inconclusive", "unsupported"}:
        return Text(min(unjudged), _STYLES[min(unjudged)])
    if known := [result.place for result in (first, second) if result.status == "known"]:
        return Text(f"known on {known[0] if len(known) == 1 else 'both'}", _STYLES["known"])
    alike = first.overall_agreement
    closeness = (
        "bit-identical" if alike.is_bit_identical else f"{alike.ordinary_ulps:.2g} ulps ({alike.ulps:.2g})"
    )
    return Text(closeness + "*" * bool(alike.non_finite), _STYLES["passed"])


def _outcomes(matrix: Matrix) -> list[str]:
    counts = matrix.counts()
    return [outcome for outcome in OUTCOMES if counts[outcome] or outcome in ("passed", "failed")]


def _ending(report: Report, matrix: Matrix) -> list[str]:
    """The remarks have the least room beside failures. What comes after them is never dropped."""
    lines = remark_lines(list(_remarks(report)), 5 if report.failures or report.inconclusive else 15)
    entries = [listed for _, listed in report.known]
    if matching := [listed for listed in entries if listed.matched]:
        left_out = sum(listed.left_out for listed in matching)
        lines.append(
            f"{KNOWN_NOTE}{len(matching)} of {len(entries)} entries matched"
            + (f"; {left_out:,} cases were left out as known crashes" if left_out else "")
        )
    lines += [inert_line(f"{place} is {EMULATED}") for place in matrix.emulated]
    counts = matrix.counts()
    totals = ", ".join(f"{counts[outcome]:,} {outcome}" for outcome in _outcomes(matrix))
    shard = f", shard {report.shard[0]} of {report.shard[1]}" if report.shard else ""
    settings = f" ({report.effort} effort, seed {report.seed}{shard})" if report.effort else ""
    lines.append(cut(totals + settings, 2))
    lines += remark_lines([f"INCONCLUSIVE: {sentence}" for sentence in report.lacking], 5)
    return lines if report.complete else [*lines, f"INCOMPLETE: {report.incompleteness}"]


def _remarks(report: Report) -> Iterator[str]:
    """The most pressing first."""
    entries, notes = report.known, [(result, note) for result in report.results for note in result.notes]
    for result, note in notes:
        if note.startswith(NO_HUGE_CALL) or GAVE_UP in note:
            yield f"{result.op} {result.dtype} on {result.place}: {note}"
    yield from (f"{op}: {listed}" for op, listed in entries if listed.too_wrong)
    yield from dict.fromkeys(note for _, note in notes if note.startswith(KNOWN_NOTE))
    launching = [result for result in report.results if result.device_kernels]
    for place in dict.fromkeys(result.place for result in launching):
        ops = dict.fromkeys(result.op for result in launching if result.place == place)
        yield f"ran a CUDA kernel of ours on {place}: {', '.join(ops)}"
    yield from (f"{op}: {listed}" for op, listed in entries if listed.no_longer_fails)
    yield from (f"{op}: {listed}" for op, listed in entries if not listed.met)


COLUMNS, LINES = 100, 40
WHERE_THE_REST_IS = "see them all with --html FILE or --json FILE"
_FEWEST_HEADLINES = 5


def height(lines: Iterable[str]) -> int:
    """Long lines are left for the terminal to wrap, so that a command can be copied whole."""
    return sum(max(-(-cell_len(line.expandtabs()) // COLUMNS), 1) for line in lines)


def cut(text: str, lines: int = 1) -> str:
    text, width = inert_line(text), lines * COLUMNS
    return text if cell_len(text) <= width else set_cell_size(text, width - 3) + "..."


def leading(lines: Sequence[str], room: int) -> list[str]:
    """As many as fit."""
    kept: list[str] = []
    for line in lines:
        if (room := room - height([line])) < 0:
            break
        kept.append(line)
    return kept


def remark_lines(remarks: Sequence[str], room: int) -> list[str]:
    lines = [cut(remark, 2) for remark in remarks]
    if height(lines) <= room:
        return lines
    kept = leading(lines, room - 1)
    return [*kept, f"and {len(lines) - len(kept):,} more remarks; {WHERE_THE_REST_IS}"]


def _messages(report: Report) -> list[str]:
    doubts = (result.doubt for result in report.results if result.status == "inconclusive")
    return [*(failure.message for failure in report.failures), *doubts]


def in_full(message: str) -> list[str]:
    return [*inert(message).split("\n"), ""]


def message_lines(report: Report, room: int) -> list[str]:
    """Failures, then inconclusive results: the first in full, then a line each, then a count."""
    whole = list(map(in_full, _messages(report)))
    if sum(map(height, whole)) <= room:
        return [line for lines in whole for line in lines]

    def kept_back(shown: int) -> int:
        return min(len(whole) - shown, _FEWEST_HEADLINES) + 2

    lines, shown = _abridged(whole[0], room - kept_back(1)), 1
    while shown < len(whole) and height(lines + whole[shown]) <= room - kept_back(shown + 1):
        lines, shown = lines + whole[shown], shown + 1
    headlines = [cut(message[0]) for message in whole[shown : shown + max(room - height(lines) - 2, 0)]]
    unseen = len(whole) - shown - len(headlines)
    failing = max(len(report.failures) - shown - len(headlines), 0)
    counts = ((failing, "failure" + "s" * (failing != 1)), (unseen - failing, "inconclusive"))
    more = "".join(f"and {count:,} more {what}; " for count, what in counts if count)
    return [*lines, *headlines, f"{more}{WHERE_THE_REST_IS}", ""]


def _abridged(lines: list[str], room: int) -> list[str]:
    """A long exception loses its middle, and the last line, which says how to rerun, stays."""
    if height(lines) <= room:
        return lines
    *body, last, blank = (line if height([line]) <= 3 else cut(line, 3) for line in lines)
    kept = leading(body, room - height([last, blank]) - 1)
    gap = [f"  ... {len(body) - len(kept):,} more lines"] if len(kept) < len(body) else []
    return [*kept, *gap, last, blank]
