"""The built-in backends, one folder a framework, and what they share."""

import os
import pkgutil
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from ..core.formats import HALVES, Array
from ..places.backend import Backend, Convention, Kernel
from ..places.training import Hyper, respelled

FORWARD, BACKWARD, BOTH = ("forward",), ("backward",), ("forward", "backward")
_PADDLE_KEYWORDS = {"lr": "learning_rate", "nesterov": "use_nesterov"}


@dataclass(frozen=True)
class Row:
    """What a backend says of some ops. It is data, since the harness reads it without the framework."""

    ops: str  # their names, separated by spaces
    # MODULE:FUNCTION, or a MODULE that has our names. None where the backend's `ops` translates the call.
    call: str | None = None
    loose: tuple[str, ...] = ()  # the directions that round after each step, in float16 and bfloat16
    convention: Convention | None = None


class Rows:
    def __init__(self, *rows: Row) -> None:
        pairs = [(op, row) for row in rows for op in row.ops.split()]
        self._calls = {op: row.call for op, row in pairs if row.call}
        self.loose = {(op, dtype, way) for op, row in pairs for way in row.loose for dtype in HALVES}
        self.conventions = {op: row.convention for op, row in pairs if row.convention}

    def kernels(self) -> dict[str, Kernel]:
        """It imports the framework."""
        addresses = {op: call if ":" in call else f"{call}:{op}" for op, call in self._calls.items()}
        return {op: pkgutil.resolve_name(address) for op, address in addresses.items()}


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


def without_tf32() -> None:
    """NVIDIA's libraries read this as they start, whatever the framework then asks of them."""
    os.environ.setdefault("NVIDIA_TF32_OVERRIDE", "0")


def optimizer_keywords(groups: Sequence[tuple[list[Any], Hyper]]) -> dict[str, Any]:
    """How Paddle's optimizers take their groups and settings. Those of `impl` do the same."""
    (params, defaults), *others = groups
    further = [
        {"params": members, **respelled(_relative(hyper, defaults), _PADDLE_KEYWORDS)}
        for members, hyper in others
    ]
    parameters = [{"params": params}, *further] if further else params
    return {"parameters": parameters, **respelled(defaults, _PADDLE_KEYWORDS)}


def _relative(hyper: Hyper, defaults: Hyper) -> Hyper:
    """A group's rate multiplies that of the optimizer."""
    if "lr" not in hyper:
        return hyper
    if not defaults["lr"]:
        raise NotImplementedError("a group's rate is a multiple of the first group's, which is 0")
    return {**hyper, "lr": hyper["lr"] / defaults["lr"]}
