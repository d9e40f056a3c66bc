"""What users call. Each function builds a check, and has the engine run it."""

from collections.abc import Callable, Iterable, Iterator, Sequence

from ..core.errors import UsageError, require_one_of
from ..core.formats import DEFAULT_DTYPES, dtype_name
from ..core.result import ConformanceError, InconclusiveError, Report, Result
from ..engine.check import C, Check
from ..engine.naming import owner_name
from ..engine.saved import saved_by, saving_for
from ..engine.search import retry, search
from ..inputs.draws import DRAWS
from ..known.lists import Known


def checked_request(dtypes: Iterable[object] | None, where: object, effort: str) -> list[str]:
    """The names of the dtypes, once the arguments that every check takes have been checked."""
    require_one_of("effort", effort, DRAWS)
    if where is not None and not callable(where):
        raise UsageError(f"where must be a function of a case, not {type(where).__name__}")
    is_several = isinstance(dtypes, Iterable) and not isinstance(dtypes, str)
    listed: Iterable[object] = DEFAULT_DTYPES if dtypes is None else dtypes if is_several else [dtypes]
    names = list(dict.fromkeys(map(dtype_name, listed)))
    if not names:
        raise UsageError("nothing to check: dtypes is empty")
    return names


def own_results(
    make: Callable[[str], Check[C]],
    code: object,
    dtypes: Sequence[str],
    known: Known | None = None,
    *,
    are_named: bool = False,
) -> Iterator[Result]:
    """A search of a user's own `code` in each dtype. The saved failures of every dtype come before any.

    It may lack a dtype only if the user has not named it.
    """
    # These have checks of their own, so that they use up none of a search's allowance of crashes.
    checks = list(map(make, dtypes))
    subject = checks[0].subject
    owner = owner_name(code, subject.device)
    saved = saved_by(owner, subject.name)
    retried = [retry(check, saved.get(check.subject.dtype, ()), known) for check in checks]
    for dtype, still_failing in zip(dtypes, retried, strict=True):
        with saving_for(owner):
            result = search(make(dtype), known, still_failing, must_run=are_named)
        yield result
        if result.status == "crashed" and not subject.is_isolated:  # its device is lost
            return


def verdict_of(report: Report, refusal: Callable[[Report], Exception]) -> Report:
    """The report, if it is a pass. `refusal` makes the error for one in which nothing was judged."""
    __tracebackhide__ = True
    if report.failures:
        raise ConformanceError(report)
    if report.inconclusive:
        raise InconclusiveError(report)
    if not report.passed:
        raise refusal(report)
    return report
