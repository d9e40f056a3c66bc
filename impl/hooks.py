"""Functions that see a gradient on its way back, and may replace it."""

from collections.abc import Callable
from typing import Any, TypeAlias

Hook: TypeAlias = Callable[[Any], Any]
Hooks: TypeAlias = dict[object, Hook]


class HookHandle:
    def __init__(self, hooks: Hooks, hook: Hook) -> None:
        # The key is not the handle, or the two would hold each other in a cycle.
        self._hooks, self._key = hooks, object()
        hooks[self._key] = hook

    def remove(self) -> None:
        """Stop calling the hook. Removing it again does nothing."""
        self._hooks.pop(self._key, None)
