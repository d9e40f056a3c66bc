"""Draws for Hypothesis that depend on a seed alone.

Its own source mixes in the constants of whatever modules are imported. A state machine cannot avoid that by
its choice of strategies, since Hypothesis itself draws which rules are enabled.
"""

import random
from contextvars import ContextVar
from typing import Any, NoReturn

from hypothesis.internal.conjecture.providers import AVAILABLE_PROVIDERS, PrimitiveProvider

BACKEND = "opproof"
source: ContextVar[random.Random] = ContextVar("source")


class SeededProvider(PrimitiveProvider):
    def draw_boolean(self, p: float = 0.5) -> bool:
        return source.get().random() < p

    def draw_integer(self, min_value: int | None = None, max_value: int | None = None, **hints: Any) -> int:
        assert min_value is not None and max_value is not None
        return source.get().randint(min_value, max_value)

    def _unused(self, *arguments: Any, **keywords: Any) -> NoReturn:
        raise NotImplementedError("the machines draw only from lists")

    draw_float = draw_string = draw_bytes = _unused


AVAILABLE_PROVIDERS[BACKEND] = f"{__name__}.{SeededProvider.__name__}"
