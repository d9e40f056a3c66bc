"""`opproof optest`, on files such as a vendor writes for Paddle's `op_test`."""

import json
import subprocess
import sys
from contextlib import chdir
from pathlib import Path

import pytest
from command import exit_status_of

pytestmark = pytest.mark.full

HEAD = """
import os, unittest
import numpy as np
import paddle
from tests.op_test import OpTest, convert_float_to_uint16, convert_uint16_to_float
from vendor_utils import needs_a_new_toolkit

paddle.enable_static()
PLACE = paddle.CustomPlace("npu", 0)

def op_test(op_type, inputs, outputs, attrs={}, wrt=(), through="Out", output={}, gradient={}):
    class Case(OpTest):
        def setUp(self):
            self.op_type, self.inputs, self.outputs, self.attrs = op_type, inputs, outputs, attrs

        @needs_a_new_toolkit
        def test_output(self):
            self.check_output_with_place(PLACE, check_pir=True, **output)

        def test_grad(self):
            self.check_grad_with_place(PLACE, wrt, through, numeric_place=paddle.CPUPlace(), **gradient)

    if not wrt:
        del Case.test_grad
    return Case

rng = np.random.default_rng(0)
x, v = rng.uniform(-1, 1, (3, 4, 5)).astype("float32"), rng.uniform(1, 2, 3).astype("float32")
"""
UTILS = """
import unittest, paddle_custom_device
major = int(paddle_custom_device.npu.version()["cann"].split(".")[0])
needs_a_new_toolkit = unittest.skipIf(major < 7, "too old")
"""
RIGHT = """
near = {"atol": 1e-5}
product = x * v[:, None, None]
TestAxis = op_test("elementwise_mul", {"X": x, "Y": v}, {"Out": product}, {"axis": 0}, ["X", "Y"])
TestReduceAll = op_test("reduce_sum", {"X": x}, {"Out": x.sum()}, {"reduce_all": True}, ["X"], output=near)
TestOldDefault = op_test("reduce_max", {"X": x}, {"Out": x.max(0)})
parts = {"X": [("a", x), ("b", -x)], "AxisTensor": np.array([2])}
TestLists = op_test("concat", parts, {"Out": np.concatenate([x, -x], 2)}, {}, ["b"])
TestSplit = op_test("split", {"X": x}, {"Out": [("p", x[:, :2]), ("q", x[:, 2:])]}, {"num": 2, "axis": 1})
whole = (9 * x).astype("int32")
TestIntegers = op_test("arg_max", {"X": whole}, {"Out": whole.argmax(1)}, {"axis": 1})
TestBooleans = op_test("logical_not", {"X": x > 0}, {"Out": x <= 0})
z = x + 1j * x[::-1]
TestComplex = op_test("elementwise_mul", {"X": z, "Y": z + 1}, {"Out": z * (z + 1)}, {}, ["X"], output=near)
bits = convert_float_to_uint16(x)
TestBfloat16 = op_test("cast", {"X": bits}, {"Out": convert_uint16_to_float(bits)}, {"out_dtype": 5})
mean, variance = x.mean((1, 2), keepdims=True), x.var((1, 2), keepdims=True)
norm = {"Y": (x - mean) / np.sqrt(variance + 1e-5), "Mean": mean.ravel()}
TestStatistics = op_test("layer_norm", {"X": x}, norm, output=near)

class TestStaticProgram(unittest.TestCase):
    def test_output(self):
        with paddle.static.program_guard(paddle.static.Program()):
            y = paddle.static.data("x", x.shape, "float32") * 2
            (got,) = paddle.static.Executor(PLACE).run(feed={"x": x}, fetch_list=[y])
        np.testing.assert_array_equal(got, 2 * x)
"""
OTHERS = """
def planted(name, forward=1.0, backward=1.0):
    kernel = getattr(paddle._C_ops, name)

    def wrong(*arguments):
        y = kernel(*arguments)
        return y.detach() * forward + (y - y.detach()) * backward

    setattr(paddle._C_ops, name, wrong)

planted("sin", forward=1.2)
planted("cos", backward=1.2)
planted("tanh", forward=1.001)
TestOutput = op_test("sin", {"X": x}, {"Out": np.sin(x)})
TestGradient = op_test("cos", {"X": x}, {"Out": np.cos(x)}, {}, ["X"])
many = np.tile(x, 200)
stated = {"user_defined_grads": [-np.sin(many) / many.size]}
TestSmallGradient = op_test("cos", {"X": many}, {"Out": np.cos(many)}, {}, ["X"], gradient=stated)
TestLoose = op_test("tanh", {"X": x}, {"Out": np.tanh(x)}, output={"atol": 0.01})
TestFarOff = op_test("sin", {"X": x}, {"Out": np.sin(x)}, output={"rtol": 0.22})
TestWrongStatistics = op_test("layer_norm", {"X": x}, {"Y": x, "Mean": v}, output={"no_check_set": ["Y"]})
TestNoKernel = op_test("erf", {"X": x > 0}, {"Out": x})

class TestPlain(unittest.TestCase):
    def test_a_crash(self):
        os.abort()

    def test_bare_assert(self):
        assert not paddle.in_dynamic_mode()

    def test_false_assertion(self):
        self.assertEqual(1, 2)

    def test_nothing(self):
        return

    @unittest.skip("not today")
    def test_skipped(self):
        assert False
"""
LATER = """
import unittest, paddle

class TestMode(unittest.TestCase):
    def test_it(self):
        self.assertTrue(paddle.in_dynamic_mode())
"""


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    files = {"vendor_utils": UTILS, "test_a": HEAD + RIGHT, "test_b": HEAD + OTHERS, "test_c": LATER}
    files["test_d"] = "import a_missing_module"
    with chdir(tmp_path_factory.mktemp("vendor")):
        for name, text in files.items():
            Path(f"{name}.py").write_text(text)
        command = [Path(sys.executable).with_name("opproof"), "optest", ".", "--place", "paddle:cpu"]
        ended = subprocess.run(
            [*command, "--json", "r.json", "--html", "r.html"], capture_output=True, text=True
        )
        results = json.loads(Path("r.json").read_text())["results"]
    return ended, {result["op"]: result for result in results}


def test_right_tests_pass_with_one_result_each(run):
    statuses = {name: x["status"] for name, x in run[1].items() if name.startswith("test_a.py")}
    assert list(statuses.values()) == ["passed"] * 15, statuses
    assert "Mean" in run[1]["test_a.py::TestStatistics::test_output"]["evidence"]


@pytest.mark.parametrize(
    ("test", "status", "words"),
    [
        ("TestOutput::test_output", "failed", "a factor of 1.2"),
        ("TestGradient::test_output", "passed", ""),
        ("TestGradient::test_grad", "failed", "gradient of X is wrong"),
        ("TestSmallGradient::test_grad", "failed", "central differences"),
        ("TestLoose::test_output", "passed", "only by a loose tolerance: by the reference"),
        ("TestFarOff::test_output", "inconclusive", "only by a loose tolerance"),
        ("TestWrongStatistics::test_output", "failed", "output Mean is wrong"),
        ("TestNoKernel::test_output", "unsupported", "not registered"),
        ("TestPlain::test_a_crash", "crashed", "Abort"),
        ("TestPlain::test_bare_assert", "passed", "its own assertions"),
        ("TestPlain::test_false_assertion", "failed", "1 != 2"),
        ("TestPlain::test_nothing", "inconclusive", "checks nothing"),
        ("TestPlain::test_skipped", "unsupported", "not today"),
    ],
)
def test_each_gets_its_verdict(run, test, status, words):
    result = run[1][f"test_b.py::{test}"]
    assert result["status"] == status and words in json.dumps(result)


def test_a_file_does_not_leave_its_mode_to_the_next(run):
    assert run[1]["test_c.py::TestMode::test_it"]["status"] == "passed"


def test_a_file_that_cannot_be_imported_is_no_verdict_on_the_device(run):
    ended, results = run
    assert (ended.returncode, results["test_d.py"]["status"]) == (2, "unsupported")
    assert "a_missing_module" in ended.stderr
    assert "2 pass only by a loose tolerance" in ended.stdout and "1 checks nothing" in ended.stdout


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["absent.py"], "neither a .py file nor a folder"),
        (["test_c.py", "--place", "torch:cpu"], "one of Paddle's devices"),
        (["test_c.py", "--place", "paddle:npu"], "cannot run on paddle:npu"),
    ],
)
def test_a_bad_request_is_refused(arguments, words, capsys):
    Path("test_c.py").write_text(LATER)
    assert exit_status_of("optest", *arguments) == 2
    assert words in capsys.readouterr().err


OUR_OWN_OP_TEST = """
import unittest, numpy as np, paddle
from opproof.harness import OpTest
from opproof.reference import group_norm_naive

paddle.enable_static()
x = np.random.default_rng(0).random((2, 4, 3, 5))

class TestInStaticMode(OpTest):
    op_type, inputs, places, python_api = "tanh", {"X": x}, ["paddle:cpu"], staticmethod(paddle.tanh)

    def test_it(self):
        assert self.check_output().passed and self.check_grad(["X"], "Out").passed
        assert not paddle.in_dynamic_mode()

class TestStatistics(OpTest):
    op_type, attrs, places = "group_norm", {"epsilon": 1e-5, "groups": 2}, ["paddle:cpu"]
    inputs = {"X": x, "Scale": np.ones(4), "Bias": np.zeros(4)}
    outputs = dict(zip(["Y", "Mean", "Variance"], group_norm_naive(*inputs.values(), 1e-5, 2, "NCHW")))

    def test_it(self):
        assert "does not return mean" in str(self.check_output())

unittest.main()
"""


def test_our_own_op_test_takes_static_mode_and_statistics_that_paddle_keeps_to_itself():
    ended = subprocess.run([sys.executable, "-c", OUR_OWN_OP_TEST], capture_output=True, text=True)
    assert ended.returncode == 0 and "Ran 2 tests" in ended.stderr, ended.stderr
