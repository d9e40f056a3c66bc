"""What a failure depends on: change one dimension of its case at a time, and see what passes."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import zip_longest
from typing import Any

from ..core.choices import Choices, Dimension, Kind
from ..inputs.case import Case
from ..inputs.operand import shape_text
from .bench import Bench
from .trial import Trial

_DRAWS = 6
_TELLING_FIRST = (
    Kind.LAYOUT, Kind.VALUES, Kind.SPECIAL, Kind.ENTRIES, Kind.DTYPE, Kind.CALLS, Kind.PRESENCE,
    Kind.BACKWARD, Kind.GRADIENT, Kind.ATTRIBUTE, Kind.SIZE,
)  # fmt: skip


@dataclass(frozen=True)
class Diagnosis:
    passes_with: tuple[str, ...]
    triggers: Choices  # the unusual choices without which the case passes


def diagnose(bench: Bench, case: Case, *, thorough: bool) -> Diagnosis:
    """Unusual choices are made plain. If `thorough`, sizes, attributes and optional inputs vary too."""
    passes_with: dict[str, None] = {}
    triggers = {}
    for dimension in sorted(case.dimensions.values(), key=lambda d: _TELLING_FIRST.index(d.kind)):
        current = case.choices[dimension.name]
        for choice in _neighbours(dimension, current, thorough):
            neighbour = bench.varied(case, {dimension.name: choice})
            if dimension.kind is Kind.ATTRIBUTE and _loses_a_layout(case, neighbour):
                continue
            passes = _passes_on_several_draws(bench, neighbour)
            if not passes:
                continue
            if choice == dimension.plain:
                triggers[dimension.name] = current
            # Where zeros would pass as well, a pass tells nothing.
            if not all(trial.blind for trial in passes):
                passes_with[_describe(dimension, case, neighbour)] = None
                break
    return Diagnosis(tuple(filter(None, passes_with)), triggers)


def _passes_on_several_draws(bench: Bench, case: Case) -> list[Trial]:
    """Empty unless every draw passes: a case of a few elements can pass by luck."""
    trials = []
    for draw in range(_DRAWS):
        trial = bench.attempt(replace(case, seed=case.seed + draw))
        if trial is None or trial.unsupported or trial.findings:
            return []
        trials.append(trial)
    return trials


def _neighbours(dimension: Dimension, current: Any, thorough: bool) -> Iterator[Any]:
    if current != dimension.plain and (thorough or dimension.kind is not Kind.SIZE):
        yield dimension.plain
    elif thorough and dimension.kind in (Kind.ATTRIBUTE, Kind.PRESENCE):
        yield from dimension.options[1:]


def _loses_a_layout(case: Case, neighbour: Case) -> bool:
    """A lower rank has no channels-last layout, and would pass for that reason."""
    return any(neighbour.layouts.get(name, layout) != layout for name, layout in case.layouts.items())


def _describe(dimension: Dimension, case: Case, neighbour: Case) -> str:
    operand, choice = dimension.operand, neighbour.choices[dimension.name]
    match dimension.kind:
        case Kind.LAYOUT | Kind.DTYPE:
            return f"{choice} {operand}"
        case Kind.VALUES | Kind.ENTRIES:
            return f"{choice} in {operand}"
        case Kind.SPECIAL:
            return f"{operand} without {case.choices[dimension.name]}"
        case Kind.CALLS:
            return str(choice)
        case Kind.PRESENCE:
            return f"{operand} given" if choice else f"no {operand}"
        case Kind.BACKWARD:
            return "inputs that need a gradient"
        case Kind.GRADIENT:
            return f"the gradient of {operand} too"
    attrs = [f"{name}={value!r}" for name, value in neighbour.attrs.items() if value != case.attrs[name]]
    operands = [
        f"{new.name} {shape_text(new.shape)}" if isinstance(new.values, str) else new.describe(case.dtype)
        for old, new in zip_longest(case.operands, neighbour.operands)
        if new and (old is None or (old.shape, old.values) != (new.shape, new.values))
    ]
    return " and ".join((attrs + operands[:1]) if attrs or not operands else operands[:2])
