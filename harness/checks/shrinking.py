"""Reducing a failing case to the simplest one that fails in the same way."""

import math
from collections.abc import Iterator
from typing import Any

from ..choices import Dimension, Kind
from ..inputs.case import Case
from ..inputs.plan import LADDER
from .bench import Bench
from .comparison import Finding
from .trial import Trial

_MOST_CALLS = 400
# A case that fails by a hair convinces nobody, and any change makes it pass.
_CLEAR_MARGIN = 10.0
_HARD_KINDS = (Kind.VALUES, Kind.SPECIAL, Kind.LAYOUT, Kind.CALLS)


def shrink(bench: Bench, case: Case, trial: Trial, finding: Finding) -> tuple[Case, Trial, Finding]:
    least_severity = min(finding.severity, _CLEAR_MARGIN)
    tried = {tuple(case.choices.items())}
    improved = True
    while improved:
        improved = False
        for name in list(case.dimensions):
            for choice in _simpler(case.dimensions[name], case.choices[name]) if name in case.choices else ():
                candidate = bench.varied(case, {name: choice})
                identity = tuple(candidate.choices.items())
                if (
                    identity in tried
                    or _complexity(candidate) >= _complexity(case)
                    or len(tried) > _MOST_CALLS
                ):
                    continue
                tried.add(identity)
                outcome = bench.attempt(candidate) or Trial()
                same = next((cause for cause in outcome.causes if cause.key == finding.key), None)
                if same and same.severity >= least_severity:
                    case, trial, finding, improved = candidate, outcome, same, True
                    break
    return case, trial, finding


def _simpler(dimension: Dimension, current: Any) -> Iterator[Any]:
    if dimension.kind is Kind.SIZE:
        yield from (size for size in sorted({*range(1, 9), *LADDER}) if dimension.least <= size < current)
        if current == 0:
            yield 1
    elif dimension.kind in _HARD_KINDS:
        yield dimension.plain
    else:
        yield from dimension.options


def _complexity(case: Case) -> tuple[int, ...]:
    unusual = [d.kind for name, d in case.dimensions.items() if case.choices[name] != d.plain]
    shapes = case.shapes.values()
    return (
        sum(kind in _HARD_KINDS for kind in unusual),
        sum(0 in shape for shape in shapes),
        sum(math.prod(max(size, 1) for size in shape) for shape in shapes),
        len(case.wanted),
        sum(map(len, shapes)),
        unusual.count(Kind.ATTRIBUTE),
    )
