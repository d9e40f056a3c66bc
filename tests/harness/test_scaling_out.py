"""Shards, workers here and elsewhere, and runs that end early."""

import json
import os
import signal
import subprocess
import sys
import time
from collections import Counter
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from xml.etree import ElementTree

import psutil
import pytest
import toy_place
from command import exit_status_of

from opproof.harness.checks.call import saved
from opproof.harness.places.lookup import backend_classes
from opproof.harness.reports.files import read_report
from opproof.harness.running.selection import Selection, targets_of

pytestmark = pytest.mark.full

SCRIPTS = Path(sys.executable).parent
QUICK = ("--place=toy:cpu", "--effort=quick", "--dtype=float32")
# One target fails, one passes, and one is unsupported.
THREE = (*QUICK, "--op=relu", "--op=abs", "--op=sum")
REPORTS = ("--json=r.json", "--html=r.html", "--junit=r.xml")
SERVER = """
from execnet.gateway_base import get_execmodel
from execnet.script import socketserver
socketserver.execmodel = get_execmodel("thread")
listener = socketserver.bind_and_listen("127.0.0.1:0", socketserver.execmodel)
print(listener.getsockname()[1], flush=True)
socketserver.startserver(listener)
"""


@pytest.fixture(autouse=True)
def toy(tmp_path, monkeypatch):
    monkeypatch.setitem(backend_classes(), "toy", toy_place.Toy)
    monkeypatch.setenv("PYTHONPATH", toy_place.site_in(tmp_path))


def opproof(*arguments):
    done = subprocess.run([SCRIPTS / "opproof", *arguments], capture_output=True, text=True)
    assert "Traceback" not in done.stderr, done.stderr
    return done


def outcome(path="r.json"):
    report = read_report(Path(path))
    return {result.op: result.status for result in report.results}, [op for _, op, _ in report.missing]


def test_three_shards_merged_equal_the_unsplit_run(capsys):
    selection = (*THREE, "--dtype=float16")
    for number in (1, 2, 3):
        # The order of the flags is no part of the selection.
        flags = selection[:: -1 if number == 2 else 1]
        assert exit_status_of("run", *flags, f"--shard={number}/3", f"--json={number}.json") in (0, 1)
        assert len(read_report(Path(f"{number}.json")).results) == 2
    capsys.readouterr()
    assert exit_status_of("run", *selection, "--json=whole.json", "--write-known=whole.toml") == 1
    whole = capsys.readouterr()
    assert whole.err.count("still fails") == 2
    assert exit_status_of("merge", "3.json", "1.json", "2.json", *REPORTS, "--write-known=r.toml") == 1
    assert capsys.readouterr().out == whole.out
    assert Path("r.json").read_text() == Path("whole.json").read_text()
    assert Path("r.toml").read_text() == Path("whole.toml").read_text()
    assert outcome() == ({"abs": "passed", "relu": "failed", "sum": "unsupported"}, [])
    assert len(list(ElementTree.parse("r.xml").iter("testcase"))) == 6

    assert exit_status_of("merge", "1.json", "3.json", "--json=part.json") == 2
    assert "no report for shard 2/3" in capsys.readouterr().err
    absent = read_report(Path("2.json")).results
    assert read_report(Path("part.json")).missing == tuple((r.place, r.op, r.dtype) for r in absent)
    assert exit_status_of("merge", "part.json", "2.json", "--json=late.json") == 1
    assert Path("late.json").read_text() == Path("whole.json").read_text()


@pytest.mark.parametrize("count", [2, 3, 4, 5, 8, 16])
def test_shards_share_out_the_targets_and_each_dtype_evenly(count):
    selection = Selection.of([], [], [])
    shards = [targets_of(selection, (number, count)) for number in range(1, count + 1)]
    assert sorted(target for shard in shards for target in shard) == sorted(selection.targets)
    assert max(map(len, shards)) - min(map(len, shards)) <= 1
    for shard in shards:
        assert max(Counter(op for _, op, _ in shard).values()) <= -(-4 // count)
        assert max(Counter(dtype for _, _, dtype in shard).values()) <= len(shard) / 2


def test_a_shard_with_nothing_to_judge_is_no_error_but_such_a_merge_is(capsys):
    for number in (1, 2):
        assert exit_status_of("run", *QUICK, "--op=sum", f"--shard={number}/2", f"--json={number}.json") == 0
    assert (outcome("1.json"), outcome("2.json")) == (({"sum": "unsupported"}, []), ({}, []))
    assert exit_status_of("merge", "1.json", "2.json") == 2
    assert "nothing to check" in capsys.readouterr().err


def test_merge_joins_places_and_comparisons_as_one_run_would(capsys):
    one = ("--op=abs", *QUICK[1:])
    for name, places in (("a", ["toy:cpu"]), ("b", ["toy:other"]), ("both", ["toy:other", "toy:cpu"])):
        assert exit_status_of("run", *one, *(f"--place={p}" for p in places), f"--json={name}.json") == 0
    assert exit_status_of("merge", "a.json", "b.json", "--json=r.json") == 0
    assert Path("r.json").read_text() == Path("both.json").read_text()

    pair = ("compare", "toy:cpu", "toy:other", *one, "--dtype=float16")
    assert [exit_status_of(*pair, f"--shard={n}/2", f"--json={n}.json") for n in (1, 2)] == [0, 0]
    capsys.readouterr()
    assert exit_status_of("merge", "1.json", "2.json") == 0
    assert "bit-identical" in capsys.readouterr().out
    assert exit_status_of("merge", "1.json") == 2
    assert "2 of 4 checks have no result" in capsys.readouterr().err


def test_merge_refuses_reports_that_are_not_of_one_run(capsys):
    exit_status_of("run", *QUICK, "--op=sum", "--shard=1/2", "--json=a.json")
    first = read_report(Path("a.json"))
    second = replace(first, results=(), shard=(2, 2))
    for other, said in (
        (replace(second, seed=1), "a.json and b.json differ in seed: 0 and 1"),
        (replace(second, effort="deep"), "differ in effort: quick and deep"),
        (replace(second, shard=(2, 3)), "differ in number of shards: 2 and 3"),
        (replace(second, selection=first.selection.replace("sum", "max")), "differ in their selection (ops)"),
        (replace(second, selection="{"), "b.json: its selection is damaged"),
        (first, "a.json and b.json are both shard 1/2"),
        (replace(first, shard=None), "a.json and b.json both have a result for sum float32 on toy:cpu"),
    ):
        Path("b.json").write_text(other.to_json())
        assert exit_status_of("merge", "a.json", "b.json", "--json=r.json") == 2
        assert said in capsys.readouterr().err
    assert not Path("r.json").exists()


@pytest.mark.parametrize(
    ("arguments", "said"),
    [
        (["run", "--shard=0/3"], "a shard is I/N"),
        (["run", "--shard=4/3"], "a shard is I/N"),
        (["run", "-n", "0"], "-n must be a number of processes"),
        (["run", "-n", "2", "--tx=popen"], "either -n or --tx"),
        (["run", "--html=no/r.html"], "cannot write no/r.html"),
        (["compare", "toy:cpu", "toy:other", "--junit=no/r.xml"], "cannot write no/r.xml"),
        (["check", "relu", "k.py:f", "--html=k.py"], "--html would overwrite k.py"),
        (["replay", "a.npz", "--junit=."], "it is a folder"),
        (["merge", "a.json", "--json=a.json"], "would overwrite a.json"),
        (["merge", "k.py"], "k.py"),
    ],
)
def test_a_bad_request_is_refused_before_anything_runs(arguments, said, capsys):
    Path("k.py").write_text("raise SystemExit")
    assert exit_status_of(*arguments) == 2
    assert said in capsys.readouterr().err


def test_two_workers_equal_one_and_retry_what_it_saved():
    assert exit_status_of("run", *THREE, "--json=one.json") == 1
    done = opproof("run", *THREE, "-n", "2", "--json=two.json")
    assert (done.returncode, done.stderr.count("still fails")) == (1, 1)
    assert Path("two.json").read_text() == Path("one.json").read_text()


@contextmanager
def started(*command, **options):
    """In a process group of its own, which does not outlive the test."""
    options = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True, **options}
    with subprocess.Popen(command, start_new_session=True, preexec_fn=hear_interrupts, **options) as process:
        try:
            yield process
        finally:
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)


def hear_interrupts():
    """A shell's background jobs ignore them."""
    signal.signal(signal.SIGINT, signal.SIG_DFL)


def test_a_remote_worker_gets_the_lists_and_saved_cases_and_sends_its_own_back():
    Path("list.toml").write_text(
        'format = 1\n[[known]]\nop = "relu"\ndtypes = "fp16"\n'
        'fails = "output"\nwhen = "x.ndim == 1"\nreason = "so"'
    )
    selection = (*QUICK, "--op=relu", "--dtype=float16", "--dtype=float64", "--known=list.toml")
    assert exit_status_of("run", *selection, "--json=here.json") == 1
    _, kept, lost = sorted(read_report(Path("here.json")).results, key=lambda result: result.dtype)
    case = saved.load(Path(lost.failures[0].saved))
    Path(lost.failures[0].saved).unlink()

    Path("elsewhere").mkdir()
    with started(sys.executable, "-c", SERVER, cwd="elsewhere") as server:
        port = int(server.stdout.readline())
        done = opproof("run", *selection, f"--tx=socket=127.0.0.1:{port}", "--json=there.json")
    assert done.returncode == 1, done.stderr
    assert Path("there.json").read_text() == Path("here.json").read_text()
    assert f"{kept.failures[0].saved} still fails" in done.stderr
    assert len(list(Path("elsewhere").rglob("*.npz"))) == 2
    assert saved.load(Path(lost.failures[0].saved)) == case


def test_a_worker_that_dies_costs_one_result_and_no_exception_text_kills_one(monkeypatch):
    monkeypatch.setenv("TOY_DIE", "relu")
    done = opproof("run", *THREE, "--op=erf", "--tx=popen", *REPORTS)
    statuses = {"abs": "passed", "erf": "failed", "sum": "unsupported"}
    assert (done.returncode, outcome()) == (2, (statuses, ["relu"]))
    assert "crashed while running" in done.stderr


def test_a_run_that_dies_outright_leaves_an_incomplete_report_and_not_the_last_pass(monkeypatch):
    run = ("run", *QUICK, "--op=abs", *REPORTS, "--write-known=r.toml")
    assert exit_status_of(*run) == 0
    Path("r.toml").write_text("# edited")
    monkeypatch.setenv("TOY_DIE", "abs")
    assert opproof(*run).returncode == 3
    assert outcome() == ({}, ["abs"])
    assert_reports_say_incomplete()
    assert Path("r.toml").read_text() == "# edited"


def test_a_result_whose_every_case_raised_claims_no_share_of_judged_elements(capsys):
    assert exit_status_of("run", *QUICK, "--op=erf", "--op=abs", *REPORTS) == 1
    rows = {line.split()[0]: line for line in capsys.readouterr().out.splitlines() if line}
    passed, raised = read_report(Path("r.json")).results
    assert "%" in rows["abs"] and "unjudged" in str(passed)
    assert "%" not in rows["erf"] and "unjudged" not in str(raised)


def interrupted(*command, number=signal.SIGINT):
    """Its output, once it has stalled, been signalled, and ended with status 2 and with all its children."""
    with started(*command) as process:
        while not list(Path().glob("stalled-*")):
            assert process.poll() is None, process.communicate()
            time.sleep(0.05)
        children = psutil.Process(process.pid).children(recursive=True)
        os.killpg(process.pid, number)
        printed = "".join(process.communicate(timeout=120))
        assert process.returncode == 2, printed
        for child in children:
            with suppress(psutil.NoSuchProcess):
                assert child.status() == psutil.STATUS_ZOMBIE
    assert "Traceback" not in printed
    return printed


def assert_reports_say_incomplete():
    assert json.loads(Path("r.json").read_text())["complete"] is False
    assert "incomplete" in Path("r.html").read_text().lower()
    assert list(ElementTree.parse("r.xml").iter("error"))


@pytest.mark.parametrize("split", [(), ("-n", "2")], ids=["alone", "with workers"])
def test_an_interrupted_run_writes_the_report_so_far(split, monkeypatch):
    monkeypatch.setenv("TOY_STALL", "abs")
    monkeypatch.delenv("OMP_NUM_THREADS", raising=False)
    selection = (*QUICK, "--op=relu", "--op=abs")
    assert "interrupted" in interrupted(SCRIPTS / "opproof", "run", *selection, *split, *REPORTS)
    statuses, missing = outcome()
    assert ("abs" in missing, "abs" in statuses) == (True, False)
    if "-n" not in split:  # or else one worker may stall before the other has a result
        assert statuses == {"relu": "failed"}
    assert_reports_say_incomplete()
    assert list(Path().glob("stalled-with-1-threads"))


def test_an_interrupted_pytest_writes_the_report_so_far(monkeypatch):
    monkeypatch.setenv("TOY_STALL", "abs")
    flags = [word.replace("--", "--opproof-") for word in (*THREE, *REPORTS, "--shard=1/1")]
    plugins = ("--disable-plugin-autoload", "-p", "opproof.harness.running.plugin")
    command = (SCRIPTS / "pytest", *plugins, "--pyargs", "opproof.suites.test_conformance", *flags)
    assert "2 of 3 checks have no result" in interrupted(*command, number=signal.SIGTERM)
    assert outcome() == ({"relu": "failed"}, ["abs", "sum"])
    assert_reports_say_incomplete()


def test_an_interrupted_check_writes_the_report_so_far():
    Path("k.py").write_text(
        "import time\n"
        "def f(x):\n"
        "    if x.dtype == 'float16': open('stalled-kernel', 'w').close(), time.sleep(600)\n"
        "    return x.clip(0)\n"
    )
    interrupted(SCRIPTS / "opproof", "check", "relu", "k.py:f", *QUICK[1:], "--dtype=float16", *REPORTS)
    assert outcome() == ({"relu": "passed"}, ["relu"])
    assert_reports_say_incomplete()
