"""A Triton kernel with limits. `make triton` runs it on the CPU, under Triton's interpreter."""

import os

import pytest
import triton
import triton.language as tl

from opproof.harness import ConformanceError, check_op

DEVICE = "cpu" if os.environ.get("TRITON_INTERPRET") == "1" else "cuda"


@triton.jit
def softmax_rows(x, y, columns, PADDING: tl.constexpr, BLOCK: tl.constexpr):
    column = tl.arange(0, BLOCK)
    offsets, inside = tl.program_id(0) * columns + column, column < columns
    row = tl.load(x + offsets, mask=inside, other=PADDING).to(tl.float32)
    weights = tl.exp(row - tl.max(row, axis=0))
    tl.store(y + offsets, weights / tl.sum(weights, axis=0), mask=inside)


def contiguous_rows(case):
    shape = case.shapes["x"]
    is_matrix = len(shape) == 2 and 0 < shape[0] <= 256 and shape[1] > 0  # the interpreter is slow per row
    return is_matrix and case.attrs["axis"] == -1 and case.layouts["x"] == "contiguous"


def check(padding):
    def softmax(x, *, axis, out):
        rows, columns = x.shape
        softmax_rows[(rows,)](x, out, columns, PADDING=padding, BLOCK=triton.next_power_of_2(columns))

    options = {"arrays": "torch", "device": DEVICE, "dtypes": ["float32", "float16"], "effort": "quick"}
    return check_op("softmax", softmax, out=True, gradients=False, where=contiguous_rows, **options)


def test_the_right_kernel_passes():
    assert check(padding=-float("inf")).passed


def test_padding_with_zeros_is_caught():
    """It is right whenever a row's length is a power of two."""
    with pytest.raises(ConformanceError, match="output y is wrong"):
        check(padding=0.0)
