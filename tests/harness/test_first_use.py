"""The slips of a new user, and what each is told."""

import subprocess
import sys
import unittest
from importlib.metadata import EntryPoint
from pathlib import Path
from typing import ClassVar

import numpy as np
import pytest
import torch
from plain_kernels import relu, softmax
from quick_checks import quick

from opproof.harness import Backend, ConformanceError, Op, OpTest
from opproof.harness.backends.numpy import NumpyBackend
from opproof.harness.backends.torch import TorchBackend
from opproof.harness.checks.call.subject import place_subject
from opproof.harness.core import catalogue
from opproof.harness.places import backend, lookup


def failed(*args, **kwargs):
    with pytest.raises(ConformanceError) as caught:
        quick(*args, **kwargs)
    return caught.value


def rows_only(x, *, axis):
    _rows, _columns = x.shape
    return softmax(x, axis=axis)


@pytest.mark.parametrize(
    ("op", "kernel", "options", "advice"),
    [
        ("softmax", lambda x, dim: x, {}, "it is called as kernel(x, axis=...)"),
        ("relu", lambda x: x, {"out": True}, "it is called as kernel(x, out=...)"),
        ("relu", relu, {"vjp": lambda dy: (dy,)}, "it is called as vjp(cotangent, x)"),
        ("relu", torch.relu, {}, 'pass arrays="torch"'),
        ("relu", lambda x: torch.tensor(x.tolist()).relu(), {}, 'for torch arrays, pass arrays="torch"'),
        ("relu", lambda x: relu(x).tolist(), {}, "a list that a kernel returns counts as several"),
    ],
    ids=["attribute", "out", "vjp", "refuses NumPy", "returns a tensor", "returns a list"],
)
def test_a_slip_in_the_call_is_named_with_its_cure(op, kernel, options, advice):
    assert advice in str(failed(op, kernel, **options))


def test_a_kernel_with_unstated_limits_is_shown_its_line_and_owes_no_gradient():
    error = failed("softmax", rows_only)
    assert {failure.check for failure in error.report.failures} == {"error"}
    line = rows_only.__code__.co_firstlineno + 1
    assert f"ValueError came from test_first_use.py:{line}, in rows_only" in str(error)
    assert "where=" in str(error)


def test_a_kernel_with_unstated_limits_still_has_its_gradient_judged():
    def kernel(x, *, axis):
        _rows, _columns = x.shape
        return torch.softmax(x, axis).detach() + 0 * x.nan_to_num()

    failures = failed("softmax", kernel, arrays="torch").report.failures
    assert {failure.check for failure in failures} == {"error", "gradient"}


def scaled(x, *, beta):
    return x * beta


def drawing(x=lambda pick: (2, 3), beta=lambda pick: 2.0):
    return lambda pick: {"x": x(pick), "beta": beta(pick)}


@pytest.mark.parametrize(
    ("declare", "message"),
    [
        (lambda: scaled, r"Op\(reference, draw\)"),
        (lambda: Op("scaled", scaled), "takes two functions, and reference is 'scaled'"),
        (lambda: Op(scaled, {"x": (2, 3)}), "takes two functions, and draw is"),
        (lambda: Op(scaled, drawing(), outputs="out"), r"outputs=\('out',\)"),
        (lambda: Op(lambda x, beta: x * beta, drawing()), r"beta .* is a tensor.* goes after \*"),
        (lambda: Op(scaled, lambda: {"x": (2,)}), "must take one argument"),
        (lambda: Op(scaled, lambda pick: None), "must return a dict with the keys x, beta"),
        (lambda: Op(scaled, lambda pick: {"input": (2,)}), "unknown parameter of scaled 'input'.* x"),
        (lambda: Op(scaled, drawing(x=lambda pick: pick.size("n", 4))), "needs a shape"),
        (lambda: Op(scaled, drawing(x=lambda pick: pick.shape("x", ranks=2))), r"ranks=\(2,\)"),
        (lambda: Op(scaled, drawing(beta=lambda pick: pick.one_of(1.0, 2.0))), "takes a name"),
        (lambda: Op(scaled, drawing(beta=lambda pick: pick.one_of("beta", [1.0, 2.0]))), "one by one"),
    ],
)
def test_a_slip_in_a_declaration_is_named(declare, message):
    with pytest.raises(ValueError, match=message):
        quick(declare(), scaled)


@pytest.mark.parametrize(
    ("value", "message"),
    [
        ("no_such_module:OPS", "cannot be loaded: ModuleNotFoundError"),
        ("os:getcwd", "must hold declarations"),
    ],
)
def test_a_broken_entry_point_is_named(value, message, monkeypatch):
    monkeypatch.setattr(catalogue, "entry_points", lambda group: [EntryPoint("mine", value, group)])
    with pytest.raises(ValueError, match=f"mine = '{value}' under opproof.ops {message}"):
        catalogue.registered.__wrapped__("opproof.ops")


class Acme(NumpyBackend):
    places: ClassVar = ("cpu",)
    in_process = ("cpu",)

    def kernels(self):
        return {"LogSigmoid": np.negative, "relu_": relu}


def test_a_backends_misspelt_op_is_refused_and_a_missing_one_is_not(monkeypatch):
    monkeypatch.setitem(lookup.backend_classes(), "acme", Acme)
    with pytest.raises(ValueError, match="'LogSigmoid', which is no op; spell it 'log_sigmoid'"):
        place_subject(catalogue.find_op("log_sigmoid"), "float32", "acme:cpu")
    assert place_subject(catalogue.find_op("relu"), "float32", "acme:cpu") is None


def test_the_place_of_a_backend_that_cannot_load_says_why(monkeypatch):
    broken = EntryPoint("broken", "no_such_module:Mine", "opproof.backends")
    lookup.backend_classes()
    monkeypatch.setattr(lookup, "entry_points", lambda group: [broken])
    monkeypatch.setattr(lookup, "_BROKEN", {})
    with pytest.warns(UserWarning):
        lookup.backend_classes.__wrapped__()
    with pytest.raises(ValueError, match=r"'broken' cannot be loaded: .*no_such_module"):
        lookup.check_place("broken:cpu")


def test_places_without_its_comma_is_named():
    with pytest.raises(TypeError, match=r"places = \('cpu',\)"):
        type("Mine", (Backend,), {"places": "cpu"})


def test_only_a_framework_of_ours_is_offered_as_an_extra(monkeypatch):
    monkeypatch.setattr(backend, "find_spec", lambda name: None)
    monkeypatch.setattr(Acme, "requires", "acme")
    assert Acme.why_unavailable("cpu") == "acme is not installed"
    assert "install the extra opproof[torch]" in TorchBackend.why_unavailable("cpu")


@pytest.mark.filterwarnings("error")
def test_a_skipped_optest_owes_no_gradient_check(monkeypatch):
    monkeypatch.setitem(lookup.backend_classes(), "acme", Acme)

    class Skipped(OpTest):
        op_type, inputs = "relu", {"X": np.ones(3)}

        def runTest(self):
            self.check_output_with_place("acme:cpu")

    assert len(Skipped().run(unittest.TestResult()).skipped) == 1


SLIPS = """
import numpy as np
from opproof.harness import OpTest, check_op, check_result

def test_name():
    check_op("soft_max", np.abs)

def test_attribute():
    check_result("softmax", np.ones(1), np.ones(1), dim=0)

def test_where():
    check_op("abs", np.abs, where=lambda case: case.shapes["input"])

class TestSlot(OpTest):
    def test_it(self):
        self.check_output()
"""


@pytest.mark.parametrize("options", [[], ["--full-trace"]])
def test_pytest_shows_a_slip_without_our_frames_unless_asked(options):
    Path("test_slips.py").write_text(SLIPS)
    command = [sys.executable, "-m", "pytest", "-q", "--tb=short", *options]
    shown = subprocess.run(command, capture_output=True, text=True).stdout
    assert "4 failed" in shown
    assert "KeyError: 'input'" in shown and "did you mean softmax" in shown
    assert ("harness/" in shown) == bool(options)
