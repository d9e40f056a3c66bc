"""`check_op` in one dtype and at quick effort, for tests of what it says; and many kernels at once."""

import functools
from collections import defaultdict

import pytest

from opproof.harness import ConformanceError, InconclusiveError, check_op, check_result
from opproof.harness.checks.call import CallCheck
from opproof.harness.checks.call.judge import ReferenceCache
from opproof.harness.checks.call.subject import kernel_subject
from opproof.harness.core.catalogue import find_op
from opproof.harness.engine.search import compare

quick = functools.partial(check_op, dtypes=["float32"], effort="quick")


def failures(*args, **kwargs):
    with pytest.raises(ConformanceError) as caught:
        quick(*args, **kwargs)
    assert caught.value.report.failures, caught.value.report
    return caught.value.report.failures


def lacking(*args, check=quick, **kwargs):
    """Why the check is inconclusive."""
    with pytest.raises(InconclusiveError) as caught:
        check(*args, **kwargs)
    report = caught.value.report
    assert not (report.passed or report.failures)
    return "\n".join(sentence for result in report.results for sentence in result.lacking)


def complaint(*args, **kwargs):
    """The message with which `check_result` fails."""
    with pytest.raises(ConformanceError) as caught:
        check_result(*args, **kwargs)
    return caught.value.report.failures[0].message


def results_of(variants, op_name, dtype, seed, effort="standard"):
    """By name, each variant's search, up to its first failure. They share each run of the reference."""
    by_gradients, reference, results = defaultdict(dict), ReferenceCache(), {}
    for variant in variants:
        kernel, vjp = variant.make()
        options = {"vjp": vjp, "out": variant.out, "precision": variant.precision}
        subject = kernel_subject(find_op(op_name), dtype, kernel, arrays="numpy", **options)
        check = CallCheck(subject, effort=effort, seed=seed)
        check.reference = reference
        by_gradients[check.scope.space.gradients][variant.name] = check
    for checks in by_gradients.values():
        results |= zip(checks, compare(list(checks.values()), shrinks=False), strict=True)
    return results


def first_failures(*args, **kwargs):
    results = results_of(*args, **kwargs)
    for name, result in results.items():
        assert not result.left_out
        assert result.status in ("passed", "failed"), (name, result.lacking)
    return {name: result.failures for name, result in results.items() if result.failures}
