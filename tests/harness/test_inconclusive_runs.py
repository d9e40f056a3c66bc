"""A run that found nothing wrong, and could not have, is no pass at any door."""

import json
from dataclasses import replace
from pathlib import Path

import pytest
import toy_place
from command import conformance, exit_status_of, pytest_with
from sample_reports import result

from opproof import impl
from opproof.harness import compare_places
from opproof.harness.core.result import Report
from opproof.harness.places.lookup import backend_classes
from opproof.harness.running.coordinator import Coordinator
from opproof.harness.running.settings import Settings

EXP = ("--place=toy:cpu", "--effort=quick", "--op=exp")
BOTH = ("--dtype=float32", "--dtype=float16")
NEVER_RAN = "float16 was asked for, and no selected op ran in it on toy:cpu"
# In place of a search, for the process that it is loaded in.
INCONCLUSIVE = """
from opproof.harness.core.result import Listed, Result
from opproof.harness.running import searcher

listed = Listed("list.toml, entry 1", None, "so", 1, 1)
searcher.search_on = lambda *target, **how: Result(
    *target, "inconclusive", 3, known=(listed,), lacking=("too few cases \\udc80",)
)
"""
KERNELS = """
import numpy as np

def only_positive(x):
    if (x < 0).any():
        raise NotImplementedError("negative")
    return x.copy()

def only_float32(x):
    if x.dtype != np.float32:
        raise NotImplementedError("another dtype")
    return np.abs(x)

def detached(x):
    from opproof.impl import ops

    return ops.tanh(x).detach()
"""


@pytest.fixture(autouse=True)
def toy(tmp_path, monkeypatch):
    monkeypatch.setitem(backend_classes(), "toy", toy_place.Toy)
    monkeypatch.setenv("PYTHONPATH", toy_place.site_in(tmp_path))


@pytest.mark.parametrize(
    ("results", "status"),
    [
        ([result("passed"), result("inconclusive", op="exp")], 3),
        ([result("known"), result("inconclusive", op="exp")], 3),
        ([result("inconclusive")], 3),
        ([result("failed"), result("inconclusive", op="exp")], 1),
        ([result("passed"), result("unsupported", op="exp")], 0),
        ([result("passed"), result("inconclusive", dtype="float64", cases=0)], 3),
        ([result("inconclusive", cases=0)], 2),
    ],
)
def test_the_status_is_3_unless_something_failed_or_nothing_ran(results, status):
    Path("a.json").write_text(Report(tuple(results)).to_json())
    assert exit_status_of("merge", "a.json") == status


def test_a_named_dtype_must_run_on_each_place_but_not_for_each_op():
    results = [result("passed", place, "abs", dtype) for place in "ab" for dtype in ("float32", "float64")]
    report = Report((*results, result("unsupported", "a", "exp", "float64")))
    assert report.asking_for(["float32", "float64"]).passed
    report = replace(report, results=(*results[:3], result("unsupported", "b", "abs", "float64")))
    assert report.passed and report.asking_for(["float32"]).passed
    asked = report.asking_for(["float32", "float64"])
    assert (asked.passed, asked.inconclusive, len(asked.lacking)) == (False, True, 1)
    assert "INCONCLUSIVE: float64 was asked for, and no selected op ran in it on b;" in str(asked)
    assert not replace(asked, missing=(("b", "exp", "float64"),)).lacking


def test_a_named_dtype_that_never_ran_is_said_in_every_report_and_after_a_merge(capsys):
    assert exit_status_of("run", *EXP, *BOTH, "--json=r.json", "--html=r.html", "--junit=r.xml") == 3
    assert NEVER_RAN in capsys.readouterr().out
    assert all(NEVER_RAN in Path(f"r.{kind}").read_text("utf-8") for kind in ("json", "html", "xml"))
    statuses = [each["status"] for each in json.loads(Path("r.json").read_text())["results"]]
    assert statuses == ["unsupported", "passed"]

    assert [exit_status_of("run", *EXP, *BOTH, f"--shard={n}/2", f"--json={n}.json") for n in "12"] == [0, 0]
    assert exit_status_of("merge", "1.json", "2.json", "--json=merged.json") == 3
    assert Path("merged.json").read_text() == Path("r.json").read_text()


@pytest.mark.full
def test_a_dtype_counts_as_named_in_the_settings_and_in_a_comparison_but_not_by_default():
    assert exit_status_of("run", *EXP) == 0
    Path("pyproject.toml").write_text("[tool.opproof]\ndtypes = ['fp32', 'half']")
    assert exit_status_of("run", *EXP) == 3
    assert exit_status_of("compare", "toy:cpu", "toy:other", *EXP[1:]) == 3


def test_a_named_dtype_counts_if_no_selected_op_has_it_but_not_if_its_tests_were_deselected():
    coordinator = Coordinator(Settings(ops=("amp.autocast",), dtypes=("float32", "float16", "bfloat16")))
    coordinator.expect([("impl:cpu", "amp.autocast", "float16")])
    assert coordinator.report().named_dtypes == (("impl:cpu", "float16"), ("impl:cpu", "float32"))


@pytest.mark.full
def test_pytest_is_no_pass_for_a_named_dtype_that_never_ran():
    done = pytest_with(*conformance(*EXP, *BOTH))
    assert (done.returncode, NEVER_RAN in done.stdout) == (3, True)


@pytest.mark.full
@pytest.mark.parametrize("split", [(), ("-p", "xdist.plugin", "-n", "1")], ids=["alone", "xdist"])
def test_under_pytest_an_inconclusive_result_is_no_pass_no_skip_and_no_expected_failure(split):
    Path("conftest.py").write_text(INCONCLUSIVE)
    done = pytest_with(*split, *conformance(*EXP, "--dtype=float32", "--json=r.json"))
    assert (done.returncode, "1 failed" in done.stdout) == (1, True)
    assert "exp float32 on toy:cpu is inconclusive\n  too few cases" in done.stdout
    assert exit_status_of("merge", "r.json") == 3


@pytest.mark.full
@pytest.mark.parametrize(
    ("request_", "said"),
    [
        ("relu k.py:only_positive --dtype=float64", "no values in the op"),
        ("abs k.py:only_float32 --dtype=float32 --dtype=bfloat16", "bfloat16, which was asked for"),
        ("tanh k.py:detached --arrays=impl --dtype=float32", "pass --forward-only"),
    ],
)
def test_a_kernel_without_evidence_is_inconclusive_in_every_report(request_, said, capsys):
    Path("k.py").write_text(KERNELS)
    reports = "--json=r.json", "--html=r.html", "--junit=r.xml"
    assert exit_status_of("check", *request_.split(), "--effort=quick", *reports) == 3
    texts = {kind: Path(f"r.{kind}").read_text("utf-8") for kind in ("json", "html", "xml")}
    assert all(said in text for text in (capsys.readouterr().out, *texts.values()))
    assert 'errors="1"' in texts["xml"] and "<title>Inconclusive" in texts["html"]


@pytest.mark.full
def test_a_kernel_passes_as_forward_only_and_in_the_dtypes_that_it_has():
    Path("k.py").write_text(KERNELS)
    options = "--arrays=impl", "--dtype=float32", "--effort=quick", "--forward-only"
    assert exit_status_of("check", "tanh", "k.py:detached", *options) == 0
    assert exit_status_of("check", "abs", "k.py:only_float32", "--effort=quick") == 0


@pytest.mark.full
def test_a_place_without_gradients_passes_only_as_forward_only(monkeypatch, capsys):
    tanh = impl.ops.tanh
    monkeypatch.setattr(impl.ops, "tanh", lambda x: tanh(x).detach())
    options = "--op=tanh", "--dtype=float32", "--effort=quick"
    for command in (("run",), ("compare", "impl:cpu", "impl:cpu:static")):
        assert exit_status_of(*command, *options) == 3
        assert "--forward-only" in capsys.readouterr().out
        assert exit_status_of(*command, *options, "--forward-only") == 0
    pair = {"first": "impl:cpu", "second": "impl:cpu:static", "dtypes": "float32", "effort": "quick"}
    assert compare_places("tanh", **pair, gradients=False).results[0].gradients_checked == ()


def test_shards_with_and_without_gradients_are_not_of_one_run(capsys):
    for n, forward_only in ((1, True), (2, False)):
        shard = Coordinator(Settings(shard=f"{n}/2", forward_only=forward_only))
        Path(f"{n}.json").write_text(shard.report().to_json())
    assert exit_status_of("merge", "1.json", "2.json") == 2
    assert "differ in their selection (forward_only)" in capsys.readouterr().err
