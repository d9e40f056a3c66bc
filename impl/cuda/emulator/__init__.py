"""Runs CUDA source on the CPU, with a fiber for each thread. It checks a kernel's logic, not its speed."""

from .module import EmulatedModule, KernelFault

__all__ = ["EmulatedModule", "KernelFault"]
