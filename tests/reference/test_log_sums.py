import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from opproof import reference

from .exact import assert_accurate, exact, fibres, mp, reduction
from .pytorch import SPECIAL_VALUES, assert_matches
from .strategies import LOGITS, arrays, axes_of, reduced_axes_of, seeded, shapes


@seeded
@given(data=st.data(), shape=shapes(min_dims=1))
def test_log_softmax_agrees_with_mpmath(data, shape):
    x, axis = data.draw(arrays(shape, LOGITS)), data.draw(axes_of(shape))
    logits, expected = exact(x), {}
    for fibre in fibres(shape, [axis]).values():
        for i in fibre:
            y = -mp.log(mp.fsum(mp.exp(logits[j] - logits[i]) for j in fibre))
            # The logarithm makes the sum's relative error absolute. A common offset costs nothing.
            expected[i] = y, 1 + abs(y)

    assert_accurate(reference.log_softmax(x, axis=axis), shape, expected)


@seeded
@given(data=st.data(), shape=shapes(min_dims=1), keepdims=st.booleans())
def test_logsumexp_agrees_with_mpmath_over_any_axes(data, shape, keepdims):
    x, axis = data.draw(arrays(shape, LOGITS)), data.draw(reduced_axes_of(shape))
    logits, (reduced_shape, groups) = exact(x), reduction(shape, axis, keepdims)
    values = {at: mp.log(mp.fsum(mp.exp(logits[index]) for index in group)) for at, group in groups.items()}
    expected = {at: (y, 1 + abs(y)) for at, y in values.items()}

    assert_accurate(reference.logsumexp(x, axis=axis, keepdims=keepdims), reduced_shape, expected)


CONFIDENT = [[0, -40, -45], [3, -30], [-650, 0, -660, -700], [7, 7, -50], [0, -1e-3, -60], [2.5]]


@pytest.mark.parametrize("logits", CONFIDENT)
def test_a_confident_log_probability_and_its_loss_keep_their_digits(logits):
    x = np.array(logits, np.float64)
    top, values = int(x.argmax()), exact(x)
    surprise = mp.log1p(mp.fsum(mp.exp(value - values[top]) for value in np.delete(values, top)))
    expected = {(): (surprise, surprise)}

    assert_accurate(-reference.log_softmax(x)[top], (), expected)
    assert_accurate(reference.cross_entropy(x, np.array(top)), (), expected)
    assert_accurate(reference.logsumexp(x - x[top]), (), expected)


@pytest.mark.parametrize("op", ["log_softmax", "logsumexp"])
def test_a_log_sum_keeps_the_dtype_of_its_input(op):
    assert getattr(reference, op)(np.ones((2, 3), np.float32), axis=0).dtype == np.float32


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("op", ["log_softmax", "logsumexp"])
@pytest.mark.parametrize(
    "x",
    [np.stack(np.meshgrid(SPECIAL_VALUES, SPECIAL_VALUES), -1), np.empty((2, 0)), np.empty((0, 2))],
    ids=["special pairs", "empty axis", "empty batch"],
)
def test_a_log_sum_follows_pytorch_on_special_values_and_empty_axes(op, x):
    assert_matches(getattr(reference, op)(x, axis=-1), getattr(torch, op)(torch.tensor(x), -1))
