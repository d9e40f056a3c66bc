"""The values that an operand can hold. Patterns of one family provoke the same kind of fault."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.random import Generator

from ..core.choices import Discrete
from ..core.formats import Array, Format, Shape, integer_range

Fill = Callable[[Generator, Shape, Format], Any]


@dataclass(frozen=True)
class Pattern:
    family: str
    fill: Fill


def _normal(mean: float = 0.0, spread: float = 1.0) -> Fill:
    return lambda rng, shape, form: rng.normal(mean, spread, shape)


def _through(magnitude: float) -> Fill:
    return lambda rng, shape, form: rng.uniform(-1.1, 1.1, shape) * magnitude


def _per_row(shape: Shape) -> Shape:
    return (*shape[:-1], 1) if shape else ()


def _per_sample(shape: Shape) -> Shape:
    return shape[:1] + (1,) * (len(shape) - 1) if len(shape) > 1 else ()


def _scaled(part: Callable[[Shape], Shape]) -> Fill:
    return lambda rng, shape, form: rng.normal(size=shape) * 10 ** rng.uniform(-4, 4, part(shape))


def _shifted(rng: Generator, shape: Shape, form: Format) -> Any:
    return rng.normal(size=shape) + rng.uniform(-1000, 1000, _per_row(shape))


def _far(rng: Generator, shape: Shape, form: Format) -> Any:
    sizes = np.minimum(10 ** rng.uniform(3, 7, _per_row(shape)), form.largest / 2)
    return rng.choice([-1.0, 1.0], _per_row(shape)) * sizes


def _ascending(rng: Generator, shape: Shape, form: Format) -> Any:
    return np.sort(rng.normal(0, 4, math.prod(shape))).reshape(shape)


def _outlier(rng: Generator, shape: Shape, form: Format) -> Any:
    values = rng.normal(1, 0.01, shape)
    values.flat[:1] = 1000
    return values


def _peaks(rng: Generator, shape: Shape, form: Format) -> Any:
    """They outweigh a million other values in a sum or a softmax, and their squares fit float16."""
    values = rng.normal(0, 1 / 64, shape)
    count = min(values.size, 16)
    values.flat[np.linspace(values.size - 1, 0, count).astype(int)] = np.linspace(16, 8, count)
    return values


def _extreme(rng: Generator, shape: Shape, form: Format) -> Any:
    return rng.choice([-1.0, 1.0], shape) * rng.uniform(0.25, 1, shape) * form.largest


def _every_magnitude(rng: Generator, shape: Shape, form: Format) -> Any:
    exponents = rng.uniform(math.log2(form.smallest_normal), math.log2(form.largest), shape)
    return rng.choice([-1.0, 1.0], shape) * 2**exponents


def _halfway(rng: Generator, shape: Shape, form: Format) -> Any:
    """Exactly between two neighbours in bfloat16, float16 or float32, or just beside that."""
    bits = rng.choice([8, 11, 24], shape)
    nudge = rng.choice([0, 0, -1, 1], shape) * 2 * form.unit_roundoff
    halfway = 1 + (2 * rng.integers(0, 2 ** (bits - 1)) + 1) * 2.0**-bits + nudge
    return rng.choice([-1.0, 1.0], shape) * halfway * 2.0 ** rng.integers(-2, 3, shape)


def _halfway_in_few_bits(rng: Generator, shape: Shape, form: Format) -> Any:
    """Between two whole numbers or two neighbours in a small float, or just beside that."""
    bits, most = rng.choice([2, 3, 4], shape), rng.choice([1, 8, 130, 0.5 / form.unit_roundoff], shape)
    exponents = np.where(rng.random(shape) < 0.5, rng.integers(-3, 3, shape), rng.integers(-18, 17, shape))
    of_floats = (1 + (2 * rng.integers(0, 2 ** (bits - 1)) + 1) * 2.0**-bits) * 2.0**exponents
    of_integers = (np.floor(rng.random(shape) * most) + 0.5) * rng.choice([1, 1, 0.5, 0.25, 2], shape)
    nudge = 1 + rng.choice([0, 0, 0, -1, 2], shape) * form.unit_roundoff
    return rng.choice([-1.0, 1.0], shape) * np.where(rng.random(shape) < 0.5, of_floats, of_integers) * nudge


PEAKS = "a few peaks, the highest last"
# The first pattern is the plain one. The first of each family stands for it where dimensions are paired.
PATTERNS = {
    "values near 0": Pattern("plain", _normal()),
    "values in [0, 1)": Pattern("one sign", lambda rng, shape, form: rng.random(shape)),
    "values in (-1, 0]": Pattern("one sign", lambda rng, shape, form: -rng.random(shape)),
    "values near 1000": Pattern("offset", _normal(1e3)),
    **{f"values near {mean}": Pattern("offset", _normal(mean)) for mean in (100, 10000, -100, -1000, -10000)},
    "rows at different offsets": Pattern("offset", _shifted),
    "one constant": Pattern("constant", lambda rng, shape, form: rng.uniform(0.5, 1.5)),
    "constant rows far from 0": Pattern("constant", _far),
    "constant rows": Pattern("constant", lambda rng, shape, form: rng.normal(0, 3, _per_row(shape))),
    "constant samples": Pattern("constant", lambda rng, shape, form: rng.normal(0, 3, _per_sample(shape))),
    "constant columns": Pattern("constant", lambda rng, shape, form: rng.normal(0, 3, shape[-1:])),
    "values around ±1e-3": Pattern("tiny", _normal(spread=1e-3)),
    "values around ±1e-6": Pattern("tiny", _normal(spread=1e-6)),
    "values around ±1e-9": Pattern("tiny", _normal(spread=1e-9)),
    "subnormal values": Pattern(
        "tiny", lambda rng, shape, form: rng.normal(size=shape) * form.smallest_normal
    ),
    **{f"values through ±{size}": Pattern("large", _through(size)) for size in (256, 8, 45, 64, 89)},
    "values through ±65504": Pattern("huge", _through(65504)),
    "values near the type's limits": Pattern("huge", _extreme),
    "rows at different scales": Pattern("scales", _scaled(_per_row)),
    "columns at different scales": Pattern("scales", _scaled(lambda shape: shape[-1:])),
    "values of every magnitude": Pattern("magnitudes", _every_magnitude),
    "values halfway in a narrower type": Pattern("plain", _halfway),
    "one outlier, first": Pattern("ordered", _outlier),
    "ascending values": Pattern("ordered", _ascending),
    PEAKS: Pattern("ordered", _peaks),
    "all zeros": Pattern("zeros", lambda rng, shape, form: 0.0),
    "small integers": Pattern("ties", lambda rng, shape, form: rng.integers(-3, 4, shape)),
    "zeros of both signs": Pattern(
        "zeros", lambda rng, shape, form: np.copysign(0.0, rng.normal(size=shape))
    ),
}
USUAL_PATTERNS = tuple(PATTERNS)
AT_TIES = "values halfway in a small format"  # only for an op that rounds
PATTERNS[AT_TIES] = Pattern("halfway", _halfway_in_few_bits)
UNIT_SCALE = ("values near 0", "values in [0, 1)", "values in (-1, 0]")
COTANGENT_PATTERNS = (
    "values near 0",
    "values in [0, 1)",
    "one constant",
    "values around ±1e-3",
    "values through ±256",
    "rows at different scales",
    "small integers",
    PEAKS,
)


@dataclass(frozen=True)
class Special:
    """Elements that are overwritten after the pattern is laid."""

    family: str
    value: float
    place: Callable[[Array], Array]  # a view of them


def _element(share: float) -> Callable[[Array], Array]:
    return lambda values: values.reshape(-1)[round(share * (values.size - 1)) :][:1]


def _leading_block(axis: int) -> Callable[[Array], Array]:
    def place(values: Array) -> Array:
        along = np.moveaxis(np.atleast_1d(values), axis, 0)
        return along[: len(along) * 3 // 4]

    return place


OUTSIDE_THE_DOMAIN = "-2.5 in the middle"
SPECIALS = {
    **{
        f"{name} {position}": Special(name, value, _element(share))
        for name, value in (("NaN", math.nan), ("inf", math.inf), ("-inf", -math.inf), ("zero", 0.0))
        for position, share in (("in the middle", 0.4), ("first", 0), ("last", 1))
    },
    OUTSIDE_THE_DOMAIN: Special("outside", -2.5, _element(0.4)),
    "-inf over the leading columns": Special("mask", -math.inf, _leading_block(-1)),
    "-inf over the leading rows": Special("mask", -math.inf, _leading_block(0)),
    "NaN with a minus sign": Special("NaN", -math.nan, _element(0.4)),  # as 0/0 is on x86
}


def folded(values: Array, low: float, high: float) -> Array:
    """Reflected at the ends of the domain, so that a pattern keeps its variety."""
    if math.isinf(low):
        return np.where(values > high, 2 * high - values, values)
    values = np.where(values <= low, 2 * low - values, values)  # and −0 becomes 0
    if math.isinf(high):
        return values
    span = high - low
    return np.where(values > high, high - np.abs((values - low) % (2 * span) - span), values)


def family_of(choice: Any) -> Any:
    """The family of a pattern or special, by name. Any other choice is a family of its own."""
    member = PATTERNS.get(choice) or SPECIALS.get(choice)
    return member.family if member else choice


def _counting(shape: Shape) -> Array:
    return np.arange(math.prod(shape)).reshape(shape)


def _random(rng: Generator, shape: Shape, bound: int) -> Array:
    """The last is the highest, since that is the one that a narrow index type loses."""
    indices = np.asarray(rng.integers(0, bound, shape))
    indices.flat[-1:] = bound - 1
    return indices


def _along_rows(shape: Shape) -> Array:
    """How far along its row each element is, from 0 to below 1."""
    return np.arange(shape[-1]) / max(shape[-1], 1) if shape else np.zeros(())


_INDICES: dict[str, Callable[[Generator, Shape, int], Any]] = {
    "random indices": _random,
    "one index throughout": lambda rng, shape, bound: rng.integers(0, bound),
    "only the first and last index": lambda rng, shape, bound: rng.integers(0, 2, shape) * (bound - 1),
    "sorted indices": lambda rng, shape, bound: _counting(shape) * bound // max(math.prod(shape), 1),
    "indices down from the last": lambda rng, shape, bound: (-1 - _counting(shape)) % bound,
}
_REPEATING = ("one index throughout", "only the first and last index")
# The share of the indices that is ignored.
_IGNORING = {"some indices ignored": 0.4, "every index ignored": 1.0}
_BOOLEANS: dict[str, Callable[[Generator, Shape], Any]] = {
    "mostly true": lambda rng, shape: (rng.random(shape) < 0.6) | (_along_rows(shape) == 0),
    "all true": lambda rng, shape: True,
    "all false": lambda rng, shape: False,
    "mostly false": lambda rng, shape: rng.random(shape) < 0.3,
    "false over the leading columns": lambda rng, shape: _along_rows(shape) >= _cut(shape),
    "false over the trailing columns": lambda rng, shape: _along_rows(shape) < 0.3,
}


def _cut(shape: Shape) -> float:
    """Three quarters of a row, short of its last element."""
    return min(0.75, float(_along_rows(shape).max(initial=0)))


_LARGEST_INTEGER = 2**40  # past what float32 holds, and well within what the oracle's float64 does
_INTEGERS: dict[str, Callable[[Generator, Shape, int, int], Any]] = {
    "integers within ±10": lambda rng, shape, low, high: rng.integers(
        max(low, -10), min(high, 10) + 1, shape
    ),
    "integers of every size": lambda rng, shape, low, high: rng.integers(low, high + 1, shape),
    "the highest integers": lambda rng, shape, low, high: np.maximum(high - rng.integers(0, 4, shape), low),
    "the lowest integers": lambda rng, shape, low, high: np.minimum(low + rng.integers(0, 4, shape), high),
    "the lowest and the highest integer": lambda rng, shape, low, high: rng.choice([low, high], shape),
    "integers that are all 0": lambda rng, shape, low, high: 0,
}


def integer_patterns(*, is_quantised: bool) -> tuple[str, ...]:
    """A quantised operand usually fills its range."""
    small, every, *others = _INTEGERS
    return (every, small, *others) if is_quantised else (small, every, *others)


def integers(dtype: str, pattern: str, rng: Generator, shape: Shape) -> Any:
    low, high = integer_range(dtype)
    return _INTEGERS[pattern](rng, shape, max(low, -_LARGEST_INTEGER), min(high, _LARGEST_INTEGER))


def _distinct(pattern: str, rng: Generator, shape: Shape, bound: int, axis: int) -> Array:
    rows = (*np.delete(shape, axis), bound)
    every = np.broadcast_to(np.arange(bound), rows)
    orders = {"sorted indices": every, "indices down from the last": every[..., ::-1]}
    chosen = orders[pattern] if pattern in orders else rng.permuted(every, axis=-1)
    return np.moveaxis(chosen[..., : shape[axis]], -1, axis)


def entry_patterns(operand: Discrete) -> tuple[str, ...]:
    if operand.bound is None:
        return tuple(_BOOLEANS)
    usual = _INDICES if operand.distinct_along is None else [n for n in _INDICES if n not in _REPEATING]
    return (*usual, *(() if operand.ignored is None else _IGNORING))


def entries(operand: Discrete, pattern: str, rng: Generator, shape: Shape) -> Any:
    if operand.bound is None:
        return _BOOLEANS[pattern](rng, shape)
    # With nothing to index, a valid call has no indices either.
    bound = max(operand.bound, 1)
    if operand.distinct_along is not None:
        indices = _distinct(pattern, rng, shape, bound, operand.distinct_along)
        return np.where(rng.random(shape) < _IGNORING.get(pattern, 0), operand.ignored or 0, indices)
    if pattern in _INDICES:
        return _INDICES[pattern](rng, shape, bound)
    return np.where(
        rng.random(shape) < _IGNORING[pattern], operand.ignored or 0, rng.integers(0, bound, shape)
    )
