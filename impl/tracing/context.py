"""Which program, if any, this thread or task is capturing."""

from __future__ import annotations

from contextvars import ContextVar
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from .program import Program

capturing: ContextVar[Program | None] = ContextVar("capturing", default=None)


class CaptureError(RuntimeError):
    """Something cannot be captured, or no longer is as it was when it was captured."""


def refuse_under_capture(call: str) -> None:
    if capturing.get():
        raise CaptureError(f"{call} is no op, so the program would not repeat it: call it between runs")
