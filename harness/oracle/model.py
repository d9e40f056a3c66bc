"""What the oracle assumes about a kernel's arithmetic, and the value that it tracks."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from ..dtypes import Array, Format

# K: how many error scales an honest kernel may be away from the reference.
MARGINS = {"strict": 8.0, "loose": 4.0, "tf32": 8.0}
LIBRARY_FUNCTION_ULPS = 4.0


class Estimate(NamedTuple):
    """A float64 value, and the scale of the error with which an honest kernel would hold it.

    An infinite error means unjudged. A zero error on 0, NaN or an infinity means exactly that value.
    """

    value: Array
    error: Array
    stored: bool = False  # derives from a storage-typed tensor, so a loose kernel rounds it to that type
    exact: bool = False  # only moved or selected since it was an input

    @property
    def size(self) -> Array:
        magnitude: Array = np.abs(self.value)
        return magnitude

    @property
    def is_exact_zero(self) -> Array:
        mask: Array = (self.value == 0) & (self.error == 0)
        return mask

    def unjudged_where(self, mask: Array) -> "Estimate":
        return self._replace(error=np.where(mask, np.inf, self.error)) if mask.any() else self


@dataclass(frozen=True)
class ErrorModel:
    storage: Format
    precision: str = "strict"
    # Elements of a large matrix product for which the cheap error estimate is not to be trusted.
    suspects: Array | None = None
    # Filled while a reference runs: the shapes of the products that got the cheap estimate.
    cheap_products: list[tuple[int, ...]] = field(default_factory=list)

    @cached_property
    def accumulator(self) -> Format:
        return self.storage.accumulator

    @cached_property
    def compute(self) -> Format:
        return self.storage if self.precision == "loose" else self.accumulator

    @cached_property
    def is_loose(self) -> bool:
        """For float32 and float64 there is no narrower type to be loose in."""
        return self.compute is not self.accumulator

    @cached_property
    def k(self) -> float:
        return MARGINS["loose" if self.is_loose else "strict"]

    @cached_property
    def ua(self) -> float:
        return self.accumulator.unit_roundoff

    def near_overflow(self, *, stored: bool) -> float:
        """Past this size, whether a formula overflows depends on how a kernel groups its factors."""
        limit = self.accumulator.largest * self.ua
        return min(limit, self.compute.largest / 256) if stored else limit

    def low(self, a: Estimate) -> Array:
        """The smallest magnitude that a kernel may hold for `a`."""
        magnitude: Array = np.maximum(a.size - self.k * a.error, 0)
        return magnitude

    def high(self, a: Estimate) -> Array:
        magnitude: Array = a.size + self.k * a.error
        return magnitude

    def tensor(self, values: ArrayLike, *, stored: bool) -> Estimate:
        value = np.asarray(values).astype(np.float64, order="C")
        certain = (value == 0) | ~np.isfinite(value)
        error = np.where(certain, 0, self.ua * np.abs(value) + self.accumulator.floor)
        return Estimate(value, error, stored, exact=True)

    def attribute(self, number: float) -> Estimate:
        """A kernel may round a float attribute to the accumulator type before or after it uses it."""
        return self.tensor(number, stored=False)._replace(exact=False)

    def literal(self, values: ArrayLike) -> Estimate:
        if isinstance(values, int) and abs(values) * self.ua < 1:
            return Estimate(np.array(float(values)), np.zeros(()), exact=True)
        value = np.asarray(values).astype(np.float64)
        representable = (value.astype(self.accumulator.dtype) == value) | np.isnan(value)
        error = np.where(representable, 0, self.ua * np.abs(value) + self.accumulator.floor)
        return Estimate(value, error, exact=bool(representable.all()))

    def narrowed(self, a: Estimate, form: Format) -> Estimate:
        """`a` where a reference casts it: a kernel may round it to `form` there, or not."""
        value = a.value.astype(np.float64)
        is_held_exactly = (a.exact or a.value.dtype == bool) and (value.astype(form.dtype) == value).all()
        if form.unit_roundoff <= self.ua or is_held_exactly:
            return a._replace(value=value)
        # A half ulp is a bound and not a scale. Twice it leaves room for a root sum of squares to shrink it.
        rounding = np.where(a.is_exact_zero | ~np.isfinite(value), 0, 2 * form.half_ulp(value) / self.k)
        overflows = np.isfinite(value) & (self.high(a) > form.largest)
        return Estimate(value, np.where(overflows, np.inf, a.error + rounding), a.stored)

    def result(
        self, z: Array, terms: Sequence[Array | float], *, stored: bool, library: bool = False
    ) -> Estimate:
        """Combine independent error terms with the rounding of `z` itself. What may overflow is unjudged."""
        form = self.compute if stored else self.accumulator
        ulps = LIBRARY_FUNCTION_ULPS if library and form is self.accumulator else 1.0
        size = np.abs(z)
        rounding = ulps * form.unit_roundoff * size
        squares = rounding * rounding
        for term in terms:
            squares += term * term
        error = np.sqrt(squares) + form.floor
        if np.count_nonzero(size + self.k * error <= form.largest) < z.size:
            # The squares of large float64 errors overflow before the errors do.
            error = np.where(np.isinf(error), sum(terms, rounding), error)
            error = np.where(size + self.k * error <= form.largest, error, np.inf)
        return Estimate(np.asarray(z), np.asarray(error), stored)
