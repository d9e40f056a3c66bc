"""Kernels that crash, hang or swell, and the processes around them."""

import contextlib
import json
import os
import re
import shlex
import signal
import subprocess
import sys
import time
from dataclasses import replace
from pathlib import Path

import numpy as np
import psutil
import pytest
from command import exit_status_of
from quick_places import load_known

from opproof.harness import ConformanceError, check_op
from opproof.harness.api.ops import check_file
from opproof.harness.api.replay import replay_file
from opproof.harness.checks.sequence.saved import load, save
from opproof.harness.core.catalogue import find_op
from opproof.harness.core.errors import UsageError
from opproof.harness.core.seam import Buffer, Request, Tiling
from opproof.harness.places import worker
from opproof.harness.places.user_code import Address
from opproof.harness.places.worker import Caller

OPPROOF = Path(sys.executable).with_name("opproof")
PRELUDE = """
import ctypes, os, subprocess, sys
import numpy as np

def segfault():
    ctypes.string_at(0)

def hang_with_the_gil():
    ctypes.PyDLL(None).sleep(1000)

def relu(x):
    return np.maximum(x, np.zeros_like(x))
"""


@pytest.fixture(autouse=True)
def no_worker_is_left():
    yield
    worker.stop_workers()


def written(source):
    Path("my kernel.py").write_text(PRELUDE + source)
    return Address("my kernel.py", "kernel")


def check(kernel, *options):
    status = exit_status_of(
        "check", "relu", kernel, "--dtype=f32", "--effort=quick", "--json=r.json", *options
    )
    (result,) = json.loads(Path("r.json").read_text())["results"]
    return status, result


def checked_here(kernel, vjp=None, out=False):
    options = {"arrays": "numpy", "device": "cpu", "precision": "strict", "effort": "quick", "seed": 0}
    known = load_known([], bundled=False)
    report = check_file(
        find_op("relu"), kernel, dtypes=["float32"], vjp=vjp, out=out, huge=False, known=known, **options
    )
    return report.results[0]


def call(caller, *values, **fields):
    return caller.run("kernel", Request((Buffer.of(np.array(values, np.float32)),), {}, **fields))[0]


def caller_of(source):
    return Caller(worker.worker_with({"kernel": written(source)}, "numpy", "cpu"))


@pytest.fixture(scope="module")
def all_cases(tmp_path_factory):
    """How many cases a whole search of a wrong relu has, counted without any worker."""
    with contextlib.chdir(tmp_path_factory.mktemp("counted")), pytest.raises(ConformanceError) as caught:
        check_op("relu", lambda x: np.maximum(x, x.ndim == 2), dtypes="float32", effort="quick")
    return caught.value.report.results[0].cases


def test_a_kernel_that_segfaults_on_20_cases_gets_a_complete_report(all_cases, capfd):
    kernel = written(
        "def kernel(x):\n"
        "    print('chatter', file=sys.stderr)\n"
        "    if x.size == 0 or x.ndim < 2:\n"
        "        segfault()\n"
        "    return relu(x)"
    )
    status, result = check(kernel)
    printed = capfd.readouterr()
    assert (status, result["status"], printed.err) == (1, "crashed", "")
    assert (result["cases"], result["left_out"]) == (all_cases, 0)
    assert sum(failure["cases"] for failure in result["failures"]) >= 20
    message = result["failures"][0]["message"]
    assert "\n  Segmentation fault\n  | chatter\n" in message
    assert message in printed.out

    assert exit_status_of(*shlex.split(message.rpartition("rerun: opproof ")[2])) == 1
    assert "Segmentation fault" in capfd.readouterr().out


def test_a_kernel_that_hangs_holding_the_gil_gets_a_complete_report(all_cases):
    kernel = written("def kernel(x): return hang_with_the_gil() if x.shape[-1:] == (0,) else relu(x)")
    status, result = check(kernel, "--timeout", "1")
    assert (status, result["status"]) == (1, "crashed")
    assert (result["cases"], result["left_out"]) == (all_cases, 0)
    (failure,) = result["failures"]
    assert re.search(r"\n  x \(0\).*\n  no answer within 1 s\n", failure["message"])
    assert failure["message"].endswith(f"{failure['saved']} --kernel 'my kernel.py:kernel' --timeout 1")


def test_a_kernel_that_always_hangs_is_given_up_after_a_few_calls_and_one_whole_timeout(monkeypatch):
    monkeypatch.setenv("OPPROOF_TIMEOUT", "1")
    monkeypatch.setattr("opproof.harness.places.worker._LEAST_PATIENCE", 0.1)
    result = checked_here(written("open('starts', 'a').write('.')\ndef kernel(x): hang_with_the_gil()"))
    assert (result.status, len(result.failures)) == ("crashed", 1)
    assert result.left_out > 100
    assert any(note.startswith("gave up on the remaining cases after 4 calls") for note in result.notes)
    assert "within 0.1 s (an earlier call was given the whole 1 s" in result.failures[0].message
    assert len(Path("starts").read_text()) <= 8


def test_a_right_kernel_passes_with_its_backward_and_is_never_imported_here():
    kernel = written(
        "open('importer', 'w').write(str(os.getpid()) + sys.stdin.read())\n"
        "print('imported')\n"
        "def kernel(x, *, out): out[...] = relu(x)\n"
        "def backward(dy, x): return np.where(x <= 0, np.zeros_like(dy), dy)"
    )
    result = checked_here(kernel, vjp=Address(kernel.file, "backward"), out=True)
    assert (result.status, result.gradients_checked) == ("passed", ("x",))
    assert int(Path("importer").read_text()) != os.getpid()


def test_a_saved_sequence_survives_a_class_that_crashes():
    saved = save(replace(load(Path(__file__).parents[1] / "formats/sequence-1.npz"), arrays="impl"), Path())
    (result,) = replay_file(saved, kernel=written("def kernel(*args, **keywords): segfault()")).results
    assert result.status == "crashed"


def test_touched_memory_counts_against_the_limit_and_reserved_memory_does_not(monkeypatch):
    monkeypatch.setenv("OPPROOF_MEMORY", "200M")
    caller = caller_of(
        "import mmap, time\n"
        "def kernel(x):\n"
        "    held = np.ones(2**25) if x[0] else mmap.mmap(-1, 2**31)\n"
        "    time.sleep(1000 if x[0] else 0.2)\n"
        "    return x"
    )
    raised = call(caller, 1).raised
    assert (raised.crashed, raised.message) == (True, "it held more than 200 MiB of memory")
    assert call(caller, 0).raised is None


def test_a_huge_call_may_pass_the_limit_and_a_slow_leak_is_blamed_on_no_case(monkeypatch):
    monkeypatch.setenv("OPPROOF_MEMORY", "150M")
    caller = caller_of(
        "import time\n"
        "LEAKED = []\n"
        "def kernel(x):\n"
        "    LEAKED.append(np.ones(int(x[0]) * 2**17))\n"
        "    time.sleep(0.12)\n"
        "    return x"
    )
    assert call(caller, 200, tiling=Tiling((0,), 2, (1,))).raised is None
    assert [call(caller, 25).raised for _ in range(7)] == [None] * 7


@pytest.mark.parametrize(
    ("source", "said"),
    [
        ("print('last words'); segfault()", r"Segmentation fault\n\| last words"),
        ("os._exit(0)", "exit status 0"),
        ("sys.exit(3)", r"SystemExit: 3 \(my kernel.py, line 13\)"),
        ("input()", "EOFError"),
        ("def kernel(:", "SyntaxError"),
        ("hang_with_the_gil()", "no answer within 1 s"),
    ],
)
def test_a_file_that_cannot_be_imported_is_refused_with_the_cause(source, said, monkeypatch):
    monkeypatch.setattr(worker, "_SECONDS_TO_IMPORT", 0)
    monkeypatch.setenv("OPPROOF_TIMEOUT", "1" if "hang" in source else "60")
    with pytest.raises(UsageError, match=f"^cannot import my kernel.py:kernel: {said}"):
        caller_of(source)


@pytest.mark.parametrize(
    "frame", ["    @     0x7f82f884  f{}()", "frame #1: f{}()", "    #1 0x4f2a in f{}()"]
)
def test_a_deep_native_stack_does_not_hide_the_cause_of_a_crash(frame):
    printed = "\n".join(["Check failed: n > 0", *map(frame.format, range(40))])
    with pytest.raises(UsageError) as refusal:
        caller_of(f"print({printed!r}); segfault()")
    assert str(refusal.value).splitlines()[1:] == [f"| {line}" for line in printed.splitlines()[:4]]


SPAWNS = """
def kernel(x):
    helpers = [subprocess.Popen(["sleep", "1000"], start_new_session=apart) for apart in (False, True)]
    pids = [os.getppid(), os.getpid(), *(helper.pid for helper in helpers)]
    open("pids.draft", "w").write(" ".join(map(str, pids)))
    os.rename("pids.draft", "pids")
    {}()
"""


def eventually(condition):
    deadline = time.monotonic() + 120
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)


def survivors():
    states = {p.pid: p.info["status"] for p in psutil.process_iter(["status"])}
    return [
        pid for pid in map(int, Path("pids").read_text().split()) if states.get(pid, "zombie") != "zombie"
    ]


def test_a_hung_worker_and_its_children_end_when_their_parent_is_killed():
    command = [OPPROOF, "check", "relu", str(written(SPAWNS.format("hang_with_the_gil")))]
    with subprocess.Popen(command) as parent:
        try:
            eventually(Path("pids").exists)
            assert len(survivors()) == 4
        finally:
            parent.send_signal(signal.SIGKILL)
    eventually(lambda: not survivors())


def test_the_children_of_a_crashed_worker_end_with_it():
    assert call(caller_of(SPAWNS.format("segfault")), 1).raised.crashed
    assert survivors() == []
