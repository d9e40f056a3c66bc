"""A C kernel through ctypes. With out=True its output lies between guard bands."""

import ctypes
import subprocess
from pathlib import Path

import pytest

from opproof.harness import ConformanceError, check_op


@pytest.fixture
def library(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    subprocess.run(
        ["cc", "-shared", "-fPIC", "-o", "relu.so", Path(__file__).with_name("relu.c")], check=True
    )
    return ctypes.CDLL(tmp_path / "relu.so")


def check(function):
    def kernel(x, *, out):
        function(x.ctypes, out.ctypes, ctypes.c_size_t(x.size))

    def contiguous(case):
        return case.layouts["x"] == "contiguous"

    return check_op("relu", kernel, dtypes=["float32"], out=True, where=contiguous, effort="quick")


def test_the_right_kernel_passes(library):
    assert check(library.relu).passed


def test_a_write_past_the_end_is_caught(library):
    with pytest.raises(ConformanceError, match="memory outside the elements of output y was written"):
        check(library.relu_off_by_one)
