"""Functions that see a gradient on its way back, and may replace it."""

import weakref
from collections.abc import Callable, Collection
from typing import Any, Protocol, TypeAlias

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


class Watcher(Protocol):
    """A wrapper that shares some tensors' gradients with other processes."""

    def _holds(self, tensors: Collection[Any]) -> bool: ...

    def _after_backward(self, leaves: Collection[Any]) -> None: ...

    def _on_any_rank(self, flag: Any) -> Any: ...


_watchers: list[weakref.ref[Watcher]] = []


def watch_backward(wrapper: Watcher) -> None:
    _watchers.append(weakref.ref(wrapper, _watchers.remove))


def watchers() -> list[Watcher]:
    """The oldest first, so that all ranks take them in one order."""
    return [wrapper for reference in _watchers if (wrapper := reference()) is not None]
