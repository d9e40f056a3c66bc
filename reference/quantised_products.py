"""Matrix products of a (M, K) and b (K, N) in small formats. `dtype` is that of a kernel's result."""

import numpy as np

from ._types import Array
from .projections import linear
from .quantisation import MX_BLOCK, dequantize_per_block, in_blocks, spread, unpack_int4, wide

__all__ = ["int4_matmul", "int8_matmul", "mx_matmul", "scaled_matmul"]


def scaled_matmul(
    a: Array,
    b: Array,
    scale_a: Array,
    scale_b: Array,
    bias: Array | None = None,
    *,
    dtype: str = "float32",
    block_size: int | None = None,
) -> Array:
    """The scales are scalars, or (M, 1) and (1, N).

    With a `block_size`, a has a scale for each such run of a row, and b for each such square.
    """
    if block_size is None:
        y = (wide(a) @ wide(b)) * scale_a * scale_b
    else:
        of_columns = spread(scale_b, np.empty((len(scale_b), b.shape[1]), bool), block_size)
        y = _by_block(a, b, scale_a, of_columns, block_size)
    return y if bias is None else y + bias


def mx_matmul(a: Array, b: Array, scale_a: Array, scale_b: Array, *, dtype: str = "float32") -> Array:
    """With E8M0 scales (M, K / 32) and (K / 32, N)."""
    return _by_block(a, b, wide(scale_a), wide(scale_b), MX_BLOCK)


def int8_matmul(a: Array, b: Array) -> Array:
    """The exact product."""
    return (wide(a) @ wide(b)).astype(np.int64)


def int4_matmul(
    x: Array, weight: Array, scale: Array, zero_point: Array | None = None, *, group_size: int = 128
) -> Array:
    """x·wᵀ, where w = (q − zero_point)·scale, and `weight` (N, K / 2) packs q, which is from 0 to 15.

    `scale` and `zero_point` are (N, K / group_size). Without the latter it is 8.
    """
    codes = wide(unpack_int4(weight, signed=False))
    centred = codes - (8 if zero_point is None else spread(wide(zero_point), codes, group_size))
    return linear(x, dequantize_per_block(centred, scale, block_size=group_size))


def _by_block(a: Array, b: Array, scale_a: Array, scale_b: Array, size: int) -> Array:
    left, right = in_blocks(wide(a), size).swapaxes(0, 1), in_blocks(wide(b).T, size).transpose(1, 2, 0)
    if a.shape[1] != len(b) or (scale_a.shape[1], len(scale_b)) != (len(left), len(left)):
        raise ValueError(f"{a.shape} times {b.shape} does not fit the scales, in blocks of {size}")
    return np.sum((left @ right) * scale_a.T[:, :, None] * scale_b[:, None], axis=0)
