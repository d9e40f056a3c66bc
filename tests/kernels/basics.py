"""Roundings, remainders, comparisons and products. `how` names an honest way, or one fault."""

from functools import partial

import numpy as np

from .variant import ALL, Variant, computed, joined, with_faults


def elementwise(**formulas):
    def kernel(how, *operands, **attrs):
        y = np.asarray(formulas[how](*map(computed, operands), **attrs))
        return y if y.dtype == bool else y.astype(operands[0].dtype)

    return kernel


def cumprod(x, *, axis):
    return np.cumprod(computed(x), axis).astype(x.dtype)


def cumprod_vjp(how, cotangent, x, *, axis):
    rows, g = (np.moveaxis(computed(each), axis, 0) for each in (x, cotangent))
    if how == "divides-by-zero":
        gradient = np.cumsum((g * np.cumprod(rows, 0))[::-1], 0)[::-1] / rows
    else:
        tails = g.copy()
        for i in reversed(range(len(rows) - 1)):
            tails[i] += rows[i + 1] * tails[i + 1]
        gradient = tails * np.cumprod(np.concatenate([np.ones_like(rows[:1]), rows[:-1]]), 0)
    return (np.moveaxis(gradient, 0, axis).astype(x.dtype),)


def of_cumprod(how, **fields):
    return [Variant(f"cumprod-{how}", "cumprod", lambda: (cumprod, partial(cumprod_vjp, how)), **fields)]


def index_add(how, x, index, source, *, axis, alpha):
    y, added = computed(x).swapaxes(axis, 0), alpha * computed(source).swapaxes(axis, 0)
    if how == "repeats-lost":
        y[index] += added
    else:
        np.add.at(y, index, added)
    return y.swapaxes(axis, 0).astype(x.dtype)


def family(op, ways=(), **formulas):
    faults = [how for how in formulas if how not in ("plain", *ways)]
    return with_faults(op, elementwise(**formulas), ways=ways, faults=faults)


HONEST, PLANTED = joined(
    family(
        "round",
        plain=np.rint,
        half_up=lambda x: np.floor(x + 0.5),
        through_int32=lambda x: computed(np.rint(x).astype(np.int32)),
    ),
    family("floor", plain=np.floor, truncated=np.trunc),
    family(
        "remainder",
        ways=["by_the_floor"],
        plain=np.remainder,
        sign_of_the_dividend=np.fmod,
        by_the_floor=lambda a, b: a - b * np.floor(a.astype(np.float64) / b),
        divisor_for_zero=lambda a, b: np.fmod(a, b) + b * ((a < 0) != (b < 0)) if a.size else a + b,
    ),
    family(
        "clamp",
        plain=lambda x, min, max: np.clip(x, min, max),
        nan_lost=lambda x, min, max: np.fmin(
            np.fmax(x, -np.inf if min is None else min), np.inf if max is None else max
        ),
        zero_taken_for_none=lambda x, min, max: np.clip(x, min or -np.inf, max),
    ),
    family("atan2", plain=np.arctan2, two_quadrants=lambda a, b: np.arctan(a / b)),
    family(
        "greater_equal",
        plain=np.greater_equal,
        not_less=lambda a, b: ~(a < b),
        by_the_difference=lambda a, b: a - b >= 0,
    ),
    with_faults("index_add", index_add, faults=["repeats-lost"]),
    (
        of_cumprod("plain", dtypes=ALL),
        of_cumprod("divides-by-zero", dtypes=("float32",), checks=("gradient",)),
    ),
)
