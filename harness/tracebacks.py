"""Keeping our frames out of pytest's account of a failure that is the user's to fix."""

import os
from pathlib import Path

import pytest

from .errors import UsageError

_OURS = os.path.dirname(__file__) + os.sep


def shorten(failure: pytest.ExceptionInfo[BaseException], test_file: Path) -> None:
    """That is a refused request, or an error in a function of the test's own, such as `where`."""
    if isinstance(failure.value, UsageError) or any(f.path == test_file for f in failure.traceback[-1:]):
        for frame in failure.traceback:
            if str(frame.path).startswith(_OURS):
                frame.locals["__tracebackhide__"] = True
