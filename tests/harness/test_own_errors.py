"""opproof's own bugs and lack of memory are never a verdict on the kernel."""

import errno
from pathlib import Path

import numpy as np
import pytest
import toy_place
from command import conformance, exit_status_of, pytest_with
from sample_reports import result

from opproof.harness.core.errors import UsageError
from opproof.harness.core.result import Report
from opproof.harness.core.seam import Buffer, Request
from opproof.harness.places import worker
from opproof.harness.places.calls import Start
from opproof.harness.places.lookup import backend_classes, open_place
from opproof.harness.places.user_code import Address

QUICK = ("--dtype=float32", "--effort=quick")
OWN_ERROR, NO_MEMORY = "This is opproof's own error", "opproof ran out of memory"
# A kernel's file is the way to plant a fault in the worker's half of opproof.
PLANTING = """
import resource, time
from opproof.harness.backends.numpy import NumpyBackend
from opproof.harness.places import runner, server

def raising(error):
    def function(*arguments, **keywords):
        raise error
    return function

def f(x):
    return abs(x)

"""


@pytest.fixture(autouse=True)
def no_worker_is_left():
    yield
    worker.stop_workers()


def caller_with(source):
    Path("k.py").write_text(PLANTING + source)
    return worker.Caller(worker.worker_with({"kernel": Address("k.py", "f")}, "numpy", "cpu"))


def call(caller, size=3):
    return caller.run("kernel", Request((Buffer.of(np.ones(size, np.float32)),), {}))[0]


def raising(error):
    def function(*arguments, **keywords):
        raise error

    return function


@pytest.mark.parametrize(("error", "said"), [(KeyError("slip"), OWN_ERROR), (MemoryError(), NO_MEMORY)])
def test_an_exception_in_a_search_is_ours(error, said, monkeypatch, capsys):
    monkeypatch.setattr("opproof.harness.engine.search._run", raising(error))
    Path("k.py").write_text("f = abs")
    for command in (["check", "abs", "k.py:f"], ["run", "--op=abs"]):
        assert exit_status_of(*command, *QUICK) == 2
        assert said in capsys.readouterr().err


@pytest.mark.parametrize("error", [BrokenPipeError(errno.EPIPE, "Broken pipe"), EOFError(), SystemExit(1)])
def test_no_library_ends_a_command_with_the_status_of_a_wrong_kernel(error, monkeypatch, capsys):
    monkeypatch.setattr("opproof.harness.reports.terminal.print_summary", raising(error))
    Path("r.json").write_text(Report((result("passed"),)).to_json())
    assert exit_status_of("merge", "r.json") == 2


@pytest.mark.full
@pytest.mark.parametrize(
    ("split", "fault", "said"),
    [
        ((), "{}['slip']", OWN_ERROR),
        (("-p", "xdist.plugin", "-n", "1"), "bytes(2**60)", NO_MEMORY),
        (("-p", "xdist.plugin", "-n", "1"), "os._exit(1)", "crashed while running"),
    ],
)
def test_under_pytest_it_is_an_error_and_no_failure(split, fault, said):
    Path("conftest.py").write_text(
        f"import os\nfrom opproof.harness.engine import search\nsearch._run = lambda *arguments: {fault}"
    )
    done = pytest_with(*split, *conformance("--op=abs", *QUICK))
    assert (done.returncode, said in done.stdout) == (2, True), done.stdout
    assert done.stdout.splitlines()[-1].startswith("1 error in")


@pytest.mark.parametrize(
    ("source", "said"),
    [
        ("server.Runner.__call__ = raising(AttributeError('slip'))", OWN_ERROR),
        ("run = server.Runner.__call__\nserver.Runner.__call__ = lambda *a: run(*a)[9]", OWN_ERROR),
        ("NumpyBackend.upload = raising(MemoryError())", NO_MEMORY),
        ("NumpyBackend.upload = lambda self, memory: memory.too_new", "cannot start k.py:f: AttributeError"),
    ],
    ids=["before the kernel", "after it", "memory", "an adapter"],
)
def test_an_exception_in_a_worker_but_outside_the_kernel_is_ours(source, said, capsys):
    Path("k.py").write_text(PLANTING + source)
    assert exit_status_of("check", "abs", "k.py:f", *QUICK) == 2
    assert said in capsys.readouterr().err
    assert not Path(".opproof").exists()


@pytest.mark.parametrize(
    "source",
    [
        "def f(x):\n    NumpyBackend.download = lambda self, array: self.was_freed\n    raise ValueError",
        "NumpyBackend.upload = NumpyBackend.synchronize = raising(RuntimeError('illegal address'))",
    ],
    ids=["its operand", "the device"],
)
def test_a_kernel_is_still_to_blame_for_what_it_leaves_unusable(source):
    assert call(caller_with(source)).raised.crashed


def test_an_adapter_whose_optimizers_cannot_be_loaded_cannot_start():
    caller = caller_with("NumpyBackend.open_training = lambda self: __import__('too_new')")
    with pytest.raises(UsageError, match=r"cannot start k\.py:f: ModuleNotFoundError"):
        caller.drive(Start.__new__(Start))


def test_nor_can_one_in_this_process_whose_kernels_cannot(monkeypatch):
    class Old(toy_place.Toy):
        def kernels(self):
            return {"relu": np.too_new}

    monkeypatch.setitem(backend_classes(), "old", Old)
    with pytest.raises(UsageError, match="cannot start old:cpu: AttributeError"):
        open_place("old:cpu")


def test_a_limit_that_our_own_buffers_pass_is_not_the_kernels_blow_up(monkeypatch):
    monkeypatch.setenv("OPPROOF_MEMORY", "100M")
    caller = caller_with("def f(x): return time.sleep(1000) if x.size > 3 else x + 1")
    with pytest.raises(MemoryError, match=r"may hold 100 MiB, and needs about .* raise --memory"):
        call(caller, 2**23)
    assert call(caller).raised is None


def test_a_worker_with_no_room_for_a_request_says_so():
    caller = caller_with(
        "import psutil\n"
        "resource.setrlimit(resource.RLIMIT_AS, (psutil.Process().memory_info().vms + 2**23, -1))"
    )
    with pytest.raises(MemoryError, match=r"In the worker for k\.py:f"):
        call(caller, 2**23)
