"""The table of primitives: all that the oracle can follow. A front end lowers its functions to these."""

import math
import sys
from collections.abc import Callable, Sequence
from functools import partial
from operator import attrgetter
from typing import Any, NamedTuple, Self

import numpy as np
import scipy
from numpy.lib.stride_tricks import sliding_window_view

from ..core.formats import SMALL_FLOATS, Array
from . import elementwise, products, rounding, selection, summation
from .elementwise import ERF_SLOPE
from .fusion import fused
from .model import ROUNDING_SLACK, ErrorModel, Estimate, Function, larger
from .verdict import Grid, grid_of

_OPERANDS, _RESULT_AND_OPERANDS = slice(1, None), slice(None)
_FINITE = sys.float_info.max


class Primitive(NamedTuple):
    value: Function
    # f(model, value, *operands, **parameters): the result, as an estimate.
    error: Callable[..., Estimate]
    # One for each operand, from the cotangent g, the result z, the operands and the parameters. They are
    # written in primitives, so a gradient gets its own error. The tape undoes broadcasting.
    derivatives: tuple[Callable[..., "Value"], ...] = ()
    # Those of (z, *operands) that a backward kernel multiplies together, in an order of its own.
    factors: slice = slice(0)
    as_result: Callable[..., Estimate] | None = None  # its error rule where an op returns it as it is

    @property
    def is_move(self) -> bool:
        """It only rearranges, repeats or drops elements, so its derivative follows from its value."""
        return self.error is selection.moved


def _operators(name: str) -> tuple[Callable[["Value", Any], "Value"], Callable[["Value", Any], "Value"]]:
    return lambda self, other: self.apply(name, other), lambda self, other: self.lift(other).apply(name, self)


class Value:
    """An estimate to which primitives can be applied. Nothing is recorded: see `graph.Node` for that."""

    shape, ndim, size, dtype = (
        property(attrgetter(f"estimate.value.{name}")) for name in ("shape", "ndim", "size", "dtype")
    )
    (__add__, __radd__), (__sub__, __rsub__) = _operators("add"), _operators("subtract")
    (__mul__, __rmul__), (__truediv__, __rtruediv__) = _operators("multiply"), _operators("divide")

    def __init__(self, model: ErrorModel, estimate: Estimate) -> None:
        self.model, self.estimate = model, estimate

    def apply(self, name: str, *others: Any, **parameters: Any) -> Self:
        """The primitive `name` of this value and `others`, which may be plain numbers or arrays."""
        operands = (self.estimate, *[self.lift(other).estimate for other in others])
        return type(self)(self.model, self.model.applied(name, PRIMITIVES[name], operands, parameters))

    def lift(self, x: Any) -> Any:
        return x if isinstance(x, Value) else type(self)(self.model, self.model.literal(x))

    def as_rows(self, axes: Sequence[int]) -> Self:
        """With these axes, in rising order, merged into the last one, along which reductions run."""
        shape, every = self.shape, list(range(self.ndim))
        if list(axes) == [len(shape) - 1]:
            return self
        kept = [axis for axis in every if axis not in axes]
        moved = self if [*kept, *axes] == every else self.apply("transpose", axes=(*kept, *axes))
        return moved.apply("reshape", shape=(*[shape[i] for i in kept], math.prod([shape[i] for i in axes])))

    def __getitem__(self, key: Any) -> Self:
        return self.apply("index", key=key)

    def __neg__(self) -> Self:
        return self.apply("negative")


def _max(g: Value, z: Value, rows: Value) -> Value:
    """The winner takes the gradient. Between rivals, any share is a valid subgradient."""
    winner, cotangent = _as_column(z.estimate), _as_column(g.estimate)
    if g.model.is_noisy:  # where z may have been stored, and so equal none of the row
        winner = winner._replace(value=rows.estimate.value.max(axis=-1, keepdims=True))
    versus_winner = selection.compare(g.model, np.greater_equal, rows.estimate, winner)
    contends = versus_winner.value | (versus_winner.error > 0)
    contested = contends & (np.einsum("...i->...", contends, dtype=int)[..., None] > 1)
    shares = selection.gate(g.model, cotangent, contends, contested)
    # Under a softmax, kernels sum the row's terms instead, and one that overflows then spoils them all.
    return Value(g.model, shares.unjudged_where(_is_lost(g.model, winner) | np.isinf(cotangent.error)))


def _larger(position: int, g: Value, z: Value, *operands: Value) -> Value:
    """Likewise for two arrays."""
    wins = selection.compare(
        g.model, np.greater, operands[position].estimate, operands[1 - position].estimate
    )
    shares = selection.gate(g.model, g.estimate, wins.value, wins.error > 0, position)
    return Value(g.model, shares.unjudged_where(_is_lost(g.model, z.estimate)))


def _is_lost(model: ErrorModel, z: Estimate) -> Array:
    """In a chain, only noisy runs show what the sides of many kinks add up to, and no run overflows."""
    return np.asarray(np.isnan(z.value) | (np.isinf(z.error) & (model.is_chain or model.has_product)))


def _as_column(a: Estimate) -> Estimate:
    return Estimate(a.value[..., None], a.error[..., None], a.stored, a.exact)


def _unsort(g: Value, z: Value, rows: Value) -> Value:
    """Rivals for a place may take each other's cotangent, so their gradients are unjudged."""
    rivals = z[..., 1:].apply("equal", z[..., :-1]).estimate.error > 0
    error = g.estimate.error.copy()
    error[..., 1:][rivals] = error[..., :-1][rivals] = np.inf
    places = np.argsort(np.argsort(rows.estimate.value))
    value, error = (np.take_along_axis(part, places, axis=-1) for part in (g.estimate.value, error))
    return Value(g.model, g.estimate._replace(value=value, error=error))


def _divisor(g: Value, z: Value, a: Value, b: Value) -> Value:
    """Kernels also compute −g·a/b², in any grouping, and a part of that may leave the range on its own."""
    gradient, form = (-g * (z / b)).estimate, grid_of(g.model.accumulator.dtype)
    values = (x.estimate.value for x in (g, a, b))
    lost = ROUNDING_SLACK * g.model.storage.floor / g.model.k * g.model.is_loose  # in a stored g/b²
    return Value(g.model, gradient.with_error(_regrouped_quotient(form, gradient.error, *values, lost)))


@fused
def _regrouped_quotient(form: Grid, error: float, g: float, a: float, b: float, lost: float) -> float:
    tiny, square = form.smallest_normal, b * b
    flushed = tiny * abs(a) * larger(abs(g), 1.0) if min(abs(g), 1.0) < tiny * square else 0.0
    flushed += lost * abs(a) if (lost > 0) & (abs(a) < math.inf) else 0.0
    widened = 0.0 if error == 0 else error + tiny / square + (min(flushed, _FINITE) if flushed > 0 else 0.0)
    return math.inf if (abs(b) < math.inf) & ((square > form.largest) | (square < tiny)) else widened


def _root(g: Value, z: Value, a: Value) -> Value:
    """Behind a reciprocal, as in every norm, kernels form the cube of the root or of its inverse, times ½."""
    root, most = z.estimate.value, (2 * g.model.accumulator.smallest_normal) ** (-1 / 3)
    out_of_range = np.isfinite(root) & (root > 0) & ((root > most) | (root < 1 / most))
    return Value(g.model, (g / (2 * z)).estimate.unjudged_where(out_of_range))


def _logarithm(g: Value, z: Value, a: Value) -> Value:
    """Past an infinite sum, its finite terms get 0 from one formula and NaN from another."""
    return Value(g.model, (g / a).estimate.unjudged_where(np.isinf(a.estimate.value)))


def _from_logarithms(g: Value, z: Value, y: Value, x: Value, axes: Sequence[int]) -> Value:
    """Once log_softmax's results are rounded, their exponentials need not add up to 1."""
    return g - z.apply("exp") * _total(g, axes)


def _from_weights(g: Value, z: Value, y: Value, x: Value, axes: Sequence[int]) -> Value:
    return z * (g - _total(g * z, axes))


def _total(a: Value, axes: Sequence[int]) -> Value:
    kept = tuple(1 if axis in axes else size for axis, size in enumerate(a.shape))
    return a.as_rows(axes).apply("sum").apply("reshape", shape=kept)


def _of_result(derivative: Callable[..., Value]) -> Primitive:
    """Of a detached y and x: y as it is, with the gradient of x that a backward kernel takes from y."""
    return Primitive(lambda y, x, axes: y, lambda model, f, y, x, axes: y, (derivative, derivative))


def _spread(g: Value, rows: Value) -> Value:
    """Each row's cotangent, for every element of the row."""
    column, count = _as_column(g.estimate), rows.shape[-1]
    value, error = column.value.repeat(count, axis=-1), column.error.repeat(count, axis=-1)
    return Value(g.model, Estimate(value, error, column.stored, column.exact))


def _branch(taken_when: bool, g: Value, z: Value, mask: Value, a: Value, b: Value) -> Value:
    test = mask.estimate
    doubtful = selection.is_unsure(g.model, test) | selection.at_kink(test, a.estimate, b.estimate)
    is_taken = test.value.astype(bool) == taken_when
    gradient = selection.gate(g.model, g.estimate, is_taken, doubtful, 0 if taken_when else 1)
    # A NaN takes one branch of x > 0 and the other of x <= 0.
    return Value(g.model, gradient.unjudged_where((test.error > 0) & _is_lost(g.model, z.estimate)))


def _share(g: Value, z: Value, a: Value, b: Value) -> Value:
    """Of logaddexp. A loose kernel may take it from the stored result, as JAX does."""
    # Rounded at another scale, the result would not equal a large operand.
    is_stored = g.model.is_loose and g.model.rounds_on_grid and a.estimate.stored
    if is_stored and np.isfinite(z.estimate.value).all():
        return g * (a - z).apply("exp")
    return g * (a - b).apply("sigmoid")


def _regrouped(g: Value) -> Value:
    """A kernel may round a computed cotangent before it scales it, and overflow sooner."""
    if g.estimate.exact or not g.model.is_half:
        return g
    size = g.estimate.size
    return Value(g.model, g.estimate.unjudged_where((size > g.model.storage.largest / 256) & (size < np.inf)))


def _transposed(a: Value) -> Value:
    return a.apply("transpose", axes=(*range(a.ndim - 2), -1, -2))


def _cast_back(g: Value, z: Value, a: Value, dtype: str, source: str = "") -> Value:
    return g.apply("cast", dtype=source, source=dtype) if source else g


def _step_back(g: Value, z: Value, a: Value, to: str) -> Value:
    return g.apply("step", to=to) if to in SMALL_FLOATS else g.lift(np.zeros(g.shape))


def _cumprod(g: Value, z: Value, rows: Value) -> Value:
    """The first zero of a row gets the product of the others, and what follows it gets nothing."""

    def tails(products: Value) -> Value:
        return (g * products)[..., ::-1].apply("cumsum")[..., ::-1]

    is_zero = rows.estimate.is_exact_zero
    gradient = tails(z) / g.lift(is_zero).apply("where", 1, rows)
    if np.count_nonzero(is_zero):
        is_first = g.lift(is_zero & (is_zero.cumsum(axis=-1) == 1))
        gradient = is_first.apply("where", tails(is_first.apply("where", 1, rows).apply("cumprod")), gradient)
    # A NaN reaches its own gradient only in a kernel that divides by it.
    return Value(g.model, gradient.estimate.unjudged_where(np.isnan(rows.estimate.value)))


def _modulus(g: Value, z: Value, a: Value, b: Value) -> Value:
    """At a jump there is no derivative."""
    times = (a / b).apply("step", to="floor")
    return Value(g.model, (-g * times).estimate.unjudged_where(times.estimate.error > 0))


def _angle(g: Value, a: Value, b: Value) -> Value:
    """Kernels form a² + b², which may leave the range on its own."""
    squares, form = a.apply("square") + b.apply("square"), g.model.compute
    is_tiny = squares.estimate.value < form.smallest_normal
    return Value(g.model, (g / squares).estimate.unjudged_where(is_tiny))


def _special(name: str) -> Function:
    """SciPy's, which is slow to load and seldom needed."""
    return lambda *operands, **options: getattr(scipy.special, name)(*operands, **options)


def _assign(x: Array, new: Array, key: Any) -> Array:
    x = x.copy()
    x[key] = new
    return x


# The derivatives that do not fit in their rows.
_ADD = (lambda g, z, a, b: g, lambda g, z, a, b: g)
_SUBTRACT = (lambda g, z, a, b: g, lambda g, z, a, b: -g)
_MULTIPLY = (lambda g, z, a, b: g * b, lambda g, z, a, b: g * a)
_DIVIDE = (lambda g, z, a, b: g / b, _divisor)
_POWER = (lambda g, z, a, b: g * (b * a.apply("power", b - 1)), lambda g, z, a, b: g * (z * a.apply("log")))
_SHARES = (_share, lambda g, z, a, b: _share(g, z, b, a))
_MATMUL = (
    lambda g, z, a, b: _regrouped(g).apply("matmul", _transposed(b)),
    lambda g, z, a, b: _transposed(a).apply("matmul", _regrouped(g)),
)
_WHERE = (lambda g, z, *_: g.lift(np.zeros(g.shape)), partial(_branch, True), partial(_branch, False))
_ERF = (lambda g, z, a: g * (ERF_SLOPE * (-a.apply("square")).apply("exp")),)
_TANH = (lambda g, z, a: g * (1 - z.apply("square")),)
_MEAN = (lambda g, z, rows: _spread(g / rows.shape[-1], rows),)
_CUMSUM = (lambda g, z, rows: g[..., ::-1].apply("cumsum")[..., ::-1],)
_ARCTAN2 = (lambda g, z, a, b: _angle(g * b, a, b), lambda g, z, a, b: _angle(-g * a, a, b))

SUMS = ("sum", "mean", "cumsum", "scatter_add")
PRIMITIVES = {
    "add": Primitive(np.add, elementwise.add, _ADD),
    "subtract": Primitive(np.subtract, elementwise.subtract, _SUBTRACT),
    "multiply": Primitive(np.multiply, elementwise.multiply, _MULTIPLY, _OPERANDS),
    "divide": Primitive(np.divide, elementwise.divide, _DIVIDE, _RESULT_AND_OPERANDS),
    # np.power takes a root for an exponent of 0.5, which differs at −∞.
    "power": Primitive(np.float_power, elementwise.power, _POWER, _RESULT_AND_OPERANDS),
    "square": Primitive(np.square, elementwise.square, (lambda g, z, a: 2 * g * a,), _OPERANDS),
    "sqrt": Primitive(np.sqrt, elementwise.sqrt, (_root,)),
    "exp": Primitive(np.exp, elementwise.exp, (lambda g, z, a: g * z,)),
    "expm1": Primitive(np.expm1, elementwise.expm1, (lambda g, z, a: g * (z + 1),)),
    "log": Primitive(np.log, elementwise.log, (_logarithm,)),
    "log1p": Primitive(np.log1p, elementwise.log1p, (lambda g, z, a: g / (1 + a),)),
    "logaddexp": Primitive(np.logaddexp, elementwise.logaddexp, _SHARES),
    "sigmoid": Primitive(_special("expit"), elementwise.sigmoid, (lambda g, z, a: g * z * (1 - z),)),
    "tanh": Primitive(np.tanh, elementwise.tanh, _TANH, as_result=elementwise.tanh_as_result),
    "erf": Primitive(_special("erf"), elementwise.erf, _ERF, as_result=elementwise.erf_as_result),
    "sin": Primitive(np.sin, elementwise.sinusoid, (lambda g, z, a: g * a.apply("cos"),)),
    "cos": Primitive(np.cos, elementwise.sinusoid, (lambda g, z, a: -g * a.apply("sin"),)),
    "arctan": Primitive(np.arctan, elementwise.arctan, (lambda g, z, a: g / (1 + a.apply("square")),)),
    "arctan2": Primitive(np.arctan2, elementwise.arctan2, _ARCTAN2),
    "remainder": Primitive(np.remainder, elementwise.remainder, (lambda g, z, a, b: g, _modulus)),
    "negative": Primitive(np.negative, selection.unrounded, (lambda g, z, a: -g,)),
    "cast": Primitive(np.asarray, rounding.converted, (_cast_back,)),
    "step": Primitive(rounding.step, rounding.stepped, (_step_back,)),
    "logits": Primitive(rounding.masked, rounding.as_logits, (lambda g, z, a, below: g,)),
    "within": Primitive(lambda x, peak, span: x, rounding.within, (lambda g, *_, span: g,)),
    "projected": Primitive(lambda y, x, spread, count: y, summation.projected, (lambda g, *_, count: g,)),
    "log_softmax": _of_result(_from_logarithms),
    "softmax": _of_result(_from_weights),
    "shift": Primitive(np.asarray, rounding.as_shift, (lambda g, z, a: g,)),
    "start": Primitive(lambda x, terms: x, summation.as_start, (lambda g, z, a, terms: g,)),
    "detach": Primitive(np.asarray, selection.unrounded),
    "where": Primitive(np.where, selection.where, _WHERE),
    "maximum": Primitive(np.maximum, selection.of_two, (partial(_larger, 0), partial(_larger, 1))),
    "matmul": Primitive(np.matmul, products.matmul, _MATMUL, _OPERANDS),
    # Along the last axis. scatter_add takes one axis, and adds up the addends of each target.
    "sum": Primitive(np.add.reduce, summation.total, (lambda g, z, rows: _spread(g, rows),)),
    "mean": Primitive(lambda x, axis: np.add.reduce(x, axis) / x.shape[axis], summation.mean, _MEAN),
    "cumsum": Primitive(np.cumsum, summation.running_total, _CUMSUM),
    "cumprod": Primitive(np.cumprod, summation.running_product, (_cumprod,)),
    "scatter_add": Primitive(np.add.reduce, summation.scattered, (lambda g, *_, targets, size: g[targets],)),
    "max": Primitive(np.maximum.reduce, selection.largest, (_max,)),
    "sort": Primitive(np.sort, selection.in_order, (_unsort,)),
    "argmax": Primitive(np.argmax, selection.first_largest),
    "any": Primitive(np.any, selection.any_true),
    # Masks, which carry no gradient.
    "less": Primitive(np.less, selection.compare),
    "less_equal": Primitive(np.less_equal, selection.compare),
    "equal": Primitive(np.equal, selection.compare),
    "not": Primitive(np.logical_not, selection.connect),
    "and": Primitive(np.logical_and, selection.connect),
    "or": Primitive(np.logical_or, selection.connect),
    "xor": Primitive(np.logical_xor, selection.connect),
    "is_nan": Primitive(np.isnan, selection.test_class),
    "is_infinite": Primitive(np.isinf, selection.test_class),
    "is_finite": Primitive(np.isfinite, selection.test_class),
    # Moves. A gather is any index map. The others exist because a view or a block copy is faster.
    "gather": Primitive(lambda x, positions: x.ravel()[positions], selection.moved),
    "index": Primitive(lambda x, key: x[key], selection.moved),
    "assign": Primitive(_assign, selection.moved),
    "copy": Primitive(np.copy, selection.moved),
    "reshape": Primitive(lambda x, shape, copy=None: x.reshape(shape, copy=copy), selection.moved),
    "transpose": Primitive(lambda x, axes: x.transpose(axes), selection.moved),
    "broadcast": Primitive(np.broadcast_to, selection.moved),
    "windows": Primitive(lambda x, shape, axes: sliding_window_view(x, shape, axes), selection.moved),
    "concatenate": Primitive(lambda *xs, axis: np.concatenate(xs, axis), selection.moved),
    "stack": Primitive(lambda *xs, axis: np.stack(xs, axis), selection.moved),
}
