"""The tables of ops in the docs. Run as a script, it rewrites them."""

import re
import sys
from pathlib import Path

from opproof.harness.api.places import support_table
from opproof.harness.places.lookup import why_unavailable
from opproof.suites.ops import FAMILIES

DOCS = Path(__file__).parents[1] / "docs"
UPDATE = ".venv/bin/python tests/op_tables.py"
FAMILY_HEADER, SUPPORT_HEADER = "| family | ops |", "| op | `torch:cpu` |"
UNASKED = "?"


def found(header):
    """The page that has the table, and the table."""
    pattern = re.compile(rf"^{re.escape(header)}.*(\n\|.*)*", re.MULTILINE)
    (only,) = [(page, match[0]) for page in DOCS.glob("*.md") if (match := pattern.search(page.read_text()))]
    return only


def columns(table):
    """By heading, each cell under the first of its row."""
    header, _, *rows = (line.strip("| ").split(" | ") for line in table.splitlines())
    return {name.strip("`"): {row[0]: row[at] for row in rows} for at, name in enumerate(header) if at}


def family_table():
    rows = (f"| {name} | {', '.join(op.name for op in ops)} |" for name, ops in FAMILIES.items())
    return "\n".join([FAMILY_HEADER, "|---|---|", *rows])


def updated_support_table(table):
    """A place that cannot run here keeps its column, with a question mark for each new op."""
    places = columns(table)
    for place in places:
        if reason := why_unavailable(place):
            print(f"{place} is not asked: {reason}", file=sys.stderr)
        else:
            places[place] = columns(support_table([place]))[place]
    ops = sorted(op.name for family in FAMILIES.values() for op in family)
    cells = [[column.get(op, UNASKED) for op in ops] for column in places.values()]
    rows = [*zip(ops, *cells, strict=True), (f"of {len(ops)}", *(str(each.count("yes")) for each in cells))]
    return "\n".join([*table.splitlines()[:2], *(f"| {' | '.join(row)} |" for row in rows)])


if __name__ == "__main__":
    for header, update in (
        (FAMILY_HEADER, lambda _: family_table()),
        (SUPPORT_HEADER, updated_support_table),
    ):
        page, table = found(header)
        page.write_text(page.read_text().replace(table, update(table)))
