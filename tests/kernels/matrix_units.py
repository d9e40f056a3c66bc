"""The fused sums of GPU matrix units, bit for bit as modelled by MMA-Sim (arXiv 2511.10909).

A unit adds a few exact products to its float32 accumulator at each step. It lines the addends up under the
largest exponent, and drops the bits that fall off the end.
"""

import math
from dataclasses import dataclass

import ml_dtypes
import numba
import numpy as np

from .skeleton import runs


@dataclass(frozen=True)
class Unit:
    products: int  # in one step
    kept_bits: int  # below the largest exponent
    result_bits: int = 23
    is_amd: bool = False

    def product(self, left, right, dtype, start=0):
        """start + left @ right in float32, for operands that are first narrowed to `dtype`."""
        left, right = _narrowed(left, dtype), _narrowed(right.mT, dtype)
        batch = np.broadcast_shapes(left.shape[:-2], right.shape[:-2])
        result = np.full((*batch, left.shape[-2], right.shape[-2]), start, np.float32)
        operands = [
            _flat_batch(np.broadcast_to(part, (*batch, *part.shape[-2:])).copy())
            for operand in (left, right)
            for part in (operand, _stored_binades(operand, dtype))
        ]
        _accumulate(
            *operands, _flat_batch(result), self.products, self.kept_bits, self.result_bits, self.is_amd
        )
        return result


# Ada has the A100's unit for these types, and the B200 has the H100's.
HALF_UNITS = {"a100": Unit(8, 24), "h100": Unit(16, 25), "mi300": Unit(8, 24, is_amd=True)}
TF32_UNITS = {"a100": Unit(4, 24), "h100": Unit(8, 25), "mi300": Unit(4, 24, is_amd=True)}
FP8_UNITS = {"ada": Unit(16, 13, 13), "h100": Unit(32, 13, 13), "b200": Unit(32, 25)}


def on_unit(name):
    """A mixin that gives every matrix product to that GPU's unit for the storage type."""

    class OnUnit:
        def product(self, left, right, start=0):
            unit = (TF32_UNITS if self.storage is np.float32 else HALF_UNITS)[name]
            return sum(
                unit.product(left[..., run], right[..., run, :], self.storage, 0 if run.start else start)
                for run in runs(left.shape[-1])
            )

    return OnUnit


def _narrowed(operand, dtype):
    operand = np.asarray(operand).astype(dtype)
    if operand.dtype == np.float32:  # tf32: the unit does not read the last 13 bits
        operand = (operand.view(np.uint32) & 0xFFFFE000).view(np.float32)
    return operand.astype(np.float32)


def _stored_binades(operand, dtype):
    """2 to each element's exponent field, which a subnormal shares with the least normal. 0 for zero."""
    binades = np.ldexp(np.float32(0.5), np.frexp(operand)[1])
    return np.maximum(binades, np.float32(ml_dtypes.finfo(dtype).smallest_normal)) * (operand != 0)


def _flat_batch(matrices):
    return matrices.reshape(math.prod(matrices.shape[:-2]), *matrices.shape[-2:])


@numba.njit(error_model="numpy")
def _accumulate(left, left_binades, right, right_binades, result, products, kept_bits, result_bits, is_amd):
    kept_place, result_place, length = 2.0**-kept_bits, 2.0**-result_bits, left.shape[2]
    for batch, row, column in np.ndindex(result.shape):
        a, a_binades = left[batch, row], left_binades[batch, row]
        b, b_binades = right[batch, column], right_binades[batch, column]
        total = np.float64(result[batch, row, column])
        for first in range(0, length, products):
            last = min(first + products, length)
            # NVIDIA lines the accumulator up with the products, and has a lowest place. AMD adds it later.
            top = 2.0**-300 if is_amd else max(_binade(total) if total else 0.0, 2.0**-108 * kept_place)
            for k in range(first, last):
                top = max(top, np.float64(a_binades[k]) * b_binades[k])
            place, places = top * kept_place, 0.0
            per_place = 1 / place
            for k in range(first, last):
                term = np.float64(a[k]) * b[k]
                places += np.trunc(term * (np.inf if is_amd and abs(term) >= 2.0**128 else per_place))
            if is_amd:
                total = _added_downwards(total, places * place, top, kept_place)
            else:
                total = (places + np.trunc(total * per_place)) * place
                place = _binade(total) * result_place
                total = np.trunc(total / place) * place
            total = np.float64(np.float32(total))
        result[batch, row, column] = total


@numba.njit(error_model="numpy")
def _added_downwards(total, addend, top, kept_place):
    top = max(top, _binade(total))
    exact = _floored(total, top * kept_place) + _floored(addend, top * 2.0**-32)
    return _floored(exact, _binade(exact) * 2.0**-31)


@numba.njit(error_model="numpy")
def _floored(value, place):
    return np.floor(value / place) * place


@numba.njit
def _binade(value):
    """As float32 would store it, but finite for an overflow, so that an infinity survives a division."""
    power = np.int64(np.float64(value).view(np.int64) & 0x7FF0000000000000).view(np.float64)
    return min(max(power, 2.0**-126), 2.0**300)
