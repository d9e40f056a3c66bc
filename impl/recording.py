"""Whether autograd records the calls of this thread or task."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

_recording = ContextVar("recording", default=True)


@contextmanager
def no_grad() -> Iterator[None]:
    """Record nothing for autograd, in this thread or task. Also a decorator: `@no_grad()`."""
    yield from _recording_if(False)


@contextmanager
def with_grad() -> Iterator[None]:
    yield from _recording_if(True)


def _recording_if(is_on: bool) -> Iterator[None]:
    token = _recording.set(is_on)
    try:
        yield
    finally:
        _recording.reset(token)


def is_recording() -> bool:
    return _recording.get()
