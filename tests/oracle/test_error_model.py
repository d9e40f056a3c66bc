"""What the derived tolerance allows and what it refuses, on single hard inputs."""

import numpy as np
import pytest
from ml_dtypes import bfloat16

from opproof import reference
from opproof.harness import ConformanceError, check_result
from opproof.harness.core.catalogue import find_op
from opproof.harness.core.formats import FORMATS
from opproof.harness.inputs.patterns import PATTERNS
from opproof.harness.oracle import products
from opproof.harness.oracle.model import ErrorModel
from opproof.harness.oracle.trace import Trace
from opproof.harness.oracle.verdict import judge

rng = np.random.default_rng(0)
EXTREME = ("huge", "magnitudes", "zeros")


def conforms(*args, **kwargs):
    try:
        return check_result(*args, **kwargs).passed
    except ConformanceError:
        return False


def test_a_sequential_sum_of_a_constant_may_drift():
    x = np.full(200_000, 0.1, np.float32)
    drifted = np.add.accumulate(x)[-1]
    assert abs(drifted / x.sum(dtype=float) - 1) > 1e-3
    assert conforms("sum", drifted, x)


def test_a_sum_of_scattered_values_may_not_drift_as_far():
    x = rng.random(200_000, np.float32)
    assert conforms("sum", np.add.accumulate(x)[-1], x)
    assert not conforms("sum", x.sum() * np.float32(1.001), x)


def test_bias_correction_may_be_computed_in_float32():
    p, g, m, v = (np.float32([value]) for value in (0, 1, 0, 0))
    one, beta2 = np.float32(1), np.float32(0.9999)
    step = -np.float32(0.1) / np.sqrt(np.float32(1 - 0.9999) / (one - beta2))
    assert abs(step + 0.1) > 1e-6
    assert conforms("adam", np.float32([step]), p, g, m, v, step=1, lr=0.1, beta2=0.9999)


def test_a_masked_logit_gives_exactly_zero():
    x = np.float32([-np.inf, 0])
    assert conforms("softmax", np.float32([0, 1]), x)
    assert not conforms("softmax", np.float32([2e-38, 1]), x)


def test_a_nan_spoils_its_own_row_only():
    x = np.float32([[np.nan, 0], [0, 0]])
    assert conforms("softmax", np.float32([[np.nan, np.nan], [0.5, 0.5]]), x)
    assert not conforms("softmax", np.float32([[np.nan, 1], [0.5, 0.5]]), x)
    assert not conforms("softmax", np.full((2, 2), np.nan, np.float32), x)


def test_zero_times_infinity_is_nan_in_a_product():
    a, b = np.float32([[0, 1], [1, 1]]), np.float32([[np.inf], [1]])
    assert conforms("matmul", np.float32([[np.nan], [np.inf]]), a, b)
    assert not conforms("matmul", np.float32([[1], [np.inf]]), a, b)


def test_a_sum_that_may_overflow_midway_is_unjudged():
    x = np.float32([[3e38, -3e38, 3e38], [1, 2, 3], [1, 2, 3]])
    for first in (3e38, np.inf):
        with pytest.warns(UserWarning, match="33% of y is unjudged"):
            check_result("sum", np.float32([first, 6, 6]), x, axis=1)


def test_float64_values_whose_squares_overflow_are_still_judged():
    x = np.array([1e300])
    assert conforms(lambda x: x * 3, x * 3, x)
    assert not conforms(lambda x: x * 3, x * 3.000001, x)


def test_selection_is_exact_but_for_flushed_subnormals():
    x = np.float32([1, 1.5, 1e-40])
    assert conforms("relu", np.float32([1, 1.5, 0]), x)
    assert not conforms("relu", np.float32([np.nextafter(x[0], 0), 1.5, 0]), x)


def test_rounding_after_each_step_needs_loose_and_the_message_says_so():
    x = rng.normal(size=(8, 50)).astype(bfloat16)
    weights = np.exp(x - x.max(axis=1, keepdims=True))
    y = weights / weights.astype(np.float32).sum(axis=1, keepdims=True).astype(bfloat16)
    with pytest.raises(ConformanceError, match='passes with precision="loose"'):
        check_result("softmax", y, x)
    assert conforms("softmax", y, x, precision="loose")


def test_a_half_precision_accumulator_fails_even_loose():
    x = np.ones(4096, bfloat16)
    with pytest.raises(ConformanceError) as caught:
        check_result("sum", np.array(256, bfloat16), x)
    assert "loose" not in str(caught.value)
    assert not conforms("sum", np.array(256, bfloat16), x, precision="loose")


def test_a_large_product_may_drift_on_clustered_terms():
    a, b = np.ones((16, 20_000), np.float32), rng.normal(0.1, 1e-5, (20_000, 8)).astype(np.float32)
    b[0] = 4096
    sequential = np.tile(np.add.accumulate(b)[-1], (16, 1))
    assert abs(sequential / (a.astype(float) @ b) - 1).max() > 1e-4
    assert conforms("matmul", sequential, a, b)
    assert not conforms("matmul", sequential * np.float32(1.05), a, b)


@pytest.mark.parametrize("left", [name for name, each in PATTERNS.items() if each.family not in EXTREME])
def test_a_serial_product_is_within_the_estimate_that_forms_no_terms(left, monkeypatch):
    monkeypatch.setattr(products, "MOST_PRODUCTS_FORMED", 0)
    form = FORMATS["float32"]

    def filled(name, shape):
        return np.broadcast_to(PATTERNS[name].fill(rng, shape, form), shape).astype(np.float32)

    for right in (name for name, each in PATTERNS.items() if each.family not in EXTREME):
        a, b = filled(left, (3, 20_000)), filled(right, (3, 20_000)).T
        serial = np.add.accumulate(a[:, None] * b.T, axis=-1)[..., -1]
        (expected,) = Trace(find_op("matmul"), ErrorModel(form), [a, b], {}, records=False).outputs()
        assert judge(serial, expected).worst <= 1, right


def test_a_large_product_of_random_data_has_a_tight_tolerance():
    a, b = rng.normal(size=(2, 200, 200)).astype(np.float32)
    assert conforms("matmul", a @ b, a, b)
    assert not conforms("matmul", a.astype(np.float16).astype(np.float32) @ b, a, b)


def test_a_one_pass_variance_fails_at_a_large_mean():
    x = rng.normal(1000, 1, (2, 4, 6)).astype(np.float32)
    rows = x.reshape(2, 2, 12)
    mean = rows.mean(axis=-1, keepdims=True)
    one_pass = (rows - mean) / np.sqrt((rows * rows).mean(axis=-1, keepdims=True) - mean * mean + 1e-5)
    assert conforms("group_norm", reference.group_norm(x, groups=2)[0], x, groups=2)
    assert not conforms("group_norm", one_pass.reshape(x.shape), x, groups=2)


@pytest.mark.parametrize("x", [np.full(50_000, 0.1), rng.normal(size=50_000), rng.random(50_000)])
def test_a_running_sum_may_be_sequential_but_not_narrow(x):
    x = x.astype(np.float32)
    assert conforms(np.cumsum, np.cumsum(x), x)
    assert not conforms(np.cumsum, np.cumsum(x.astype(np.float16)).astype(np.float32), x)


def test_a_running_sum_keeps_what_precedes_a_nan():
    x = np.float32([1, 2, np.nan, 4])
    assert conforms(np.cumsum, np.float32([1, 3, np.nan, np.nan]), x)
    assert not conforms(np.cumsum, np.float32([1, np.nan, np.nan, np.nan]), x)
    assert not conforms(np.cumsum, np.float32([1, 3, np.nan, 7]), x)


def test_logaddexp_keeps_its_small_results_and_its_masks():
    a, b = np.float32([-40, -np.inf, -np.inf]), np.float32([0, 2, -np.inf])
    assert conforms(np.logaddexp, np.logaddexp(a, b), a, b)
    assert not conforms(np.logaddexp, np.float32([0, 2, -np.inf]), a, b)
    assert not conforms(np.logaddexp, np.float32([np.exp(-40), 2, np.nan]), a, b)


def test_a_cast_in_the_reference_allows_that_rounding_and_no_other():
    x = rng.normal(size=1000).astype(np.float32)

    def halved_first(x):
        return np.exp(x.astype(np.float16).astype(np.float32))

    assert conforms(halved_first, halved_first(x), x)
    assert not conforms(halved_first, np.exp(x.astype(bfloat16).astype(np.float32)), x)
    assert not conforms(np.exp, halved_first(x), x)
