"""An OpTest passes only on evidence, and an honest one has it."""

import numpy as np
import pytest
import torch

from opproof.harness import ConformanceError, InconclusiveError, OpTest

rng = np.random.default_rng(1)
x, wide = rng.uniform(0.1, 1, (5, 7)), rng.uniform(0.1, 1, (2, 300))


def op_test(op_type, inputs, **fields):
    test = type("Example", (OpTest,), {})()
    vars(test).update(op_type=op_type, inputs=inputs, places=["impl:cpu"], **fields)
    return test


def with_gradient_times(factor, function):
    def kernel(x, **attrs):
        return function(x.detach() + factor * (x - x.detach()), **attrs)

    return kernel


@pytest.mark.parametrize("op_type", ["softmax", "own"])
def test_under_a_tolerance_wider_than_the_values_only_a_close_kernel_passes(op_type):
    stated = {"Out": np.exp(wide) / np.exp(wide).sum(-1, keepdims=True)}
    test = op_test(op_type, {"X": wide}, outputs=stated, dtype="bfloat16")
    test.python_api = lambda x, axis=-1: torch.softmax(x, axis)
    assert test.check_output(atol=1e-2, rtol=1e-2).passed
    for factor in (0, 1.3):
        test.python_api = lambda x, axis=-1, factor=factor: factor * torch.softmax(x, axis)
        with pytest.raises(InconclusiveError, match="a stated tolerance is that wide"):
            test.check_output(atol=1e-2, rtol=1e-2)


@pytest.mark.parametrize("op_type", ["tanh", "own"])
def test_so_it_is_with_a_gradient(op_type):
    test = op_test(op_type, {"X": x}, dtype="float32", python_api=torch.tanh)
    assert test.check_grad(["X"], "Out", max_relative_error=1.0).passed
    test.python_api = with_gradient_times(1.3, torch.tanh)
    with pytest.raises(InconclusiveError, match=r"would pass in most of d[xX]"):
        test.check_grad(["X"], "Out", max_relative_error=1.0)


@pytest.mark.filterwarnings("ignore:zeros would pass")
@pytest.mark.parametrize(
    ("api", "points", "dtype"),
    [
        pytest.param(lambda x: x.amax(-1), np.arange(90).reshape(2, 45) / 64, "bfloat16", id="one in a row"),
        pytest.param(lambda x: torch.exp(x[1, 2]), x, "bfloat16", id="one element"),
        pytest.param(torch.floor, np.arange(9) + 0.5, "float64", id="steps"),
        pytest.param(torch.relu, -x, "float16", id="all cut off"),
        pytest.param(torch.sin, rng.normal(size=2500), "float32", id="sampled", marks=pytest.mark.full),
    ],
)
def test_differences_alone_are_evidence_for_a_sparse_zero_or_large_gradient(api, points, dtype):
    assert op_test("own", {"X": points}, python_api=api, dtype=dtype).check_grad(["X"], "Out").passed


def test_the_tape_is_evidence_where_the_differences_are_noise():
    test = op_test("add", {"a": x * 1e-9, "b": x * 1e9})
    assert list(test.check_grad(["a"], "y").results[0].evidence) == ["da"]


@pytest.mark.parametrize("to", ["float32", "float16", "bfloat16"])
def test_the_steps_of_a_narrowing_cast_are_not_taken_for_its_slope(to):
    test = op_test("cast", {"x": x}, attrs={"dtype": to})
    assert test.check_grad(["x"], "y").passed
    test.python_api = with_gradient_times(1.1, lambda x, dtype: torch.clone(x).to(getattr(torch, dtype)))
    with pytest.raises(ConformanceError, match="gradient of x is wrong"):
        test.check_grad(["x"], "y")


def test_a_test_that_judges_nothing_is_inconclusive():
    with pytest.raises(InconclusiveError, match="nothing was judged"):
        op_test("tanh", {"X": x}).check_output(no_check_set=["Out"])
    cancelling = op_test("sum", {"x": np.array([3e30, 1, -3e30], np.float32)})
    with pytest.raises(InconclusiveError, match="would pass in most of"):
        cancelling.check_output()
    cancelling.places = ["impl:cpu", "impl:cpu:static"]
    with pytest.raises(InconclusiveError, match="would pass in most of"):
        cancelling.check_across_places()
    for factor in (1, 0):
        lost = op_test("own", {"X": x * 1e-9}, python_api=with_gradient_times(factor, lambda x: x + 1e9))
        with pytest.raises(InconclusiveError, match="dX by differences"):
            lost.check_grad(["X"], "Out")


def test_an_output_that_is_its_input_fails_where_the_op_is_no_view():
    with pytest.raises(ConformanceError, match="shares memory with an input"):
        op_test("relu", {"X": x}, python_api=lambda x: x if (x > 0).all() else torch.relu(x)).check_output()
