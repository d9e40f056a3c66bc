"""A report written as JSON and JUnit XML, and read back."""

import codecs
import json
import subprocess
import sys
from dataclasses import replace
from pathlib import Path
from xml.etree import ElementTree

import pytest
from sample_reports import HOSTILE_SHOWN, hostile, of_every_status, result, searched

from opproof.harness.core.errors import UsageError
from opproof.harness.core.result import Report
from opproof.harness.reports.files import MOST_REPORT_BYTES, ReportFiles, read_report

FORMATS = Path(__file__).parents[1] / "formats"
JSON, XML, HTML = Path("report.json"), Path("report.xml"), Path("report.html")


def a_shard():
    return of_every_status(missing=(("own:cpu", "exp", "float16"),), shard=(2, 3), selection="digest")


@pytest.mark.parametrize("make", [searched, hostile, a_shard])
def test_a_report_is_read_back_whole(make):
    ReportFiles(JSON).write(make())
    assert read_report(JSON) == make()
    assert read_report(JSON).to_json() == JSON.read_text()


def test_a_byte_order_mark_and_crlf_change_nothing():
    JSON.write_bytes(codecs.BOM_UTF8 + a_shard().to_json().replace("\n", "\r\n").encode())
    assert read_report(JSON) == a_shard()


def test_a_report_from_before_pictures_and_coverage_loads_and_is_shown():
    report = read_report(FORMATS / "report-1.json")
    assert [result.status for result in report.results] == ["passed", "failed", "known"]
    assert (report.complete, report.seed, report.failures[0].picture) == (True, 0, None)
    ReportFiles(html=HTML, junit=XML).write(report)
    for text in (HTML.read_text("utf-8"), XML.read_text("utf-8")):
        assert "opproof replay .opproof/relu-19055c23.npz" in text
        assert "The half-precision kernel doubles its result." in text


def test_an_incomplete_report_has_not_passed():
    whole = Report((result("passed"),))
    cut_short = replace(whole, missing=(("own:cpu", "exp", "float16"),))
    assert (whole.passed, cut_short.passed) == (True, False)
    assert [json.loads(report.to_json())["complete"] for report in (whole, cut_short)] == [True, False]
    assert "INCOMPLETE: 1 of 2 checks has no result" in str(cut_short)


@pytest.mark.parametrize(
    ("path", "value", "cause"),
    [
        (["format"], 2, "has format 2, and this release reads format 1"),
        (["format"], True, "is not a report"),
        (["results"], {}, r"Expected `array`, got `object` - at `\$.results`"),
        (["seed"], "7", r"got `str` - at `\$.seed`"),
        (["complete"], False, "`complete` does not agree"),
        (["missing"], [["a", "b"]], r"length 3.* - at `\$.missing\[0\]`"),
        (["shard"], [4, 3], "there is no shard 4 of 3"),
        (["results", 0, "cases"], True, r"got `bool` - at `\$.results\[0\].cases`"),
        (["results", 0, "cases"], -1, "`cases` is out of range"),
        (["results", 0, "status"], "fine", "unknown status 'fine'"),
        (["results", 0, "status"], "failed", "'failed' does not agree with `failures`"),
        (["results", 1, "status"], "passed", "'passed' does not agree with `failures`"),
        (["results", 0, "evidence", "y", "slack_used"], float("nan"), "NaN is not a finite number"),
        (["results", 0, "evidence", "y", "slack_used"], 10**400, "is damaged"),
        (["results", 1, "failures", 0, "message"], None, r"got `null` - at `\$.results\[1\].failures"),
        (["results", 1, "failures", 0, "picture", "cells"], [], "`picture` does not fit"),
        (["results", 1, "failures", 0, "picture", "cells"], ["<"], "`picture` does not fit"),
        (["results", 1, "failures", 0, "picture", "shape"], [1, 1], "`picture` does not fit"),
    ],
    ids=lambda part: str(part)[:40],
)
def test_a_damaged_field_is_named(path, value, cause):
    fields = holder = json.loads(searched().to_json())
    for key in path[:-1]:
        holder = holder[key]
    holder[path[-1]] = value
    JSON.write_text(json.dumps(fields))
    with pytest.raises(UsageError, match=f"^report.json .*{cause}"):
        read_report(JSON)


@pytest.mark.parametrize(
    "content",
    [b"", b'{"format": 1, "resu', b"[]", b'{"format": 1}', b"PK\x03\x04\xff\xfe\xfa", b"[" * 10**5],
    ids=["empty", "cut short", "a list", "no results", "binary", "nested"],
)
def test_what_is_not_a_report_is_refused(content):
    JSON.write_bytes(content)
    with pytest.raises(UsageError, match=r"^report\.json is .*not a (JSON )?report"):
        read_report(JSON)


def test_an_absent_file_a_folder_and_a_huge_file_are_refused_unread(monkeypatch):
    monkeypatch.delattr(Path, "read_bytes")
    with pytest.raises(UsageError, match=r"cannot read report\.json: No such file"):
        read_report(JSON)
    with pytest.raises(UsageError, match="is not a file"):
        read_report(Path())
    with JSON.open("wb") as file:
        file.truncate(MOST_REPORT_BYTES + 1)
    with pytest.raises(UsageError, match=r"report\.json is larger than the limit for a report, 256 MiB"):
        read_report(JSON)


@pytest.mark.parametrize(
    ("files", "cause"),
    [
        (ReportFiles(html=Path("absent/report.html")), "cannot write absent/report.html"),
        (ReportFiles(junit=Path()), "it is a folder"),
        (ReportFiles(JSON, html=Path("sub/../report.json")), "--html would overwrite report.json"),
        (ReportFiles(junit=Path("kernel.py")), "--junit would overwrite kernel.py"),
    ],
)
def test_a_bad_path_is_refused_before_the_run(files, cause):
    with pytest.raises(UsageError, match=cause):
        files.checked([Path("kernel.py")])
    assert not list(Path().iterdir())


def test_a_folder_that_vanishes_during_the_run_costs_only_its_own_file():
    with pytest.raises(UsageError, match=r"cannot write gone/report\.json"):
        ReportFiles(Path("gone/report.json"), junit=XML).write(a_shard())
    assert list(Path().iterdir()) == [XML]


def test_no_renderer_is_imported_until_it_is_needed():
    code = "import sys, opproof.harness.cli, opproof.harness.reports.files; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert "opproof.harness.reports.files" in loaded
    assert not {"jinja2", "msgspec", "numpy"} & set(loaded)


def junit_of(report):
    ReportFiles(junit=XML).write(report)
    return ElementTree.parse(XML).getroot()


def totals(element):
    return [int(element.get(name)) for name in ("tests", "failures", "errors")]


def test_junit_gives_each_status_its_element_and_reason():
    root = junit_of(of_every_status())
    outcomes = {
        case.get("name"): [(child.tag, child.get("message")) for child in case if child.tag != "system-out"]
        for case in root.iter("testcase")
    }
    assert outcomes == {
        "op_passed[float32]": [],
        "op_known[float32]": [("skipped", "known failure: It forgets the tail.")],
        "op_failed[float32]": [("failure", "op_failed float32 on own:cpu: output y is wrong")],
        "op_crashed[float32]": [("error", "op_crashed float32 on own:cpu: it crashed")],
        "op_inconclusive[float32]": [
            ("error", "inconclusive: only 2 cases ran; state the kernel's sizes with shapes=")
        ],
        "op_unsupported[float32]": [("skipped", "unsupported: own:cpu has no op_unsupported")],
    }
    assert totals(root) == totals(root.find("testsuite")) == [6, 1, 2]
    assert root.find("testsuite").get("skipped") == "2"
    assert root.find(".//failure").text.endswith("rerun: opproof replay a.npz")
    assert root.find(".//property[@name='seed']").get("value") == "3"


@pytest.mark.parametrize(
    ("report", "errors"),
    [
        (Report((result("passed"),)), 0),
        (Report((result("passed"),), missing=(("other:cpu", "exp", "float16"),)), 1),
        (Report((result("unsupported"),)), 1),
        (Report(()), 1),
        (Report((result("inconclusive"),), shard=(1, 2)), 1),
        (Report((result("passed"), result("unsupported", dtype="float16"))).asking_for(["float16"]), 1),
    ],
    ids=["passed", "incomplete", "only unsupported", "empty", "inconclusive", "a named dtype never ran"],
)
def test_junit_is_green_only_for_a_run_that_passed(report, errors):
    root = junit_of(report)
    assert int(root.get("errors")) == len(root.findall(".//testcase/error")) == errors


def test_junit_has_only_what_jenkins_allows():
    counts = {"name", "tests", "failures", "errors"}
    outcome = ({"type", "message"}, set())
    allowed = {  # attributes and children
        "testsuites": (counts, {"testsuite"}),
        "testsuite": ({*counts, "skipped"}, {"properties", "testcase"}),
        "properties": (set(), {"property"}),
        "property": ({"name", "value"}, set()),
        "testcase": ({"name", "classname"}, {"failure", "error", "skipped", "system-out"}),
        **dict.fromkeys(("failure", "error", "skipped"), outcome),
        "system-out": (set(), set()),
    }
    for report in (a_shard(), hostile(), Report(())):
        for element in junit_of(report).iter():
            attributes, children = allowed[element.tag]
            assert set(element.attrib) <= attributes
            assert {child.tag for child in element} <= children
            assert element.tag != "testsuite" or counts <= set(element.attrib)


def test_junit_keeps_hostile_text_as_text_and_tells_of_emulation():
    root = junit_of(hostile())
    case = root.find(".//testcase")
    assert case.get("name") == f"{HOSTILE_SHOWN}[{HOSTILE_SHOWN}]"
    assert case.get("classname") == f"opproof.{HOSTILE_SHOWN} (emulated)"
    assert case.find("failure").text.count(HOSTILE_SHOWN) == 4
