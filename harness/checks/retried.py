"""What becomes of saved failures that are tried before a search: a notice each, and at times a failure."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from ..core.errors import UsageError
from ..core.result import Failure, Result
from ..core.text import tell
from .comparison import CRASH, Finding

PASSES, LISTED = "now passes", "is listed as a known failure"
REFUSED_BY_WHERE = "is left out by `where`"


@dataclass(frozen=True)
class Retried:
    """A saved failure that still fails."""

    path: Path
    finding: Finding
    failure: Callable[[], Failure]  # explaining it takes more calls, and is seldom needed


def retry_each(paths: Iterable[Path], title: str, retry: Callable[[Path], Retried | str]) -> list[Retried]:
    """`retry` gives words for any other outcome, and raises UsageError for a file that it cannot use."""
    failing = []
    for path in paths:
        try:
            outcome = retry(path)
        except UsageError as error:
            tell(f"saved failure not tried: {error if str(path) in str(error) else f'{path}: {error}'}")
            continue
        if isinstance(outcome, Retried):
            failing.append(outcome)
        tell(f"saved failure {path} {outcome if isinstance(outcome, str) else 'still fails'} ({title})")
    return failing


def with_retried(result: Result, retried: Sequence[Retried]) -> Result:
    """The search's result stands as it is, unless it lacks a kind of failure that a saved case shows."""
    for saved in retried:
        if not any(_shows(failure, saved.finding) for failure in result.failures):
            only_crashes = saved.finding.about == CRASH and result.status != "failed"
            status = "crashed" if only_crashes else "failed"
            result = replace(result, status=status, failures=(*result.failures, _explained(saved)))
    return result


def _explained(saved: Retried) -> Failure:
    """Or else the same command would fail in this folder and pass in another, for no visible reason."""
    failure = saved.failure()
    # A case that was renamed, or that an earlier release wrote, has just been saved under a second name.
    files = " and ".join(dict.fromkeys(filter(None, (str(saved.path), failure.saved))))
    line = f"found by an earlier run, and not by this search; every run tries it until you remove {files}"
    ending = f"\n  rerun: {failure.rerun}" if failure.rerun else ""
    return replace(failure, message=f"{failure.message.removesuffix(ending)}\n  {line}{ending}")


def _shows(failure: Failure, finding: Finding) -> bool:
    """One fault may show in another output on another case, so only errors are told apart further."""
    headline = failure.message.partition("\n")[0]
    return failure.check == finding.check and (
        finding.check != "error" or headline.endswith(finding.headline)
    )
