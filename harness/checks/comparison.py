"""One returned array against one expectation, in words."""

import math
from dataclasses import dataclass, replace

from ..core.result import Picture
from ..core.seam import Buffer, Foreign
from ..oracle.verdict import Expected, Miss, Verdict, excess, judge
from .footprint import footprint
from .picture import picture_of

CRASH, INVALID = "crash", "invalid call"
# A failure by less than this factor comes and goes with the data, so it says little about its cause.
CLEAR_MARGIN = 10.0
_EXACT = 1e-30
_KINDS = {"output": "output", "gradient": "gradient of", "state": "overwritten input"}


@dataclass(frozen=True)
class Finding:
    """Something wrong in one call."""

    check: str
    about: str  # the array, or the exception's type
    headline: str
    detail: str = ""
    severity: float = math.inf  # as a multiple of the allowed error
    footprint: str = ""  # which elements are wrong, and how
    formulas: tuple[str, ...] = ()  # the lookalikes that are already known to match
    off_by: float = math.inf  # the largest absolute error of a wrong element
    picture: Picture | None = None

    @property
    def is_clear(self) -> bool:
        return self.severity >= CLEAR_MARGIN

    @property
    def key(self) -> tuple[str, str]:
        return self.check, self.headline if self.check != "error" else self.about


@dataclass(frozen=True)
class Comparison:
    name: str  # "y", or "dx" for the gradient of x
    verdict: Verdict | None
    finding: Finding | None

    def against(self, source: str) -> "Comparison":
        """Say where the expectation came from, when not from the reference."""
        if self.finding is None:
            return self
        return replace(
            self, finding=replace(self.finding, detail=f"{self.finding.detail}\njudged against {source}")
        )


def compare(
    check: str, about: str, got: Buffer | Foreign, expected: Expected, dtypes: tuple[str, ...], arrays: str
) -> Comparison:
    """`check` is "output", "gradient" or "state". With no `dtypes`, any is accepted."""
    name, title = f"d{about}" if check == "gradient" else about, f"{_KINDS[check]} {about}"

    def malformed(what: str, is_: object, should_be: object) -> Comparison:
        detail = f"{name} is {is_}, expected {should_be}"
        return Comparison(name, None, Finding(check, name, f"{title} has the wrong {what}", detail))

    if isinstance(got, Foreign):
        return malformed("type", got.type_name, f"{'an' if arrays[0] in 'aeiou' else 'a'} {arrays} array")
    if got.shape != expected.value.shape:
        return malformed("shape", f"of shape {got.shape}", expected.value.shape)
    if dtypes and got.dtype not in dtypes:
        return malformed("dtype", got.dtype, dtypes[0])
    verdict = judge(got.values(), expected)
    if verdict.miss is None:
        return Comparison(name, verdict, None)
    detail = _describe(name, verdict, verdict.miss)
    error, allowed, ratio = excess(got.values(), expected)
    pattern = footprint(name, got.values(), expected.value, allowed, wrong=ratio > 1)
    off_by = float(error[ratio > 1].max())
    finding = Finding(check, name, f"{title} is wrong", detail, verdict.worst, pattern, (), off_by)
    return Comparison(name, verdict, replace(finding, picture=picture_of(name, ratio > 1)))


def _describe(name: str, verdict: Verdict, miss: Miss) -> str:
    element = f"{name}[{','.join(map(str, miss.index))}]" if miss.index else name
    share = f"{verdict.wrong:,} of {verdict.size:,} element{'s' * (verdict.size != 1)}"
    gap = abs(miss.actual - miss.expected)
    if not math.isfinite(gap):
        return f"{element} is {miss.actual:.4g}, expected {miss.expected:.4g} ({share})"
    # Enough digits to see where the two part.
    digits = min(17, 3 + max(0, math.ceil(math.log10(max(abs(miss.expected) / gap, 1)))))
    values = f"{element} is {miss.actual:.{digits}g}, expected {miss.expected:.{digits}g}"
    if miss.allowed < _EXACT and verdict.worst > 1e15:
        return f"{values} exactly ({share})"
    times = f"{verdict.worst:,.0f}" if 100 <= verdict.worst < 1e6 else f"{verdict.worst:.3g}"
    return f"{values} ± {miss.allowed:.2g} ({times} times the allowed error; {share})"
