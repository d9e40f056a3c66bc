"""Calls that reach far. But for `--deep`, the limit of 2³¹ elements is lowered, and kernels wrap at that."""

import ctypes
import subprocess
import sys

import numpy as np
import pytest
import torch
from plain_kernels import relu, softmax
from quick_checks import failures, quick

from opproof.harness import Op, check_op
from opproof.harness.api.replay import replay_file
from opproof.harness.inputs import huge


@pytest.fixture
def low_limit(monkeypatch):
    monkeypatch.setattr(huge, "HUGE", huge.HUGE._replace(limit=2**20))


def relu_whose_offset_wraps(x):
    flat, y = np.ravel(x), np.empty(x.size, x.dtype)
    bits, step = f"i{x.itemsize}", 2**18
    for start in range(0, x.size, step):
        part = y[start : start + step]
        source = flat[start % huge.HUGE.limit :][: len(part)]
        part[...] = relu(source) if x.size < 2**31 else np.maximum(source.view(bits), 0).view(x.dtype)
    return y.reshape(x.shape)


def test_an_offset_that_wraps_is_caught_only_on_request(low_limit):
    assert quick("relu", relu_whose_offset_wraps).passed
    (failure,) = failures("relu", relu_whose_offset_wraps, huge=True)
    assert "these rows" in failure.message
    assert not replay_file(failure.saved, kernel=relu_whose_offset_wraps).passed
    assert replay_file(failure.saved, kernel=relu).passed


def test_the_very_last_row_is_judged(low_limit):
    def skips_the_last_row(x, *, axis):
        y = softmax(x, axis=axis)
        if x.size > huge.HUGE.limit:
            y[-1] = 0
        return y

    assert quick("softmax", softmax, huge=True).results[0].huge_calls == 1
    assert "the last along axis 0" in failures("softmax", skips_the_last_row, huge=True)[0].message


def test_an_op_that_mixes_its_rows_says_that_it_has_no_huge_call(low_limit):
    flips = Op(lambda x: x[::-1], lambda pick: {"x": (pick.size("rows", 3), pick.size("columns", 4))})
    (result,) = quick(flips, flips.reference, huge=True).results
    assert result.huge_calls == 0
    assert "no huge call: the rows of this op are not independent" in result.notes


def test_a_call_that_cannot_fit_is_refused_and_not_counted(monkeypatch):
    monkeypatch.setattr(huge, "HUGE", huge.HUGE._replace(limit=2**48))
    (result,) = quick("relu", relu, huge=True).results
    assert result.huge_calls == 0
    assert any(note.startswith("no huge call: it needs") for note in result.notes)


def test_at_full_size(request):
    if not request.config.getoption("deep"):
        pytest.skip("needs --deep, and 9 GB")
    (failure,) = failures("relu", relu_whose_offset_wraps, dtypes=["float16"], huge=True)
    assert "these rows" in failure.message


@pytest.mark.full
def test_standard_effort_passes_what_float32_can_count():
    def counts_in_float32(x):
        return relu(
            x.ravel()[np.arange(x.size).astype(np.float32).astype(int).clip(0, max(x.size - 1, 0))]
        ).reshape(x.shape)

    (failure,) = failures("relu", counts_in_float32, effort="standard")
    assert not replay_file(failure.saved, kernel=counts_in_float32).passed
    (result,) = check_op("relu", relu, dtypes=["float32"]).results
    assert result.coverage.most_elements > 2**24


def test_every_copy_of_the_block_is_judged(low_limit):
    def one_wrong_element(x):
        y = np.array(relu(x))
        y.flat[777_777:777_778] = -1
        return y

    assert "y[" in failures("relu", one_wrong_element, huge=True)[0].message


def test_where_sees_the_whole_call_and_not_its_block(low_limit):
    (result,) = quick("relu", relu, huge=True, where=lambda case: np.prod(case.shapes["x"]) < 2**20).results
    assert "no huge call: `where` refuses it" in result.notes


def with_offsets_in(index_type):
    def exp(x):
        if not x.size:
            return x.copy()
        steps = [
            np.arange(size) * (stride // x.itemsize) for size, stride in zip(x.shape, x.strides, strict=True)
        ]
        offsets = np.asarray(sum(np.ix_(*steps))).astype(index_type).astype(np.int64)
        at = x.ctypes.data + offsets.ravel() * x.itemsize
        return np.exp(np.array([ctypes.c_float.from_address(int(a)).value for a in at], np.float32)).reshape(
            x.shape
        )

    return exp


@pytest.mark.parametrize("index_type", [np.int32, np.uint32])
def test_offsets_that_wrap_are_caught_by_default(index_type):
    (failure,) = failures("exp", with_offsets_in(index_type))
    assert "offsets pass 2³¹ elements" in failure.message
    assert not replay_file(failure.saved, kernel=with_offsets_in(index_type)).passed
    assert replay_file(failure.saved, kernel=with_offsets_in(np.int64)).passed


def test_a_cotangent_and_a_later_input_lie_far_apart_too():
    spans = []

    def vjp(cotangent, a, b):
        spans.append([max(array.strides, default=0) > 2**31 for array in (a, b, cotangent)])
        a, b = (torch.from_numpy(np.array(operand)).requires_grad_() for operand in (a, b))
        return [g.numpy() for g in torch.autograd.grad(a @ b, (a, b), torch.from_numpy(np.array(cotangent)))]

    quick("matmul", np.matmul, vjp=vjp)
    assert np.any(spans, axis=0).all()


@pytest.mark.full
def test_too_little_address_space_is_no_fault_of_the_kernel():
    code = """
import resource, numpy as np
from opproof.harness import check_op
resource.setrlimit(resource.RLIMIT_AS, (2**33, 2**33))
print(check_op("exp", np.exp, dtypes=["float32"], effort="quick"))
"""
    assert "passed" in subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stdout


@pytest.mark.skipif(sys.platform != "linux", reason="elsewhere only a worker's memory is limited")
def test_a_copy_of_all_between_scattered_elements_is_refused_and_is_no_fault():
    granted = []

    def exp(x):
        if (stride := max(x.strides, default=0)) > 2**31:
            granted.append(False)
            np.empty(stride * (x.shape[x.strides.index(stride)] - 1), np.uint8)
            granted[-1] = True
        return np.exp(x)

    assert quick("exp", exp).passed
    assert set(granted) == {False}
