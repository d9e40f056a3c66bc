import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from opproof import reference

from .exact import assert_accurate, exact, fibres, total
from .strategies import arrays, axes_of, seeded, shapes


@pytest.mark.parametrize("op", ["sum", "mean"])
@seeded
@given(data=st.data(), shape=shapes(min_dims=1), keepdims=st.booleans())
def test_reduction_agrees_with_mpmath_over_any_axes(op, data, shape, keepdims):
    x = data.draw(arrays(shape))
    several = st.lists(axes_of(shape), unique_by=lambda axis: axis % x.ndim).map(tuple)
    axis = data.draw(st.none() | axes_of(shape) | several)
    axes = range(x.ndim) if axis is None else [int(each) % x.ndim for each in np.atleast_1d(axis)]
    values, expected = exact(x), {}
    for kept, indices in fibres(shape, axes).items():
        divisor = len(indices) if op == "mean" else 1
        expected[indices[0] if keepdims else kept] = total(values[index] / divisor for index in indices)
    reduced_shape = [1 if at in axes else size for at, size in enumerate(shape) if keepdims or at not in axes]

    assert_accurate(getattr(reference, op)(x, axis=axis, keepdims=keepdims), reduced_shape, expected)


def test_sum_of_nothing_is_zero():
    assert reference.sum(np.empty((2, 0)), axis=1).tolist() == [0, 0]


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_mean_of_nothing_is_nan():
    assert np.isnan(reference.mean(np.empty((2, 0)), axis=1)).tolist() == [True, True]
