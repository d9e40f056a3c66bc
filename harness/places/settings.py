"""Process-wide settings: calls are made under unusual ones, and must leave them as they were."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np


class Setting(NamedTuple):
    get: Callable[[], Any]
    set: Callable[[Any], object]


_NUMPY = {"np.seterr": Setting(np.geterr, lambda modes: np.seterr(**modes))}


@contextmanager
def watching(settings: Mapping[str, Setting], changed: list[str]) -> Iterator[None]:
    """Puts back each that is left changed, and adds its name to `changed`."""
    before = [(name, setting, setting.get()) for name, setting in (*_NUMPY.items(), *settings.items())]
    try:
        yield
    finally:
        for name, setting, value in before:
            if setting.get() != value:
                setting.set(value)
                changed.append(name)


@contextmanager
def set_to(setting: Setting, value: Any) -> Iterator[None]:
    before = setting.get()
    setting.set(value)
    try:
        yield
    finally:
        setting.set(before)
