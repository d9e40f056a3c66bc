"""The windows of convolution and pooling. Each plain option differs between height and width."""

from collections.abc import Sequence
from typing import TypeAlias

from opproof.harness import Picker

Pair: TypeAlias = tuple[int, int]
Sizes: TypeAlias = tuple[int, ...]

# Options at one position are also tried together: wide ones, tall ones, and then square ones.
LARGE = {
    "kernel": ((1, 256), (259, 1), (16, 16), (11, 11), (17, 19), (2, 1031), (33, 31), (1, 65), (128, 2)),
    "stride": ((1, 257), (259, 2), (16, 16), (4, 4), (5, 9)),
    "padding": ((0, 128), (129, 0), (8, 8), (5, 5), (9, 17), (1, 259)),
}
LARGE_DILATED = LARGE | {"dilation": ((1, 17), (9, 1), (4, 4), (12, 12), (1, 257), (259, 2))}
LARGE_1D = {"kernel": ((259,), (16,)), "stride": ((257,), (5,)), "padding": ((129,), (8,))}
_USUAL_REACH, _USUAL_STRIDE = 19, 3
_SIDES = {"depth": 3, "height": 6, "width": 5}


def _option(pick: Picker, name: str, rank: int, *pairs: Pair) -> Sizes:
    """One axis takes a pair's height, and a third takes its width, up to 2."""
    return pick.one_of(name, *({1: p[:1], 2: p, 3: (min(p[1], 2), *p)}[rank] for p in pairs))


def kernel_size(pick: Picker, rank: int = 2) -> Sizes:
    return _option(pick, "kernel", rank, (3, 2), (1, 1), (3, 3), (2, 5), (7, 7))


def stride(pick: Picker, rank: int = 2) -> Sizes:
    return _option(pick, "stride", rank, (2, 1), (1, 1), (2, 2), (1, 3))


def padding(pick: Picker, rank: int = 2) -> Sizes:
    return _option(pick, "padding", rank, (1, 0), (0, 0), (1, 1), (0, 2), (3, 3))


def dilation(pick: Picker, rank: int = 2) -> Sizes:
    return _option(pick, "dilation", rank, (1, 1), (2, 1), (1, 3))


def image(pick: Picker, least: Sequence[int] = (1, 1), stride: Sizes = (1, 1)) -> Sizes:
    """A size for each axis, raised to what a window needs."""
    sizes = [pick.size(name, usual, least=1) for name, usual in list(_SIDES.items())[-len(least) :]]
    return tuple(map(_side, sizes, least, stride))


def _side(size: int, least: int, stride: int) -> int:
    """Under a large window or stride the size counts windows, or there would be only one."""
    if least > _USUAL_REACH or stride > _USUAL_STRIDE:
        return max(least, 1) + (size - 1) * stride + stride // 2
    return max(size, least)
