"""The error of a sum or of a product of many terms, whatever order a kernel adds in."""

import math
from functools import partial

import numpy as np

from ..core.formats import Array
from .fusion import CHUNK, Row, fused, helper, plus
from .model import Constants, ErrorModel, Estimate, Function, rounded

LONGEST_SERIAL_SUM = 2**18  # a kernel must take a longer one in runs
# In units of ua·P. They are incommensurate, since the real spacing depends on each partial sum's binade.
_SPACING, _OTHER_SPACING = 2.0, 1.37
_SINE = tuple((-1) ** n * math.pi ** (2 * n + 1) / math.factorial(2 * n + 1) for n in range(4, -1, -1))
_COSINE = tuple((-1) ** n * math.pi ** (2 * n) / math.factorial(2 * n) for n in range(4, -1, -1))


def _order_error(m: Constants, addends: Row) -> float:
    """L(x): the rounding that builds up in the accumulator along the last axis."""
    if len(addends) <= LONGEST_SERIAL_SUM:
        return _serial_error(m, addends)
    runs = -(-len(addends) // LONGEST_SERIAL_SUM)
    error, running, peak = 0.0, 0.0, 0.0
    for run in range(runs):
        part = addends[len(addends) * run // runs : len(addends) * (run + 1) // runs]
        error += _serial_error(m, part)
        for i in range(len(part)):
            running = plus(running, _finite(part[i]))
        peak = max(peak, abs(running))
    return error + m.ua * peak * runs


@helper
def _serial_error(m: Constants, addends: Row) -> float:
    """Independent roundings grow as √n. Addends that lie alike on the accumulator's grid, as constant or
    clustered data does, all round the same way and grow as n: that drift is the resultant of their phases.
    """
    running, peak = 0.0, m.floor  # the peak is P, the largest partial sum
    for i in range(len(addends)):
        running += _finite(addends[i])
        peak = max(peak, abs(running))
    inverse, steps, other_steps = 1 / peak, 1 / (m.ua * _SPACING), 1 / (m.ua * _OTHER_SPACING)
    squares = sizes = along = across = other_along = other_across = 0.0
    for i in range(len(addends)):
        share = _finite(addends[i]) * inverse
        squares, sizes = plus(squares, share * share), plus(sizes, abs(share))
        (x, y), (other_x, other_y) = _phase(share * steps), _phase(share * other_steps)
        along, across = plus(along, x), plus(across, y)
        other_along, other_across = plus(other_along, other_x), plus(other_across, other_y)
    drift = max(
        _SPACING * math.sqrt(along**2 + across**2),
        _OTHER_SPACING * math.sqrt(other_along**2 + other_across**2),
    )
    # K times the drift need not pass the worst case of any order.
    drift = min(drift / 2, len(addends) * sizes / m.k)
    return m.ua * peak * math.sqrt(len(addends) * (1 / 3 + squares / 2) + drift**2)


_of_rows = fused(_order_error)


@fused
def _of_one(m: Constants, only: float) -> float:
    return _serial_error(m, (only,))  # type: ignore[arg-type]


@fused
def _of_two(m: Constants, first: float, second: float) -> float:
    return _serial_error(m, (first, second))  # type: ignore[arg-type]


def order_error(m: Array, addends: Array) -> Array:
    """Many rows that are too short to vectorise along are vectorised across."""
    short = addends.size > CHUNK and {1: _of_one, 2: _of_two}.get(addends.shape[-1])
    error: Array = short(m, *np.moveaxis(addends, -1, 0)) if short else _of_rows(m, addends)
    return error


@helper
def _finite(addend: float) -> float:
    return addend if abs(addend) < math.inf else 0.0


@helper
def _phase(turns: float) -> tuple[float, float]:
    """An addend turns once for each step of the grid. One that is below half a step weighs less."""
    weight, (cosine, sine) = min(abs(turns), 0.5), _direction(turns - np.rint(turns))
    return weight * cosine, weight * sine


@helper
def _direction(turn: float) -> tuple[float, float]:
    """The cosine and sine of up to half a turn, to 1e-4, from series for half the angle. These vectorise."""
    square, sine, cosine = turn * turn, 0.0, 0.0
    for power in range(len(_SINE)):
        sine, cosine = sine * square + _SINE[power], cosine * square + _COSINE[power]
    sine *= turn
    return 1 - 2 * sine * sine, 2 * sine * cosine


def total(model: ErrorModel, function: Function, rows: Estimate, *, average: bool = False) -> Estimate:
    """The sum or the mean along the last axis."""
    values = np.ascontiguousarray(rows.value, dtype=np.float64)
    divisor = values.shape[-1] if average else 1
    z = np.asarray(function(values, axis=-1))
    if values.shape[-1] == 0:
        return Estimate(z, np.zeros(z.shape), rows.stored)
    unfused: Array | float = 0.0
    if rows.stored and model.is_loose:
        # A few partial sums may be stored, as before a bias is added, but not one for each term.
        addends = np.where(np.isfinite(values), values, 0)
        z, unfused = model.with_partial_sums(z, np.sqrt(np.einsum("...i,...i", addends, addends)) / divisor)
    m = model.rounding(stored=rows.stored)
    largest = min(
        float(Constants(*m).largest) * (1 if model.stores_totals else divisor), model.accumulator.largest
    )
    error = _total_error(m, z, values, rows.error, unfused, divisor, largest, model.is_chain)
    return Estimate(z, error, rows.stored)


mean = partial(total, average=True)


@fused
def _total_error(
    m: Constants,
    z: float,
    values: Row,
    errors: Row,
    unfused: float,
    divisor: float,
    largest: float,
    is_chain: bool,
) -> float:
    inherited, squares, magnitude, net, has_special, has_exact_nan = 0.0, 0.0, 0.0, 0.0, False, False
    for i in range(len(values)):
        has_exact_nan |= math.isnan(values[i]) & (errors[i] == 0)
        has_special |= not math.isfinite(values[i])
        inherited, squares = plus(inherited, errors[i]), plus(squares, errors[i] * errors[i])
        magnitude, net = plus(magnitude, abs(_finite(values[i]))), plus(net, _finite(values[i]))
    if has_exact_nan:
        return 0.0
    if not never_overflows(largest, magnitude, net, m.k * inherited):
        return math.inf
    if has_special or (magnitude == 0 and inherited == 0):
        return 0.0
    own = _order_error(m, values) / divisor
    if is_chain and squares < math.inf:
        return rounded(m, z, (math.sqrt(squares) / divisor, unfused, own))
    # In full: at a tie the inherited error is a range of subgradients, and a kernel may be at its end.
    return rounded(m, z, (inherited / divisor + unfused, own))


def running_total(model: ErrorModel, function: Function, rows: Estimate) -> Estimate:
    """Every prefix's sum. L is taken at lengths that double, and stands for the prefixes up to each."""
    z = function(rows.value, axis=-1, dtype=np.float64)
    finite = np.isfinite(rows.value)
    addends = np.where(finite, rows.value, 0.0)
    accumulated, start = np.zeros(z.shape), 1
    while start < z.shape[-1]:
        at_end = order_error(model.constants, addends[..., : 2 * start])
        accumulated[..., start : 2 * start] = np.maximum(at_end, accumulated[..., start - 1])[..., None]
        start *= 2
    sums = [part.cumsum(axis=-1) for part in (rows.error, np.abs(addends), addends)]
    if model.is_chain:
        sums[0] = np.minimum(sums[0], np.sqrt((rows.error**2).cumsum(axis=-1)))
    has_special = ~np.logical_and.accumulate(finite, axis=-1)
    error = _prefix_error(model.rounding(stored=rows.stored), z, accumulated, *sums, has_special)
    return Estimate(z, error, rows.stored)


@fused
def _prefix_error(
    m: Constants, z: float, accumulated: float, inherited: float, magnitude: float, net: float, special: bool
) -> float:
    if not never_overflows(m.largest, magnitude, net, m.k * inherited):
        return math.inf
    return 0.0 if special or (magnitude == 0 and inherited == 0) else rounded(m, z, (inherited, accumulated))


def as_start(model: ErrorModel, function: Function, a: Estimate, terms: int) -> Estimate:
    """An addend that an accumulator starts from, so that each of a product's terms rounds at its size."""
    rounding = model.ua * math.sqrt(min(terms, LONGEST_SERIAL_SUM) / 3)
    return Estimate(
        a.value, np.hypot(a.error, rounding * np.where(np.isfinite(a.value), a.value, 0)), a.stored
    )


def projected(
    model: ErrorModel, function: Function, y: Estimate, x: Estimate, spread: Estimate, count: int
) -> Estimate:
    """`y` is `x` standardised. An element's own share in its mean and spread takes from its error.

    Counted as adding to it, those shares would grow without bound through a hundred norms.
    """
    if not model.is_chain or model.is_noisy:
        return y
    share = 2 * (1 + y.value**2) / count * (x.error / (spread.value * y.error)) ** 2
    return y.with_error(y.error * np.sqrt(1 - np.nan_to_num(share).clip(0, 0.75)))


def running_product(model: ErrorModel, function: Function, rows: Estimate) -> Estimate:
    """Every prefix's product. What an earlier prefix lost to underflow grows with the later factors."""
    z = function(rows.value, axis=-1, dtype=np.float64)
    form = model.storage if rows.stored and model.is_loose else model.accumulator
    size, is_zero = np.abs(z), np.logical_or.accumulate(rows.is_exact_zero, axis=-1)
    shares = np.where(rows.error == 0, 0, rows.error / np.maximum(rows.size, model.k * rows.error))
    # Equal factors have equal errors, so those add in full.
    inherited = np.expm1(model.k * shares.cumsum(axis=-1)) / model.k
    high = np.cumprod(np.maximum(rows.size, model.k * rows.error), axis=-1)
    own = np.sqrt(np.arange(1, z.shape[-1] + 1)) * form.unit_roundoff
    lost = form.floor * np.nan_to_num(size / np.minimum.accumulate(size, axis=-1), nan=1.0, posinf=np.inf)
    error = np.where(is_zero, 0, high * inherited + size * own + lost)
    model.rounding(stored=rows.stored)
    overflows = np.logical_or.accumulate(~(size + model.k * error <= form.largest), axis=-1)
    return Estimate(z, np.where(overflows, np.inf, error), rows.stored)


def scattered(model: ErrorModel, add: Function, addends: Estimate, targets: Array, size: int) -> Estimate:
    """Each of the flat `addends` goes to its target. Those that share one are added as a single reduction."""
    value, error = np.zeros(size), np.zeros(size)
    value[targets], error[targets] = addends.value, addends.error
    counts = np.bincount(targets, minlength=size)
    adds = np.count_nonzero(counts) < len(targets)
    if adds:
        by_target, starts = np.argsort(targets, kind="stable"), counts.cumsum() - counts
        for count in np.bincount(counts)[2:].nonzero()[0] + 2:
            (shared,) = (counts == count).nonzero()
            members = by_target[starts[shared, None] + np.arange(count)]
            rows = Estimate(addends.value[members], addends.error[members], addends.stored)
            value[shared], error[shared] = total(model, add, rows)[:2]
    return Estimate(value, error, addends.stored, addends.exact and not adds)


@helper
def never_overflows(largest: float, magnitude: float, net: float, slack: float) -> bool:
    """No partial sum overflows, even in the worst order, where all the addends of one sign meet first."""
    return magnitude / 2 + abs(net) / 2 + slack <= largest
