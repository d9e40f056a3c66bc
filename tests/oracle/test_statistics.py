"""What only many elements together can show, and what only a noisy run can excuse."""

from pathlib import Path

import numpy as np
import pytest
from ml_dtypes import bfloat16
from quick_checks import complaint, failures

from opproof import reference
from opproof.harness import check_result
from opproof.harness.api.replay import replay_file
from opproof.harness.core.formats import cast

rng = np.random.default_rng(0)
X = rng.normal(size=(256, 256)).astype(bfloat16)
SOFTMAX = reference.softmax(X.astype(np.float32))


def loose_softmax(y):
    return complaint("softmax", y.astype(bfloat16), X, precision="loose")


def test_a_slope_is_named_with_its_size():
    assert "y is 1% too large on the whole" in loose_softmax(SOFTMAX * 1.01)
    assert "y is 1% too small on the whole" in loose_softmax(SOFTMAX * 0.99)


def test_a_truncating_store_is_named():
    assert "as if truncated" in loose_softmax((SOFTMAX.view(np.uint32) & 0xFFFF0000).view(np.float32))


@pytest.mark.parametrize(
    ("at", "name"), [(np.s_[200], "the row y[200,:]"), (np.s_[:, 7], "the column y[...,7]")]
)
def test_one_row_or_column_is_named(at, name):
    y = SOFTMAX.copy()
    y[at] *= 1.015
    assert name in loose_softmax(y)


def test_a_bias_that_follows_no_sign():
    a, b = rng.normal(size=(2, 512, 512)).astype(bfloat16)
    y = a.astype(np.float32) @ b.astype(np.float32)
    assert check_result("matmul", y.astype(bfloat16), a, b).passed
    assert "lean upwards" in complaint("matmul", (y + 0.05).astype(bfloat16), a, b)


@pytest.mark.parametrize("value", np.linspace(0.51, 1.49, 9))
def test_equal_values_round_alike_and_do_not_average_out(value):
    x = np.full((64, 300), value, bfloat16)
    y = x / np.sqrt((x * x).astype(np.float32).mean(-1, keepdims=True).astype(bfloat16))
    assert check_result("rms_norm", y, x, precision="loose", epsilon=0.0).passed


@pytest.mark.parametrize("shape", [(), X.shape])
@pytest.mark.parametrize("divisor", np.linspace(1.01, 1.99, 6))
def test_a_loose_kernel_may_multiply_by_a_rounded_reciprocal(divisor, shape):
    b = np.full(shape, divisor, bfloat16)
    y = (X.astype(np.float32) * (1 / b.astype(np.float32)).astype(bfloat16)).astype(bfloat16)
    assert check_result("divide", y, X, b, precision="loose").passed


@pytest.mark.parametrize("dtype", [np.float16, bfloat16])
@pytest.mark.parametrize("count", [3, 6, 7, 15, 31, 49, 63])
def test_the_reciprocal_of_a_whole_number_is_rounded_too(count, dtype):
    x = X.astype(dtype)
    y = (x.astype(np.float32) * np.float32(dtype(1 / count))).astype(dtype)
    assert check_result(lambda x: x / count, y, x, precision="loose").passed
    assert complaint(
        lambda x: x / count, (x.astype(np.float32) * 1.02 / count).astype(dtype), x, precision="loose"
    )


@pytest.mark.parametrize("scale", [2.0**-8, 2.0**-9, 2.0**-10, 2.0**-11])
def test_a_factor_of_a_loose_formula_may_round_alike_throughout(scale):
    x = (X.astype(np.float32) * scale).astype(np.float16)
    assert check_result("expm1", np.tanh(x / 2) * (np.exp(x) + 1), x, precision="loose").passed


@pytest.mark.parametrize("op", ["expm1", "exp", "sigmoid", "tanh"])
def test_that_does_not_excuse_a_truncating_store(op):
    y = getattr(reference, op)(X.astype(np.float32))
    cut = (y.view(np.uint32) & 0xFFFF0000).view(np.float32).astype(bfloat16)
    assert "as if truncated" in complaint(op, cut, X, precision="loose")


def scaled_softmax(factor):
    return lambda x, *, axis: cast(reference.softmax(x.astype(np.float64), axis=axis) * factor, "bfloat16")


def test_such_a_failure_is_shrunk_saved_and_replayed():
    (failure,) = failures("softmax", scaled_softmax(1.008), dtypes=["bfloat16"], precision="loose")
    assert "too large on the whole" in failure.message
    (again,) = replay_file(Path(failure.saved), kernel=scaled_softmax(1.008)).failures
    assert "too large on the whole" in again.message
    assert replay_file(Path(failure.saved), kernel=scaled_softmax(1)).passed


def in_slices(a, b, count):
    """The running sum is stored after each."""
    total = np.zeros((), bfloat16)
    for left, right in zip(np.split(a, count, axis=1), np.split(b, count), strict=True):
        total = (total.astype(np.float32) + left.astype(np.float32) @ right.astype(np.float32)).astype(
            bfloat16
        )
    return total


def test_loose_allows_a_split_product_and_no_half_accumulator():
    a, b = rng.normal(size=(64, 1024)).astype(bfloat16), rng.normal(size=(1024, 64)).astype(bfloat16)
    assert check_result("matmul", in_slices(a, b, 8), a, b, precision="loose").passed
    assert complaint("matmul", in_slices(a, b, 64), a, b, precision="loose")


def test_a_product_after_a_sigmoid_may_be_split():
    x, w = rng.normal(size=(64, 2048)).astype(bfloat16), rng.normal(size=(2048, 64)).astype(bfloat16)
    y = in_slices(reference.sigmoid(x.astype(np.float32)).astype(bfloat16), w, 8)
    assert check_result(lambda x, w: reference.sigmoid(x) @ w, y, x, w).passed


def two_layers(x, first, second):
    return np.tanh(x @ first) @ second


def test_errors_that_move_together_through_a_chain_are_allowed_for():
    x, first, second = (
        np.full(shape, c, bfloat16) for shape, c in (((8, 4), 0.27), ((4, 120), 0.61), ((120, 8), 0.7))
    )
    hidden = np.tanh(x.astype(np.float32) @ first.astype(np.float32)).astype(bfloat16)
    y = hidden.astype(np.float32) @ second.astype(np.float32)
    exact = two_layers(*(each.astype(np.float64) for each in (x, first, second)))
    assert abs(y / exact - 1).max() > 4 * 2**-8 / np.sqrt(120), "more than independent roundings would give"
    assert check_result(two_layers, y, x, first, second).passed
    assert complaint(two_layers, y * np.float32(1.05), x, first, second)


def test_a_chain_without_products_stays_tight():
    def norms(x, gain):
        for _ in range(16):
            x = reference.layer_norm(x)[0] * gain
        return x

    x, gain = rng.normal(size=(16, 256)).astype(np.float32), rng.uniform(0.9, 1.1, 256).astype(np.float32)
    assert check_result(norms, norms(x, gain), x, gain).results[0].median_tolerance < 1e-4


def test_an_exact_result_passes_where_only_its_range_is_known():
    """In head 0, stored partial sums make both scores equal, so each noisy run is in the range's middle."""
    query, key = np.full((1, 3, 1, 257), 1.5, bfloat16), np.full((1, 3, 2, 257), -1000, bfloat16)
    value = np.random.default_rng(257).normal(size=(1, 2, 2, 257)).astype(bfloat16)[:, [0, 1, 1]]
    key[0, 0, 0, :12], key[0, 1:] = -996, value[0, 1:] / 16
    y = reference.attention(*(x.astype(np.float64) for x in (query, key, value)))
    assert check_result("attention", cast(y, "bfloat16"), query, key, value).passed
    y[0, 1:] *= 1.007
    assert "on the whole" in complaint("attention", cast(y, "bfloat16"), query, key, value)
