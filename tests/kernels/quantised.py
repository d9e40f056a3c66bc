"""Quantisers and quantised products. `how` names an honest way, or one fault."""

import ml_dtypes
import numpy as np

from .matrix_units import FP8_UNITS
from .variant import IN_FLOAT32, computed, joined, with_faults


def ends(dtype):
    info = (ml_dtypes.iinfo if "int" in dtype else ml_dtypes.finfo)(np.dtype(dtype))
    return float(info.min), float(info.max)


def narrowed(how, values, dtype, zero_point=0):
    low, high = ends(dtype)
    if how == "clamped-at-the-fnuz-limit" and dtype == "float8_e4m3fn":
        low, high = -240, 240
    if how == "clamped-at-minus-127" and dtype == "int8":
        low = -127
    if "int" in dtype:
        away = np.trunc(values + np.copysign(0.5, values))
        whole = away if how == "ties-away-from-zero" else np.rint(values)
        values = np.rint(values + zero_point) if how == "zero-point-before-rounding" else whole + zero_point
    elif how == "by-way-of-float16":
        values = np.clip(values, low, high).astype(np.float16).astype(np.float32)
    return (values if how == "unsaturated" else np.clip(values, low, high)).astype(dtype)


def quantize(how, x, scale, zero_point, *, dtype, axis):
    shape = [-1 if i == axis % x.ndim else 1 for i in range(x.ndim)]
    scale, zero_point = (computed(each).reshape(shape) for each in (scale, zero_point))
    scaled = computed(x) * (1 / scale) if how == "by-the-reciprocal" else computed(x) / scale
    return narrowed(how, scaled, dtype, zero_point)


def per_block(how, x, *, dtype, block_size, epsilon):
    x, length = computed(x), x.shape[-1]
    starts = np.arange(0, length, block_size)
    peak = np.maximum.reduceat(x if how == "peak-without-abs" else np.abs(x), starts, axis=-1)
    floor = 0 if how == "no-floor-for-a-zero-block" else epsilon
    scale = np.maximum(peak, floor) / ends(dtype)[1]
    block = np.arange(length) // block_size
    if how == "tail-takes-the-scale-before":
        block = np.minimum(block, max(length // block_size - 1, 0))
    scaled = x * (1 / scale)[..., block] if how == "by-the-reciprocal" else x / scale[..., block]
    return narrowed(how, scaled, dtype), scale


def mx(how, x, *, dtype, scale_rounding):
    blocks, top = x.astype(np.float64).reshape(*x.shape[:-1], x.shape[-1] // 32, 32), ends(dtype)[1]
    peak = np.abs(blocks).max(axis=-1)
    if scale_rounding == "ceil" and how != "always-floor":
        exponent = np.ceil(np.log2(peak / top))
    else:
        exponent = (np.rint if how == "nearest-exponent" else np.floor)(
            np.log2(peak) if how == "nearest-exponent" else np.frexp(peak)[1] - 1.0
        )
        exponent = exponent - np.floor(np.log2(top))
    scale = 2.0 ** np.clip(exponent, -127, 127)
    return narrowed(how, blocks / scale[..., None], dtype).reshape(x.shape), scale.astype("float8_e8m0fnu")


def nvfp4(how, x, global_scale):
    blocks = computed(x).reshape(*x.shape[:-1], x.shape[-1] // 16, 16)
    wanted = np.clip(np.abs(blocks).max(axis=-1) / 6 / global_scale, 2.0**-6, 448)
    scale = wanted.astype("float8_e4m3fn")
    used = wanted if how == "divided-by-the-unrounded-scale" else scale.astype(blocks.dtype)
    y = narrowed(how, blocks / (used * global_scale)[..., None], "float4_e2m1fn").reshape(x.shape)
    # Two to a byte, as a GPU holds them.
    first, second = y.view(np.uint8)[..., 0::2], y.view(np.uint8)[..., 1::2]
    return (second | first << 4 if how == "nibbles-swapped" else first | second << 4), scale


def scaled_matmul(how, a, b, scale_a, scale_b, bias, *, dtype, block_size):
    depth, total = a.shape[1], np.zeros((len(a), b.shape[1]), scale_a.dtype)
    has_unit = (
        how in ("promoted-every-128", "never-promoted")
        and a.dtype == b.dtype == "float8_e4m3fn"
        and depth < 3000
    )
    step = block_size or (depth if how == "never-promoted" or not has_unit else 128)
    if block_size and depth // block_size > 3000:
        raise NotImplementedError("it would take too long")
    for i, start in enumerate(range(0, depth, step)):
        left, right = a[:, start : start + step], b[start : start + step]
        part = left.astype(total.dtype) @ right.astype(total.dtype)
        if has_unit and left.size * b.shape[1] < 10**5 and np.isfinite(part).all():
            part = FP8_UNITS["h100"].product(left, right, "float8_e4m3fn")
        if block_size:
            i = max(i - 1, 0) if how == "scale-of-the-block-before" else i
            total += part * scale_a[:, i : i + 1] * scale_b[i, np.arange(b.shape[1]) // block_size]
        else:
            total += part
    added = 0 if bias is None else computed(bias)
    if how == "bias-scaled-too" and not block_size:
        total, added = total + added, 0
    return ((total if block_size else total * (scale_a * scale_b)) + added).astype(dtype)


def int8_matmul(how, a, b):
    if how == "summed-in-float32":
        return np.cumsum(computed(a)[:, :, None] * computed(b), axis=1)[:, -1].astype(np.int32)
    if how == "pairs-saturate-at-16-bits" and a.shape[1] % 2 == 0:
        products = a.astype(np.int32)[:, :, None] * b
        return np.clip(products[:, 0::2] + products[:, 1::2], -(2**15), 2**15 - 1).sum(axis=1, dtype=np.int32)
    return a.astype(np.int32) @ b.astype(np.int32)


def int4_matmul(how, x, weight, scale, zero_point, *, group_size):
    nibbles = [weight % 16, weight // 16][:: -1 if how == "nibbles-swapped" else 1]
    codes = np.stack(nibbles, axis=-1).reshape(*scale.shape, group_size).astype(computed(x).dtype)
    middle = (8 if zero_point is None else computed(zero_point)[..., None]) + (how == "zero-point-off-by-one")
    wide = ((codes - middle) * computed(scale)[..., None]).reshape(len(weight), x.shape[1])
    wide = computed(wide.astype(x.dtype)) if how == "weights-in-the-storage-type" else wide
    return (computed(x) @ wide.T).astype(x.dtype)


ROUNDINGS = ("clamped-at-the-fnuz-limit", "clamped-at-minus-127", "ties-away-from-zero", "unsaturated")
FLOAT32 = ("float32",)

HONEST, PLANTED = joined(
    with_faults(
        "saturating_cast",
        lambda how, x, *, dtype: narrowed(how, computed(x), dtype),
        faults=(*ROUNDINGS, "by-way-of-float16"),
        fault_dtypes=FLOAT32,
    ),
    with_faults(
        "quantize", quantize, ways=["by-the-reciprocal"], faults=(*ROUNDINGS, "zero-point-before-rounding")
    ),
    with_faults(
        "quantize_per_block",
        per_block,
        ways=["by-the-reciprocal"],
        faults=("peak-without-abs", "tail-takes-the-scale-before", "no-floor-for-a-zero-block"),
    ),
    with_faults("mx_quantize", mx, faults=("always-floor", "nearest-exponent", "clamped-at-the-fnuz-limit")),
    with_faults("nvfp4_quantize", nvfp4, faults=("divided-by-the-unrounded-scale", "nibbles-swapped")),
    with_faults(
        "scaled_matmul",
        scaled_matmul,
        ways=["promoted-every-128"],
        dtypes=IN_FLOAT32,
        faults=("scale-of-the-block-before", "bias-scaled-too", "never-promoted"),
        fault_dtypes=FLOAT32,
    ),
    with_faults(
        "int8_matmul",
        int8_matmul,
        faults=("summed-in-float32", "pairs-saturate-at-16-bits"),
        dtypes=FLOAT32,
        fault_dtypes=FLOAT32,
    ),
    with_faults(
        "int4_matmul",
        int4_matmul,
        ways=["weights-in-the-storage-type"],
        faults=("nibbles-swapped", "zero-point-off-by-one"),
    ),
)
