"""The geometry of a failure's picture, for SVG."""

import re
from dataclasses import dataclass

from ..report import Picture

_MOST_WIDTH, _MOST_HEIGHT, _LARGEST_CELL = 384, 224, 24  # in pixels
_SMALLEST_RULED_CELL = 6
# A block that is partly wrong is partly filled, so that shape and not shade tells the levels apart.
_FILLED = dict(zip(Picture.LEVELS[1:], (0.35, 0.7, 1.0), strict=True))


@dataclass(frozen=True)
class Drawing:
    width: int
    height: int
    marks: str  # path data
    rules: str
    axes: str  # how the array is folded
    is_scaled: bool


def drawing_of(picture: Picture) -> Drawing:
    rows, columns = len(picture.cells), len(picture.cells[0])
    across, down = min(_MOST_WIDTH // columns, _LARGEST_CELL), min(_MOST_HEIGHT // rows, _LARGEST_CELL)
    width, height, marks, rules = across * columns, down * rows, [], []
    for row, cells in enumerate(picture.cells, 1):
        for run in re.finditer(r"([^.])\1*", cells):
            length, depth = len(run[0]) * across, _FILLED[run[1]] * down
            marks.append(f"M{run.start() * across} {row * down}h{length}v-{depth:.1f}h-{length}z")
    if down >= _SMALLEST_RULED_CELL:
        rules += [f"M0 {y}H{width}" for y in range(down, height, down)]
    if across >= _SMALLEST_RULED_CELL:
        rules += [f"M{x} 0V{height}" for x in range(across, width, across)]
    return Drawing(
        width, height, "".join(marks), "".join(rules), _axes(picture), picture.extent != (rows, columns)
    )


def _axes(picture: Picture) -> str:
    spans = (("Down", range(picture.row_axes)), ("Across", range(picture.row_axes, len(picture.shape))))
    return " ".join(
        f"{way}: axis {axes[0]}." if len(axes) == 1 else f"{way}: axes {axes[0]}–{axes[-1]}."
        for way, axes in spans
        if axes
    )
