import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from opproof import reference

from .exact import ROUNDINGS, UNIT_ROUNDOFF, assert_accurate, exact, fibres, mp, reduction, total
from .pytorch import assert_identical, assert_matches
from .strategies import arrays, axes_of, normal, reduced_axes_of, seeded, shapes


@pytest.mark.parametrize("op", ["sum", "mean"])
@seeded
@given(data=st.data(), shape=shapes(min_dims=1), keepdims=st.booleans())
def test_reduction_agrees_with_mpmath_over_any_axes(op, data, shape, keepdims):
    x, axis = data.draw(arrays(shape)), data.draw(reduced_axes_of(shape))
    values, (reduced_shape, groups) = exact(x), reduction(shape, axis, keepdims)
    expected = {
        at: total(values[index] / (len(group) if op == "mean" else 1) for index in group)
        for at, group in groups.items()
    }

    assert_accurate(getattr(reference, op)(x, axis=axis, keepdims=keepdims), reduced_shape, expected)


def test_sum_of_nothing_is_zero():
    assert reference.sum(np.empty((2, 0)), axis=1).tolist() == [0, 0]


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_mean_of_nothing_is_nan():
    assert np.isnan(reference.mean(np.empty((2, 0)), axis=1)).tolist() == [True, True]


@seeded
@given(data=st.data(), shape=shapes(min_dims=1), keepdims=st.booleans())
def test_var_agrees_with_mpmath(data, shape, keepdims):
    x, axis = data.draw(arrays(shape)), data.draw(reduced_axes_of(shape))
    values, (reduced_shape, groups), expected = exact(x), reduction(shape, axis, keepdims), {}
    count = x.size // len(groups)
    correction = data.draw(st.integers(0, min(2, count - 1)))
    for at, group in groups.items():
        # The sum over pairs needs no mean.
        squares = mp.fsum((values[i] - values[j]) ** 2 for i in group for j in group) / (2 * count)
        _, magnitude = total(values[index] / count for index in group)
        # An error in the mean reaches a two-pass variance only as its square.
        condition = squares + count * ROUNDINGS * UNIT_ROUNDOFF * magnitude**2
        expected[at] = squares / (count - correction), condition / (count - correction)
    result = reference.var(x, axis=axis, keepdims=keepdims, correction=correction)

    assert_accurate(result, reduced_shape, expected)


@pytest.mark.filterwarnings("ignore::RuntimeWarning", "ignore:var.*degrees of freedom")
@pytest.mark.parametrize("count", [0, 1, 2, 3])
@pytest.mark.parametrize("attrs", [{}, {"correction": 0}, {"correction": 2}])
def test_var_follows_pytorch_as_the_degrees_of_freedom_run_out(count, attrs):
    x = normal((2, count), seed=0)

    assert_matches(reference.var(x, axis=1, **attrs), torch.var(torch.tensor(x), 1, **attrs))


@seeded
@given(data=st.data(), shape=shapes(min_dims=1, max_side=6))
def test_cumsum_agrees_with_mpmath(data, shape):
    x, axis = data.draw(arrays(shape)), data.draw(axes_of(shape))
    values = exact(x)
    expected = {
        last: total(values[index] for index in fibre[: at + 1])
        for fibre in fibres(shape, [axis]).values()
        for at, last in enumerate(fibre)
    }

    assert_accurate(reference.cumsum(x, axis=axis), shape, expected)


def test_cumsum_defaults_to_the_last_axis_which_may_be_empty():
    assert reference.cumsum(np.array([[1.0, 2], [3, 4]])).tolist() == [[1, 3], [3, 7]]
    assert reference.cumsum(np.empty((2, 0))).shape == (2, 0)


TIED = np.array([[1, 3, 3, 1], [2, np.nan, np.inf, np.nan], [-np.inf] * 4, [2, 3, -1, np.inf]])
EXTREMA = {"max": torch.amax, "min": torch.amin, "argmax": torch.argmax}


@pytest.mark.parametrize("op", EXTREMA)
@pytest.mark.parametrize("keepdims", [False, True])
def test_an_extremum_follows_pytorch_on_ties_and_nan(op, keepdims):
    for x in [np.stack([TIED, -TIED.T]), np.round(normal((2, 3, 4), seed=0)).T]:
        for axis in [None, 0, 1, -1] if op == "argmax" else [None, 0, 1, -1, (0, 2), (-1, -2)]:
            result = getattr(reference, op)(x, axis=axis, keepdims=keepdims)

            assert_identical(result, EXTREMA[op](torch.tensor(x), axis, keepdims))


@pytest.mark.parametrize("op", EXTREMA)
def test_an_extremum_refuses_an_empty_axis_only_if_it_reduces_it(op):
    assert getattr(reference, op)(np.empty((2, 0)), axis=0).shape == (0,)
    with pytest.raises(ValueError, match=r"zero-size|empty"):
        getattr(reference, op)(np.empty((2, 0)), axis=1)


@pytest.mark.parametrize("op", ["sum", "mean", "var", "max", "min", "argmax", "cumsum", "logsumexp"])
@pytest.mark.parametrize("axis", [2, -3])
def test_a_reduction_refuses_an_axis_out_of_range(op, axis):
    with pytest.raises((ValueError, IndexError), match="out of"):
        getattr(reference, op)(np.ones((2, 3)), axis=axis)
