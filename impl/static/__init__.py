"""Captured programs: recording ops, running them, and exporting them."""

from ..tracing.context import CaptureError
from ..tracing.program import Program
from .as_op import run_program
from .declaring import InputSpec, data, hold, program_guard
from .executor import Executor
from .exporting import export
from .loading import load
from .passes import decompose
from .wrapping import to_static

__all__ = [
    "CaptureError",
    "Executor",
    "InputSpec",
    "Program",
    "data",
    "decompose",
    "export",
    "hold",
    "load",
    "program_guard",
    "run_program",
    "to_static",
]
