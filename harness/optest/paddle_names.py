"""The small names that tests written for Paddle's harness expect."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from ..dtypes import DTYPES, Array, cast


@dataclass(frozen=True)
class CPUPlace:
    def __str__(self) -> str:
        return "impl:cpu"


@dataclass(frozen=True)
class CUDAPlace:
    device_id: int = 0

    def __str__(self) -> str:
        return "impl:cuda"


def convert_float_to_uint16(values: ArrayLike) -> Array:
    """The bits of the nearest bfloat16."""
    return cast(values, "bfloat16").view(np.uint16)


def convert_uint16_to_float(bits: ArrayLike) -> Array:
    """bfloat16 bits as float32."""
    return np.asarray(bits).astype(np.uint16, casting="same_kind").view(DTYPES["bfloat16"]).astype(np.float32)
