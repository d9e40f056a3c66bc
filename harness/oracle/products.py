"""The error of a matrix product, on a CPU or in an accelerator's matrix unit."""

import math
from collections.abc import Callable, Iterator
from functools import cached_property
from itertools import pairwise

import numpy as np

from ..core.formats import Array
from .arithmetic import PRECISIONS
from .elementwise import multiply
from .fusion import Element, Row, fused
from .model import Constants, ErrorModel, Estimate, Function, rounded
from .summation import LONGEST_SERIAL_SUM, never_overflows, order_error, total

MOST_PRODUCTS_FORMED = 2**21
_LARGEST_OPERAND = 2**22  # a larger one is taken in parts, to bound the memory
# To even, away from zero, and towards zero: libraries and hardware use all three.
TO_WHOLE = (np.rint, lambda x: np.trunc(x + np.copysign(0.5, x)), np.trunc)
_LONGEST_HEAD = 256
# A library may split a product that is longer than most attention heads.
_LONGEST_WHOLE, _SHORTEST_SLICE, _MOST_SLICES = 128, 64, 8
# Of L's scatter. K times this is still 11 standard deviations of a serial sum, and a chain adds many up.
_SCATTER_IN_A_CHAIN = 0.4
# The fraction bits that a matrix unit keeps of each term, at the exponent of the largest.
_UNIT_BITS = 24
# It cuts its sum too, at twice that spacing after 8 terms.
_CUTS_OF_THE_SUM = 1 / 4
# What a transform makes of a rounding: in the accumulator for 4 × 4 tiles, and in a narrow type for 2 × 2.
_GROWTH, _GROWTH_IF_NARROW, _HEADROOM = 16, 2, 256
_FAR_FROM_DATA = 1 / 8
_PROMOTED_EVERY = 128  # terms of an fp8 product


def matmul(model: ErrorModel, function: Function, a: Estimate, b: Estimate) -> Estimate:
    """Both operands have at least two axes."""
    may_be_split = model.may_split and a.value.shape[-1] > _LONGEST_WHOLE and not _is_attention(model, a, b)
    model.has_product = True
    # After a transform, a gradient sums the errors of many windows, which are large already.
    if not (a.exact and b.exact) or model.arithmetic.mixes_tiles:
        model.start_chain()
    a, b = _as_multiplied(model, a, b)
    count = min(1 + b.value.size // _LARGEST_OPERAND, max(b.value.shape[-1], 1))
    if count == 1:
        return _product(model, a, b, may_be_split=may_be_split)
    columns = zip(*(np.array_split(part, count, axis=-1) for part in (b.value, b.error)), strict=True)
    parts = [
        _product(model, a, Estimate(part[0], part[1], b.stored, b.exact), may_be_split=may_be_split)
        for part in columns
    ]
    value, error = (np.concatenate([part[i] for part in parts], axis=-1) for i in range(2))
    return Estimate(value, error, a.stored or b.stored)


def _is_attention(model: ErrorModel, a: Estimate, b: Estimate) -> bool:
    """Its products are inside one kernel, which has no need to store a partial sum."""
    follows_softmax = not a.exact and a.value.shape[-1] in model.peaks and _are_weights(a.value)
    if follows_softmax or min(a.value.ndim, b.value.ndim) < 3:
        return follows_softmax
    # The scores come before any softmax, and each product of a backward has the keys along some axis.
    sizes = (*a.value.shape[-2:], b.value.shape[-1])
    return sizes[1] <= _LONGEST_HEAD or not ((a.exact and b.exact) or model.peaks.isdisjoint(sizes))


def _are_weights(values: Array) -> bool:
    return bool(
        np.fmin.reduce(values, None, initial=0) >= 0 and np.fmax.reduce(values, None, initial=0) < 1.01
    )


def is_fp8(a: Estimate) -> bool:
    """By its values, since it may have been widened."""
    if not a.exact or any(math.frexp(x)[0] * 16 % 1 > 0 for x in a.value.flat[:8].tolist()):
        return False
    return np.array_equal(cut(a.value, 3, np.trunc), a.value, equal_nan=True)


def _as_multiplied(model: ErrorModel, a: Estimate, b: Estimate) -> list[Estimate]:
    """A matrix unit takes its operands in the storage type, or in tf32."""
    if bits := model.arithmetic.product_bits:
        is_foreseen = a.exact and b.exact and not model.is_noisy
        return [a, b] if is_foreseen else [model.as_cut(a, bits), model.as_cut(b, bits)]
    is_wider = [model.is_half and not x.exact and not (model.is_loose and x.stored) for x in (a, b)]
    return [
        model.as_factor(x, _unit(x.value)) if wider else x for x, wider in zip((a, b), is_wider, strict=True)
    ]


def _unit(values: Array) -> Array | float:
    """Softmax weights may be divided by their total before they are rounded, and then underflow sooner."""
    if not _are_weights(values):
        return 1.0
    rows, columns = (np.fmax(values.sum(axis, keepdims=True), 1) for axis in (-1, -2))
    return np.asarray(np.maximum(rows, columns))


class _Sums:
    """What is known of a product's terms and partial sums without forming them."""

    def __init__(self, a: Array, b: Array, slices: int) -> None:
        self.a, self.b, self.depth = a, b, a.shape[-1]
        count = self.count = min(max(slices, 1), _MOST_SLICES)
        if count == 1:
            self.z = a @ b
            self.largest = self.usual = np.abs(self.z)
            return
        self.z = self.largest = self.usual = self.parts = self.running = np.zeros(())
        for i, part in enumerate(self.slices()):
            before, self.z, self.parts = self.z, self.z + part, self.parts + part**2
            reached = np.maximum(np.maximum(np.abs(before), np.abs(self.z)), np.abs(part))
            self.largest, self.usual = np.maximum(self.largest, reached), self.usual + reached / count
            self.running = self.running + self.z**2 if 0 < i < count - 1 else self.running

    def slices(self) -> Iterator[Array]:
        for start, stop in pairwise(self.depth * i // self.count for i in range(self.count + 1)):
            yield self.a[..., start:stop] @ self.b[..., start:stop, :]

    @cached_property
    def squares(self) -> Array:
        return np.asarray(self.a**2 @ self.b**2)

    @cached_property
    def peak(self) -> Array:
        """About the largest partial sum. Where terms cancel, it is as large as the root of their squares."""
        return np.asarray(np.maximum(self.largest, np.sqrt(self.squares)))

    @cached_property
    def profiles(self) -> list[Array]:
        """`_profile` of each element's row, and then of its column."""
        in_a, in_b = (_profile(np.sort(np.ascontiguousarray(x))) for x in (self.a, self.b.swapaxes(-1, -2)))
        return [*(part[..., :, None] for part in in_a), *(part[..., None, :] for part in in_b)]


def _product(model: ErrorModel, a: Estimate, b: Estimate, *, may_be_split: bool) -> Estimate:
    (*from_a, plain_a), (*from_b, plain_b) = _ordinary_part(a), _ordinary_part(b)
    left, right = Estimate(*from_a), Estimate(*from_b)
    is_ordinary = np.count_nonzero(plain_a) == plain_a.size and np.count_nonzero(plain_b) == plain_b.size
    depth, stored, arithmetic = a.value.shape[-1], a.stored or b.stored, model.arithmetic
    is_small = max(a.value.size * b.value.shape[-1], b.value.size * a.value.shape[-2]) <= MOST_PRODUCTS_FORMED
    has_unit = model.has_matrix_unit or (model.storage.name == "float32" and is_fp8(a) and is_fp8(b))
    is_split, is_sliced = may_be_split, has_unit or not is_small
    slices = math.ceil(depth / _LONGEST_WHOLE) if is_split else depth // _SHORTEST_SLICE * is_sliced
    sums = _Sums(left.value, right.value, slices)
    z, magnitude = sums.z.copy(), left.size @ right.size
    if is_small and z.size * depth <= MOST_PRODUCTS_FORMED:
        columns = right.value.swapaxes(-1, -2)
        products = np.multiply(left.value[..., :, None, :], columns[..., None, :, :], order="C")
        own = order_error(model.constants, products)
    else:
        share = _SCATTER_IN_A_CHAIN if model.is_chain else 1.0
        own = _estimated_order_error(model.constants, share, depth, sums.peak, sums.squares, *sums.profiles)
    if has_unit:
        own = np.hypot(own, _truncation(model, sums, magnitude, arithmetic.sum_bits))
    if model.has_fp8 and not arithmetic.sum_bits and is_fp8(a) and is_fp8(b):
        own = np.hypot(own, _promoted(model, left.value, right.value))
    if arithmetic.mixes_tiles:
        own = own + (_mixed(model, left.size, right.size) if is_ordinary else math.inf)
    if arithmetic.product_bits and not model.is_noisy:
        own = own + _cut_reach(a.exact and b.exact, sums, arithmetic.product_bits) / model.k

    partial: Array | float = 0.0
    if is_split:
        model.splits = True
        z, partial = _with_stored_slices(model, sums, magnitude)
        own = np.where(_slices_may_overflow(model.storage.largest, sums, magnitude), math.inf, own)
    elif model.is_loose:
        z, partial = model.with_partial_sums(z, np.sqrt(sums.squares))
    m = model.rounding(stored=stored)
    error = _product_error(m, z, magnitude, depth, *_inherited(model, left, right), own, partial)
    if not (is_ordinary or arithmetic.mixes_tiles):
        redo = np.broadcast_to(~plain_a.all(-1, keepdims=True) | ~plain_b.all(-2, keepdims=True), z.shape)
        if np.count_nonzero(redo):
            z[redo], error[redo] = _term_by_term(model, a, b, np.argwhere(redo))
    return Estimate(z, error, stored)


def _with_stored_slices(model: ErrorModel, sums: _Sums, magnitude: Array) -> tuple[Array, Array | float]:
    """A split product, and its error from the slices and their running sum, which are all stored."""
    # Where terms cancel within these slices, a kernel's other ones are larger.
    excess = np.maximum(sums.squares - sums.parts, 0)
    if not model.is_noisy:
        subnormal = 2 * sums.count * model.storage.smallest_normal**2 * (magnitude > 0)
        return model.with_partial_sums(sums.z.copy(), np.sqrt(excess + sums.parts + sums.running + subnormal))

    # They are really rounded, since rows that are nearly equal then share their errors.
    def stored(values: Array) -> Array:
        return model.as_stored(Estimate(values, np.zeros(()))).value

    z = np.zeros(())
    for i, part in enumerate(sums.slices()):
        z = (stored(z) if i > 1 else z) + stored(part)
    return model.with_partial_sums(z, np.sqrt(excess))


def _slices_may_overflow(largest: float, sums: _Sums, magnitude: Array) -> Array:
    """Where the result does not, or to its other side. Terms of one sign do neither."""
    size = np.abs(sums.z)
    room = np.where(size < largest, np.minimum(2 * (largest - size), largest), largest)
    return np.asarray((2 * sums.peak > largest) & (magnitude - size > room))


def _inherited(model: ErrorModel, a: Estimate, b: Estimate) -> tuple[Array | float, Array | float]:
    if model.is_noisy or not (a.error.any() or b.error.any()):
        return 0.0, 0.0
    if model.is_chain:
        squares = a.error**2 @ model.high(b) ** 2 + a.value**2 @ b.error**2
        if np.isfinite(squares).all():
            return np.sqrt(squares), 0.0
    return a.error @ model.high(b), a.size @ b.error


@fused
def _product_error(
    m: Constants,
    z: float,
    magnitude: float,
    depth: float,
    from_left: float,
    from_right: float,
    own: float,
    partial: float,
) -> float:
    if not never_overflows(m.largest, magnitude, z, 0.0):
        return math.inf
    # Each product may underflow on its own.
    underflow = depth * m.floor if magnitude > 0 else 0.0
    return rounded(m, z, (from_left, from_right, own, underflow, partial))


def _truncation(model: ErrorModel, sums: _Sums, magnitude: Array, bits: int | None) -> Array:
    """A matrix unit cuts towards zero, so terms of one sign drift, in proportion to their number."""
    of_one_sign = np.fmin(2 * sums.peak / magnitude, 1)
    if bits:
        # With so few bits it matters that scattered terms lose half a step, and only equal ones a whole.
        are_equal = np.sqrt(sums.profiles[0] * sums.profiles[3]) / max(sums.depth, 1) ** 2
        steps = of_one_sign * np.minimum(0.55 + 2 * are_equal, 1) + 1 / model.arithmetic.sum_terms
    else:
        steps = of_one_sign + _CUTS_OF_THE_SUM
    step = 2.0 ** -(bits or _UNIT_BITS) * np.maximum(sums.usual, np.sqrt(sums.squares))
    return np.asarray(min(sums.depth, LONGEST_SERIAL_SUM) * steps * step / model.k)


def _promoted(model: ErrorModel, a: Array, b: Array) -> Array:
    """An fp8 unit may keep few bits of a sum, provided that it hands each short run to a float32 one."""
    squares = drift = np.zeros(())
    # Runs that are formed together become a batch axis.
    at_once = max(MOST_PRODUCTS_FORMED // max(a[..., :1].size * b[..., :1, :].size, 1), 1) * _PROMOTED_EVERY
    whole = a.shape[-1] // _PROMOTED_EVERY * _PROMOTED_EVERY
    for start, stop in pairwise(dict.fromkeys([*range(0, whole, at_once), whole, a.shape[-1]])):
        length = min(stop - start, _PROMOTED_EVERY)
        runs = (stop - start) // length
        left = a[..., start:stop].reshape(*a.shape[:-1], runs, length).swapaxes(-2, -3)
        right = b[..., start:stop, :].reshape(*b.shape[:-2], runs, length, b.shape[-1])
        sums, magnitude = (
            _Sums(left, right, 2 if length == _PROMOTED_EVERY else 1),
            np.abs(left) @ np.abs(right),
        )
        error = _truncation(model, sums, magnitude, PRECISIONS["fp8"].sum_bits)
        squares = squares + (error**2).sum(axis=-3)
        drift = drift + (error * np.nan_to_num(sums.z / magnitude)).sum(axis=-3)
    return np.asarray(np.sqrt(squares + drift**2))


def _mixed(model: ErrorModel, a: Array, b: Array) -> Array | float:
    """A transform mixes a tile or a whole image, so each element's error follows the largest of them."""
    if not (a.size and b.size):
        return 0.0
    norms = [np.linalg.norm(x, axis=axis).max() for x, axis in ((a, -1), (b, -2))]
    scale = float(norms[0] * norms[1] / math.sqrt(a.shape[-1]) + a.max() * b.max())
    if (
        max(a.max(), b.max()) * _HEADROOM > model.storage.largest
        or scale * _HEADROOM**2 > model.accumulator.largest
    ):
        return math.inf
    bits = model.arithmetic.product_bits
    narrow = 2.0**-bits / 2 if bits else model.narrow * model.is_half
    # Transformed operands may underflow too.
    lost = model.storage.floor * _GROWTH * float(sum(norms))
    # Narrow roundings stay within a small tile, so a window of padding gets only a share of them.
    sizes = a.mean(axis=-1, keepdims=True)
    near = np.clip(2 * sizes / (sizes.max() or 1), _FAR_FROM_DATA, 1)
    return np.asarray(scale * (_GROWTH * model.ua + _GROWTH_IF_NARROW * narrow * near) + lost)


def _cut_reach(is_foreseen: bool, sums: _Sums, bits: int) -> Array:
    """How far the product moves if its operands are rounded or cut to so many fraction bits."""
    if is_foreseen:
        gaps = [np.abs(cut(sums.a, bits, how) @ cut(sums.b, bits, how) - sums.z) for how in TO_WHOLE]
        return np.asarray(np.max(gaps, axis=0))
    # The operands' errors hold the scatter. This is the shrinking of both.
    return np.asarray(2 * 2.0**-bits * np.abs(sums.z))


def cut(values: Array, bits: int, to_whole: Callable[[Array], Array]) -> Array:
    fraction, exponent = np.frexp(values)
    return np.asarray(np.ldexp(to_whole(fraction * 2 ** (bits + 1)), exponent - bits - 1))


@fused
def _ordinary_part(a: Element) -> tuple[float, float, bool]:
    """The value and error, with zeros in place of what is special or unjudged, and a mask of the rest."""
    is_ordinary = math.isfinite(a.value) and math.isfinite(a.error)
    return (a.value, a.error, True) if is_ordinary else (0.0, 0.0, False)


@fused
def _profile(ordered: Row) -> tuple[float, float, float]:
    """Of a sorted row: its ordered pairs of equal non-zero values, its median's size, and its spread."""
    pairs = earlier_equals = 0
    for i in range(len(ordered)):
        is_equal = i > 0 and ordered[i] - ordered[i - 1] <= abs(ordered[i]) * 2.0**-40
        earlier_equals = earlier_equals + 1 if is_equal else 0
        pairs += 2 * earlier_equals + 1 if ordered[i] != 0 else 0
    count = len(ordered)
    return float(pairs), abs(ordered[count // 2]), ordered[3 * count // 4] - ordered[count // 4]


@fused
def _estimated_order_error(
    m: Constants,
    share: float,
    depth: float,
    peak: float,
    squares: float,
    pairs_a: float,
    middle_a: float,
    spread_a: float,
    pairs_b: float,
    middle_b: float,
    spread_b: float,
) -> float:
    """L without forming the products. Those that repeat, or lie within an ulp, round alike."""
    serial = min(LONGEST_SERIAL_SUM / depth, 1.0)
    step = m.ua * peak * serial + m.floor
    spread = middle_a * spread_b + spread_a * middle_b + spread_a * spread_b
    clustered = depth * min(middle_a * middle_b, step) / (1 + (spread / (2 * step)) ** 2)
    # Distinct values that each repeat drift in a direction of their own.
    repeated = step * math.sqrt(pairs_a) * math.sqrt(pairs_b) / depth
    scattered = m.ua * math.sqrt(depth * serial) * math.hypot(peak / math.sqrt(3), math.sqrt(squares / 2))
    return math.hypot(share * scattered, min(max(clustered, repeated) / 2, 2 * depth * step / m.k))


def _term_by_term(model: ErrorModel, a: Estimate, b: Estimate, elements: Array) -> tuple[Array, Array]:
    """The listed elements as sums of products, under the rules that know special values."""
    batch = np.broadcast_shapes(a.value.shape[:-2], b.value.shape[:-2])
    rows = [np.broadcast_to(part, batch + part.shape[-2:]) for part in (a.value, a.error)]
    columns = [np.broadcast_to(part, batch + part.shape[-2:]).swapaxes(-1, -2) for part in (b.value, b.error)]
    chunks = 1 + len(elements) * a.value.shape[-1] // MOST_PRODUCTS_FORMED
    sums = []
    for *leading, row, column in (chunk.T for chunk in np.array_split(elements, chunks)):
        left = Estimate(rows[0][(*leading, row)], rows[1][(*leading, row)])
        right = Estimate(columns[0][(*leading, column)], columns[1][(*leading, column)])
        products = multiply(model, np.multiply, left, right)
        sums.append(total(model, np.add.reduce, products._replace(stored=a.stored or b.stored)))
    return np.concatenate([part.value for part in sums]), np.concatenate([part.error for part in sums])
