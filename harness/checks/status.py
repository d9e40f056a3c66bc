"""What a search's findings make of its status, and of its process."""

from collections.abc import Collection, Iterable

from ..core.result import Listed
from .comparison import CRASH, Finding


def status_for(*, failed: bool, abouts: Collection[str], is_judged: bool, known: Iterable[Listed]) -> str:
    """`abouts` says what each finding that is not listed was about."""
    if failed:
        return "crashed" if set(abouts) == {CRASH} else "failed"
    if any(listed.matched for listed in known):
        return "known"
    return "passed" if is_judged else "unsupported"


def spoils_the_process(findings: Iterable[Finding], *, is_isolated: bool) -> bool:
    """A device that has crashed in this very process fails every later call. No list excuses that."""
    return not is_isolated and any(finding.about == CRASH for finding in findings)
