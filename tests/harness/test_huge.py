"""The call past 2³¹ elements. But for `--deep`, the limit is lowered, and the kernels wrap at that."""

import numpy as np
import pytest
from plain_kernels import relu, softmax
from quick_checks import failures, quick

from opproof.harness import Op
from opproof.harness.api.replay import replay_file
from opproof.harness.inputs import huge


@pytest.fixture
def low_limit(monkeypatch):
    monkeypatch.setattr(huge, "LIMIT", 2**20)


def relu_whose_offset_wraps(x):
    flat, y = np.ravel(x), np.empty(x.size, x.dtype)
    bits, step = f"i{x.itemsize}", 2**18
    for start in range(0, x.size, step):
        part = y[start : start + step]
        source = flat[start % huge.LIMIT :][: len(part)]
        part[...] = relu(source) if x.size < 2**31 else np.maximum(source.view(bits), 0).view(x.dtype)
    return y.reshape(x.shape)


def test_an_offset_that_wraps_is_caught_only_on_request(low_limit):
    assert quick("relu", relu_whose_offset_wraps).passed
    (failure,) = failures("relu", relu_whose_offset_wraps, huge=True)
    assert "times, judged on a sample of rows" in failure.message
    assert not replay_file(failure.saved, kernel=relu_whose_offset_wraps).passed
    assert replay_file(failure.saved, kernel=relu).passed


def test_the_very_last_row_is_judged(low_limit):
    def skips_the_last_row(x, *, axis):
        y = softmax(x, axis=axis)
        if x.size > huge.LIMIT:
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
    monkeypatch.setattr(huge, "LIMIT", 2**48)
    (result,) = quick("relu", relu, huge=True).results
    assert result.huge_calls == 0
    assert any(note.startswith("no huge call: it needs") for note in result.notes)


def test_at_full_size(request):
    if not request.config.getoption("deep"):
        pytest.skip("needs --deep, and 9 GB")
    (failure,) = failures("relu", relu_whose_offset_wraps, dtypes=["float16"], huge=True)
    assert "judged on a sample of rows" in failure.message
