"""Two places on the same cases: who is wrong, and how closely they agree."""

import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from opproof import impl
from opproof.harness import ConformanceError, InconclusiveError, OpTest, compare_places
from opproof.harness.backends.numpy import NumpyBackend
from opproof.harness.places import lookup

QUICK = {"dtypes": "float32", "effort": "quick"}


def exp(x):
    return np.exp(x.astype(np.float64)).astype(x.dtype)


def one_ulp_up(x):
    y = exp(x)
    return np.where(np.isfinite(y) & (y > 1e-30), np.nextafter(y, np.inf), y)


def too_large(x):
    return exp(x) * x.dtype.type(1.001)


@pytest.fixture
def places(monkeypatch):
    """Makes the places left:cpu and right:cpu, each with one kernel for exp."""

    def register(*kernels):
        for name, kernel in zip(("left", "right"), kernels, strict=True):
            members = {
                "places": ("cpu",),
                "in_process": ("cpu",),
                "kernels": lambda self, k=kernel: {"exp": k},
            }
            monkeypatch.setitem(lookup.backend_classes(), name, type(name, (NumpyBackend,), members))
        return "left:cpu", "right:cpu"

    yield register
    lookup.open_place.cache_clear()


def failing(*arguments):
    with pytest.raises(ConformanceError) as caught:
        compare_places(*arguments, **QUICK)
    return caught.value.report


def test_places_that_give_the_same_bits_are_called_identical(places):
    report = compare_places("exp", *places(exp, exp), **QUICK)
    assert [(r.place, r.compared_with, r.status) for r in report.results] == [
        ("left:cpu", "right:cpu", "passed"),
        ("right:cpu", "left:cpu", "passed"),
    ]
    assert report.results[0].agreement["y"].elements > 1000
    assert "beside right:cpu: bit-identical" in str(report)


def test_a_difference_of_one_ulp_is_measured_and_passes(places):
    alike = compare_places("exp", *places(exp, one_ulp_up), **QUICK).results[0].agreement["y"]
    assert (alike.is_bit_identical, alike.ulps, alike.ordinary_ulps) == (False, 1, 1)


def test_a_difference_in_infinity_is_counted_apart_from_the_ulps(places):
    def saturating(x):
        return np.where(np.isfinite(x), np.minimum(exp(x), np.finfo(x.dtype).max), exp(x))

    report = compare_places("exp", *places(exp, saturating), **QUICK)
    alike = report.results[0].agreement["y"]
    assert (alike.ulps, alike.non_finite) == (0, alike.differing)
    assert "differ in NaN or infinity" in str(report)


def test_noise_around_a_gradient_of_zero_does_not_set_the_ordinary_figure():
    alike = compare_places("softmax", "impl:cpu", "torch:cpu", **QUICK).results[0].agreement["dx"]
    assert 0 < alike.ordinary_ulps < 1000 < alike.ulps


def test_the_wrong_side_is_named(places):
    report = failing("exp", *places(exp, too_large))
    assert [result.status for result in report.results] == ["passed", "failed"]
    assert "on right:cpu: output y is wrong" in report.failures[0].message
    assert "left:cpu is right on this case" in report.failures[0].message


def test_two_that_agree_and_are_both_wrong_are_flagged(places):
    report = failing("exp", *places(too_large, too_large))
    assert [result.status for result in report.results] == ["failed", "failed"]
    assert "right:cpu is wrong too, and the two agree bit for bit" in report.failures[0].message


def test_two_that_are_wrong_in_different_ways_are_told_apart(places):
    report = failing("exp", *places(too_large, lambda x: exp(x) * 2))
    assert "right:cpu is wrong too, and the two differ" in report.failures[0].message


def test_gradients_are_compared_and_each_side_keeps_its_convention():
    ours, theirs = compare_places("layer_norm", "impl:cpu", "torch:cpu", **QUICK).results
    assert set(ours.agreement) == {"y", "mean", "dx", "dscale", "dbias"}
    assert ("variance" in ours.evidence, "rstd" in theirs.evidence) == (True, True)
    assert ours.cases == theirs.cases > 100


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (("relu", "impl:cpu", "impl:cpu"), "both places are impl:cpu"),
        (("relu", "impl:cpu", "impl:gpu"), "unknown place 'impl:gpu'"),
        (("swiglu", "impl:cpu", "torch:cpu"), "no case ran on both places"),
    ],
)
def test_a_comparison_of_nothing_is_an_error(arguments, cause):
    with pytest.raises(ValueError, match=cause):
        compare_places(*arguments, **QUICK)


@pytest.mark.full
def test_the_command_labels_the_emulator_and_lists_the_ops_that_ran_a_kernel():
    options = [
        "--op",
        "softmax",
        "--op",
        "add",
        "--dtype",
        "bf16",
        "--effort",
        "quick",
        "--json",
        "report.json",
    ]
    command = [
        Path(sys.executable).with_name("opproof"),
        "compare",
        "impl:cpu",
        "impl:cuda-emulated",
        *options,
    ]
    printed = subprocess.check_output(command, text=True)
    assert "impl:cuda-emulated is emulated on the CPU: this is not a GPU run" in printed
    assert "ran a CUDA kernel of ours on impl:cuda-emulated: softmax\n" in printed
    results = json.loads(Path("report.json").read_text())["results"]
    assert [(r["op"], r["emulated"], bool(r["device_kernels"])) for r in results] == [
        ("add", False, False),
        ("softmax", False, False),
        ("add", True, False),
        ("softmax", True, True),
    ]
    assert set(results[3]["agreement"]) == {"y", "dx"}


def across(op_type, places=(), **members):
    test = type("Across", (OpTest,), {"op_type": op_type, "places": places, **members})()
    test.inputs = {"x": np.random.default_rng(0).normal(size=(3, 50)).astype(np.float32)}
    return test.check_across_places()


def test_optest_compares_the_cpu_with_cuda_by_default():
    results = across("softmax", attrs={"axis": -1}).results
    emulated = next(result for result in results if result.place == "impl:cuda-emulated")
    assert (emulated.status, emulated.compared_with, emulated.emulated) == ("passed", "impl:cpu", True)
    assert set(emulated.agreement) == {"y", "dx"}


def test_optest_says_which_place_is_wrong(monkeypatch):
    monkeypatch.setattr("opproof.impl.ops.exp", impl.ops.expm1)
    with pytest.raises(ConformanceError, match=r"(?s)on impl:cpu: output y is wrong.*torch:cpu is right"):
        across("exp", ("impl:cpu", "torch:cpu"))


def test_places_that_agree_only_on_empty_arrays_are_no_pass():
    with pytest.raises(InconclusiveError, match="float32 was asked for"):
        compare_places(
            "relu",
            "impl:cpu",
            "impl:cpu:static",
            dtypes="float32",
            effort="quick",
            where=lambda case: 0 in case.shapes["x"],
        )


def test_a_dtype_may_be_lacking_on_one_place_only_if_it_was_not_named(places):
    def narrow(x):
        if x.dtype != np.float32:
            raise NotImplementedError("only float32")
        return exp(x)

    pair = places(exp, narrow)
    assert compare_places("exp", *pair, effort="quick").passed
    with pytest.raises(InconclusiveError, match="float16 was asked for"):
        compare_places("exp", *pair, dtypes=["float32", "float16"], effort="quick")
