"""The value that the oracle tracks, and how one storage type and one arithmetic round it."""

import math
from collections.abc import Callable, Mapping
from functools import cache
from typing import TYPE_CHECKING, Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from ..core.formats import FORMATS, Array, Format, Shape, is_half
from .arithmetic import arithmetic_of
from .cost import Meter
from .fusion import Element, fused, helper

if TYPE_CHECKING:
    from .primitives import Primitive

# A primitive's value, from plain arrays. An error rule is handed it, and runs it.
Function: TypeAlias = Callable[..., Any]

# One rounding to a narrow type, in unit roundoffs of the value: its rms, and the slack that it gets.
ROUNDING_RMS, ROUNDING_SLACK = 0.425, 4.0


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
        return np.asarray(np.abs(self.value))

    @property
    def is_exact_zero(self) -> Array:
        return np.asarray((self.value == 0) & (self.error == 0))

    def with_error(self, error: Array) -> "Estimate":
        return Estimate(self.value, error, self.stored, self.exact)

    def unjudged_where(self, mask: Array) -> "Estimate":
        return self.with_error(np.where(mask, np.inf, self.error)) if np.count_nonzero(mask) else self


class Constants(NamedTuple):
    """The model's constants, as a fused rule sees them."""

    k: float
    ua: float
    intrinsic: float  # a library function's relative error
    tanh: float  # a further one, of tanh alone
    floor: float  # the accumulator's
    # Of the result at hand: its relative rounding, its underflow floor and its largest value.
    rounding: float
    underflow: float
    largest: float


class ErrorModel:
    is_noisy = is_recording = False
    rounds_on_grid = False  # a noisy run whose roundings are at their true scale
    meter: Meter | None = None
    # These are facts of the op, and of the call.
    rounds = settles = has_fp8 = False
    stores_totals = True  # a loose mean may store its total before it divides
    ranking: Array | None = None  # the order that the kernel found, if it shows one

    def __init__(
        self, storage: Format, precision: str = "strict", *, float32_attributes: bool = False
    ) -> None:
        self.storage, self.accumulator, self.is_half = storage, storage.accumulator, is_half(storage.name)
        self.arithmetic = arithmetic = arithmetic_of(precision, storage.name)
        self.k, self.is_loose = arithmetic.margin, arithmetic.rounds_each_step
        self.compute = storage if self.is_loose else self.accumulator
        self.ua = self.accumulator.unit_roundoff
        self.narrow = storage.unit_roundoff * ROUNDING_SLACK / self.k  # the error scale of one rounding
        self.has_matrix_unit = bool(self.is_half or arithmetic.product_bits or arithmetic.sum_bits)
        self.may_split = self.is_half  # a long product, and store its partial sums in the half type
        self.attribute_roundoff = FORMATS["float32"].unit_roundoff if float32_attributes else self.ua
        # These are set while a reference runs.
        self.is_chain = False  # inherited errors add as squares, so noisy runs must confirm a rejection
        self.has_product = False  # its backward will be a chain
        self.is_deep = False  # several ops follow each other, each with a kernel of its own
        self.rounds_narrow = False  # something may be rounded to a half type on the way
        self.splits = False  # a product may store partial sums, which is all that its kernel may regroup
        self.peaks: set[int] = set()  # the lengths of the axes that a maximum was taken along
        self.shifts: set[int] = set()  # the steps that take a maximum or a mean on which no result depends
        # For rules that round nothing.
        self.constants = self.rounding(stored=False)

    def applied(
        self, name: str, row: "Primitive", operands: tuple[Estimate, ...], parameters: Mapping[str, Any]
    ) -> Estimate:
        result = self.evaluate(name, row, operands, parameters)
        if self.meter:
            self.meter.add(name, [a.value for a in operands], result.value, is_plain=self.is_recording)
        return result

    def evaluate(
        self, name: str, row: "Primitive", operands: tuple[Estimate, ...], parameters: Mapping[str, Any]
    ) -> Estimate:
        z = self.as_declared(name, row.error(self, row.value, *operands, **parameters))
        is_arithmetic = self.rounds and name in ("add", "subtract", "multiply", "divide")
        return _exact_where_held(self, name, z, *operands) if is_arithmetic else z

    def as_declared(self, name: str, z: Estimate) -> Estimate:
        """With the error that is declared for this function. It is a bound, and so counts twice."""
        ulps = sum(ulps for primitive, ulps in self.arithmetic.more_ulps if primitive == name)
        if not ulps:
            return z
        size = np.where(np.isfinite(z.value), z.size, 0)
        return z.with_error(np.asarray(z.error + 2 * ulps * (2 * self.ua) / self.k * size))

    def loaded(self, a: Estimate) -> Estimate:
        """An input or a constant, where a graph is evaluated again."""
        return a

    def start_chain(self) -> None:
        """Errors that add in full grow by √n in each sum, which only one or two sums can afford."""
        self.is_chain = True

    def rounding(self, *, stored: bool, library: bool = False) -> Array:
        """The fields of `Constants` for a rule that rounds its result."""
        self.rounds_narrow |= stored and self.is_loose
        intrinsics = self.arithmetic.intrinsic_ulps, self.arithmetic.tanh_error
        return _constants(self.compute.name, self.k, *intrinsics, stored, library)

    def near_overflow(self, *, stored: bool) -> float:
        """Past this size, whether a formula overflows depends on how a kernel groups its factors."""
        limit = self.accumulator.largest * self.ua
        return min(limit, self.compute.largest / 256) if stored else limit

    def high(self, a: Estimate) -> Array:
        return a.size + self.k * a.error

    def tensor(self, values: ArrayLike, *, stored: bool) -> Estimate:
        with np.errstate(invalid="ignore"):
            value = np.asarray(values).astype(np.float64, order="C")
            return Estimate(value, _input_error(self.constants, value), stored, exact=True)

    def attribute(self, number: float) -> Estimate:
        """A kernel may round a float attribute to the accumulator type before or after it uses it."""
        value, error = self.tensor(number, stored=False)[:2]
        if self.attribute_roundoff > self.ua and math.isfinite(number) and float(np.float32(value)) != number:
            error = np.asarray(self.attribute_roundoff * abs(number))
        return Estimate(value, error)

    def literal(self, values: ArrayLike) -> Estimate:
        if isinstance(values, int) and abs(values) * self.ua < 1:
            return Estimate(np.array(float(values)), np.zeros(()), exact=True)
        value = np.asarray(values).astype(np.float64)
        error = _literal_error(self.constants, value)
        is_exact = not np.count_nonzero(error)
        # A mask of a model's size would otherwise take twice the memory.
        error = np.broadcast_to(0.0, value.shape) if is_exact and value.size > 2**16 else error
        return Estimate(value, error, exact=is_exact)

    def narrowed(self, a: Estimate, form: Format) -> Estimate:
        """`a` where a reference casts it: a kernel may round it to `form` there, or not."""
        value = a.value.astype(np.float64)
        is_held_exactly = (a.exact or a.value.dtype == bool) and (value.astype(form.dtype) == value).all()
        if form.unit_roundoff <= self.ua or is_held_exactly:
            return a._replace(value=value)
        self.rounds_narrow = True
        # A half ulp is a bound and not a scale. Twice it leaves room for a root sum of squares to shrink it.
        rounding = np.where(a.is_exact_zero | ~np.isfinite(value), 0, 2 * form.half_ulp(value) / self.k)
        overflows = np.isfinite(value) & (self.high(a) > form.largest)
        return Estimate(value, np.where(overflows, np.inf, a.error + rounding), a.stored)

    def as_factor(self, a: Estimate, unit: Array | float) -> Estimate:
        """A computed operand of a matrix product, which may be rounded to the storage type as `a / unit`."""
        self.rounds_narrow = True
        floor = self.storage.floor * ROUNDING_SLACK / self.k
        return a.with_error(
            _rounded_again(self.constants, a, self.narrow, floor * unit, self.storage.largest)
        )

    def as_cut(self, a: Estimate, bits: int) -> Estimate:
        relative = 2.0**-bits * ROUNDING_SLACK / self.k
        return a.with_error(_rounded_again(self.constants, a, relative, 0.0, self.storage.largest))

    def with_partial_sums(self, z: Array, sizes: Array) -> tuple[Array, Array | float]:
        """A sum, and its error from partial sums that were stored. `sizes` is the root of their squares."""
        self.rounds_narrow = True
        return z, self.narrow * sizes

    def as_stored(self, a: Estimate) -> Estimate:
        """Only a noisy run really rounds."""
        return a

    def sides(self, shape: Shape, branch: int) -> Array | None:
        """Only a noisy run takes a side at a tie or a kink."""
        return None


def _exact_where_held(model: ErrorModel, name: str, z: Estimate, a: Estimate, b: Estimate) -> Estimate:
    """No kernel rounds a scaling by a power of two, or a small sum of whole numbers. So a tie stays one."""
    sure_a, sure_b = (
        (x.error == 0) | (x.exact & (x.size >= model.accumulator.floor) & (x.error < np.inf)) for x in (a, b)
    )
    if name == "multiply" and a.value.size < b.value.size:
        a, b = b, a
    if name in ("add", "subtract"):
        is_held = (np.rint(a.value) == a.value) & (np.rint(b.value) == b.value) & (z.size <= 256)
    else:
        form = model.compute if z.stored else model.accumulator
        # Its reciprocal must be held too.
        is_power = (
            (np.frexp(b.size)[0] == 0.5) & (b.size * form.smallest_normal <= 1) & (b.size * form.largest > 1)
        )
        is_held = is_power & (z.size >= form.smallest_normal) & (z.value.astype(form.dtype) == z.value)
    return z.with_error(np.where(sure_a & sure_b & is_held & np.isfinite(z.value), 0, z.error))


@cache
def _constants(
    compute_name: str, k: float, intrinsic_ulps: float, tanh_error: float, stored: bool, library: bool
) -> Array:
    compute = FORMATS[compute_name]
    accumulator = compute.accumulator
    form = compute if stored else accumulator
    ua, ulps = accumulator.unit_roundoff, intrinsic_ulps if library and form is accumulator else 1.0
    shared = (k, ua, intrinsic_ulps * ua, 2 * tanh_error / k, accumulator.floor)
    return np.array(Constants(*shared, ulps * form.unit_roundoff, form.floor, form.largest))


@helper
def low(m: Constants, a: Element) -> float:
    """The smallest magnitude that a kernel may hold for `a`."""
    return larger(abs(a.value) - m.k * a.error, 0.0)


@helper
def high(m: Constants, a: Element) -> float:
    return abs(a.value) + m.k * a.error


@helper
def larger(a: float, b: float) -> float:
    """NaN if either is."""
    return a if a > b or math.isnan(a) else b


@helper
def rounded(m: Constants, z: float, terms: tuple[float, ...]) -> float:
    """Combine independent error terms with the rounding of `z` itself. What may overflow is unjudged."""
    linear = m.rounding * abs(z)
    squares = linear * linear
    for term in terms:
        linear += term
        squares += term * term
    # The squares of large float64 errors overflow before the errors do.
    error = linear if squares == math.inf else math.sqrt(squares) + m.underflow
    return error if abs(z) + m.k * error <= m.largest else math.inf


@fused
def _rounded_again(m: Constants, a: Element, relative: float, floor: float, largest: float) -> float:
    if a.error == 0 and not 0 < abs(a.value) < math.inf:
        return 0.0
    return math.hypot(a.error, relative * a.value) + floor if high(m, a) <= largest else math.inf


@fused
def _input_error(m: Constants, value: float) -> float:
    return m.ua * abs(value) + m.floor if value != 0 and math.isfinite(value) else 0.0


@fused
def _literal_error(m: Constants, value: float) -> float:
    is_held = m.ua < 2.0**-24 or np.float32(value) == value or math.isnan(value)
    return 0.0 if is_held else m.ua * abs(value) + m.floor
