"""Casts, ties and kinks, stored results, and tf32."""

import ml_dtypes
import numpy as np
import pytest
from quick_checks import complaint, failures, quick

from opproof import reference
from opproof.harness import Op, check_result
from opproof.harness.core.catalogue import find_op
from opproof.harness.core.formats import FORMATS
from opproof.harness.oracle.model import ErrorModel
from opproof.harness.oracle.trace import Trace
from opproof.harness.oracle.verdict import judge

BF16 = ml_dtypes.bfloat16
rng = np.random.default_rng(0)


def accepts(op, x, cotangent, gradient, **attrs):
    expected = Trace(op, ErrorModel(FORMATS[x.dtype.name]), [x], attrs, [0]).gradients([cotangent])[0]
    return judge(np.asarray(gradient).astype(x.dtype), expected).wrong == 0


@pytest.mark.parametrize(
    ("value", "dtype", "right", "wrong"),
    [
        (257, "bfloat16", 256, 258),
        (259, "bfloat16", 260, 258),
        (65520, "float16", np.inf, 65504),
        (2.0**-25, "float16", 0, 2.0**-24),
    ],
)
def test_a_cast_must_break_a_tie_to_even(value, dtype, right, wrong):
    x = np.array([value, 1], np.float32)
    assert check_result("cast", np.array([right, 1], dtype), x, dtype=dtype).passed
    assert "y[0]" in complaint("cast", np.array([wrong, 1], dtype), x, dtype=dtype)


def test_a_cast_from_float64_may_pass_through_float32():
    x = np.array([1 + 2.0**-8 + 2.0**-40])
    for result in (1, 1 + 2.0**-7):
        assert check_result("cast", np.array([result], BF16), x, dtype="bfloat16").passed
    assert complaint("cast", np.array([1 + 2.0**-6], BF16), x, dtype="bfloat16")


@pytest.mark.parametrize(("slope", "valid"), [(0.3, True), (0.65, True), (1, True), (0, False), (1.3, False)])
def test_a_subgradient_lies_between_the_slopes_of_the_two_sides(slope, valid):
    zero, one = np.zeros(1, np.float32), np.ones(1, np.float32)
    assert accepts(find_op("leaky_relu"), zero, one, [slope], negative_slope=0.3) == valid


@pytest.mark.parametrize(
    ("to_a", "to_b", "valid"), [(1, 0, True), (0.25, 0.75, True), (1, 1, False), (0, 0, False)]
)
def test_tied_operands_share_one_cotangent(to_a, to_b, valid):
    def vjp(cotangent, a, b):
        shares = (np.where(a == b, to_a, a > b), np.where(a == b, to_b, b > a))
        return tuple((cotangent * share).astype(a.dtype) for share in shares)

    options = {"vjp": vjp, "where": lambda case: case.shapes["a"] == case.shapes["b"]}
    if valid:
        assert quick("maximum", np.maximum, **options).passed
    else:
        assert "do not share their cotangent" in failures("maximum", np.maximum, **options)[0].message


def test_any_op_may_start_its_backward_from_its_stored_output():
    x, cotangent = rng.normal(0, 3, (2, 500)).astype(BF16)
    stored = np.tanh(x.astype(np.float32)).astype(BF16).astype(np.float32)
    own_op = Op(lambda x: np.tanh(x), dict)
    assert accepts(own_op, x, cotangent, cotangent.astype(np.float32) * (1 - stored**2))
    assert not accepts(own_op, x, cotangent, cotangent.astype(np.float32) * (1 - stored**2) * 1.03)


def cut_to(bits, x, *, nearest):
    dropped = 23 - bits
    return ((x.view(np.uint32) + (nearest << (dropped - 1))) >> dropped << dropped).view(np.float32)


@pytest.mark.parametrize("nearest", [0, 1])
def test_tf32_operands_pass_only_as_tf32_and_fewer_bits_do_not(nearest):
    a, b = rng.normal(size=(2, 64, 64)).astype(np.float32)
    product = cut_to(10, a, nearest=nearest) @ cut_to(10, b, nearest=nearest)
    assert 'passes with precision="tf32"' in complaint("matmul", product, a, b)
    assert check_result("matmul", product, a, b, precision="tf32").passed
    assert check_result("matmul", a @ b, a, b, precision="tf32").passed
    assert complaint("matmul", cut_to(8, a, nearest=1) @ cut_to(8, b, nearest=1), a, b, precision="tf32")


def test_tf32_reaches_the_products_inside_other_ops():
    query, key, value = rng.normal(size=(3, 1, 2, 16, 8)).astype(np.float32)
    weights = reference.softmax(
        cut_to(10, query, nearest=0) @ cut_to(10, key, nearest=0).mT / np.float32(8**0.5)
    )
    y = cut_to(10, weights, nearest=0) @ cut_to(10, value, nearest=0)
    assert complaint("attention", y, query, key, value)
    assert check_result("attention", y, query, key, value, precision="tf32").passed


def test_loose_allows_a_bias_added_to_a_stored_product():
    x, weight = rng.normal(size=(2, 64, 64)).astype(BF16)
    bias = rng.normal(0, 8, 64).astype(BF16)
    y = (x.astype(np.float32) @ weight.astype(np.float32).T).astype(BF16) + bias
    assert 'precision="loose"' in complaint("linear", y, x, weight, bias)


def test_loose_does_not_allow_a_half_precision_accumulator():
    assert complaint("sum", np.array(256, BF16), np.ones(4096, BF16), precision="loose")


def test_a_step_may_overflow_before_the_learning_rate_brings_it_back():
    zero, moment1 = np.zeros(3, np.float32), np.array([1e31, 1, 1], np.float32)
    with np.errstate(over="ignore"):
        param = -np.float32(0.1) * (np.float32(0.9) * moment1 / np.float32(1e-8))
    with pytest.warns(UserWarning, match="33% of param is unjudged"):
        assert check_result("adam", param, zero, zero, moment1, zero, step=100_000, lr=0.1).passed
