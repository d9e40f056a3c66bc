"""Where a call stands among autocast regions, as `with` blocks, recorded from the situation itself."""

import threading
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from typing import Any, cast

from ..regions import situated
from ..seam import Region
from ..training import Training
from .dialect import Dialect
from .orders import CannotWrite


class _Recorder:
    """It stands in for a `Training`."""

    def __init__(self, dialect: Dialect) -> None:
        self._dialect, self._depth, self._thread = dialect, 0, threading.current_thread()
        self.lines: list[str] = []

    def write(self, lines: list[str]) -> None:
        if threading.current_thread() is not self._thread:
            raise CannotWrite("the fault needs threads")
        self.lines += ["    " * self._depth + line for line in lines]

    def autocast(self, level: str, dtype: str, *, enabled: bool = True) -> AbstractContextManager[Any]:
        return self._block(self._dialect.autocast(level, dtype, enabled=enabled))

    def no_grad(self) -> AbstractContextManager[Any]:
        return self._block(self._dialect.lifter.call(self._dialect.backend.open_training().no_grad))

    @contextmanager
    def _block(self, context: str) -> Iterator[None]:
        self.write([f"with {context}:"])
        header, self._depth = len(self.lines) - 1, self._depth + 1
        try:
            yield
        except CannotWrite:
            raise
        except Exception:
            self.write(["raise InterruptedError"])
            suppress = f"{self._dialect.lifter.module('contextlib')}.suppress(InterruptedError)"
            self.lines[header] = self.lines[header].replace("with ", f"with {suppress}, ", 1)
            raise
        finally:
            self._depth -= 1


def situated_lines(dialect: Dialect, region: Region, call: list[str]) -> list[str]:
    recorder = _Recorder(dialect)
    situated(cast(Training, recorder), lambda: recorder.write(call), region)()
    return recorder.lines
