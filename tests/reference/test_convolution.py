import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from torch.nn import functional

from opproof import reference

from .exact import assert_accurate, exact, total
from .pytorch import assert_matches, tensors
from .strategies import arrays, briefly_seeded, normal, pairs, seeded

windows = st.fixed_dictionaries(
    {}, optional={"stride": pairs(1, 3), "padding": pairs(0, 3), "dilation": pairs(1, 2)}
)


@seeded
@given(x=arrays((1, 2, 3, 4)), weight=arrays((2, 2, 2, 3)), bias=arrays((2,)))
def test_conv2d_agrees_with_mpmath(x, weight, bias):
    image, taps, expected = exact(x[0]), exact(weight), {}
    for output, row, column in np.ndindex(2, 2, 2):
        terms = [image[c, row + i, column + j] * taps[output, c, i, j] for c, i, j in np.ndindex(2, 2, 3)]
        expected[0, output, row, column] = total([*terms, float(bias[output])])

    assert_accurate(reference.conv2d(x, weight, bias), (1, 2, 2, 2), expected)


@pytest.mark.parametrize(("groups", "channels", "filters"), [(1, 2, 3), (2, 6, 4), (3, 3, 6)])
@briefly_seeded
@given(samples=st.sampled_from([2, 1, 0]), kernel=pairs(1, 3), biased=st.booleans(), attrs=windows)
def test_conv2d_follows_pytorch(groups, channels, filters, samples, kernel, biased, attrs):
    x = normal((samples, channels, 5, 6), seed=0)
    weight = normal((filters, channels // groups, *np.broadcast_to(kernel, 2)), seed=1)
    operands = x, weight, normal(filters, seed=2) if biased else None
    expected = functional.conv2d(*tensors(*operands), groups=groups, **attrs)

    assert_matches(reference.conv2d(*operands, groups=groups, **attrs), expected)


def test_nan_reaches_only_the_windows_and_the_group_that_read_it():
    x, weight = normal((2, 4, 4, 4), seed=0), normal((4, 2, 2, 2), seed=1)
    x[0, 1, 0, 0] = np.nan
    expected = functional.conv2d(*tensors(x, weight), padding=2, groups=2)

    assert_matches(reference.conv2d(x, weight, padding=2, groups=2), expected)


@pytest.mark.parametrize(
    ("x", "weight", "attrs", "message"),
    [
        ((1, 4, 3, 3), (2, 3, 1, 1), {}, "does not fit 4 channels"),
        ((1, 4, 3, 3), (3, 2, 1, 1), {"groups": 2}, "does not fit 4 channels"),
        ((1, 4, 3, 3), (2, 4, 1, 1), {"groups": 0}, "does not fit 4 channels"),
        ((1, 4, 3, 3), (2, 4, 1, 4), {}, "does not fit in 3"),
        ((1, 4, 3, 3), (2, 4, 2, 2), {"dilation": 3}, "does not fit in 3"),
        ((1, 4, 3), (2, 4, 1, 1), {}, "rank 4"),
    ],
)
def test_conv2d_refuses_a_weight_that_does_not_fit(x, weight, attrs, message):
    with pytest.raises(ValueError, match=message):
        reference.conv2d(np.ones(x), np.ones(weight), **attrs)
