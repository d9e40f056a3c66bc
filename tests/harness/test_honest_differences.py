"""Ways in which real frameworks honestly differ from the reference, each beside a fault that still fails."""

import numpy as np
import pytest
import torch
from kernels.trials import as_array, as_tensor
from quick_checks import complaint, failures, lacking, quick

from opproof import reference
from opproof.harness import Op, check_result
from opproof.harness.core.catalogue import find_op
from opproof.harness.core.formats import FORMATS
from opproof.harness.oracle.model import ErrorModel
from opproof.harness.oracle.screening import judged
from opproof.harness.oracle.trace import Trace
from opproof.harness.oracle.verdict import judge

TINY = np.finfo("float32").smallest_normal


def test_subnormals_of_opposite_signs_may_compare_equal():
    x = np.float32([[-0.7, 0.7]]) * TINY
    assert quick("argmax", lambda x, **attrs: np.argmax(np.where(abs(x) < TINY, 0, x), **attrs)).passed
    assert "is wrong" in complaint("argmax", np.int64([0]), x * 4, axis=1, keepdims=False)


def test_the_gradient_of_a_divisor_may_be_flushed_before_it_meets_the_numerator():
    def vjp(dy, a, b):
        weight = np.float32(dy / b / b)
        return None, -a * np.where(abs(weight) < TINY, 0, weight)

    def verdict(b):
        a, b, dy = (np.float32([each]) for each in (1e30, b, 0.01))
        trace = Trace(find_op("divide"), ErrorModel(FORMATS["float32"]), [a, b], {}, [1])
        return [judge(db, trace.gradients([dy])[1]).miss is None for db in (vjp(dy, a, b)[1], 0 * a)]

    assert (verdict(2e18), verdict(2e16)) == ([True, True], [True, False])


@pytest.mark.parametrize(("correction", "is_honest"), [(2, True), (1, False)])
def test_a_variance_without_a_degree_of_freedom_need_not_pass_a_nan_to_its_gradient(correction, is_honest):
    op, x = find_op("var"), np.float32([np.nan, 1])
    trace = Trace(op, ErrorModel(FORMATS["float32"]), [x], op.complete_attrs({"correction": correction}), [0])
    verdict = judge(np.full(2, np.inf, "float32"), trace.gradients([np.float32(1)])[0])
    assert (verdict.miss is None) == is_honest


def guarded_cross_entropy(guard):
    def kernel(logits, labels, *, reduction, **attrs):
        wide, count = logits.astype("float64"), np.count_nonzero(labels != attrs["ignore_index"])
        loss = reference.cross_entropy(wide, labels, reduction=reduction.replace("mean", "sum"), **attrs)
        return np.asarray(loss / guard(count) if reduction == "mean" else loss, logits.dtype)

    return kernel


def test_a_mean_over_no_label_may_be_zero():
    assert quick("cross_entropy", guarded_cross_entropy(lambda count: max(count, 1))).passed
    assert failures("cross_entropy", guarded_cross_entropy(lambda count: count + 1))


@pytest.mark.parametrize(("spoilt_channels", "is_honest"), [(1, True), (2, False)])
def test_a_nan_weight_may_reach_all_of_its_own_channel_of_the_input_gradient(spoilt_channels, is_honest):
    op, weight = find_op("conv2d"), np.ones((1, 2, 2, 2), "float32")
    weight[0, 0, 0, 0] = np.nan
    attrs = op.complete_attrs({"stride": (1, 1), "padding": (0, 0)})
    trace = Trace(
        op, ErrorModel(FORMATS["float32"]), [np.ones((1, 2, 2, 2), "float32"), weight, None], attrs, [0]
    )
    dx = np.ones((1, 2, 2, 2), "float32")
    dx[:, :spoilt_channels] = np.nan
    assert (judge(dx, trace.gradients([np.ones((1, 1, 1, 1), "float32")])[0]).miss is None) == is_honest


@pytest.mark.parametrize(
    ("dtype", "moment1", "moment2", "beta1"), [("bfloat16", -2, 1, 0.0), ("float16", 3, 0, 0.9)]
)
def test_only_a_loose_adam_may_store_a_difference_or_the_unscaled_quotient(dtype, moment1, moment2, beta1):
    def stored(value):
        return np.asarray(value, "float32").astype(dtype).astype("float32")

    inputs = [np.array([each], dtype) for each in (0, 0.0598 * (not beta1), moment1, moment2)]
    _, grad, moment1, moment2 = map(stored, inputs)
    new1 = stored(moment1 + stored((1 - beta1) * stored(grad - moment1)))
    new2 = stored(0.5 * moment2 + 0.5 * grad * grad)
    with np.errstate(over="ignore"):
        param = -0.01 * stored(stored(new1 / (1 - beta1)) / stored(np.sqrt(new2 / 0.5) + 1e-4))
    outputs = tuple(each.astype(dtype) for each in (param, new1))
    attrs = {"step": 1, "lr": 0.01, "beta1": beta1, "beta2": 0.5, "epsilon": 1e-4}
    assert "is wrong" in complaint("adam", outputs, *inputs, **attrs)
    # Where such an error is honest, the data cannot show a fault.
    assert "param: on this data" in lacking(
        "adam", outputs, *inputs, check=check_result, precision="loose", **attrs
    )


@pytest.mark.parametrize(("param", "is_honest"), [(61440, True), (1024, False)])
def test_a_loose_adamw_may_overflow_where_the_decay_joins_the_quotient(param, is_honest):
    # The quotient is 54,900, and a fifth of the parameter is added to it.
    inputs = [np.float16([each]) for each in (param, 0, 4276, 2.007e-4)]
    attrs = {"step": 3, "lr": 0.1, "beta1": 0.9, "beta2": 0.999, "epsilon": 1e-4, "weight_decay": 0.2}

    def accepts_an_overflow(precision):
        model = ErrorModel(FORMATS["float16"], precision)
        return (
            judge(np.float16([-np.inf]), Trace(find_op("adamw"), model, inputs, attrs).outputs()[0]).miss
            is None
        )

    assert (accepts_an_overflow("strict"), accepts_an_overflow("loose")) == (False, is_honest)


@pytest.mark.parametrize(("cotangent", "is_honest"), [(6000, True), (600, False)])
def test_a_half_attention_may_overflow_in_the_gradient_of_its_weights(cotangent, is_honest):
    # That gradient is 16 times the cotangent, and a careful kernel too may round it to float16.
    query, key, value = (
        np.full((1, 1, rows, 4), fill, "float16") for rows, fill in ((1, 0.1), (8, 0.1), (8, 4))
    )
    attrs = {"causal": False, "scale": None}

    def accepts_nan(precision):
        model = ErrorModel(FORMATS["float16"], precision)
        trace = Trace(find_op("attention"), model, [query, key, value, None], attrs, [0])
        return judge(query * np.nan, trace.gradients([np.full_like(query, cotangent)])[0]).miss is None

    assert accepts_nan("strict") == accepts_nan("loose") == is_honest


@pytest.mark.parametrize(("largest", "is_honest"), [(3e38, True), (3e30, False)])
def test_one_weights_gradient_that_overflows_may_spoil_those_of_its_row(largest, is_honest):
    op = find_op("attention")
    query, key, value = (np.float32(x).reshape(1, 1, -1, 1) for x in ([1e4], [0, 1, 0], [1, 1, largest]))
    trace = Trace(op, ErrorModel(FORMATS["float32"]), [query, key, value, None], op.complete_attrs({}), [1])
    expected = trace.gradients([np.full((1, 1, 1, 1), 2, "float32")])[1]
    assert (judge(np.full_like(key, np.nan), expected).wrong == 0) == is_honest


@pytest.mark.parametrize(("a", "is_honest"), [(-1e-30, True), (-1.0, False)])
def test_the_quotient_in_a_remainder_may_underflow(a, is_honest):
    a, b = np.float32([a]), np.float32([1e30])
    (expected,) = Trace(find_op("remainder"), ErrorModel(FORMATS["float32"]), [a, b], {}).outputs()
    assert (judge(a, expected).wrong == 0) == is_honest


@pytest.mark.parametrize(("peak", "is_honest"), [(3.5000002, True), (3.501, False)])
def test_an_mx_scale_just_past_a_power_of_two_may_be_that_power(peak, is_honest):
    x, attrs = np.full(32, peak, "float32"), {"dtype": "float8_e4m3fn", "scale_rounding": "ceil"}
    _, scale = Trace(find_op("mx_quantize"), ErrorModel(FORMATS["float32"]), [x], attrs).outputs()
    assert (judge(np.float32([2**-7]), scale).wrong == 0) == is_honest


@pytest.mark.parametrize(("factor", "is_honest"), [(1.0, True), (1.1, False)])
def test_a_loose_cross_entropy_may_take_its_gradient_from_rounded_log_probabilities(factor, is_honest):
    labels, dtype = np.array([3, 5]), FORMATS["bfloat16"].dtype
    logits = np.random.default_rng(0).integers(-3, 4, (2, 2051)).astype(dtype)
    tensor = as_tensor(logits).requires_grad_()
    torch.nn.functional.cross_entropy(tensor, torch.tensor(labels)).backward()
    gradient = as_array(tensor.grad * factor)
    assert (
        passes_as_loose_gradient("cross_entropy", [logits, labels], np.ones((), dtype), gradient) == is_honest
    )


def passes_as_loose_gradient(name, inputs, cotangent, gradient, **attrs):
    op, model = find_op(name), ErrorModel(FORMATS[cotangent.dtype.name], "loose")
    expected = Trace(op, model, inputs, op.complete_attrs(attrs), [0]).gradients([cotangent])
    return judged(gradient, expected[0]).passes


@pytest.mark.parametrize(("shift", "is_honest"), [(0.0, True), (2e-6, False)])
def test_a_loose_loss_may_store_its_gradient_before_the_cotangent_scales_it(shift, is_honest):
    x, cotangent = np.linspace(-1e-4, 1e-4, 2047).astype("float16"), np.array(16, "float16")
    gradient = x * np.float16(2 / x.size) * cotangent + np.float16(shift)
    assert passes_as_loose_gradient("mse_loss", [x, 0 * x], cotangent, gradient) == is_honest


@pytest.mark.parametrize(("factor", "is_honest"), [(1.0, True), (1.1, False)])
def test_a_loose_softplus_may_round_alike_along_a_row_before_its_gradient(factor, is_honest):
    rng = np.random.default_rng(0)
    x = rng.uniform(4.05, 4.14, (4, 4096)).astype("bfloat16")
    target, cotangent = (each.astype("bfloat16") for each in (rng.random(x.shape), rng.normal(size=x.shape)))
    up, down = (np.exp(a - np.logaddexp(a.astype("f4"), 0).astype("bfloat16")) for a in (x, -x))
    gradient = (((1 - target) * up - target * down) * cotangent * factor).astype("bfloat16")
    assert (
        passes_as_loose_gradient("bce_with_logits", [x, target], cotangent, gradient, reduction="none")
        == is_honest
    )


@pytest.mark.parametrize(
    ("formula", "slopes"),
    [
        (lambda x: np.where(x > 0, x, -0.5 * x), (-0.5, 1)),
        (lambda x: np.where(x < 0, -x, x) * 1.5, (-1.5, 1.5)),
        (lambda x: np.maximum(x, -x) * 1.5, (-1.5, 1.5)),
        (lambda x: np.maximum(0, x) * 1.5, (0, 1.5)),
    ],
)
@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
def test_a_whole_tensor_of_kinks_may_take_one_side(formula, slopes, dtype):
    cotangent = np.random.default_rng(0).normal(size=(259, 261)).astype(dtype)
    passes = [
        passes_as_loose_gradient(
            Op(formula, dict), [0 * cotangent], cotangent, (cotangent * slope).astype(dtype)
        )
        for slope in (*slopes, 1.1 * slopes[1])
    ]
    assert passes == [True, True, False]


def test_a_loose_clip_may_divide_by_the_norm_first():
    x = np.random.default_rng(0).random(20_000).astype("float16")
    norm = np.linalg.norm(x.astype("float32"))
    result = norm, x / np.float16(norm) * np.float16(50)
    assert check_result("clip_by_global_norm", result, x, max_norm=50.0, precision="loose").passed
    assert "is wrong" in complaint("clip_by_global_norm", result, x, max_norm=50.0)


@pytest.mark.parametrize(("factor", "is_honest"), [(1.0, True), (1.1, False)])
def test_a_tie_that_wins_several_windows_may_round_their_loose_sum(factor, is_honest):
    x = np.zeros((4000, 1, 9), "float16")
    cotangent = np.random.default_rng(0).uniform(0.2, 1.2, (4000, 1, 5)).astype("float16")
    gradient = np.zeros_like(x)
    gradient[..., 4] = sum(np.moveaxis(cotangent, -1, 0)) * np.float16(factor)
    assert (
        passes_as_loose_gradient("max_pool1d", [x], cotangent, gradient, kernel_size=(5,), stride=(1,))
        == is_honest
    )


@pytest.mark.parametrize(("factor", "is_honest"), [(1.0, True), (1.005, False)])
def test_a_correctly_rounded_result_passes_whatever_its_slope(factor, is_honest):
    x, cotangent = np.random.default_rng(0).normal(size=(2, 1022, 1)).astype("float16")
    weight = np.float16([[1 - 2**-11]])
    trace = Trace(find_op("linear"), ErrorModel(FORMATS["float16"], "loose"), [x, weight, None], {}, [0, 1])
    gradient = cotangent * weight * np.float16(factor)
    assert judged(gradient, trace.gradients([cotangent])[0]).passes == is_honest


@pytest.mark.parametrize(("shift", "is_honest"), [(0.0, True), (2e-6, False)])
def test_a_loose_quotient_may_underflow_before_it_meets_the_numerator(shift, is_honest):
    a, b, cotangent = (np.float16([each]) for each in (-7.203, 6.797, 6.557e-6))
    trace = Trace(find_op("divide"), ErrorModel(FORMATS["float16"], "loose"), [a, b], {}, [1])
    gradient = -(cotangent * b**-2) * a + np.float16(shift)
    assert judged(gradient, trace.gradients([cotangent])[1]).passes == is_honest
