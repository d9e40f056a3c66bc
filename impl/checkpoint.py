"""Saving training state, and restoring it into several objects at once."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Protocol

from . import tensor_files
from .nn import Layer
from .tensor_files import CHECKPOINT_ENTRY, CheckpointError

_FORMAT = 1


class Stateful(Protocol):
    def state_dict(self) -> Mapping[str, Any]: ...

    def set_state_dict(self, state: Any, /) -> None: ...


def save(state: Mapping[str, Any], path: str | os.PathLike[str]) -> None:
    """Write a dict of tensors, numbers, strings, None, lists and dicts. A crash leaves the old file whole."""
    if not isinstance(state, Mapping):
        raise TypeError(f"save takes a dict, such as a state_dict(), not {type(state).__name__}")
    tensor_files.write(state, Path(path), CHECKPOINT_ENTRY, _FORMAT, summed=True)


def load(path: str | os.PathLike[str]) -> dict[str, Any]:
    """What `save` wrote. Any other safetensors file gives a flat dict of its tensors."""
    return tensor_files.read(Path(path), CHECKPOINT_ENTRY, _FORMAT)[0]


def restore(path: str | os.PathLike[str], /, **parts: Stateful) -> dict[str, Any]:
    """Give each part the entry of its own name, and return the other entries.

    If any part refuses its state, all are left as they were.
    """
    for name, part in parts.items():
        if not (hasattr(part, "state_dict") and hasattr(part, "set_state_dict")):
            raise TypeError(f"{name} needs state_dict and set_state_dict, which {type(part).__name__} lacks")
    saved = load(path)
    for name in parts:
        if name not in saved:
            raise CheckpointError(f"{path} has no entry {name!r}; its first entries are {list(saved)[:8]}")
    before = {
        name: part._exact_state() if isinstance(part, Layer) else part.state_dict()
        for name, part in parts.items()
    }
    touched = []
    try:
        for name, part in parts.items():
            touched.append(name)
            part.set_state_dict(saved.pop(name))
    except BaseException as error:
        for name in touched:
            parts[name].set_state_dict(before[name])
        if not isinstance(error, Exception):
            raise
        raise CheckpointError(f"{path} does not fit {touched[-1]}: {error}") from error
    return saved
