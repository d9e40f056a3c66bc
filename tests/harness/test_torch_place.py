"""PyTorch as a second opinion: what it does right must pass, and what it does wrong must be named."""

import re

import pytest
import torch

from opproof.harness import check_op
from opproof.harness.checks.search import search_place
from opproof.harness.dtypes import FORMATS
from opproof.harness.registry import catalogue, find_op

HALVES = ("float16", "bfloat16")
# Those with a fault of their own, by dtype. docs/measurements.md lists the faults.
FAULTY = {
    **dict.fromkeys(("attention", "batch_norm", "group_norm", "instance_norm"), tuple(FORMATS)),
    **dict.fromkeys(("conv2d", "embedding", "layer_norm", "max_pool2d", "sparse_adam"), HALVES),
    "celu": ("float64",),
}
MISSING = ("adam_raw", "swiglu")
SUMS = ("sum", "cumsum", "matmul", "avg_pool2d", "adaptive_avg_pool2d")
RIGHT = [
    (op, dtype)
    for op in catalogue()
    for dtype in ("float32", *(HALVES if op in SUMS else HALVES[1:]))
    if op not in MISSING and dtype not in FAULTY.get(op, ())
]


def pytest_generate_tests(metafunc):
    """Without --deep, an op that is not a sum gets only one of its dtypes."""
    if metafunc.function is test_a_right_op_passes:
        by_op = {op: [pair for pair in RIGHT if pair[0] == op] for op, _ in RIGHT}
        one_each = [pairs[i % len(pairs)] for i, pairs in enumerate(by_op.values())]
        is_deep = metafunc.config.getoption("deep")
        metafunc.parametrize(("op", "dtype"), [p for p in RIGHT if is_deep or p[0] in SUMS or p in one_each])


def quick(op, dtype):
    return search_place(find_op(op), dtype, "torch:cpu", effort="quick", seed=0)


def test_a_right_op_passes(op, dtype):
    result = quick(op, dtype)
    assert result.status == "passed", [failure.message for failure in result.failures]
    assert result.gradients_checked == (() if op == "rope" else find_op(op).gradient_inputs)


@pytest.mark.parametrize("dtype", HALVES)
def test_a_bias_gradient_summed_in_half_precision_fails_though_declared_loose(dtype):
    result = quick("layer_norm", dtype)
    assert "backward is declared loose" in result.notes
    assert "gradient of bias is wrong" in result.failures[0].message


@pytest.mark.parametrize("dtype", HALVES)
def test_max_pooling_is_right_forward_though_its_gradient_is_summed_in_half_precision(dtype):
    assert {failure.check for failure in quick("max_pool2d", dtype).failures} <= {"gradient"}


def test_a_nan_query_that_gives_zero_is_found():
    failure = quick("attention", "float32").failures[0]
    assert re.search(r"query .*NaN.*\n.*is 0, expected nan", failure.message)


@pytest.mark.parametrize("op", MISSING)
def test_an_op_that_pytorch_lacks_is_unsupported(op):
    assert quick(op, "float32").status == "unsupported"


def test_contiguous_group_norm_passes_at_any_mean():
    def group_norm(x, scale, bias, *, epsilon, groups, data_layout):
        return torch.nn.functional.group_norm(x, groups, scale, bias, epsilon)

    def contiguous_with_a_scale(case):
        return (
            case.layouts["x"] == "contiguous"
            and case.attrs["data_layout"] == "NCHW"
            and "scale" in case.shapes
        )

    assert check_op(
        "group_norm", group_norm, arrays="torch", dtypes=["float32"], where=contiguous_with_a_scale
    ).passed
