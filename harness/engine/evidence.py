"""What a search's cases add up to."""

import math
import statistics
import sys
import warnings
from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable, Mapping, Sequence
from typing import Any

from ..core.finding import Outcome, Verdict
from ..core.formats import Shape
from ..core.result import Coverage, Evidence
from ..inputs.case import Case
from ..inputs.operand import Operand

_MOST_VALUES = 12  # of one attribute, that a report lists


class Totals:
    def __init__(self) -> None:
        self.cases = self.blind = self.left_out = self.invalid_calls = self.huge_calls = self.calls = 0
        self.empty = self.evidence = 0  # of the cases: those with no element, and those that are evidence
        self.has_failed = self.is_over = self.is_swamped = False
        self.notes: dict[str, None] = {}
        self.lacking: dict[str, None] = {}
        self.required: dict[str, str] = {}  # arrays that some case must show, and what to say if none does
        self.rare: set[str] = set()  # arrays that few cases have by design
        self.arrays: dict[str, _ArrayTotals] = defaultdict(_ArrayTotals)
        self.unseen: dict[str, Any] = {}  # each option that no case was evidence for, with its first case
        self._seen: set[str] = set()
        self.accepted: set[Hashable] = set()  # the signatures of the cases that ran
        self.declined: dict[Hashable, str] = {}  # and of those that did not, with why
        self.covered = Covered()

    def add(self, outcome: Outcome, case: Case | None = None) -> None:
        """A generated call's `case` says on which values each array was blind."""
        if outcome.declined:
            self.left_out += 1
            return
        self.cases += 1
        self.blind += outcome.blind
        self.empty += _is_empty(outcome)
        self.evidence += outcome.is_evidence
        self.notes.update(dict.fromkeys(outcome.notes))
        self.lacking.update(dict.fromkeys(outcome.lacking))
        for comparison in outcome.comparisons:
            if comparison.verdict:
                self.arrays[comparison.name].add(comparison.verdict, case)

    def add_varied(self, case: object, outcome: Outcome, varied: Mapping[str, Hashable]) -> None:
        """Some options always give an empty result, and then its shape is all that can be wrong."""
        for name, value in varied.items():
            option = f"{name} = {value!r}"
            if outcome.is_evidence or _is_empty(outcome):
                self._seen.add(option)
                self.unseen.pop(option, None)
            elif option not in self._seen:
                self.unseen.setdefault(option, case)

    def add_signature(self, signature: Hashable, declined: str | None) -> None:
        if declined:
            self.declined.setdefault(signature, declined)
        else:
            self.accepted.add(signature)

    def note(self, note: str) -> None:
        self.notes[note] = None

    def warn(self, note: str) -> None:
        """From the line of the user's own that made the check."""
        self.note(note)
        level = 1
        while sys._getframe(level - 1).f_globals.get("__name__", "").startswith("opproof.harness."):
            level += 1
        warnings.warn(note, stacklevel=level)


def _is_empty(outcome: Outcome) -> bool:
    return outcome.main is not None and not outcome.main.size


class Progress:
    """What a plan knows of the searches that share it, and can tell them."""

    def __init__(self, totals: Sequence[Totals]) -> None:
        self._totals = totals

    @property
    def cases(self) -> int:
        return max(totals.cases for totals in self._totals)

    @property
    def has_failed(self) -> bool:
        """In a search that goes on."""
        return any(totals.has_failed and not totals.is_over for totals in self._totals)

    @property
    def is_swamped(self) -> bool:
        """By clearly wrong outputs."""
        return all(totals.is_swamped for totals in self._totals)

    @property
    def unseen(self) -> list[Any]:
        """A case for each option that a search without a failure has no evidence for."""
        passing = (totals for totals in self._totals if not totals.has_failed)
        return list({id(case): case for totals in passing for case in totals.unseen.values()}.values())

    def note(self, *notes: str) -> None:
        for totals in self._totals:
            totals.notes.update(dict.fromkeys(notes))

    def lack(self, *sentences: str) -> None:
        """Rules out a pass. Each says what is missing, and what to change."""
        for totals in self._totals:
            totals.lacking.update(dict.fromkeys(sentences))

    def require(self, name: str, sentence: str) -> None:
        """Rules out a pass unless some case shows this array."""
        for totals in self._totals:
            totals.required[name] = sentence

    def expect_few(self, *names: str) -> None:
        """Few cases have these arrays, so one that is evidence will do."""
        for totals in self._totals:
            totals.rare.update(names)

    def add_cases(self, count: int) -> None:
        """Those that a search of their own has judged."""
        for totals in self._totals:
            totals.cases += count

    def leave_out(self, count: int, reason: str) -> None:
        for totals in self._totals if count else ():
            totals.left_out += count
            totals.note(f"{count} cases are left out: {reason}")


class _ArrayTotals:
    """How hard one output or gradient was looked at."""

    def __init__(self) -> None:
        self.verdicts: list[Verdict] = []
        self._at_unit_scale: list[Verdict] = []
        # By operand and value pattern: whether zeros would have failed in some planned case.
        self._sighted: dict[str, dict[str, bool]] = defaultdict(dict)

    def add(self, verdict: Verdict, case: Case | None) -> None:
        self.verdicts.append(verdict)
        if case is None:
            return
        if case.is_unit_scale:
            self._at_unit_scale.append(verdict)
        # A NaN or an infinity fails zeros whatever the pattern around it.
        if case.is_planned and not any(operand.special for operand in case.patterned):
            for operand in case.patterned:
                patterns, pattern = self._sighted[operand.name], str(operand.values)
                patterns[pattern] = patterns.get(pattern, False) or not verdict.blind

    def evidence(self) -> Evidence:
        verdicts = self.verdicts
        tolerances = [verdict.tolerance for verdict in verdicts if verdict.tolerance and not verdict.blind]
        blind = {
            name: [p for p, sighted in seen.items() if not sighted] for name, seen in self._sighted.items()
        }
        return Evidence(
            elements=sum(verdict.size for verdict in verdicts),
            unjudged=sum(verdict.unjudged for verdict in verdicts),
            blind_cases=sum(verdict.blind for verdict in verdicts),
            median_tolerance=statistics.median(tolerances) if tolerances else None,
            slack_used=max((verdict.slack_used for verdict in verdicts if not verdict.wrong), default=0.0),
            unjudged_at_unit_scale=_unjudged_share(self._at_unit_scale),
            blind_patterns={name: patterns for name, patterns in blind.items() if patterns},
        )


def _unjudged_share(verdicts: Sequence[Verdict]) -> float:
    return sum(verdict.unjudged for verdict in verdicts) / max(sum(verdict.size for verdict in verdicts), 1)


class Covered:
    """What the cases were made of. Dicts stand for sets, to keep the plan's order."""

    def __init__(self) -> None:
        self._shapes: set[Shape] = set()
        self._recipes: dict[tuple[str, str, str | None, str | None], None] = {}
        self._absent: dict[str, None] = {}
        self._attributes: dict[str, dict[str, None]] = defaultdict(dict)
        self._names: dict[str, dict[str, None]] = defaultdict(dict)
        self._calls: Counter[str] = Counter()

    def add_operands(self, operands: Iterable[Operand]) -> None:
        for operand in operands:
            self._shapes.add(operand.shape)
            self.add_recipe(operand)

    def add_recipe(self, operand: Operand) -> None:
        """All but its shape."""
        pattern = operand.values if isinstance(operand.values, str) else None
        self._recipes[operand.dtype, operand.layout, pattern, operand.special] = None

    def add_absent(self, names: Iterable[str]) -> None:
        self._absent.update(dict.fromkeys(names))

    def add_dtypes(self, dtypes: Iterable[str]) -> None:
        self._recipes.update(dict.fromkeys((dtype, "", None, None) for dtype in dtypes))

    def add_attributes(self, attributes: Mapping[str, Any]) -> None:
        for name, value in attributes.items():
            self._attributes[name][repr(value)] = None

    def add_names(self, names: Mapping[str, str]) -> None:
        """Attributes whose values are all listed."""
        for kind, name in names.items():
            self._names[kind][name] = None

    def add_calls(self, kinds: Iterable[str]) -> None:
        self._calls.update(kinds)

    def coverage(self) -> Coverage | None:
        if not self._recipes:
            return None
        sizes, attributes = [math.prod(shape) for shape in self._shapes], self._attributes.items()
        dtypes, layouts, values, specials = (
            tuple(dict.fromkeys(filter(None, column))) for column in zip(*self._recipes, strict=True)
        )
        return Coverage(
            ranks=tuple(sorted(set(map(len, self._shapes)))),
            fewest_elements=min(sizes, default=0),
            most_elements=max(sizes, default=0),
            longest_axis=max((size for shape in self._shapes for size in shape), default=0),
            dtypes=dtypes,
            layouts=layouts,
            values=values,
            specials=specials,
            absent=tuple(self._absent),
            attributes={name: tuple(seen)[:_MOST_VALUES] for name, seen in attributes}
            | {kind: tuple(names) for kind, names in self._names.items()},
            further_attributes={
                name: len(seen) - _MOST_VALUES for name, seen in attributes if len(seen) > _MOST_VALUES
            },
            calls=dict(self._calls),
        )
