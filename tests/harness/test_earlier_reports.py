"""No report outlives the start of the next run, and nothing else is lost for that."""

import os
import subprocess
import sys
from pathlib import Path

import pytest
from command import conformance, exit_status_of, pytest_with
from sample_reports import result

from opproof.harness.core.result import Report
from opproof.harness.reports.files import ReportFiles, read_report

FILES = JSON, HTML, XML = Path("r.json"), Path("r.html"), Path("r.xml")
OPTIONS = ("--json=r.json", "--html", "r.html", "--junit", "r.xml")
SETTINGS = "[tool.opproof]\njson = 'r.json'\nHTML = 'r.html'\njunit = 'r.xml'\n"
PASS = Report((result("passed"),))


@pytest.fixture(autouse=True)
def an_earlier_pass():
    ReportFiles(JSON, html=HTML, junit=XML).write(PASS)
    Path("k.py").write_text("def f(:")


def left():
    return [path for path in FILES if path.exists()]


@pytest.mark.parametrize(
    "command",
    [
        "check tanh k.py:f",
        "check tanh absent.py:f",
        "check",
        "run --seed=one",
        "run --no-such-option",
        "run --op=tan_h",
        "run -n 2 --tx popen",
        "compare impl:cpu impl:cpu",
        "replay absent.npz",
        "merge absent.json",
    ],
)
def test_a_command_that_is_refused_leaves_no_earlier_report(command):
    assert exit_status_of(*command.split(), *OPTIONS) == 2
    assert left() == []


def test_the_reports_are_gone_before_the_kernel_is_imported():
    Path("k.py").write_text("import glob\nraise ValueError(f'sees {len(glob.glob(\"r.*\"))} reports')")
    done = subprocess.run(
        [Path(sys.executable).with_name("opproof"), "check", "tanh", "k.py:f", *OPTIONS], capture_output=True
    )
    assert b"sees 0 reports" in done.stderr


def test_those_of_the_settings_go_too_if_the_command_would_write_them():
    Path("pyproject.toml").write_text(SETTINGS + "efort = 'quick'")
    for command in (["merge", "absent.json"], ["list", "--nothing"], ["run", "--help"]):
        exit_status_of(*command)
    assert left() == list(FILES)
    assert exit_status_of("run", "--html=other.html") == 2
    assert left() == [HTML]


def test_a_report_of_the_first_release_is_known_as_one():
    JSON.write_bytes((Path(__file__).parents[1] / "formats/report-1.json").read_bytes())
    assert exit_status_of("run", "--seed=one", *OPTIONS) == 2
    assert left() == []


@pytest.mark.parametrize("inputs", [["r.json"], ["./link.json"], []])
def test_a_merge_keeps_an_input_that_is_also_named_as_its_output(inputs):
    Path("link.json").symlink_to(JSON)
    assert exit_status_of("merge", *inputs, *OPTIONS[:1]) == 2
    assert read_report(JSON) == PASS


@pytest.mark.parametrize("name", ["helper.py", "known.toml", "notes"])
def test_a_file_that_is_no_report_is_neither_removed_nor_overwritten(name, capsys):
    Path(name).write_text("format = 1")
    assert exit_status_of("merge", JSON, "--junit", name) == 2
    assert f"--junit would overwrite {name}, which is not a report" in capsys.readouterr().err
    assert Path(name).read_text() == "format = 1"


def test_an_empty_file_or_one_of_the_same_kind_is_replaced_only_by_the_new_report():
    Path("made by mktemp").touch()
    XML.write_text("<testsuites name='pytest'/>")
    assert exit_status_of("merge", "absent.json", "--junit", XML) == 2
    assert "pytest" in XML.read_text()
    for _ in range(2):
        assert exit_status_of("merge", JSON, "--junit", XML, "--html", "made by mktemp") == 0
    assert "opproof" in XML.read_text()


def test_a_link_stays_and_leads_to_the_next_report_and_a_pipe_is_not_read():
    Path("link.html").symlink_to(HTML)
    os.mkfifo("pipe")
    assert exit_status_of("merge", "absent.json", "--html=link.html", "--json=pipe") == 2
    assert (HTML.exists(), Path("link.html").is_symlink(), Path("pipe").is_fifo()) == (False, True, True)
    assert exit_status_of("merge", JSON, "--html=link.html") == 0
    assert HTML.exists()


def test_a_descriptor_that_leads_to_a_log_is_added_to():
    earlier = XML.read_bytes()
    with XML.open("ab") as log:
        assert exit_status_of("merge", JSON, f"--junit=/dev/fd/{log.fileno()}") == 0
    assert XML.read_bytes() == earlier * 2


@pytest.mark.full
@pytest.mark.parametrize(
    ("settings", "arguments"),
    [
        ("", [*conformance(*OPTIONS)[2:], "--opproof-seed=one"]),
        ("[tool.pytest.ini_options]\naddopts = '" + " ".join(conformance(*OPTIONS)[2:]) + "'", []),
        (SETTINGS, conformance()),
    ],
    ids=["a refused option", "addopts", "settings"],
)
def test_pytest_removes_them_before_it_reads_its_options_or_a_conftest(settings, arguments):
    Path("pyproject.toml").write_text(settings)
    Path("conftest.py").write_text("import os; os._exit(9)")
    assert pytest_with(*arguments, "--collect-only").returncode in (4, 9)
    assert left() == list(FILES)
    assert pytest_with(*arguments).returncode in (4, 9)
    assert left() == []


def test_one_conformance_test_that_is_named_removes_them_too():
    Path("pyproject.toml").write_text(SETTINGS)
    Path("conftest.py").write_text("import os; os._exit(9)")
    assert pytest_with("--pyargs", "opproof.suites.test_conformance::test_op_conforms").returncode == 9
    assert left() == []


@pytest.mark.full
def test_a_worker_of_pytest_leaves_the_reports_to_its_controller():
    Path("conftest.py").write_text(
        "import pathlib\n"
        "def pytest_configure_node(): pathlib.Path('r.json').write_text(pathlib.Path('kept').read_text())\n"
    )
    Path("kept").write_text(JSON.read_text())
    Path("test_own.py").write_text("import os\ndef test_own(): assert os.path.exists('r.json')")
    assert "1 passed" in pytest_with("-p", "xdist.plugin", "-n", "1", "--opproof-json=r.json").stdout
