"""One finding against the entries that its case meets. Each wrong element needs an entry that covers it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from ..core.finding import Elements, Finding, Miss
from ..core.result import Measured
from .entry import OF_VALUES, Entry, Fails
from .values import FINITE, elements_of, is_among, measured, rounded_up


@dataclass(frozen=True)
class Match:
    finding: Finding
    describing: Sequence[Entry]  # those that name its kind and its array
    covering: Mapping[Entry, Measured]  # those that cover some of it, and what no earlier one covered
    rest: Finding | None  # what none of them covers


def matched(finding: Finding, met: Sequence[Entry]) -> Match:
    describing = [entry for entry in met if entry.describes(finding)]
    if not (describing and (elements := elements_of(finding))):
        covering = {entry: Measured() for entry in describing if entry.covers_without_values(finding)}
        return Match(finding, describing, covering, None if covering else finding)
    covering, left = {}, elements
    for entry in describing:
        if (mask := entry.limits.cover(elements)).any():
            covering[entry] = measured(elements, mask & left.wrong)
            left = replace(left, wrong=left.wrong & ~mask)
    rest = _narrowed(finding, left, [*covering, *describing][0]) if left.wrong.any() else None
    return Match(finding, describing, covering, rest)


def is_listed(matches: Sequence[Match]) -> bool:
    return not any(match.rest for match in matches)


def unlisted(matches: Sequence[Match]) -> tuple[Finding, ...]:
    """One that may follow from a listed finding says so."""
    cause = next((match for match in matches if not match.rest and _is_of_values(match.finding)), None)
    findings = []
    for match in matches:
        if match.rest and cause and not match.describing and _is_of_values(match.finding):
            listed = f"{next(iter(cause.covering)).source} covers {cause.finding.name}, which is wrong too"
            advice = f'{listed}; if this follows from it, add "{Fails.of(match.rest)}" to its fails'
            findings.append(_with_line(match.rest, advice))
        elif match.rest:
            findings.append(match.rest)
    return tuple(findings)


def _is_of_values(finding: Finding) -> bool:
    return Fails.of(finding).kind in OF_VALUES


def _narrowed(finding: Finding, left: Elements, entry: Entry) -> Finding:
    """To the elements that are left. It names the worst of them, and what would make `entry` cover it."""
    with np.errstate(all="ignore"):
        ratios = np.abs(left.got - left.expected) / left.allowed
    ratios = np.where(left.wrong, np.where(np.isnan(ratios), np.inf, ratios), -1)
    worst = int(np.argmax(ratios))
    index = tuple(map(int, np.unravel_index(worst, finding.shape)))
    miss = Miss(index, float(left.got[worst]), float(left.expected[worst]), float(left.allowed[worst]))
    element = f"the element {list(index)}" if index else "a value"
    line = (
        f"{entry.source} does not cover {element} that is {miss.actual:.4g}, expected {miss.expected:.4g}; "
        f"if the cause is the same, {_extension(entry, miss, measured(left, left.wrong))}"
    )
    narrowed = replace(finding, miss=miss, severity=float(ratios[worst]), elements=lambda: left)
    return _with_line(narrowed, line)


def _extension(entry: Entry, miss: Miss, left: Measured) -> str:
    limits = entry.limits
    for key, value, stated in (
        ("got", miss.actual, limits.got),
        ("expected", miss.expected, limits.expected),
    ):
        if not (stated or np.isfinite(value)) and (key == "got" or limits.bounds):
            return f'give it {key} = [{value}, "{FINITE}"]'
        if stated and not is_among(np.array(value), stated):
            return f'add "{FINITE}" to its {key}' if np.isfinite(value) else f"add {value} to its {key}"
    exceeded = [name for name, bound in limits.bounds.items() if getattr(left, name) > bound]
    return " and ".join(f"raise its {name} to {rounded_up(getattr(left, name)):g}" for name in exceeded)


def _with_line(finding: Finding, line: str) -> Finding:
    return replace(finding, detail=f"{finding.detail}\n{line}".lstrip())
