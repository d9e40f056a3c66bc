import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.nn import functional

from opproof import reference

from .exact import ROUNDINGS, UNIT_ROUNDOFF, assert_accurate, exact, mp, total
from .pytorch import assert_matches, tensors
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
    *operands, epsilon, groups, data_layout = arguments
    results = reference.group_norm(*operands, epsilon=epsilon, groups=groups, data_layout=data_layout)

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
    operands = [normal(shape, seed).astype(dtype) for seed, shape in enumerate([(2, 4, 3, 2), 4, 4])]
    arguments = (*operands, 1e-5, 2, "NCHW")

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


@seeded
@given(data=st.data(), shape=shapes(min_dims=1), epsilon=epsilons)
def test_rms_norm_agrees_with_mpmath(data, shape, epsilon):
    x, begin = data.draw(arrays(shape)), data.draw(axes_of(shape))
    scale, values, expected = data.draw(arrays(shape[begin:]) | st.none()), exact(x), {}
    for at in np.ndindex(shape):
        row = values[at[:begin]].ravel()
        gain = 1 if scale is None else float(scale[at[begin:]])
        y = gain * values[at] / mp.sqrt(mp.fsum(row, squared=True) / len(row) + epsilon)
        expected[at] = y, abs(y)

    assert_accurate(reference.rms_norm(x, scale, epsilon=epsilon, begin_norm_axis=begin), shape, expected)


@st.composite
def channel_norm_arguments(draw):
    """x, scale, bias, the axis of the channels, and attributes."""
    samples, channels, space = draw(st.integers(2, 3)), draw(st.integers(1, 3)), draw(shapes(max_side=2))
    data_layout, axis = draw(st.sampled_from([("NCHW", 1), ("NHWC", -1)]))
    x = np.moveaxis(draw(arrays((samples, channels, *space))), 1, axis)
    scale, bias = (draw(arrays((channels,)) | st.none()) for _ in range(2))
    return x, scale, bias, axis, {"epsilon": draw(epsilons), "data_layout": data_layout}


@seeded
@given(channel_norm_arguments())
def test_instance_norm_agrees_with_mpmath(arguments):
    x, scale, bias, axis, attrs = arguments
    y, _, _ = exact_norm(x, scale, bias, attrs["epsilon"], lambda at: (at[0], at[axis]), lambda at: at[axis])

    assert_accurate(reference.instance_norm(x, scale, bias, **attrs), x.shape, y)


@seeded
@given(arguments=channel_norm_arguments(), momentum=st.sampled_from([0.1, 0.0, 0.75, 1.0]))
def test_batch_norm_in_training_agrees_with_mpmath(arguments, momentum):
    x, scale, bias, axis, attrs = arguments
    channels, count = x.shape[axis], x.size // x.shape[axis]
    running = normal(channels, seed=0), normal(channels, seed=1) ** 2
    y, *statistics = exact_norm(x, scale, bias, attrs["epsilon"], lambda at: at[axis], lambda at: at[axis])
    result, *moved = reference.batch_norm(x, *running, scale, bias, training=True, momentum=momentum, **attrs)

    assert_accurate(result, x.shape, y)
    shares = momentum, mp.mpf(momentum) * count / (count - 1)
    for new, old, batch, share in zip(moved, running, statistics, shares, strict=True):
        kept = exact(old) * (1 - mp.mpf(momentum))
        expected = {
            (channel,): (kept[channel] + share * value, abs(kept[channel]) + share * condition)
            for channel, (value, condition) in batch.items()
        }
        assert_accurate(new, (channels,), expected)


def test_batch_norm_at_inference_subtracts_a_large_running_mean_without_loss():
    x, mean, variance = normal((5, 3), seed=0, offset=1e4), normal(3, seed=1, offset=1e4), np.arange(3.0)
    y = (exact(x) - exact(mean)) / [mp.sqrt(value + 1e-5) for value in exact(variance)]
    result, _, _ = reference.batch_norm(x, mean, variance, training=False)

    assert_accurate(result, x.shape, {at: (value, abs(value)) for at, value in np.ndenumerate(y)})


@pytest.mark.parametrize("training", [False, True])
@pytest.mark.parametrize("shape", [(2, 3), (1, 3, 2), (2, 3, 4, 2), (2, 3, 1, 2, 2)])
@pytest.mark.parametrize(("data_layout", "axis"), [("NCHW", 1), ("NHWC", -1)])
def test_batch_norm_and_its_running_statistics_follow_pytorch(training, shape, data_layout, axis):
    x, operands = normal(shape, seed=0), [normal(3, seed) ** 2 for seed in (1, 2, 3, 4)]
    y, *running = reference.batch_norm(
        np.moveaxis(x, 1, axis), *operands, training=training, data_layout=data_layout
    )
    # Copied after the call, so that a reference that wrote to its inputs would fail.
    theirs = tensors(*operands)

    assert_matches(y, functional.batch_norm(torch.tensor(x), *theirs, training=training).movedim(1, axis))
    assert_matches(running, torch.stack(theirs[:2]))


def test_one_value_in_each_channel_is_enough_for_inference_but_not_for_training():
    operands = np.full((1, 2, 1), 7.0), np.ones(2), np.full(2, 4.0)

    assert reference.batch_norm(*operands, training=False, epsilon=5)[0].tolist() == [[[2], [2]]]
    with pytest.raises(ValueError, match="more than one value"):
        reference.batch_norm(*operands, training=True)


def test_instance_norm_and_rms_norm_follow_pytorch():
    x, scale, bias = normal((2, 3, 3), seed=0), normal(3, seed=1), normal(3, seed=2)
    theirs, weight, shift = tensors(x, scale, bias)

    assert_matches(
        reference.instance_norm(x, scale, bias), functional.instance_norm(theirs, None, None, weight, shift)
    )
    assert_matches(reference.rms_norm(x, scale), functional.rms_norm(theirs, [3], weight, eps=1e-6))
