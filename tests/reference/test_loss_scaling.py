import numpy as np
import pytest

from opproof import reference

from .exact import assert_accurate, exact
from .strategies import normal


def history(flags, scale, dtype=np.float64, **attrs):
    """The scale, the good count and the bad count after each step."""
    state, states = (np.array([scale], dtype), np.zeros(1, np.int32), np.zeros(1, np.int32)), []
    for flag in flags:
        state = reference.update_loss_scaling(np.array([flag], bool), *state, **attrs)
        assert [(part.shape, part.dtype) for part in state] == [
            ((1,), each) for each in (dtype, np.int32, np.int32)
        ]
        states.append([part.item() for part in state])
    return np.transpose(states).tolist()


def test_the_scale_follows_the_example_measured_on_paddle():
    scales, good, bad = history([0, 0, 1, 0, 1, 1, 0, 0], 8, incr_every_n_steps=2, decr_every_n_nan_or_inf=2)

    assert scales == [8, 16, 16, 16, 16, 8, 8, 16]
    assert good == [1, 0, 0, 1, 0, 0, 1, 0]
    assert bad == [0, 0, 1, 0, 1, 0, 0, 0]


def test_each_direction_has_its_own_period_and_ratio():
    attrs = {"incr_every_n_steps": 3, "decr_every_n_nan_or_inf": 2, "incr_ratio": 3.0, "decr_ratio": 0.25}
    scales, _, _ = history([0, 0, 1, 0, 0, 0, 1, 1, 1, 1], 16, **attrs)

    assert scales == [16, 16, 16, 16, 16, 48, 48, 12, 12, 3]


def test_by_default_the_scale_doubles_after_2000_good_steps_and_halves_at_once():
    scales, _, _ = history([0] * 2000 + [1], 8)

    assert scales == [8] * 1999 + [16, 8]


def test_the_scale_never_falls_below_one():
    assert history([1, 1, 1], 3) == [[1.5, 1, 1], [0, 0, 0], [0, 0, 0]]


@pytest.mark.filterwarnings("ignore:overflow")
@pytest.mark.parametrize(("dtype", "top"), [(np.float32, 2.0**127), (np.float64, 2.0**1023)])
def test_a_scale_that_would_overflow_stays_and_its_count_restarts(dtype, top):
    scales, good, _ = history([0, 0, 0, 0], top / 2, dtype, incr_every_n_steps=2)

    assert (scales, good) == ([top / 2, top, top, top], [1, 0, 1, 0])


@pytest.mark.parametrize("scale", [1024.0, 3.0, 1e30])
def test_finite_gradients_of_any_shape_are_unscaled_and_not_flagged(scale):
    # The last gradient is finite although its sum is not.
    grads = normal((2, 3), seed=0), normal((), seed=1), np.empty((0, 2)), np.full(3, 1e308)
    found_inf, *results = reference.check_finite_and_unscale(np.array([scale]), *grads)

    np.testing.assert_array_equal(found_inf, np.array([False]), strict=True)
    for result, grad in zip(results, grads, strict=True):
        expected = {at: (value / scale, abs(value) / scale) for at, value in np.ndenumerate(exact(grad))}
        assert_accurate(result, grad.shape, expected)


@pytest.mark.parametrize("special", [np.nan, np.inf, -np.inf])
@pytest.mark.parametrize("position", range(6))
def test_one_special_value_anywhere_is_flagged_and_the_rest_is_still_unscaled(special, position):
    values, expected = (np.where(np.arange(6) == position, special, value) for value in (8.0, 2.0))
    found_inf, *results = reference.check_finite_and_unscale(np.array([4.0]), *np.split(values, [1, 4]))

    assert found_inf.tolist() == [True]
    np.testing.assert_array_equal(np.concatenate(results), expected)
