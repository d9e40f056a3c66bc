"""Arithmetic at 50 digits, and the bound that a stable float64 formula meets."""

import mpmath
import numpy as np

mp = mpmath.mp.clone()
mp.dps = 50

UNIT_ROUNDOFF = mp.mpf(2) ** -53
ROUNDINGS = 8
UNDERFLOW = mp.mpf(2) ** -1022


def exact(array):
    """The same values, as an array of mpmath numbers."""
    values = np.asarray(array).astype(np.float64)
    return np.array([mp.mpf(value) for value in values.ravel().tolist()], object).reshape(values.shape)


def assert_accurate(actual, shape, expected):
    """`expected` maps each index to (value, condition).

    The condition is the absolute error, in units of 2⁻⁵³, that one rounding of each term can cause.
    """
    actual = np.asarray(actual)
    assert (actual.shape, actual.dtype) == (tuple(shape), np.float64)
    for index in np.ndindex(actual.shape):
        value, condition = expected[index]
        error = abs(mp.mpf(float(actual[index])) - value)
        bound = ROUNDINGS * UNIT_ROUNDOFF * condition + UNDERFLOW
        assert error <= bound, f"{index} is off by {mp.nstr(error, 3)}, past the bound {mp.nstr(bound, 3)}"


def total(terms):
    """A sum and its condition."""
    terms = list(terms)
    return mp.fsum(terms), mp.fsum(terms, absolute=True)


def fibres(shape, axes):
    """The indices of `shape`, grouped by their coordinates off `axes`."""
    axes = {axis % len(shape) for axis in axes}
    groups = {}
    for index in np.ndindex(shape):
        groups.setdefault(tuple(at for axis, at in enumerate(index) if axis not in axes), []).append(index)
    return groups


def reduction(shape, axis, keepdims):
    """The shape that reducing over `axis` leaves, and the indices that feed each of its elements."""
    axes = range(len(shape)) if axis is None else [int(each) % len(shape) for each in np.atleast_1d(axis)]
    left = [1 if at in axes else size for at, size in enumerate(shape) if keepdims or at not in axes]
    return left, {group[0] if keepdims else kept: group for kept, group in fibres(shape, axes).items()}
