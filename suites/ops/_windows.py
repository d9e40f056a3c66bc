"""The windows of convolution and pooling. Each plain option differs between height and width."""

from typing import Any, TypeAlias

from opproof.harness import Picker

Pair: TypeAlias = tuple[int, int]


def kernel_size(pick: Picker) -> Pair:
    return pick.one_of("kernel", (3, 2), (1, 1), (3, 3), (2, 5), (7, 7))


def stride(pick: Picker) -> Pair:
    return pick.one_of("stride", (2, 1), (1, 1), (2, 2), (1, 3))


def padding(pick: Picker) -> Pair:
    return pick.one_of("padding", (1, 0), (0, 0), (1, 1), (0, 2), (3, 3))


def dilation(pick: Picker) -> Pair:
    return pick.one_of("dilation", (1, 1), (2, 1), (1, 3))


def image(pick: Picker, least: Any = (1, 1)) -> Pair:
    """A height and a width, each raised to what a window needs."""
    return max(pick.size("height", 6, least=1), least[0]), max(pick.size("width", 5, least=1), least[1])
