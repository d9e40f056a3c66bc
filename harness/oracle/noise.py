"""Noisy runs: the recorded graph again, with the roundings of an honest kernel drawn at random.

Errors that cancel then cancel, and those that move together add. Equal values always get equal noise.
"""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from ..core.formats import Array, Format, Shape
from .elementwise import Rule
from .fusion import fused
from .model import ROUNDING_RMS, ErrorModel, Estimate
from .primitives import SUMS, Primitive
from .products import TO_WHOLE, cut
from .verdict import Grid, grid_of, half_ulp

# The accumulator's noise, in error scales. Beside a narrower type's it costs nothing to be generous.
_GAIN, _GAIN_IN_FLOAT32 = 3.0, 0.5
_COMMON = 0.5  # the share of it that is alike for a whole array, as a library function's bias is
_OF_A_CONSTANT = 0.7
_ARITHMETIC = ("add", "subtract", "multiply", "divide")
# By run. A kernel takes one branch throughout, but may pair the sides of different kinks as it likes.
_OPEN_BRANCHES = {0: (0, 1), 2: (1,), 8: (), 10: (0,)}
_GOLDEN, _MIXER = np.uint64(0x9E3779B97F4A7C15), np.uint64(0xBF58476D1CE4E5B9)


class NoisyModel(ErrorModel):
    """Its estimates hold one draw of what a kernel may compute, and no error."""

    is_noisy = True

    def __init__(self, model: ErrorModel, run: int, *, is_for_backward: bool = False) -> None:
        vars(self).update(vars(model))
        self._is_for_backward, self._peak = is_for_backward, np.zeros(0)
        # The rules then give the accumulator's error alone, and narrower roundings really take place.
        self.compute, self.run, self._random = self.accumulator, run, np.random.default_rng(run)
        self.rounds_on_grid = run % 4 == 3
        is_float32 = self.storage.name == "float32" and not model.rounds_narrow
        self._gain = _GAIN_IN_FLOAT32 if is_float32 else _GAIN

    def loaded(self, a: Estimate, common: float = _COMMON) -> Estimate:
        if a.value.dtype.kind != "f":
            return a
        aligned, alike, salt = self._random.normal(size=3) * (common, common, 1)
        value = _perturbed(a.value, a.error, self._gain, aligned, alike, salt)
        return Estimate(value, np.zeros(value.shape), a.stored, a.exact)

    def evaluate(
        self, name: str, row: Primitive, operands: tuple[Estimate, ...], parameters: Mapping[str, Any]
    ) -> Estimate:
        is_narrow = self.is_loose and any(a.stored for a in operands)
        if is_narrow and name in _ARITHMETIC:
            # Any factor may be regrouped, and an addend only if it is broadcast.
            size = max(a.value.size for a in operands) if name in ("add", "subtract") else -1
            inverts = name == "divide" and self.run % 2 == 1 and not self.is_deep
            a, b = operands
            operands = self._beforehand(a, size), self._beforehand(b, size, inverts=inverts)
        z = super().evaluate(name, row, operands, parameters)
        z = self._recomputed(name, z) if self._is_for_backward else z
        if name == "start":
            return self.loaded(z, 0.0)
        if not (isinstance(row.error, Rule) or name in SUMS or name in ("matmul", "cumprod")):
            return z
        # Outside a matrix unit, products drift together only as far as their terms have one sign.
        is_scattered = name == "matmul" and not self.has_matrix_unit
        z = self.loaded(z, _COMMON * math.prod(map(_one_signed, operands)) if is_scattered else _COMMON)
        if is_narrow and name == "mean" and (count := operands[0].value.shape[-1]):
            z = z._replace(value=z.value * (count * self._constant(np.array(1 / count))))
        return self.as_stored(z) if is_narrow else z

    def as_stored(self, a: Estimate) -> Estimate:
        return a._replace(value=self.rounded(a.value, self.storage.dtype))

    def narrowed(self, a: Estimate, form: Format) -> Estimate:
        held = super().narrowed(a, form)
        if self.settles and not held.exact:
            # Equal values may have parted in a kernel's earlier rounding, which the iteration magnifies.
            noise = self._random.uniform(-1, 1, held.value.shape) * form.half_ulp(held.value)
            return a._replace(value=held.value + noise * (held.value != 0), exact=False)
        return held if held.exact else a._replace(value=self.rounded(held.value, form.dtype), exact=False)

    def as_factor(self, a: Estimate, unit: Array | float) -> Estimate:
        return a._replace(value=self.rounded(a.value / unit, self.storage.dtype) * unit)

    def as_cut(self, a: Estimate, bits: int) -> Estimate:
        return a._replace(value=cut(a.value, bits, TO_WHOLE[self.run % len(TO_WHOLE)]))

    def with_partial_sums(self, z: Array, sizes: Array) -> tuple[Array, Array | float]:
        gain = ROUNDING_RMS * self.storage.unit_roundoff
        # One addend that meets many values on the grid rounds the same way each time.
        alike, salt = self._random.normal(size=2) * (_COMMON * (self.is_loose and not self.is_chain), 1)
        return _perturbed(z, sizes, gain, 0.0, alike, salt), 0.0

    def sides(self, shape: Shape, branch: int) -> Array:
        """Whether a branch gets the gradient at each tie or kink: all alike in a quarter of the runs."""
        alike = _OPEN_BRANCHES.get(self.run % 16)
        return np.full(shape, branch in alike) if alike is not None else self._random.random(shape) < 0.5

    def rounded(self, values: Array, dtype: np.dtype[Any]) -> Array:
        """Mostly at a random scale, since a kernel that groups its factors otherwise rounds other values."""
        scale = 1.0 if self.rounds_on_grid else self._random.uniform(0.5, 1)
        return np.asarray(_rounded(grid_of(dtype), values, scale))

    def _recomputed(self, name: str, z: Estimate) -> Estimate:
        """Backward may get a softmax from its log-sum-exp, whose rounding does not cancel."""
        if name == "max":
            self._peak = z.value
        elif name == "sum" and self._peak.shape == z.value.shape:
            share, self._peak = np.fmin(self.ua * np.abs(self._peak), 1), np.zeros(0)
            return z.with_error(z.error + share * z.size)
        return z

    def _beforehand(self, a: Estimate, size: int, *, inverts: bool = False) -> Estimate:
        """One op's kernel may invert an operand, or fold it into another. Equal values then round alike."""
        if not a.stored:
            # A count is held exactly, and its reciprocal is not.
            held = 1 / self._constant(1 / a.value) if inverts else self._constant(a.value)
            return a._replace(value=np.asarray(held))
        if self.is_deep or a.value.size == size:
            return a
        shift = _OF_A_CONSTANT * ROUNDING_RMS * self.storage.unit_roundoff
        held = _perturbed(a.value, a.size, shift, 0.0, 0.0, self._random.normal())
        return a._replace(value=np.asarray(held))

    def _constant(self, values: Array) -> Array:
        """A loose kernel may round a scalar or a wider operand first. It keeps its range."""
        fractions, exponents = np.frexp(values.astype(np.float64))
        held = fractions.astype(self.storage.dtype).astype(np.float64)
        if not self.is_deep:
            # One op's kernel has constants of its own, such as 1 − β. Their error is bounded, unlike noise.
            gap = self.rounded(fractions, self.storage.dtype) - fractions
            held = np.where(held == fractions, held, fractions + _OF_A_CONSTANT * gap)
        elif self.run % 2:
            held = np.where(
                fractions == 0, 0, 1 / (1 / fractions).astype(self.storage.dtype).astype(np.float64)
            )
        return np.asarray(np.ldexp(held, exponents))


def turn_of(run: int) -> int:
    """Picks a run's formula. Every fourth run rounds on the true grid, and each formula needs such runs."""
    return run + run // 4


def _one_signed(a: Estimate) -> float:
    """From 0 for signs that are balanced, to 1."""
    return abs(float(np.nansum(np.sign(a.value, dtype=np.float64)))) / max(int(np.count_nonzero(a.value)), 1)


@fused
def _perturbed(value: float, error: float, gain: float, aligned: float, alike: float, salt: float) -> float:
    # The last bits of a float64 depend on the order of a sum, so they do not tell values apart.
    bits = ((np.float64(value).view(np.uint64) >> np.uint64(24)) ^ np.float64(salt).view(np.uint64)) * _GOLDEN
    uniform = (((bits ^ (bits >> np.uint64(31))) * _MIXER) >> np.uint64(11)) / 2.0**53 - 0.5
    noise = gain * error * (math.sqrt(12) * uniform + math.copysign(1.0, value) * aligned + alike)
    return float(value + noise) if math.isfinite(noise) else value


@fused
def _rounded(grid: Grid, value: float, scale: float) -> float:
    spacing = 2 * half_ulp(grid, abs(value * scale))
    rounded = np.rint(value * scale / spacing) * spacing / scale
    return float(rounded) if math.isfinite(rounded) else value
