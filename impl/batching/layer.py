"""The dispatcher's vmap layer: it answers a call on mapped tensors by calls on the whole ones."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

from ..definition import Call, Run, Tensors
from .mapped import Level, Mapped

_mapping = ContextVar("mapping", default=False)


def is_mapping() -> bool:
    """Whether a mapped function is running, in this thread or task."""
    return _mapping.get()


@contextmanager
def mapping(length: Any) -> Iterator[Level]:
    level, token = Level(length), _mapping.set(True)
    try:
        yield level
    finally:
        level.is_open = False
        _mapping.reset(token)


def batch(call: Call, run: Run) -> Tensors:
    if Mapped not in map(type, call.operands):
        return run(call)
    from .unwrapping import on_wholes  # late, because the rules are built on the dispatcher

    return on_wholes(call)
