"""To and from the small formats. Every rounding is to the nearest value, with ties to even, and saturates.

A scale multiplies a quantised value. Blocks lie along the last axis, and the last one may be short.
"""

import ml_dtypes
import numpy as np

from ._types import Array, untracked

__all__ = [
    "dequantize",
    "dequantize_per_block",
    "mx_dequantize",
    "mx_quantize",
    "nvfp4_dequantize",
    "nvfp4_quantize",
    "pack_int4",
    "quantize",
    "quantize_per_block",
    "quantize_per_token",
    "saturating_cast",
    "unpack_int4",
]

MX_BLOCK, NVFP4_BLOCK = 32, 16
_FP4, _FP8 = "float4_e2m1fn", "float8_e4m3fn"


def saturating_cast(x: Array, *, dtype: str) -> Array:
    """What is too large for `dtype` becomes its largest value, an infinity too."""
    return np.clip(np.rint(x) if "int" in dtype else x, *limits(dtype)).astype(dtype)


def quantize(x: Array, scale: Array, zero_point: Array, *, dtype: str, axis: int = 1) -> Array:
    """As ONNX's QuantizeLinear: round(x / scale) + zero_point. The two are scalars, or lie along `axis`."""
    scaled = x / _along(scale, x, axis)
    shifted = np.rint(scaled) + _along(zero_point, x, axis) if "int" in dtype else scaled
    return saturating_cast(shifted, dtype=dtype)


def dequantize(x: Array, scale: Array, zero_point: Array, *, axis: int = 1) -> Array:
    """As ONNX's DequantizeLinear: (x − zero_point)·scale."""
    return (wide(x) - _along(zero_point, x, axis)) * _along(scale, x, axis)


def quantize_per_block(
    x: Array, *, dtype: str, block_size: int = 128, epsilon: float = 1e-10
) -> tuple[Array, Array]:
    """The values, and each block's scale: its peak magnitude, or at least ε, over the largest of `dtype`."""
    scale = np.maximum(peaks(x, block_size), epsilon) / limits(dtype)[1]
    return saturating_cast(x / spread(scale, x, block_size), dtype=dtype), scale


def quantize_per_token(x: Array, *, dtype: str, epsilon: float = 1e-10) -> tuple[Array, Array]:
    """With each row as one block."""
    return quantize_per_block(x, dtype=dtype, block_size=x.shape[-1], epsilon=epsilon)


def dequantize_per_block(x: Array, scale: Array, *, block_size: int = 128) -> Array:
    return wide(x) * spread(wide(scale), x, block_size)


def mx_quantize(x: Array, *, dtype: str, scale_rounding: str = "floor") -> tuple[Array, Array]:
    """The values, and an E8M0 scale for each 32.

    With "floor", as in the OCP's standard, a block's peak gets the highest exponent of `dtype`, and may
    saturate. With "ceil", as in cuBLAS, the scale is the least under which it does not.
    """
    if scale_rounding not in ("floor", "ceil"):
        raise ValueError(f"scale_rounding must be 'floor' or 'ceil', not {scale_rounding!r}")
    (fraction, exponent), (top_fraction, top) = (
        np.frexp(untracked(peaks(x, MX_BLOCK))),
        np.frexp(limits(dtype)[1]),
    )
    exponent = np.where(
        fraction == 0, -127, exponent - top + (scale_rounding == "ceil") * (fraction > top_fraction)
    )
    scale = 2.0 ** exponent.clip(-127, 127)
    return saturating_cast(x / spread(scale, x, MX_BLOCK), dtype=dtype), scale.astype("float8_e8m0fnu")


def mx_dequantize(x: Array, scale: Array, *, dtype: str = "float32") -> Array:
    """`dtype` is that of a kernel's result."""
    return dequantize_per_block(x, scale, block_size=MX_BLOCK)


def nvfp4_quantize(x: Array, global_scale: Array) -> tuple[Array, Array]:
    """E2M1 values, and an E4M3 scale of at least 2⁻⁶ for each 16. `global_scale` multiplies those."""
    scale = saturating_cast(np.maximum(peaks(x, NVFP4_BLOCK) / (6 * global_scale), 2.0**-6), dtype=_FP8)
    return saturating_cast(x / spread(wide(scale) * global_scale, x, NVFP4_BLOCK), dtype=_FP4), scale


def nvfp4_dequantize(x: Array, scale: Array, global_scale: Array, *, dtype: str = "float32") -> Array:
    """`dtype` is that of a kernel's result."""
    return dequantize_per_block(x, scale, block_size=NVFP4_BLOCK) * global_scale


def pack_int4(x: Array) -> Array:
    """Each integer's low four bits, two to a byte along the last axis. The first is in the low bits."""
    if x.shape[-1] % 2:
        raise ValueError(f"{x.shape[-1]} values are no whole pairs")
    codes = x.astype(np.int64) & 15
    return (codes[..., 0::2] | codes[..., 1::2] << 4).astype(np.uint8)


def unpack_int4(x: Array, *, signed: bool = True) -> Array:
    """The inverse of `pack_int4`: values from −8 to 7, or else from 0 to 15."""
    codes = np.stack([x & 15, x >> 4], axis=-1).reshape(*x.shape[:-1], 2 * x.shape[-1]).astype(np.int8)
    return (codes ^ 8) - 8 if signed else codes


def limits(dtype: str) -> tuple[float, float]:
    info = (ml_dtypes.iinfo if "int" in dtype else ml_dtypes.finfo)(np.dtype(dtype))
    return float(info.min), float(info.max)


def wide(x: Array) -> Array:
    """In a small format, arithmetic would wrap or round."""
    return x.astype(np.float64) if isinstance(x, np.ndarray | np.generic) else x


def in_blocks(x: Array, size: int) -> Array:
    """With the last axis split in two, and filled out with zeros."""
    count = -(-x.shape[-1] // size)
    filler = np.zeros((*x.shape[:-1], count * size - x.shape[-1]))
    return (np.concatenate([x, filler], axis=-1) if filler.shape[-1] else x).reshape(
        *x.shape[:-1], count, size
    )


def peaks(x: Array, size: int) -> Array:
    return np.max(np.abs(in_blocks(x, size)), axis=-1)


def spread(scale: Array, x: Array, size: int) -> Array:
    """Each element's."""
    if scale.shape != (*x.shape[:-1], -(-x.shape[-1] // size)):
        raise ValueError(f"scales {scale.shape} do not fit {x.shape} in blocks of {size}")
    return np.take(scale, np.arange(x.shape[-1]) // size, axis=-1)


def _along(values: Array, x: Array, axis: int) -> Array:
    if values.size == 1:
        return wide(values).reshape(())
    if values.shape != (x.shape[axis],):
        raise ValueError(f"{values.shape} is neither a scalar nor one for each of {x.shape[axis]}")
    return wide(values).reshape(-1, *[1] * (x.ndim - 1 - axis % x.ndim))
