"""What a search says while it runs: its first failure, and that it is still going."""

import sys
import time
from typing import Generic

from ..core.text import tell
from .check import C, Check, Fault

_FIRST_ON_A_TERMINAL, LONGEST_SILENCE = 3.0, 60.0  # seconds


class Notices(Generic[C]):
    def __init__(self, check: Check[C]) -> None:
        self._check, self._start, self._has_failed = check, time.monotonic(), False
        self._due = _FIRST_ON_A_TERMINAL if sys.stderr and sys.stderr.isatty() else LONGEST_SILENCE

    def of_fault(self, fault: Fault[C]) -> None:
        if not self._has_failed:
            self._has_failed, check = True, self._check
            lines = [*check.describe(fault.smallest).splitlines(), *fault.finding.detail.splitlines()[:1]]
            tell(f"first failure: {check.subject.title}: {' | '.join([fault.finding.headline, *lines])}")

    def of_progress(self, cases: int) -> None:
        if (seconds := time.monotonic() - self._start) >= self._due:
            self._due = seconds + min(seconds, LONGEST_SILENCE)
            so_far = "with a failure" if self._has_failed else "no failure so far"
            tell(f"{self._check.subject.title}: {cases:,} cases in {seconds:.0f} s, {so_far}")
