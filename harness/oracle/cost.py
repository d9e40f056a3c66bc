"""What the oracle's work costs, in seconds of a usual core: counted, so no plan depends on a clock."""

import math
from collections.abc import Sequence

from ..core.formats import Array

_STEP, _ELEMENT, _MOVED = 5e-5, 9e-9, 2e-9
_TERM, _TERM_IF_FORMED, _OF_A_FACTOR, _OF_A_PRODUCT = 5e-10, 6e-9, 4e-8, 6e-8
_MOST_FORMED = 2**21
_IF_PLAIN = 0.2
_FREE = ("reshape", "transpose", "broadcast", "windows")


class Meter:
    def __init__(self) -> None:
        self.seconds = 0.0

    def add(
        self, primitive: str, operands: Sequence[Array], result: Array, *, is_plain: bool = False
    ) -> None:
        if primitive == "matmul":
            terms = result.size * operands[0].shape[-1]
            seconds = terms * (_TERM_IF_FORMED if terms <= _MOST_FORMED else _TERM) + 6 * _STEP
            seconds += math.fsum(x.size for x in operands) * _OF_A_FACTOR + result.size * _OF_A_PRODUCT
        elif primitive in (*_FREE, "index"):
            seconds = result.size * _MOVED
        else:
            seconds = max(result.size, operands[0].size) * _ELEMENT
        self.seconds += (_STEP + seconds) * (_IF_PLAIN if is_plain else 1)
