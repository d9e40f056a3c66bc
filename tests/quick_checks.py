"""`check_op` in one dtype and at quick effort, for tests of what it says."""

import functools

import pytest

from opproof.harness import ConformanceError, check_op, check_result

quick = functools.partial(check_op, dtypes=["float32"], effort="quick")


def failures(*args, **kwargs):
    with pytest.raises(ConformanceError) as caught:
        quick(*args, **kwargs)
    assert not caught.value.report.passed
    return caught.value.report.failures


def complaint(*args, **kwargs):
    """The message with which `check_result` fails."""
    with pytest.raises(ConformanceError) as caught:
        check_result(*args, **kwargs)
    return caught.value.report.failures[0].message
