"""Where initial values come from."""

from contextvars import ContextVar

import numpy as np

from .ops._checks import check_count

_generator: ContextVar[np.random.Generator | None] = ContextVar("generator", default=None)


def seed(value: int) -> None:
    """Fix the initial values of the layers that this thread or task builds from now on."""
    check_count("seed", value, least=0)
    _generator.set(np.random.default_rng(value))


def generator() -> np.random.Generator:
    return _generator.get() or np.random.default_rng()
