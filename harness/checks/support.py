"""Which ops each place has."""

from collections.abc import Sequence

from ..core.catalogue import catalogue
from .subject import place_subject


def support_table(places: Sequence[str]) -> str:
    """As Markdown. Each place is started, and asked for its kernels."""
    ops = sorted(catalogue().items())
    columns = [[place_subject(op, "float32", place) is not None for _, op in ops] for place in places]
    rows = [
        ["op", *(f"`{place}`" for place in places)],
        ["---"] * (len(places) + 1),
        *([name, *("yes" if column[at] else "–" for column in columns)] for at, (name, _) in enumerate(ops)),
        [f"of {len(ops)}", *(str(sum(column)) for column in columns)],
    ]
    return "\n".join(f"| {' | '.join(row)} |" for row in rows)
