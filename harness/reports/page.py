"""A report as one HTML page. It has no script and loads nothing."""

import base64
import hashlib
import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from importlib.resources import files

import jinja2

from ..core.result import EMULATED, Failure, Module, Picture, Report, Result
from ..core.text import inert
from .matrix import OUTCOMES, Matrix

_STEPS_OF_USE = (0.25, 0.5, 0.75)  # of the allowed error, at which a module's colour changes


@dataclass(frozen=True)
class _Parts:
    """A failure's message, taken apart."""

    headline: str
    case: str
    finding: str


def html_page(report: Report) -> str:
    environment = jinja2.Environment(
        autoescape=True,
        finalize=lambda value: inert(value) if type(value) is str else value,
        trim_blocks=True,
        lstrip_blocks=True,
        undefined=jinja2.StrictUndefined,
        loader=jinja2.PackageLoader(__package__, "."),
    )
    environment.filters.update(
        tree=_tree,
        drawing=drawing_of,
        parts=_parts,
        used=_used,
        percent=_percent,
        counted=_counted,
        commas="{:,}".format,
    )
    style = files(__package__).joinpath("page.css").read_text("utf-8")
    matrix = Matrix.of(report)
    in_order = sorted(report.results, key=lambda r: (r.place, r.op, matrix.dtypes.index(r.dtype)))
    numbered = list(enumerate(in_order))
    return environment.get_template("page.html").render(
        report=report,
        matrix=matrix,
        numbered=numbered,
        numbers={(result.place, result.op, result.dtype): number for number, result in numbered},
        origins=_origins(report),
        style=style,
        style_hash=base64.b64encode(hashlib.sha256(style.encode()).digest()).decode(),
        OUTCOMES=OUTCOMES,
        EMULATED=EMULATED,
    )


def _parts(failure: Failure) -> _Parts:
    message = (
        failure.message.removesuffix(f"\n  rerun: {failure.rerun}") if failure.rerun else failure.message
    )
    headline, _, rest = message.replace("\n  ", "\n").partition("\n")
    case = failure.case if rest.startswith(failure.case) else ""
    return _Parts(headline, case, rest.removeprefix(case).strip("\n"))


def _used(result: Result) -> float | None:
    """The most of the allowed error that any output or gradient took."""
    return max((seen.slack_used for seen in result.evidence.values()), default=None)


def _percent(share: float) -> str:
    return "<1%" if 0 < share < 0.01 else f"{share:.0%}"


def _counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


@dataclass
class _Branch:
    """A module, with the figures of all that it holds."""

    name: str
    own: Module
    children: list["_Branch"] = field(default_factory=list)
    judged: int = 0
    failed: int = 0
    unjudged: int = 0
    used: float = 0.0

    @property
    def tone(self) -> str:
        if self.failed or not self.judged:
            return "failed" if self.failed else "unsupported"
        return f"used-{sum(self.used >= step for step in _STEPS_OF_USE)}"


def _tree(modules: Sequence[Module]) -> _Branch:
    branches = {"": _Branch("", Module("", ""))}
    for module in modules:
        parts = module.path.split(".") if module.path else []
        branches[module.path] = branch = _Branch(parts[-1] if parts else "", module)
        paths = (".".join(parts[:count]) for count in range(len(parts)))
        above = [branches[path] for path in paths if path in branches]
        for each in above[-1:]:
            each.children.append(branch)
        for each in (*above, branch):
            each.judged, each.failed = each.judged + module.judged, each.failed + module.failed
            each.unjudged, each.used = each.unjudged + module.unjudged, max(each.used, module.slack_used)
    return branches[""]


def _origins(report: Report) -> list[tuple[Result, int]]:
    """One result for each place, device and set of versions, and how many share them. Shards may differ."""
    alike: dict[object, list[Result]] = defaultdict(list)
    for result in report.results:
        alike[result.place, result.device, *result.versions.items()].append(result)
    return [(results[0], len(results)) for results in alike.values()]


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
