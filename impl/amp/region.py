"""`auto_cast`: the part of a program in which ops choose their own precision."""

from collections.abc import Iterable
from contextlib import ContextDecorator

import numpy as np

from ..casting import Policy, regions
from ..ops._checks import check_choice, check_flag
from .lists import merged_lists


def check_mode(level: str, dtype: str) -> None:
    check_choice("level", level, "O1", "O2")
    check_choice("dtype", dtype, "float16", "bfloat16")


class auto_cast(ContextDecorator):
    """Run white-listed ops in `dtype` and black-listed ones in float32, in this thread or task.

    The other ops run in the widest dtype of their operands at level "O1", and in `dtype` at "O2". An inner
    region replaces the outer one. One object may be entered many times, and may decorate a function.
    """

    def __init__(
        self,
        enable: bool = True,
        custom_white_list: Iterable[str] | None = None,
        custom_black_list: Iterable[str] | None = None,
        level: str = "O1",
        dtype: str = "float16",
    ) -> None:
        check_flag("enable", enable)
        check_mode(level, dtype)
        lists = merged_lists(level, custom_white_list, custom_black_list)
        self._policy = Policy(level, np.dtype(dtype), *lists) if enable else None

    def __enter__(self) -> None:
        regions.set((*regions.get(), self._policy))

    def __exit__(self, *exception: object) -> None:
        regions.set(regions.get()[:-1])
