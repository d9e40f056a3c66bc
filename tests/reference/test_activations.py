import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from opproof import reference

from .exact import assert_accurate, exact, fibres, mp, total
from .strategies import LOGITS, PATTERNS, arrays, axes_of, normal, seeded, shapes


def exact_softmax(x, axis):
    logits, expected = exact(x), {}
    for indices in fibres(x.shape, [axis]).values():
        denominator = mp.fsum(mp.exp(logits[index]) for index in indices)
        peak = max(logits[index] for index in indices)
        for index in indices:
            y = mp.exp(logits[index]) / denominator
            # exp magnifies the rounding of its argument. A common offset costs nothing.
            expected[index] = y, y * (1 + peak - logits[index])
    return expected


@seeded
@given(x=shapes().flatmap(arrays))
def test_relu_is_exact(x):
    expected = {index: (value if value > 0 else 0, 0) for index, value in np.ndenumerate(exact(x))}

    assert_accurate(reference.relu(x), x.shape, expected)


def test_relu_keeps_nan_and_rectifies_infinities():
    np.testing.assert_array_equal(reference.relu(np.array([np.nan, -np.inf, np.inf])), [np.nan, 0, np.inf])


@pytest.mark.parametrize("approximate", [False, True])
@seeded
@given(x=shapes().flatmap(lambda shape: arrays(shape, [(0, 3), (-6, 1), *PATTERNS])))
def test_gelu_agrees_with_mpmath(approximate, x):
    def cdf(value):
        if approximate:
            inner = mp.sqrt(2 / mp.pi) * (value + mp.mpf("0.044715") * value**3)
            return mp.exp(inner) / (2 * mp.cosh(inner))  # (1 + tanh)/2, without its cancellation
        return mp.ncdf(value)

    # In the left tail the error is relative, and grows with the exponent of Φ.
    def condition(value):
        return abs(value * cdf(value)) * (1 + max(-value, 0) ** 3)

    expected = {index: (value * cdf(value), condition(value)) for index, value in np.ndenumerate(exact(x))}

    assert_accurate(reference.gelu(x, approximate=approximate), x.shape, expected)


@seeded
@given(data=st.data(), shape=shapes(min_dims=1))
def test_softmax_agrees_with_mpmath(data, shape):
    x, axis = data.draw(arrays(shape, LOGITS)), data.draw(axes_of(shape))

    assert_accurate(reference.softmax(x, axis=axis), shape, exact_softmax(x, axis))


@pytest.mark.parametrize("logits", [[700, -700, 699.5], [709, 709, 709], [-740, -741, -742]])
def test_softmax_is_accurate_at_the_ends_of_the_range_of_exp(logits):
    x = np.array(logits, np.float64)

    assert_accurate(reference.softmax(x), x.shape, exact_softmax(x, -1))


@pytest.mark.parametrize("offset", [709, -740])
def test_the_bound_rejects_an_unshifted_softmax(offset):
    x = normal(8, seed=0, offset=offset, spread=0.1)
    with np.errstate(all="ignore"):
        unshifted = np.exp(x) / np.exp(x).sum()

    with pytest.raises(AssertionError, match="past the bound"):
        assert_accurate(unshifted, x.shape, exact_softmax(x, -1))


def test_softmax_gives_a_masked_logit_exactly_zero():
    assert reference.softmax(np.array([-np.inf, 3, 3])).tolist() == [0, 0.5, 0.5]


def test_softmax_accepts_an_empty_axis():
    assert reference.softmax(np.empty((2, 0))).shape == (2, 0)


@seeded
@given(data=st.data(), shape=shapes(min_dims=1))
def test_softmax_backward_is_the_cotangent_times_the_jacobian(data, shape):
    axis, cotangent = data.draw(axes_of(shape)), data.draw(arrays(shape))
    output = reference.softmax(data.draw(arrays(shape, LOGITS)), axis=axis)
    y, dy = exact(output), exact(cotangent)
    # ∂yⱼ/∂xᵢ = δᵢⱼ·yᵢ − yᵢ·yⱼ
    expected = {
        i: total([dy[i] * y[i], *(-dy[j] * y[i] * y[j] for j in indices)])
        for indices in fibres(shape, [axis]).values()
        for i in indices
    }

    assert_accurate(reference.softmax_backward(cotangent, output, axis=axis), shape, expected)
