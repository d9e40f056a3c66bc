"""`opproof` and the pytest plugin, as processes."""

import json
import math
import os
import pty
import re
import shlex
import subprocess
import sys
from pathlib import Path

import pytest
from command import exit_status_of

from opproof.harness.core.catalogue import catalogue

SCRIPTS = Path(sys.executable).parent
ONE_QUICK = ("--op", "relu", "--dtype", "float32", "--effort", "quick")
OWN_BACKENDS = """
import os
import numpy as np
from opproof.harness.backends.numpy import NumpyBackend

def relu(x):
    print("chatter from the kernel")
    if 0 in x.shape:
        os.abort()
    return np.maximum(x, 0)

class Fragile(NumpyBackend):
    places = ("cpu",)

    def kernels(self):
        return {"relu": relu}

class Sloppy(Fragile):
    in_process = ("cpu",)

    def kernels(self):
        return {"relu": lambda x: abs(x) if x.ndim == 1 else np.maximum(x, 0)}

class Absent(Fragile):
    requires = "absent_framework"

class Broken(Fragile):
    def kernels(self):
        raise ImportError("libdevice.so is missing")
"""


def opproof(*arguments, program="opproof", **environment):
    command = [SCRIPTS / program, *arguments]
    done = subprocess.run(command, capture_output=True, text=True, env={**os.environ, **environment})
    assert "Traceback" not in done.stdout + done.stderr
    return done


def read_results(path="report.json"):
    report = json.loads(Path(path).read_text())
    assert report["format"] == 1
    return report["results"]


@pytest.fixture
def own_backends(tmp_path, monkeypatch):
    """A third party's package, registered by entry point."""
    metadata = tmp_path / "site" / "own-1.0.dist-info"
    metadata.mkdir(parents=True)
    (metadata / "METADATA").write_text("Name: own\nVersion: 1.0\n")
    entries = [f"{name.lower()} = own:{name}" for name in ("Fragile", "Sloppy", "Absent", "Broken")]
    (metadata / "entry_points.txt").write_text("\n".join(["[opproof.backends]", *entries]))
    (tmp_path / "site" / "own.py").write_text(OWN_BACKENDS)
    monkeypatch.setenv("PYTHONPATH", str(tmp_path / "site"), prepend=os.pathsep)


@pytest.mark.full
def test_pytorchs_channels_last_group_norm_fault_is_found_shrunk_and_replayed():
    target = ("--place", "torch:cpu", "--op", "group_norm", "--dtype", "float32")
    done = opproof("run", "--no-known", *target, "--effort", "quick", "--json", "report.json")
    (result,) = read_results()
    failure = result["failures"][0]
    assert (done.returncode, result["status"], failure["check"]) == (1, "failed", "output")
    assert failure["message"] in done.stdout
    shape = re.search(r"x \(([\d,]+)\) channels-last, values near 1000", failure["message"])[1]
    assert math.prod(map(int, shape.split(","))) <= 8
    assert "passes with: contiguous x; values near 0 in x" in failure["message"]

    rerun = shlex.split(failure["message"].rpartition("rerun: opproof ")[2])
    assert opproof(*rerun).returncode == 1
    for other in result["failures"][:2]:
        assert opproof("replay", other["saved"], "--place", "impl:cpu").returncode == 0


def test_a_run_ignores_the_folders_test_settings_and_modules():
    for name in ("conftest.py", "reference.py", "harness.py", "suites.py"):
        Path(name).write_text("raise SystemExit(9)")
    Path("pytest.ini").write_text("[pytest]\naddopts = --no-such-option")
    done = opproof("run", *ONE_QUICK, "--json", "report.json", PYTEST_ADDOPTS="-k nothing")
    (result,) = read_results()
    assert done.returncode == 0
    assert (result["place"], result["op"], result["dtype"]) == ("impl:cpu", "relu", "float32")
    assert (result["status"], result["failures"]) == ("passed", [])
    assert "1 passed, 0 failed" in done.stdout


@pytest.mark.full
def test_results_are_the_same_on_two_workers_and_through_pytest():
    selection = ("--op", "relu", "--op", "sum", "--dtype", "bf16", "--effort", "quick", "--seed", "5")
    assert opproof("run", *selection, "--json", "one.json").returncode == 0
    assert opproof("run", *selection, "-n", "2", "--json", "two.json").returncode == 0
    flags = [word.replace("--", "--opproof-") for word in (*selection, "--json=pytest.json")]
    assert opproof("--pyargs", "opproof.suites.test_conformance", *flags, program="pytest").returncode == 0
    assert read_results("one.json") == read_results("two.json") == read_results("pytest.json")
    assert len(read_results("one.json")) == 2


def test_a_terminal_gets_a_progress_bar():
    ours, theirs = pty.openpty()
    environment = {**os.environ, "TERM": "xterm"}
    with subprocess.Popen(
        [SCRIPTS / "opproof", "run", *ONE_QUICK], stderr=theirs, env=environment
    ) as process:
        shown = b""
        while b"1/1" not in shown and process.poll() is None:
            shown += os.read(ours, 4096)
    os.close(ours), os.close(theirs)
    assert b"0/1" in shown


def test_a_crash_is_one_result_and_the_run_goes_on(own_backends):
    done = opproof("run", "--place", "fragile:cpu", *ONE_QUICK, "--op", "sum", "--json", "report.json")
    crashed, unsupported = read_results()
    assert (done.returncode, crashed["status"], unsupported["status"]) == (1, "crashed", "unsupported")
    assert crashed["cases"] > 100
    assert "the process crashed\n  x (0), values near 0\n  Aborted" in crashed["failures"][0]["message"]
    assert "chatter" not in done.stderr


@pytest.mark.full
def test_a_written_list_makes_its_failures_known_to_run_compare_and_pytest(own_backends):
    selection = ("--place", "sloppy:cpu", *ONE_QUICK)
    assert opproof("run", *selection, "--no-known", "--write-known", "my list.toml").returncode == 1
    done = opproof("compare", "sloppy:cpu", "impl:cpu", *ONE_QUICK, "--known", "my list.toml")
    assert (done.returncode, "known on sloppy:cpu" in done.stdout) == (0, True)
    flags = [word.replace("--", "--opproof-") for word in (*selection, "--known=my list.toml")]
    done = opproof("--pyargs", "opproof.suites.test_conformance", *flags, program="pytest")
    assert (done.returncode, "= 1 xfailed in" in done.stdout) == (0, True)


def test_check_holds_a_kernel_to_a_list_that_covers_one_of_its_two_faults():
    Path("list.toml").write_text(
        'format = 1\n[[known]]\nop = "relu"\nfails = "output y"\nwhen = "x.ndim == 1"\nreason = "no vectors"'
    )
    for ranks, status in (("[1]", 0), ("[1, 2]", 1)):
        Path("k.py").write_text(f"def f(x): return abs(x) if x.ndim in {ranks} else x.clip(0)")
        assert exit_status_of("check", "relu", "k.py:f", *ONE_QUICK[2:], "--known", "list.toml") == status


@pytest.mark.full
def test_the_printed_rerun_command_finds_a_users_kernel_again():
    Path("my tests").mkdir()
    kernel = Path("my tests/test_mine.py")
    kernel.write_text(
        "from opproof.harness import check_op\n"
        "def mine(x): return abs(x)\n"
        "def test_mine(): check_op('relu', mine, dtypes=['float32'], effort='quick')\n"
    )
    printed = opproof(str(kernel), program="pytest").stdout
    rerun = shlex.split(re.search("rerun: opproof (.*)", printed)[1])
    assert opproof(*rerun).returncode == 1
    kernel.write_text("def mine(x): return x.clip(0)")
    assert opproof(*rerun).returncode == 0


@pytest.mark.full
def test_new_writes_a_test_that_passes_and_can_fail_and_is_never_overwritten():
    assert opproof("new", "my_norm").returncode == 0
    assert opproof("test_my_norm.py", program="pytest").returncode == 0
    written = Path("test_my_norm.py")
    written.write_text(written.read_text().replace("+ epsilon) ** -0.5", ") ** -0.5"))
    assert opproof("new", "my_norm").returncode == 2
    assert "output y is wrong" in opproof("test_my_norm.py", program="pytest").stdout


def test_list_names_the_ops_and_places():
    listed = json.loads(opproof("list", "--json").stdout)
    assert listed["ops"] == sorted(catalogue())
    assert {"impl:cpu", "torch:cpu"} <= set(listed["places"])
    assert "group_norm(x, scale=None, bias=None, *, epsilon, groups, data_layout)" in opproof("list").stdout


@pytest.mark.parametrize(
    ("arguments", "said"),
    [
        (["run", "--op", "groupnorm"], "unknown op 'groupnorm'; did you mean group_norm"),
        (["run", "--place", "torch"], "unknown place 'torch'; did you mean torch:cpu"),
        (["run", "--dtype", "float33"], "unknown dtype 'float33'; did you mean float32"),
        (["run", "--effort", "quik"], "did you mean quick"),
        (["run", "--place", "absent:cpu"], "absent_framework is not installed"),
        (["run", "--place", "broken:cpu", *ONE_QUICK], "cannot start broken:cpu: ImportError: libdevice.so"),
        (["run", "--place", "fragile:cpu", "--op", "sum"], "nothing to check: fragile:cpu has no sum"),
        (["run", "--json", "missing/report.json"], "cannot write missing/report.json"),
        (["replay", "a.npz", "--json", "a.npz"], "would overwrite a.npz"),
        (["new", "../up"], "cannot name an op"),
        (["replay", "missing.npz"], "cannot read missing.npz"),
        (["replay", "a.npz", "--kernel", "missing.py:f"], "cannot read missing.py"),
    ],
)
def test_bad_input_exits_2_and_names_the_cause(own_backends, arguments, said):
    done = opproof(*arguments)
    assert done.returncode == 2
    assert said in done.stderr


@pytest.mark.parametrize(
    ("arguments", "said"),
    [
        (["check", "relu", "k.py:rellu"], "did you mean relu"),
        (["check", "relu", "k.py"], "not of the form FILE.py:FUNCTION"),
        (["check", "relu", "k.py:relu", "--json", "k.py"], "would overwrite k.py"),
        (["run", "--timeout", "nan"], "--timeout must be a positive number of seconds"),
        (["run", "--memory", "4"], "--memory must be a size such as"),
        (["run", "--python", "missing/python"], "--python must name a Python executable"),
        (["run", "--python", sys.executable], "impl:cpu runs in this process"),
        (["run", "--known", "missing.toml"], "missing.toml: cannot read it"),
        (["run", "--known", "a.toml", "--write-known", "a.toml"], "--write-known would overwrite a.toml"),
    ],
)
def test_a_bad_kernel_limit_or_list_exits_2_and_names_the_cause(arguments, said, capsys):
    Path("k.py").write_text("def relu(x): return x")
    assert exit_status_of(*arguments) == 2
    assert said in capsys.readouterr().err


@pytest.mark.parametrize(
    ("flags", "said"),
    [
        (["--opproof-op=rellu"], "did you mean relu"),
        (["--opproof-place=fragile:cpu", "--opproof-op=sum"], "nothing to check"),
    ],
)
def test_pytest_fails_on_a_bad_or_empty_selection(own_backends, flags, said):
    done = opproof("--pyargs", "opproof.suites.test_conformance", *flags, program="pytest")
    assert done.returncode != 0
    assert said in done.stdout


def test_the_plugin_leaves_a_users_own_options_alone_and_moves_optests_to_a_place():
    Path("conftest.py").write_text("def pytest_addoption(parser): parser.addoption('--dtype')")
    Path("test_own.py").write_text(
        "import numpy as np\n"
        "from opproof.harness import OpTest\n"
        "class TestRelu(OpTest):\n"
        "    def test_place(self):\n"
        "        self.op_type, self.inputs = 'relu', {'X': np.ones(3)}\n"
        "        assert self.check_grad(['X'], 'Out').results[0].place == 'torch:cpu'\n"
    )
    assert opproof("--dtype=int8", "--opproof-place=torch:cpu", program="pytest").returncode == 0
