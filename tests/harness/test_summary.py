"""The summary in the terminal."""

import re
from dataclasses import replace

import pytest
from sample_reports import HOSTILE_SHOWN, hostile, large, of_every_status, result

from opproof.harness.core.result import Failure, Listed, Report
from opproof.harness.reports.terminal import print_comparison, print_summary


@pytest.fixture
def summary(capsys):
    def printed(report):
        print_summary(report)
        text = capsys.readouterr().out
        rows = sum(max(-(-len(line) // 100), 1) for line in text.splitlines())
        assert rows <= 40, text
        return text

    return printed


def test_a_small_run_shows_every_failure_and_its_table(summary):
    report = of_every_status()
    text = summary(report)
    assert all(failure.message in text for failure in report.failures)
    for each in report.results:
        assert re.search(rf"^{each.op} +{each.status} ", text, re.MULTILINE)
    assert "op_inconclusive float32 on own:cpu is inconclusive\n  only 2 cases ran; state the" in text
    totals = "1 passed, 1 known, 1 failed, 1 crashed, 1 inconclusive, 1 unsupported"
    assert text.endswith(f"{totals} (quick effort, seed 3)\n")
    assert "--html" not in text


@pytest.mark.parametrize(("places", "ops"), [(1, 6), (1, 30), (1, 80), (4, 9), (10, 80), (17, 20)])
def test_every_failure_of_a_large_run_is_shown_or_counted(summary, places, ops):
    report = large(places, ops)
    text = summary(report)
    assert text.startswith(report.failures[0].message)
    unseen = re.search(r"and (\d+) more failures?; see them all with --html", text)
    assert text.count("output y is wrong") + int(unseen[1] if unseen else 0) == len(report.failures)
    assert f"{len(report.failures)} failed" in text


def test_a_large_run_has_rows_only_for_what_fails(summary):
    passes = [each for each in large(2).results if not each.failures]
    text = summary(Report((*passes, result("crashed", op="odd_one")), 0, "quick"))
    assert re.search(r"^odd_one on own:cpu +crashed", text, re.MULTILINE)
    assert "check_finite" not in text


@pytest.mark.parametrize("failures", [0, 2, 30])
def test_every_inconclusive_result_of_a_large_run_is_shown_or_counted(summary, failures):
    statuses = ["inconclusive"] * 50 + ["failed"] * failures + ["passed"] * 20
    report = Report(tuple(result(status, op=f"op{i:03}") for i, status in enumerate(statuses)), 0, "quick")
    text = summary(report.asking_for(["float64"]))
    assert text.count("is inconclusive") + int(re.search(r"and (\d+) more inconclusive", text)[1]) == 50
    unseen = re.search(r"and (\d+) more failures", text)
    assert text.count("output y is wrong") + int(unseen[1] if unseen else 0) == failures
    assert text.splitlines()[-1].startswith("INCONCLUSIVE: float64 was asked for")


def test_a_comparison_claims_no_agreement_where_one_side_is_inconclusive(capsys):
    report = Report((result("passed", "left:cpu"), result("inconclusive", "right:cpu")))
    print_comparison(report, "left:cpu", "right:cpu")
    assert re.search(r"^relu +inconclusive", capsys.readouterr().out, re.MULTILINE)


def test_a_crowded_screen_keeps_the_rerun_line_the_emulation_and_the_incompleteness(summary):
    long = Failure("error", "it raised\n" + "  x" * 500 + "\n  frame" * 500).with_rerun(
        "opproof replay b.npz"
    )
    unmet = tuple(Listed(f"list.toml, entry {i}", None, "why") for i in range(50))
    first = result("failed", "own:cuda-emulated", failures=(long,), emulated=True, known=unmet)
    text = summary(Report((first, *large(15).results), 0, "quick", (("own:cpu", "exp", "float16"),), (2, 3)))
    assert re.search(r"\.\.\. \d+ more lines\n  rerun: opproof replay b\.npz\n", text)
    assert "own:cuda-emulated is emulated on the CPU: this is not a GPU run" in text
    assert text.endswith("seed 0, shard 2 of 3)\nINCOMPLETE: 1 of 4,802 checks has no result\n")


def test_control_characters_are_spelled_out(capsys):
    print_summary(hostile())
    text = capsys.readouterr().out
    assert text.replace("\n", "").isprintable()
    assert text.startswith(HOSTILE_SHOWN)


def test_a_comparison_keeps_its_whole_table_even_when_cut_short(capsys):
    places, ops = ("left:cpu", "right:cpu"), [f"op{i}" for i in range(60)]
    report = Report(tuple(result("passed", place, op) for place in places for op in ops), 0, "quick")
    print_comparison(replace(report, missing=tuple((place, "last", "float32") for place in places)), *places)
    text = capsys.readouterr().out
    assert text.count("bit-identical") == 60
    assert re.search(r"^last +not run", text, re.MULTILINE)
    assert "INCOMPLETE" in text
