"""Fitting text into so many lines of a terminal."""

from collections.abc import Iterable, Sequence

from rich.cells import cell_len, set_cell_size

from ..inert import inert, inert_line
from ..report import Failure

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


def in_full(failure: Failure) -> list[str]:
    return [*inert(failure.message).split("\n"), ""]


def failure_lines(failures: Sequence[Failure], room: int) -> list[str]:
    """The first ones in full, then one line each, then a count of the rest."""
    whole = [in_full(failure) for failure in failures]
    if sum(map(height, whole)) <= room:
        return [line for lines in whole for line in lines]

    def kept_back(shown: int) -> int:
        return min(len(failures) - shown, _FEWEST_HEADLINES) + 2

    lines, shown = _abridged(whole[0], room - kept_back(1)), 1
    while shown < len(whole) and height(lines + whole[shown]) <= room - kept_back(shown + 1):
        lines, shown = lines + whole[shown], shown + 1
    headlines = [cut(message[0]) for message in whole[shown : shown + max(room - height(lines) - 2, 0)]]
    unseen = len(failures) - shown - len(headlines)
    more = f"and {unseen:,} more failure{'s' * (unseen != 1)}; " if unseen else ""
    return [*lines, *headlines, f"{more}{WHERE_THE_REST_IS}", ""]


def _abridged(lines: list[str], room: int) -> list[str]:
    """A long exception loses its middle, and the last line, which says how to rerun, stays."""
    if height(lines) <= room:
        return lines
    *body, last, blank = (line if height([line]) <= 3 else cut(line, 3) for line in lines)
    kept = leading(body, room - height([last, blank]) - 1)
    gap = [f"  ... {len(body) - len(kept):,} more lines"] if len(kept) < len(body) else []
    return [*kept, *gap, last, blank]
