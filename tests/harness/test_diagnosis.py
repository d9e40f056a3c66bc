"""What a failure says about the wrong elements, and about the formula behind them."""

import ml_dtypes
import numpy as np
import pytest
from quick_checks import complaint, failures

from opproof import reference
from opproof.harness.checks.call.reference import Expectations
from opproof.harness.checks.call.subject import kernel_subject
from opproof.harness.core.catalogue import catalogue
from opproof.harness.inputs.case import Space
from opproof.harness.inputs.sample import expand

x = np.random.default_rng(0).normal(size=(4, 6, 35)).astype(np.float32)


def spoilt(where, how):
    y = np.exp(x)
    y[where] = how(y[where])
    return y


@pytest.mark.parametrize(
    ("where", "how", "words"),
    [
        (np.s_[..., -3:], np.zeros_like, "the last 3 of each row; all are zero"),
        (np.s_[:, 2], np.negative, "only index 2 along axis 1; all by a factor of -1"),
        (np.s_[...], lambda y: y * 1.001, "all by a factor of 1.001"),
        (np.s_[1:], lambda y: y + 0.5, "all but the first along axis 0; all by an offset of 0.5"),
        (np.s_[..., 3::8], lambda y: y * np.nan, "one in 8, from index 3, of each row; all are NaN"),
    ],
)
def test_the_wrong_elements_are_described(where, how, words):
    assert f"  wrong in y (4,6,35): {words}" in complaint("exp", spoilt(where, how), x).splitlines()


def test_scattered_errors_get_no_description():
    rng = np.random.default_rng(1)
    y = spoilt(rng.random(x.shape) < 0.02, lambda y: y + rng.normal(size=y.shape))
    assert "wrong in" not in complaint("exp", y, x)


def test_truncation_is_named():
    stored = x.astype(ml_dtypes.bfloat16)
    cut = (np.exp(stored.astype(np.float32)).view(np.uint32) >> 16).astype(np.uint16)
    assert "as if truncated" in complaint("exp", cut.view(ml_dtypes.bfloat16), stored)


def layer_norm_dividing_by(denominator):
    def kernel(x, scale, bias, *, epsilon, begin_norm_axis):
        wide, axes = x.astype(np.float64), tuple(range(begin_norm_axis % x.ndim, x.ndim))
        deviation = wide - wide.mean(axes, keepdims=True)
        count = np.prod(x.shape[begin_norm_axis:])
        y = deviation / denominator(np.square(deviation).sum(axes, keepdims=True), count, epsilon)
        return (y * (1 if scale is None else scale) + (0 if bias is None else bias)).astype(x.dtype)

    return kernel


def adam_with(step_size):
    def kernel(*state, step, lr, beta1, beta2, epsilon):
        param, grad, moment1, moment2 = (array.astype(np.float64) for array in state)
        moment1, moment2 = beta1 * moment1 + (1 - beta1) * grad, beta2 * moment2 + (1 - beta2) * grad**2
        return (param - lr * step_size(moment1, moment2, beta1, beta2, step, epsilon)).astype(np.float32)

    return kernel


def tanh_gelu(x, *, approximate):
    return reference.gelu(x.astype(np.float64), approximate=True).astype(x.dtype)


@pytest.mark.parametrize(
    ("op", "kernel", "name"),
    [
        (
            "layer_norm",
            layer_norm_dividing_by(lambda s, n, e: np.sqrt(s / (n - 1) + e)),
            "the unbiased variance",
        ),
        (
            "layer_norm",
            layer_norm_dividing_by(lambda s, n, e: np.sqrt(s / n) + e),
            "epsilon outside the root",
        ),
        (
            "adam",
            adam_with(lambda m, v, a, b, t, e: np.sqrt(1 - b**t) / (1 - a**t) * m / (np.sqrt(v) + e)),
            "the raw form, with epsilon beside the uncorrected root",
        ),
        (
            "adam",
            adam_with(
                lambda m, v, a, b, t, e: m / (1 - a ** (t + 1)) / (np.sqrt(v / (1 - b ** (t + 1))) + e)
            ),
            "the bias correction of the next step",
        ),
        ("gelu", tanh_gelu, "the tanh approximation"),
    ],
)
def test_the_formula_that_matches_is_named(op, kernel, name):
    assert f"  matches another formula: {name}" in failures(op, kernel)[0].message.splitlines()


def test_a_gradient_is_named_after_the_formula_that_it_belongs_to():
    def vjp(cotangent, x, *, approximate):
        wide = x.astype(np.float64)
        up, down = (reference.gelu(wide + step, approximate=True) for step in (1e-5, -1e-5))
        return ((cotangent * (up - down) / 2e-5).astype(x.dtype),)

    def kernel(x, *, approximate):
        return reference.gelu(x.astype(np.float64), approximate=approximate).astype(x.dtype)

    message = failures("gelu", kernel, vjp=vjp)[0].message
    assert "gradient of x is wrong" in message
    assert "matches another formula: the tanh approximation" in message


def test_an_error_of_another_kind_is_named_after_no_formula():
    assert "matches" not in complaint("gelu", 1.01 * tanh_gelu(x, approximate=True), x)


@pytest.mark.parametrize("op", [op for op in catalogue().values() if op.lookalikes], ids=lambda op: op.name)
def test_every_lookalike_can_be_followed_and_has_the_shapes_of_its_op(op):
    sample = expand(op, Space(op, "float32").case({}))
    for formula in op.lookalikes.values():
        outputs = Expectations(
            kernel_subject(op.with_formula(formula), "float32", formula, arrays="numpy"), sample
        ).outputs()
        assert tuple(output.value.shape for output in outputs) == sample.output_shapes
