"""The optimizer, scaler and autocast suites on PyTorch: its real faults are found, and the rest passes."""

import re

import pytest
from quick_places import load_known, messages, quick

from opproof.harness.running.selection import Selection

pytestmark = pytest.mark.full

OPTIMIZERS = [f"optimizer.{name}" for name in ("sgd", "momentum", "adam", "adamw")]


def test_foreach_passes_in_float32():
    names = {*OPTIMIZERS, "amp.grad_scaler", "sgd", "momentum", "adam", "adamw", "clip_by_global_norm"}
    results = [
        quick("torch:cpu:foreach", name, "float32") for name in sorted({*names, "optimizer.adamax", "relu"})
    ]
    assert not "".join(map(messages, results))
    assert [result.op for result in results if result.status != "passed"] == ["relu"]


def test_fused_has_no_fault_but_the_listed_ones():
    known = load_known([], bundled=True)
    results = [
        quick(*target, known=known) for target in Selection.of(["torch:cpu:fused"], [], ["bfloat16"]).targets
    ]
    assert not "".join(map(messages, results))
    assert {listed.fault for result in results for listed in result.known if listed.matched} == {
        "fused-sgd-junk-momentum",
        "fused-sgd-late-first-gradient",
        "fused-sgd-skips-half-vectors",
        "fused-steps-ignore-strides",
        "fused-steps-unchecked-shapes",
    }


def test_fused_sgd_is_seen_to_skip_bfloat16_vectors():
    first = quick("torch:cpu:fused", "optimizer.sgd", "bfloat16").failures[0]
    assert re.search(r"a parameter is wrong\n  p\d+ \(16\), .*\n  1\. step\n", first.message)


def test_fused_sgd_is_seen_to_keep_junk_after_a_first_step_that_overflows():
    found = messages(quick("torch:cpu:fused", "optimizer.momentum"))
    assert re.search(r"\(velocity\) changed in a step that overflowed\n(  .*\n){2,3}  1\. .*\n  p", found)


def test_a_sparse_update_is_seen_to_miss_a_parameter_with_a_storage_offset():
    assert re.search(r"offset, .* with sparse gradients", messages(quick("torch:cpu", "optimizer.sgd")))


def test_a_scaler_that_refuses_float16_is_unsupported():
    assert quick("torch:cpu", "amp.grad_scaler", "float16").status == "unsupported"


def test_autocast_is_right_but_for_a_cast_cached_under_another_dtype():
    result = quick("torch:cpu", "amp.autocast", "bfloat16")
    (failure,) = result.failures
    assert "after the same call in one of the other dtype" in failure.message
    assert result.cases > 250
