"""The half conversions, the kernel cache and the thread pool."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import numba
import numpy as np
import pytest

from opproof.impl import cpu
from opproof.impl.cpu.compiler import flat
from opproof.impl.cpu.intrinsics import narrow, widen
from opproof.impl.cpu.threads import thread_limit

HALVES = ["float16", "bfloat16"]


@numba.njit
def convert(source, target):
    for i in range(len(source)):
        target[i] = narrow(widen(source[i]), target)


def assert_converts_as_numpy_does(source, dtype):
    actual = np.empty(len(source), dtype)
    convert(flat(source), flat(actual))
    with np.errstate(all="ignore"):
        expected = source.astype(dtype)
        is_nan = np.isnan(expected)
        assert np.array_equal(np.isnan(actual), is_nan)
    assert actual[~is_nan].tobytes() == expected[~is_nan].tobytes()


def python(*arguments, **environment):
    done = subprocess.run(
        [sys.executable, *arguments],
        env=os.environ | environment,
        capture_output=True,
        text=True,
        timeout=300,
    )
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.mark.parametrize("half", HALVES)
def test_every_half_value_widens_exactly(half):
    assert_converts_as_numpy_does(np.arange(2**16, dtype=np.uint16).view(half), "float32")


@pytest.mark.parametrize("half", HALVES)
def test_narrowing_is_right_at_and_beside_every_value_and_tie(half):
    # Every value and tie of both types has 12 zero bits at the end, so these are all the rounding decisions.
    boundaries = np.arange(2**20, dtype=np.uint32) << 12
    bits = np.concatenate([boundaries - 1, boundaries, boundaries + 1])
    assert_converts_as_numpy_does(bits.view(np.float32), half)


def test_the_conversions_hold_on_a_cpu_without_half_instructions():
    python(__file__, NUMBA_CPU_NAME="generic")


ADAM = """
import sys
from opproof.impl import cpu, ops, to_tensor
cpu.__path__[:] = sys.argv[1:]
state = [to_tensor([value], "float16") for value in (1, 2, 0, 0)]
print(float(ops.adam(*state, step=1, lr=0.25)[0]))
"""


def test_one_dtype_is_compiled_once_and_again_when_a_helper_changes(tmp_path):
    sources = shutil.copytree(
        Path(cpu.__file__).parent, tmp_path / "cpu", ignore=shutil.ignore_patterns("*.nb?")
    )

    def compiled_after_a_step():
        settings = {"NUMBA_CACHE_DIR": str(tmp_path / "cache"), "NUMBA_CPU_NAME": "generic"}
        assert python("-c", ADAM, str(sources), **settings) == "0.75\n"
        return {path.name: path.stat().st_mtime_ns for path in (tmp_path / "cache").rglob("*.nbc")}

    first = compiled_after_a_step()
    assert ["_adam_float16_" in name for name in first] == [True]
    assert compiled_after_a_step() == first
    with (sources / "intrinsics.py").open("a") as file:
        file.write("# edited\n")
    assert len(compiled_after_a_step()) == 2


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_threaded_kernels_still_run_in_a_forked_child():
    script = """
import os, signal
import numpy as np
from opproof.impl import Tensor, ops
x = Tensor(np.ones((2, 2, 2**19), "float32"))
ops.group_norm(x, groups=1)
if os.fork() == 0:
    signal.alarm(60)
    os._exit(int(ops.group_norm(x, groups=1)[1].numpy().sum()))
print(os.waitstatus_to_exitcode(os.wait()[1]))
"""
    assert python("-c", script, OPPROOF_NUM_THREADS="2") == "2\n"


def test_threaded_kernels_still_run_after_the_main_thread_has_returned():
    script = """
import threading
import numpy as np
from opproof.impl import Tensor, ops
x = Tensor(np.ones((3, 2, 2**19), "float32"))
ops.group_norm(x, groups=1)
def late():
    threading.main_thread().join()
    print(ops.group_norm(x, groups=1)[1].numpy().sum())
threading.Thread(target=late).start()
"""
    assert python("-c", script, OPPROOF_NUM_THREADS="3") == "3.0\n"


def test_an_xdist_worker_uses_one_thread_unless_told_otherwise(monkeypatch):
    monkeypatch.setenv("PYTEST_XDIST_WORKER", "gw0")
    monkeypatch.delenv("OPPROOF_NUM_THREADS", raising=False)
    assert thread_limit() == 1
    monkeypatch.setenv("OPPROOF_NUM_THREADS", "3")
    assert thread_limit() == 3
    monkeypatch.setenv("OPPROOF_NUM_THREADS", "0")
    with pytest.raises(ValueError, match="OPPROOF_NUM_THREADS"):
        thread_limit()


if __name__ == "__main__":
    assert numba.config.CPU_FEATURES == ""
    for half in HALVES:
        test_every_half_value_widens_exactly(half)
        test_narrowing_is_right_at_and_beside_every_value_and_tie(half)
