"""Counts the calls at which a host would wait for its GPU."""

from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

_counters: ContextVar[tuple[Counter[str], ...]] = ContextVar("wait_counters", default=())


@contextmanager
def counting_waits() -> Iterator[Counter[str]]:
    """How often this thread or task waits inside the block, by cause."""
    counter = Counter[str]()
    token = _counters.set((*_counters.get(), counter))
    try:
        yield counter
    finally:
        _counters.reset(token)


def wait(cause: str) -> None:
    for counter in _counters.get():
        counter[cause] += 1
