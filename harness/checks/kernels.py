"""A whole conformance test of a user's kernel: `check_op` in this process, `opproof check` in a worker."""

from collections.abc import Iterable

from ..declaration import Op
from ..errors import UsageError
from ..known.lists import Known
from ..places.backend import Kernel
from ..places.user_code import Address
from ..registry import find_op
from ..report import ConformanceError, Report
from .bench import Where
from .search import search
from .selection import checked_request
from .subject import kernel_subject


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
    ValueError if nothing could be judged.
    """
    __tracebackhide__ = True
    declaration = find_op(op)
    names = checked_request(dtypes, where, effort)
    subjects = [
        kernel_subject(
            declaration, name, kernel, arrays=arrays, device=device, vjp=vjp, out=out, precision=precision
        )
        for name in names
    ]
    results = []
    for subject in subjects:
        results.append(search(subject, where=where, effort=effort, seed=seed, huge=huge))
        if results[-1].status == "crashed":  # in this process, so its device is lost
            break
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
    declaration, results = find_op(op), []
    for name in checked_request(dtypes, None, effort):
        subject = kernel_subject(
            declaration, name, kernel, arrays=arrays, device=device, vjp=vjp, out=out, precision=precision
        )
        results.append(search(subject, effort=effort, seed=seed, huge=huge, known=known))
    return Report(tuple(results), seed, effort)


def require_evidence(report: Report) -> None:
    if not report.failures and all(result.cases == result.blind for result in report.results):
        cause = "`where` or NotImplementedError left no case that a wrong kernel could fail"
        raise UsageError(f"nothing to check: {cause}\n{report}")
