"""The quantisers against ONNX's evaluator, and against a search through each format's values."""

import math
from fractions import Fraction

import numpy as np
import pytest

from opproof import reference

# Bits of the exponent and of the fraction, the bias, and the largest value.
FLOATS = {
    "float8_e4m3fn": (4, 3, 7, 448),
    "float8_e5m2": (5, 2, 15, 57344),
    "float8_e4m3fnuz": (4, 3, 8, 240),
    "float8_e5m2fnuz": (5, 2, 16, 57344),
    "float4_e2m1fn": (2, 1, 1, 6),
}
x = np.random.default_rng(0).normal(size=(3, 64)) * [[1e-2], [1], [300]]


def magnitudes(dtype):
    """By their codes."""
    if dtype == "int8":
        return list(range(128))
    exponent_bits, bits, bias, largest = FLOATS[dtype]
    parts = (divmod(code, 2**bits) for code in range(2 ** (exponent_bits + bits)))
    every = (((e > 0) + Fraction(f, 2**bits)) * Fraction(2) ** (max(e, 1) - bias) for e, f in parts)
    return [float(value) for value in every if value <= largest]


def nearest(values, dtype):
    grid = magnitudes(dtype)

    def one(value):
        size = min(abs(value), grid[-1])
        return math.copysign(
            grid[min(range(len(grid)), key=lambda code: (abs(grid[code] - size), code % 2))], value
        )

    return np.vectorize(one)(values)


def assert_equal(actual, expected):
    np.testing.assert_array_equal(np.asarray(actual).astype(np.float64), expected)


@pytest.mark.parametrize("dtype", FLOATS)
def test_a_cast_takes_every_tie_to_even_and_saturates(dtype):
    grid = np.array(magnitudes(dtype))
    ties = (grid[1:] + grid[:-1]) / 2
    values = np.concatenate([grid, -ties, ties * (1 + 2.0**-20), [grid[-1] * 1.5, -np.inf]])
    assert_equal(reference.saturating_cast(values, dtype=dtype), nearest(values, dtype))


@pytest.mark.parametrize("dtype", ["int8", *FLOATS])
@pytest.mark.parametrize("size", [24, 64])
def test_a_block_fills_the_format(dtype, size):
    y, scale = (
        reference.quantize_per_token(x, dtype=dtype)
        if size == 64
        else reference.quantize_per_block(x, dtype=dtype, block_size=size)
    )
    for i, start in enumerate(range(0, 64, size)):
        block = x[:, start : start + size]
        assert_equal(scale[:, i], abs(block).max(axis=1) / magnitudes(dtype)[-1])
        assert_equal(y[:, start : start + size], nearest(block / scale[:, i, None], dtype))


@pytest.mark.parametrize(("dtype", "top"), [("float8_e4m3fn", 8), ("float8_e5m2", 15), ("float4_e2m1fn", 2)])
def test_mx_scales_follow_the_standard_or_round_up(dtype, top):
    peak = abs(x).reshape(3, 2, 32).max(axis=-1)
    scales = {"floor": np.floor(np.log2(peak)) - top, "ceil": np.ceil(np.log2(peak / FLOATS[dtype][-1]))}
    for rounding, exponent in scales.items():
        y, scale = reference.mx_quantize(x, dtype=dtype, scale_rounding=rounding)
        assert_equal(scale, 2**exponent)
        assert_equal(y, nearest(x / 2 ** exponent.repeat(32, axis=1), dtype))


def test_nvfp4_divides_by_its_rounded_scale():
    y, scale = reference.nvfp4_quantize(x, np.array(0.3))
    expected = nearest(np.maximum(abs(x).reshape(3, 4, 16).max(axis=-1) / 1.8, 2**-6), "float8_e4m3fn")
    assert_equal(scale, expected)
    assert_equal(y, nearest(x / (0.3 * expected.repeat(16, axis=1)), "float4_e2m1fn"))


def test_the_first_of_a_pair_is_the_low_nibble():
    assert_equal(reference.pack_int4(np.int8([1, 2, -1, -8])), [0x21, 0x8F])
    assert_equal(reference.unpack_int4(np.uint8([0x21, 0x8F])), [1, 2, -1, -8])
    assert_equal(reference.unpack_int4(np.uint8([0x8F]), signed=False), [15, 8])


@pytest.mark.full
@pytest.mark.parametrize("dtype", ["int8", "uint8", "int4", "uint4", *FLOATS])
@pytest.mark.parametrize("axis", [0, 1])
def test_linear_quantisation_is_that_of_onnx(dtype, axis):
    from onnx import helper
    from onnx.reference import ReferenceEvaluator

    def run(op, *arrays):
        node = helper.make_node(op, ["x", "scale", "zero"], ["y"], axis=axis)
        return ReferenceEvaluator(node).run(None, dict(zip(node.input, arrays, strict=True)))[0]

    values = np.rint(x * 4).astype(np.float32) / 4
    scale = np.resize(np.float32([0.5, 2, 1]), x.shape[axis])
    zero = (np.resize([1, 2, 5], x.shape[axis]) * ("int" in dtype)).astype(dtype)
    quantised = reference.quantize(values, scale, zero, dtype=dtype, axis=axis)
    assert_equal(quantised, run("QuantizeLinear", values, scale, zero).astype(np.float64))
    assert_equal(
        reference.dequantize(quantised, scale, zero, axis=axis),
        run("DequantizeLinear", quantised, scale, zero),
    )
