"""The windows of convolution and pooling. Each plain option differs between height and width."""

from typing import Any, TypeAlias

from opproof.harness import Picker

Pair: TypeAlias = tuple[int, int]

# Options at one position are also tried together: wide ones, tall ones, and then square ones.
LARGE = {
    "kernel": ((1, 256), (259, 1), (16, 16), (11, 11), (17, 19), (2, 1031), (33, 31), (1, 65), (128, 2)),
    "stride": ((1, 257), (259, 2), (16, 16), (4, 4), (5, 9)),
    "padding": ((0, 128), (129, 0), (8, 8), (5, 5), (9, 17), (1, 259)),
}
LARGE_DILATED = LARGE | {"dilation": ((1, 17), (9, 1), (4, 4), (12, 12), (1, 257), (259, 2))}
_USUAL_REACH, _USUAL_STRIDE = 19, 3


def kernel_size(pick: Picker) -> Pair:
    return pick.one_of("kernel", (3, 2), (1, 1), (3, 3), (2, 5), (7, 7))


def stride(pick: Picker) -> Pair:
    return pick.one_of("stride", (2, 1), (1, 1), (2, 2), (1, 3))


def padding(pick: Picker) -> Pair:
    return pick.one_of("padding", (1, 0), (0, 0), (1, 1), (0, 2), (3, 3))


def dilation(pick: Picker) -> Pair:
    return pick.one_of("dilation", (1, 1), (2, 1), (1, 3))


def image(pick: Picker, least: Any = (1, 1), stride: Pair = (1, 1)) -> Pair:
    """A height and a width, each raised to what a window needs."""
    sizes = pick.size("height", 6, least=1), pick.size("width", 5, least=1)
    height, width = map(_side, sizes, least, stride)
    return height, width


def _side(size: int, least: int, stride: int) -> int:
    """Under a large window or stride the size counts windows, or there would be only one."""
    if least > _USUAL_REACH or stride > _USUAL_STRIDE:
        return max(least, 1) + (size - 1) * stride + stride // 2
    return max(size, least)
