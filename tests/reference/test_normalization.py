import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from opproof import reference

from .exact import ROUNDINGS, UNIT_ROUNDOFF, assert_accurate, exact, mp, total
from .strategies import NARROW_DTYPES, arrays, axes_of, normal, seeded, shapes

epsilons = st.sampled_from([1e-5, 1e-12, 0.5])


def exact_norm(x, scale, bias, epsilon, group_of, weight_of):
    """y, the means and the variances. The two functions map an index of x to its statistic and its weight."""
    members, y, means, variances = {}, {}, {}, {}
    for index, value in np.ndenumerate(exact(x)):
        members.setdefault(group_of(index), {})[index] = value
    for group, values in members.items():
        mean, magnitude = means[group] = total(value / len(values) for value in values.values())
        variance = mp.fsum((value - mean) ** 2 for value in values.values()) / len(values)
        # An error in the mean reaches a two-pass variance only as its square.
        variances[group] = variance, variance + ROUNDINGS * UNIT_ROUNDOFF * magnitude**2
        root = mp.sqrt(variance + epsilon)
        for index, value in values.items():
            gain = 1 if scale is None else float(scale[weight_of(index)])
            shift = 0 if bias is None else float(bias[weight_of(index)])
            condition = abs(gain) * (magnitude + abs(value - mean)) / root + abs(shift)
            y[index] = gain * (value - mean) / root + shift, condition
    return y, means, variances


def assert_is_group_norm(results, x, scale, bias, epsilon, groups, data_layout):
    axis = 1 if data_layout == "NCHW" else -1
    width = x.shape[axis] // groups
    expected = exact_norm(x, scale, bias, epsilon, lambda at: (at[0], at[axis] // width), lambda at: at[axis])
    assert_all_accurate(results, x.shape, (len(x), groups), expected)


def assert_is_layer_norm(results, x, scale, bias, epsilon, begin):
    expected = exact_norm(x, scale, bias, epsilon, lambda at: at[:begin], lambda at: at[begin:])
    assert_all_accurate(results, x.shape, x.shape[:begin], expected)


def assert_all_accurate(results, shape, statistics_shape, expected):
    for comparison in zip(results, (shape, statistics_shape, statistics_shape), expected, strict=True):
        assert_accurate(*comparison)


@st.composite
def group_norm_arguments(draw):
    samples, groups, width = (draw(st.integers(1, most)) for most in (2, 3, 2))
    space, channels = draw(shapes(max_side=2)), groups * width
    data_layout = draw(st.sampled_from(["NCHW", "NHWC"]))
    x = draw(arrays((samples, channels, *space) if data_layout == "NCHW" else (samples, *space, channels)))
    scale, bias = (draw(arrays((channels,)) | st.none()) for _ in range(2))
    return x, scale, bias, draw(epsilons), groups, data_layout


@seeded
@given(group_norm_arguments())
def test_group_norm_agrees_with_mpmath(arguments):
    *tensors, epsilon, groups, data_layout = arguments
    results = reference.group_norm(*tensors, epsilon=epsilon, groups=groups, data_layout=data_layout)

    assert_is_group_norm(results, *arguments)


@seeded
@given(group_norm_arguments())
def test_group_norm_naive_agrees_with_mpmath(arguments):
    assert_is_group_norm(reference.group_norm_naive(*arguments), *arguments)


@seeded
@given(data=st.data(), shape=shapes(min_dims=1), epsilon=epsilons)
def test_layer_norm_agrees_with_mpmath(data, shape, epsilon):
    x, begin = data.draw(arrays(shape)), data.draw(axes_of(shape))
    scale, bias = (data.draw(arrays(shape[begin:]) | st.none()) for _ in range(2))
    results = reference.layer_norm(x, scale, bias, epsilon=epsilon, begin_norm_axis=begin)

    assert_is_layer_norm(results, x, scale, bias, epsilon, begin)


def test_at_a_large_offset_the_bound_accepts_the_reference_and_rejects_a_one_pass_variance():
    x = normal((2, 32), seed=0, offset=1e4)
    y, mean, variance = reference.layer_norm(x)
    one_pass = np.mean(x * x, axis=-1) - mean * mean
    one_pass_y = (x - mean[:, None]) / np.sqrt(one_pass[:, None] + 1e-5)

    assert_is_layer_norm((y, mean, variance), x, None, None, 1e-5, -1)
    for unstable in [(one_pass_y, mean, variance), (y, mean, one_pass)]:
        with pytest.raises(AssertionError, match="past the bound"):
            assert_is_layer_norm(unstable, x, None, None, 1e-5, -1)


@pytest.mark.parametrize("dtype", NARROW_DTYPES)
def test_group_norm_naive_widens_narrow_inputs(dtype):
    tensors = [normal(shape, seed).astype(dtype) for seed, shape in enumerate([(2, 4, 3, 2), 4, 4])]
    arguments = (*tensors, 1e-5, 2, "NCHW")

    assert_is_group_norm(reference.group_norm_naive(*arguments), *arguments)


@pytest.mark.parametrize("data_layout", ["NCHW", "NHWC"])
def test_a_scale_or_bias_of_length_one_serves_every_channel(data_layout):
    x = normal((2, 4, 3, 4), seed=0)
    results = reference.group_norm_naive(x, np.array([1.5]), np.array([-2.0]), 1e-5, 2, data_layout)

    assert_is_group_norm(results, x, np.full(4, 1.5), np.full(4, -2.0), 1e-5, 2, data_layout)


def test_an_empty_batch_gives_empty_results():
    x = np.empty((0, 4, 3))

    assert [result.shape for result in reference.group_norm(x, groups=2)] == [x.shape, (0, 2), (0, 2)]
    assert [result.shape for result in reference.layer_norm(x)] == [x.shape, (0, 4), (0, 4)]


@pytest.mark.parametrize("groups", [3, 8, 0, -2])
def test_group_norm_refuses_groups_that_do_not_divide_the_channels(groups):
    with pytest.raises(ValueError, match=f"4 channels do not divide into {groups} groups"):
        reference.group_norm(np.ones((2, 4, 3)), groups=groups)


def test_group_norm_refuses_an_unknown_layout():
    with pytest.raises(ValueError, match="not 'NCDHW'"):
        reference.group_norm(np.ones((2, 4, 3)), groups=2, data_layout="NCDHW")


@pytest.mark.parametrize("axis", [2, -3])
def test_layer_norm_refuses_an_axis_out_of_range(axis):
    with pytest.raises(ValueError, match=f"begin_norm_axis {axis} is out of range for rank 2"):
        reference.layer_norm(np.ones((2, 4)), begin_norm_axis=axis)
