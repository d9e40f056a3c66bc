"""Around a failing call: simpler cases, the choices that it depends on, and the fault that it belongs to."""

import math
from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import replace
from itertools import zip_longest
from typing import Any

from ...core.choices import Choices, Dimension, Kind
from ...core.finding import Finding, Outcome
from ...core.seam import COTANGENT
from ...engine.check import Diagnosis, Explore, Failing, Fault
from ...inputs.case import Case
from ...inputs.layouts import only_in_name
from ...inputs.operand import shape_text
from ...inputs.patterns import family_of
from ...inputs.plan import LADDER
from ...known.facts import MEASURES
from .scope import Scope
from .thinning import rationed

_HARD_KINDS = (Kind.VALUES, Kind.SPECIAL, Kind.ENTRIES, Kind.DTYPE, Kind.LAYOUT, Kind.CALLS)
_DRAWS = 6
_TELLING_FIRST = (
    Kind.LAYOUT, Kind.VALUES, Kind.SPECIAL, Kind.ENTRIES, Kind.DTYPE, Kind.CALLS, Kind.PRESENCE,
    Kind.BACKWARD, Kind.GRADIENT, Kind.ATTRIBUTE, Kind.SIZE,
)  # fmt: skip
_FACTS_BY_KIND = {
    Kind.LAYOUT: ("layout", "contiguous", "has_gaps"),
    Kind.VALUES: MEASURES,
    Kind.SPECIAL: ("has_nan", "has_inf", "has_negative_inf", "has_zero", "min"),
    Kind.ENTRIES: ("most_repeats", "min", "max"),
    Kind.DTYPE: ("dtype",),
    Kind.GRADIENT: ("needs_gradient",),
}


def simpler(scope: Scope, smallest: Callable[[], Case]) -> Iterator[tuple[Hashable, Case]]:
    """Each move is made from the smallest case so far, in rounds, until a round gains nothing."""
    scope, start = rationed(_around(scope, smallest()), smallest()), None
    while smallest() is not start:
        start = smallest()
        for changes in _moves(start):
            candidate = scope.varied(smallest(), changes)
            if _complexity(candidate) < _complexity(smallest()) and scope.allows(candidate):
                yield tuple(candidate.choices.items()), candidate


def _around(scope: Scope, case: Case) -> Scope:
    """Without straying to the cases that are likeliest to crash."""
    if case.withholds_a_gradient:
        return scope
    return replace(scope, where=lambda nearby: not nearby.withholds_a_gradient and scope.allows(nearby))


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
        yield from [dimension.plain] * (current != dimension.plain)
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


def diagnose(
    scope: Scope, first: Case, case: Case, explore: Explore[Case], *, thorough: bool, draws: int = _DRAWS
) -> Diagnosis:
    """One unusual choice at a time is made plain. If `thorough`, sizes and attributes vary too."""
    passes_with: dict[str, None] = {}
    scope, triggers = rationed(_around(scope, first), case), {}
    for dimension in sorted(case.dimensions.values(), key=lambda d: _TELLING_FIRST.index(d.kind)):
        current = case.choices[dimension.name]
        for choice in _neighbours(dimension, current, thorough):
            neighbour = scope.varied(case, {dimension.name: choice})
            if dimension.kind is Kind.ATTRIBUTE and _loses_a_layout(case, neighbour):
                continue
            passes = _passes_on_several_draws(neighbour, explore, draws) if scope.allows(neighbour) else []
            if not passes:
                continue
            if choice == dimension.plain:
                triggers[dimension.name] = current
            # Where zeros would pass as well, a pass tells nothing.
            if not all(outcome.blind for outcome in passes):
                passes_with[_describe(dimension, case, neighbour)] = None
                break
    return Diagnosis(triggers, list(_trigger_facts(case, triggers)), list(filter(None, passes_with)))


def _passes_on_several_draws(case: Case, explore: Explore[Case], draws: int) -> list[Outcome]:
    """Empty unless every draw passes: a case of a few elements can pass by luck."""
    outcomes = []
    for draw in range(draws):
        outcome = explore(replace(case, seed=case.seed + draw))
        if outcome is None or outcome.declined or outcome.findings:
            return []
        outcomes.append(outcome)
    return outcomes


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


def _trigger_facts(case: Case, triggers: Choices) -> Iterator[str]:
    """The facts in which the choices that set a fault off can be seen."""
    for dimension in (case.dimensions[name] for name in triggers):
        for operand in dimension.operand.split(" and "):
            yield from (f"{operand}.{fact}" for fact in _FACTS_BY_KIND.get(dimension.kind, ()))
        if dimension.kind is Kind.SIZE or dimension.name.endswith(" rank"):
            of_shape = ("ndim", "size", "shape[0]", "shape[1]", "shape[-1]", "shape[-2]")
            yield from (f"{operand}.{fact}" for operand in case.shapes for fact in of_shape)
        by_kind = {
            Kind.PRESENCE: (dimension.operand,),
            Kind.ATTRIBUTE: (dimension.name,),
            Kind.BACKWARD: (COTANGENT,),
            Kind.CALLS: ("repeated", "refilled", "setting"),
        }
        yield from by_kind.get(dimension.kind, ())


def blame(
    scope: Scope, faults: Sequence[Fault[Any]], failing: Failing[Any], explore: Explore[Case]
) -> Fault[Any] | Failing[Any]:
    """An earlier fault explains a case if the case passes once that fault's triggers are taken out."""
    alike, left = [fault for fault in faults if fault.finding.check == failing.finding.check], failing
    for fault in alike:
        if known := _covering(alike, left.finding):
            return known
        case: Case = left.case
        resets = {
            name: case.dimensions[name].plain
            for name, trigger in fault.diagnosis.triggers.items()
            if name in case.choices and _is_like(case.dimensions[name], case.choices[name], trigger)
        }
        if not resets:
            continue
        disarmed = scope.varied(case, resets)
        outcome = explore(disarmed) or Outcome()
        remaining = next((cause for cause in outcome.causes if cause.check == failing.finding.check), None)
        if remaining is None:
            return fault
        left = Failing(disarmed, outcome, remaining)
    return _covering(alike, left.finding) or left


def _covering(faults: list[Fault[Any]], finding: Finding) -> Fault[Any] | None:
    """A fault that needs no trigger covers every like finding. Slight ones cover only each other."""
    for fault in faults:
        covers = not fault.diagnosis.triggers if fault.finding.is_clear else not finding.is_clear
        if covers and fault.finding.identity == finding.identity:
            return fault
    return None


def _is_like(dimension: Dimension, choice: Any, trigger: Any) -> bool:
    if choice == dimension.plain:
        return False
    if dimension.kind is Kind.SIZE:
        return bool((choice > dimension.plain, choice == 0) == (trigger > dimension.plain, trigger == 0))
    return dimension.kind not in (Kind.VALUES, Kind.SPECIAL) or bool(family_of(choice) == family_of(trigger))
