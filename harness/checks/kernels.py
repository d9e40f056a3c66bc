"""A whole conformance test of a user's kernel: `check_op` in this process, `opproof check` in a worker."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from functools import partial
from typing import Any

from ..core.catalogue import find_op
from ..core.errors import UsageError
from ..core.op import Op
from ..core.result import ConformanceError, Report, Result
from ..known.lists import Known
from ..places.backend import Kernel
from ..places.user_code import Address
from .archive import saving_for
from .bench import Where
from .retried import with_retried
from .retrying import retry_cases
from .saved_files import owner_name, saved_by
from .search import search
from .selection import checked_request
from .subject import Subject, kernel_subject


def check_op(
    op: str | Op,
    kernel: Kernel,
    *,
    arrays: str = "numpy",
    device: str = "cpu",
    dtypes: Iterable[object] | None = None,
    vjp: Kernel | None = None,
    out: bool = False,
    precision: str = "strict",
    where: Where | None = None,
    effort: str = "standard",
    seed: int = 0,
    huge: bool = False,
) -> Report:
    """Judge `kernel`, called as the op's reference is, on generated inputs and with derived tolerances.

    Gradients are checked through the framework's autograd, or through `vjp(cotangent, *inputs, **attrs)`.
    With `out=True` the outputs are allocated here and passed as `out=`. `where` keeps the cases for which it
    is true. `huge` adds a call past 2³¹ elements. Raises ConformanceError if the kernel is wrong, and
    ValueError if nothing could be judged. Failures that earlier checks of it saved are tried first.
    """
    __tracebackhide__ = True
    declaration = find_op(op)
    names = checked_request(dtypes, where, effort)
    how: dict[str, Any] = {"arrays": arrays, "device": device, "vjp": vjp, "out": out, "precision": precision}
    subject_in = partial(kernel_subject, declaration, kernel=kernel, **how)
    results = _results(subject_in, kernel, names, where=where, effort=effort, seed=seed, huge=huge)
    report = Report(tuple(results), seed, effort)
    if report.failures:
        raise ConformanceError(report)
    require_evidence(report)
    return report


def check_file(
    op: str,
    kernel: Address,
    *,
    arrays: str,
    device: str,
    dtypes: Iterable[object] | None,
    vjp: Address | None,
    out: bool,
    precision: str,
    effort: str,
    seed: int,
    huge: bool,
    known: Known,
) -> Report:
    """A check that is interrupted returns what it has, with the other dtypes as missing."""
    declaration, names = find_op(op), checked_request(dtypes, None, effort)
    how: dict[str, Any] = {"arrays": arrays, "device": device, "vjp": vjp, "out": out, "precision": precision}
    subject_in = partial(kernel_subject, declaration, kernel=kernel, **how)
    results: list[Result] = []
    with suppress(KeyboardInterrupt):
        for result in _results(subject_in, kernel, names, effort=effort, seed=seed, huge=huge, known=known):
            results.append(result)
    label = results[0].place if results else str(kernel)
    return Report(tuple(results), seed, effort, tuple((label, op, name) for name in names[len(results) :]))


def _results(
    subject_in: Callable[[str], Subject],
    kernel: Kernel | Address,
    dtypes: list[str],
    *,
    where: Where | None = None,
    effort: str,
    seed: int,
    huge: bool,
    known: Known | None = None,
) -> Iterator[Result]:
    """The saved failures of every dtype come before any search."""
    # Replays get subjects of their own, so that they use up none of a search's allowance of crashes.
    subjects = list(map(subject_in, dtypes))
    owner = owner_name(kernel, subjects[0].device)
    saved = saved_by(owner, subjects[0].op.name)
    retried = {
        s.dtype: retry_cases(s, saved.get(s.dtype, ()), where=where, huge=huge, known=known) for s in subjects
    }
    for dtype in dtypes:
        with saving_for(owner):
            found = search(subject_in(dtype), where=where, effort=effort, seed=seed, huge=huge, known=known)
            result = with_retried(found, retried[dtype])
        yield result
        if result.status == "crashed" and not subjects[0].is_isolated:  # its device is lost
            return


def require_evidence(report: Report) -> None:
    if (
        report.complete
        and not report.failures
        and all(result.cases == result.blind for result in report.results)
    ):
        cause = "`where` or NotImplementedError left no case that a wrong kernel could fail"
        raise UsageError(f"nothing to check: {cause}\n{report}")
