"""Runs CUDA source on the CPU, with a fiber for each thread. It checks a kernel's logic, not its speed."""

from .build import why_no_emulator
from .module import EmulatedModule, KernelFault

__all__ = ["EmulatedModule", "KernelFault", "why_no_emulator"]
