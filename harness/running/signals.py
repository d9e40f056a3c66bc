"""Ending a run early without losing its report."""

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any


@contextmanager
def _handled(handler: Any, *numbers: signal.Signals) -> Iterator[None]:
    """Only the main thread may set a handler, and pytest can be called from another."""
    is_main = threading.current_thread() is threading.main_thread()
    earlier = {number: signal.signal(number, handler) for number in numbers if is_main}
    try:
        yield
    finally:
        for number, previous in earlier.items():
            signal.signal(number, signal.SIG_DFL if previous is None else previous)


@contextmanager
def termination_as_interrupt() -> Iterator[None]:
    """CI ends a job that has run out of time with SIGTERM."""
    with _handled(signal.default_int_handler, signal.SIGTERM):
        yield


@contextmanager
def uninterrupted() -> Iterator[None]:
    """For writing the report, when a second Ctrl-C is likely."""
    with _handled(signal.SIG_IGN, signal.SIGINT, signal.SIGTERM):
        yield
