from typing import Any, TypeAlias

Array: TypeAlias = Any
"""A NumPy array, or the harness's stand-in for one."""

Axes: TypeAlias = int | tuple[int, ...] | None

Pair: TypeAlias = int | tuple[int, int]
"""Along the height, then the width. One number stands for both."""
