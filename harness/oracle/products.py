"""The error of a matrix product."""

import math
from collections.abc import Callable

import numpy as np

from ..core.formats import Array
from .elementwise import multiply
from .fusion import Element, Row, fused
from .model import Constants, ErrorModel, Estimate, Function, rounded
from .summation import never_overflows, order_error, stored_partial_sums, total

MOST_PRODUCTS_FORMED = 2**21
# To even, away from zero, and towards zero: libraries and hardware use all three.
_TO_WHOLE = (np.rint, lambda x: np.trunc(x + np.copysign(0.5, x)), np.trunc)


def matmul(model: ErrorModel, function: Function, a: Estimate, b: Estimate) -> Estimate:
    """Both operands have at least two axes."""
    (*from_a, plain_a), (*from_b, plain_b) = _ordinary_part(a), _ordinary_part(b)
    left, right = Estimate(*from_a), Estimate(*from_b)
    z = function(left.value, right.value)
    redo = np.zeros(z.shape, bool)
    if np.count_nonzero(plain_a) < plain_a.size or np.count_nonzero(plain_b) < plain_b.size:
        redo |= ~plain_a.all(axis=-1, keepdims=True) | ~plain_b.all(axis=-2, keepdims=True)

    if z.size * a.value.shape[-1] <= MOST_PRODUCTS_FORMED:
        columns = right.value.swapaxes(-1, -2)
        products = np.multiply(left.value[..., :, None, :], columns[..., None, :, :], order="C")
        accumulated = order_error(model.constants, products)
    else:
        accumulated = _cheap_order_error(model, left.value, right.value, z)
        model.cheap_products.append(z.shape)
        if model.suspects is not None:
            redo |= model.suspects.reshape(z.shape) if model.suspects.size == z.size else True

    stored, sizes, depth = a.stored or b.stored, left.size, a.value.shape[-1]
    inherited = left.error @ model.high(right), sizes @ right.error
    unfused = stored_partial_sums(model, left.value**2 @ right.value**2) if model.is_loose else 0.0
    m = model.rounding(stored=stored)
    error = _product_error(m, z, sizes @ right.size, depth, *inherited, accumulated, unfused)
    if np.count_nonzero(redo):
        z[redo], error[redo] = _term_by_term(model, a, b, np.argwhere(redo))
    if bits := model.arithmetic.product_bits:
        error += _cut_reach(left._replace(exact=a.exact), right._replace(exact=b.exact), bits) / model.k
    return Estimate(z, error, stored)


@fused
def _product_error(
    m: Constants,
    z: float,
    magnitude: float,
    depth: float,
    from_left: float,
    from_right: float,
    accumulated: float,
    unfused: float,
) -> float:
    if not never_overflows(m, magnitude, z, 0.0):
        return math.inf
    # Each product may underflow on its own.
    underflow = depth * m.floor if magnitude > 0 else 0.0
    return rounded(m, z, (from_left, from_right, accumulated, underflow, unfused))


def _cut_reach(a: Estimate, b: Estimate, bits: int) -> Array:
    """How far the product moves if its operands are rounded or cut to so many fraction bits."""
    if a.exact and b.exact:
        z = a.value @ b.value
        gaps = [np.abs(_cut(a.value, bits, how) @ _cut(b.value, bits, how) - z) for how in _TO_WHOLE]
        return np.asarray(np.max(gaps, axis=0))
    # The roundings of a computed operand cannot be foreseen, so take them all at their worst.
    return np.asarray(2 * 2.0**-bits * (a.size @ b.size))


def _cut(values: Array, bits: int, to_whole: Callable[[Array], Array]) -> Array:
    fraction, exponent = np.frexp(values)
    return np.asarray(np.ldexp(to_whole(fraction * 2 ** (bits + 1)), exponent - bits - 1))


@fused
def _ordinary_part(a: Element) -> tuple[float, float, bool]:
    """The value and error, with zeros in place of what is special or unjudged, and a mask of the rest."""
    is_ordinary = math.isfinite(a.value) and math.isfinite(a.error)
    return (a.value, a.error, True) if is_ordinary else (0.0, 0.0, False)


def _cheap_order_error(model: ErrorModel, a: Array, b: Array, z: Array) -> Array:
    """L without forming the products. It underrates clustered and sorted data, so suspects are redone."""
    in_a, in_b = (_equal_pairs(np.sort(np.ascontiguousarray(rows))) for rows in (a, b.swapaxes(-1, -2)))
    repeats = np.minimum(in_a[..., :, None], in_b[..., None, :])
    return np.asarray(model.ua * np.sqrt((a.shape[-1] + repeats / 16) * (z**2 / 3 + (a**2 @ b**2) / 2)))


@fused
def _equal_pairs(ordered: Row) -> int:
    """How many ordered pairs of equal non-zero values a sorted row has."""
    pairs = earlier_equals = 0
    for i in range(len(ordered)):
        earlier_equals = earlier_equals + 1 if i and ordered[i] == ordered[i - 1] else 0
        pairs += 2 * earlier_equals + 1 if ordered[i] != 0 else 0
    return pairs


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
