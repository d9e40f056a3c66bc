"""Fused CPU kernels. Each takes its op's arrays in their storage type, and returns the op's results."""

from collections.abc import Callable

from ..definition import Arrays


def fused_kernel(op: str) -> Callable[..., Arrays] | None:
    return None
