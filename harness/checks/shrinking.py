"""Reducing a failing case to the simplest one that fails in the same way."""

import math
import sys
from collections.abc import Iterator
from typing import Any

from ..core.choices import Choices, Dimension, Kind
from ..inputs.case import Case
from ..inputs.layouts import only_in_name
from ..inputs.plan import LADDER
from .bench import Bench
from .comparison import CLEAR_MARGIN, Finding
from .trial import Trial

_MOST_CALLS = 400
_HARD_KINDS = (Kind.VALUES, Kind.SPECIAL, Kind.ENTRIES, Kind.DTYPE, Kind.LAYOUT, Kind.CALLS)


def shrink(bench: Bench, case: Case, trial: Trial, finding: Finding) -> tuple[Case, Trial, Finding]:
    least_severity = min(finding.severity, CLEAR_MARGIN)
    # A wrong number must not shrink into a NaN, as one element's variance can be: that hides the cause.
    most_severity = math.inf if math.isinf(finding.severity) else sys.float_info.max
    tried = {tuple(case.choices.items())}
    start = None
    while case is not start:
        start = case
        for changes in _moves(start):
            candidate = bench.varied(case, changes)
            identity = tuple(candidate.choices.items())
            if identity in tried or _complexity(candidate) >= _complexity(case) or len(tried) > _MOST_CALLS:
                continue
            tried.add(identity)
            outcome = bench.attempt(candidate) or Trial()
            same = next((cause for cause in outcome.causes if cause.key == finding.key), None)
            if same and least_severity <= same.severity <= most_severity:
                case, trial, finding = candidate, outcome, same
    return case, trial, finding


def _moves(case: Case) -> Iterator[Choices]:
    sizes = [name for name, dimension in case.dimensions.items() if dimension.kind is Kind.SIZE]
    for most in (1, 2):
        yield {name: min(case.choices[name], most) for name in sizes}
    for name, dimension in case.dimensions.items():
        yield from ({name: choice} for choice in _simpler(dimension, case.choices[name]))
    # A lower rank drops the leading axes, so first move the sizes that matter to the end.
    squeezed = dict(
        zip(sizes, sorted((case.choices[name] for name in sizes), key=lambda size: size != 1), strict=True)
    )
    for name, dimension in case.dimensions.items():
        if dimension.kind is Kind.ATTRIBUTE:
            yield from ({**squeezed, name: choice} for choice in dimension.options)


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
        sum(only_in_name(operand.shape, operand.layout) for operand in case.operands if operand),
        sum(0 in shape for shape in shapes),
        sum(math.prod(max(size, 1) for size in shape) for shape in shapes),
        len(case.wanted),
        sum(map(len, shapes)),
        unusual.count(Kind.ATTRIBUTE),
    )
