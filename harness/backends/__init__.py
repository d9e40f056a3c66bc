"""The built-in backends, one folder a framework."""

from dataclasses import dataclass
from typing import Any

from ..core.formats import Array
from ..places.backend import Backend


@dataclass(frozen=True)
class Memory:
    """Not a bare array, or one that a kernel returned would pass for the framework's own."""

    values: Array


class ZeroCopyBackend(Backend):
    def upload(self, memory: Array) -> Memory:
        return Memory(memory)

    def overwrite(self, memory: Memory, values: Array) -> None:
        memory.values[...] = values

    def download(self, array: Any) -> Array | None:
        return array.values if isinstance(array, Memory) else None
