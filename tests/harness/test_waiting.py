"""What a person is told while a check runs, and what they need not wait for."""

import itertools
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from plain_kernels import relu
from quick_checks import quick

from opproof.harness import ConformanceError
from opproof.harness.cli import progress
from opproof.harness.engine import notices


def result_of(kernel, **options):
    with pytest.raises(ConformanceError) as caught:
        quick("relu", kernel, effort="standard", **options)
    return caught.value.report.results[0]


def test_the_first_failure_is_told_shrunk_and_once_while_the_search_goes_on(caplog):
    told_by_call = []

    def kernel(x):
        told_by_call.append(len(caplog.messages))
        return relu(x) if x.flags.c_contiguous else x.copy()

    result = result_of(kernel)
    (notice,) = caplog.messages
    assert notice.startswith("first failure: relu float32 on numpy kernel kernel: output y is wrong | ")
    assert result.failures[0].case in notice
    assert told_by_call.index(1) < len(told_by_call) / 4


@pytest.mark.parametrize(("is_terminal", "seconds"), [(True, [3, 6, 12, 24, 48, 96]), (False, [60, 120])])
def test_a_long_search_says_how_far_it_is(is_terminal, seconds, caplog, monkeypatch):
    clock = (min(second, 130) for second in itertools.count())
    monkeypatch.setattr(notices, "time", SimpleNamespace(monotonic=lambda: next(clock)))
    monkeypatch.setattr(sys.stderr, "isatty", lambda: is_terminal)
    assert quick("relu", relu).passed
    assert [notice.partition(": ")[2] for notice in caplog.messages] == [
        f"{second} cases in {second} s, no failure so far" for second in seconds
    ]


def test_a_long_run_writes_a_line_each_minute_to_a_log(capsys, monkeypatch):
    clock = itertools.count(0, 25)
    monkeypatch.setattr(progress, "time", SimpleNamespace(monotonic=lambda: next(clock)))
    with progress.Counting() as done:
        for name in ["starting", *"abcde"]:
            done(f"[{name}]", 5)
    assert capsys.readouterr().err.splitlines() == [
        "2 of 5 done in 1 min, up to [b]",
        "5 of 5 done in 2 min, up to [e]",
    ]


def test_only_a_search_in_which_nearly_every_output_is_wrong_is_cut_short():
    whole = quick("relu", relu, effort="standard").results[0].cases
    gross = result_of(lambda x: relu(x) + np.float32(1))
    assert gross.cases < whole / 5
    assert any(note.startswith("nearly every output is wrong") for note in gross.notes)
    assert result_of(relu, vjp=lambda dy, x: (dy + np.float32(1),)).cases > whole


def test_a_fault_on_the_first_cases_alone_hides_no_other():
    def kernel(x):
        if x.size == 0:
            raise IndexError
        return relu(x) + np.float32(x.size <= 128)

    result = result_of(kernel)
    assert {failure.check for failure in result.failures} == {"output", "error"}
    assert not any("nearly every" in note for note in result.notes)


@pytest.mark.parametrize("workers", ["0", "1"])
def test_under_pytest_a_notice_shows_while_its_test_runs(workers):
    Path("test_own.py").write_text(
        "import pathlib, time\n"
        "from opproof.harness.core.text import tell\n"
        "def test_it():\n"
        "    tell('early')\n"
        "    assert any(time.sleep(0.1) or pathlib.Path('seen').exists() for _ in range(200))\n"
    )
    command = [sys.executable, "-m", "pytest", "-q", "-n", workers, "test_own.py"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        assert "opproof: early\n" in process.stdout
        Path("seen").touch()
        process.communicate()
    assert process.returncode == 0


def test_a_check_loads_only_the_libraries_that_it_needs():
    program = (
        "import sys, torch; from opproof.harness import check_op\n"
        "check_op('tanh', torch.tanh, arrays='torch', dtypes=['float32'], effort='quick')\n"
        "print({'hypothesis', 'scipy.special', 'sympy', 'numba.np.arraymath'} & sys.modules.keys())"
    )
    # The first may have to compile the rules.
    assert [subprocess.check_output([sys.executable, "-c", program]) for _ in range(2)][1] == b"set()\n"
