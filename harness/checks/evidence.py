"""How hard one output or gradient was looked at, over all the cases of a search."""

import statistics
from collections import defaultdict
from collections.abc import Sequence

from ..core.result import Evidence
from ..inputs.case import Case
from ..oracle.verdict import Verdict


class Seen:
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
