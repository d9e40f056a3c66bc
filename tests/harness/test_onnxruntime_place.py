"""ONNX Runtime as a place: what it does wrong must be found, and what it does right must pass."""

import re

import numpy as np
import pytest

from opproof.harness import check_result
from opproof.harness.api.places import search_on
from opproof.harness.places.lookup import open_place

pytestmark = pytest.mark.full

PLACE = "onnxruntime:cpu"


def quick(op, dtype="float32"):
    return search_on(PLACE, op, dtype, effort="quick", seed=0)


def test_the_cancelling_variance_of_group_norm_is_found_with_no_list():
    result = quick("group_norm")
    assert result.status == "failed"
    assert re.search(r"output y is wrong\n\s*x .*values near -?10", result.failures[0].message)


def test_layer_norm_passes_and_says_that_no_gradient_was_checked():
    result = quick("layer_norm")
    assert (result.status, result.left_out, result.gradients_checked) == ("passed", 0, ())
    assert any(note.startswith("gradients not checked") for note in result.notes)


def test_layer_norm_is_right_at_a_mean_of_ten_thousand():
    x = np.random.default_rng(0).normal(1e4, 1, (2, 64)).astype(np.float32)
    y, *_ = open_place(PLACE).kernels()["layer_norm"](x, None, None, epsilon=1e-5, begin_norm_axis=-1)
    result = check_result("layer_norm", y, x, epsilon=1e-5).results[0]
    assert (result.status, result.blind) == ("passed", 0)


def test_bfloat16_crosses_to_the_runtime_and_back():
    assert quick("cast", "bfloat16").status == "passed"


def test_an_op_that_the_runtime_lacks_is_unsupported():
    assert quick("var").status == "unsupported"


@pytest.mark.parametrize(
    ("op", "operands", "is_refusal"),
    [("erf", [np.ones(2, np.float64)], True), ("add", [np.ones(2), np.ones(3)], False)],
)
def test_a_missing_kernel_is_a_refusal_and_another_error_is_not(op, operands, is_refusal):
    backend = open_place(PLACE)
    with pytest.raises(Exception, match="ONNXRuntimeError") as raised:
        backend.kernels()[op](*operands)
    assert backend.declines(raised.value) == is_refusal
