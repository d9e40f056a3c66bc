import numpy as np
import pytest
import torch
from plain_kernels import softmax
from quick_checks import complaint

from opproof import impl
from opproof.harness import ConformanceError, check_result

x = np.random.default_rng(0).normal(size=(4, 6)).astype(np.float32)
y = softmax(x, axis=-1)


@pytest.mark.parametrize("dtype", [torch.float64, torch.float32, torch.float16, torch.bfloat16])
def test_torch_tensors_are_judged_in_their_own_dtype(dtype):
    logits = torch.tensor(x, dtype=dtype, requires_grad=True)
    (result,) = check_result("softmax", torch.softmax(logits, -1), logits, axis=-1).results
    assert f"torch.{result.dtype}" == str(dtype)
    with pytest.raises(ConformanceError):
        check_result("softmax", torch.softmax(logits, -1), logits, axis=0)


def test_leading_outputs_are_judged_and_optional_inputs_may_be_left_out():
    outputs = impl.ops.layer_norm(impl.to_tensor(x))
    assert list(check_result("layer_norm", outputs[:2], x).results[0].evidence) == ["y", "mean"]
    with pytest.raises(ConformanceError, match="output mean is wrong"):
        check_result("layer_norm", (outputs[0], outputs[2]), x)


def test_a_bare_function_takes_attributes_and_may_have_several_outputs():
    def halves(x, *, scale):
        return x * scale, x.sum(axis=0)

    assert check_result(halves, halves(x, scale=0.3), x, scale=0.3).passed
    with pytest.raises(ConformanceError, match="output y1 is wrong"):
        check_result(halves, (x * 0.3, x.mean(axis=0)), x, scale=0.3)


def test_a_bare_function_is_judged_by_the_narrowest_dtype_present():
    silu = lambda x: x / (1 + np.exp(-x))  # noqa: E731
    assert check_result(silu, silu(x).astype(np.float16), x).results[0].dtype == "float16"
    assert check_result(silu, silu(x).astype(np.float64), x).results[0].dtype == "float32"


def test_reversed_and_broadcast_inputs_are_read_by_value():
    assert check_result("softmax", y[::-1], x[::-1]).passed
    assert check_result("softmax", np.tile(y[0], (4, 1)), np.broadcast_to(x[0], x.shape)).passed


@pytest.mark.parametrize(
    ("actual", "said"),
    [
        (y.T, "wrong shape"),
        (y.astype(np.float64), "wrong dtype"),
        (y.tolist(), "wrong type"),
        ((y, y), "number of"),
    ],
)
def test_a_malformed_result_fails(actual, said):
    with pytest.raises(ConformanceError, match=said):
        check_result("softmax", actual, x)


@pytest.mark.parametrize(
    ("op", "inputs", "attrs", "said"),
    [
        ("softmax", [x], {"axes": 0}, "did you mean axis"),
        ("softmax", [x, -1], {}, "pass attributes by keyword"),
        ("softmax", [], {}, "needs the input x"),
        ("softmax", [x.astype(np.int32)], {}, "input x is int32"),
        ("softmax", ["x"], {}, "an input must be an array"),
        ("softmax", [x], {"axis": 5}, "axis 5 is out of bounds"),
        ("group_norm", [x], {}, "needs a value for groups"),
        ("group_norm", [x], {"groups": 4}, "6 channels do not divide into 4 groups"),
    ],
)
def test_a_bad_request_is_an_error_that_names_the_cause(op, inputs, attrs, said):
    with pytest.raises(ValueError, match=said):
        check_result(op, y, *inputs, **attrs)


def test_data_on_which_nothing_can_be_judged_is_an_error():
    with pytest.raises(ValueError, match="nothing was judged"):
        check_result("sum", np.float32(0), np.full(4, 3e38, np.float32))


def test_a_pass_on_thin_evidence_warns():
    far = np.random.default_rng(0).normal(size=(2, 8, 32, 32)).astype(np.float32)
    far[1, :4] += 1e4
    with pytest.warns(UserWarning, match="25% of y is unjudged"):
        check_result("group_norm", impl.ops.group_norm(impl.to_tensor(far), groups=2)[0], far, groups=2)
    with pytest.warns(UserWarning, match="zeros would pass for y"):
        check_result("relu", np.zeros_like(x), -abs(x))


def test_a_switch_must_be_a_boolean():
    with pytest.raises(ValueError, match="approximate of gelu must be True or False, not 'none'"):
        check_result("gelu", x, x, approximate="none")


def test_a_failure_against_a_bare_function_offers_no_command():
    assert "rerun" not in complaint(np.exp, np.ones(3), np.ones(3))


def test_a_thin_pass_is_flagged_in_code_that_has_no_module():
    with pytest.warns(UserWarning, match="zeros would pass"):
        exec("check_result('relu', 0 * x, -x)", {"check_result": check_result, "x": np.ones(3)})
