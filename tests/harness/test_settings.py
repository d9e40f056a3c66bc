"""[tool.opproof], and the plugin's stillness in a run that has no use for it."""

import json
import os
import sys
from pathlib import Path

import pytest
from command import exit_status_of, pytest_with

from opproof.harness.core.errors import UsageError
from opproof.harness.running.settings import Settings, read_settings

PLAIN = """\
[tool.opproof]
places = ["impl:cpu"]
ops = ["relu"]
dtypes = ["float16"]
effort = "quick"
seed = 7
workers = "auto"
timeout = 30
no-known = true
write-known = "out/Faults.toml"
"""
READ = {
    "places": ("impl:cpu",),
    "ops": ("relu",),
    "dtypes": ("float16",),
    "effort": "quick",
    "seed": 7,
    "workers": "auto",
    "timeout": "30",
    "no_known": True,
    "write_known": "out/Faults.toml",
}


def write(text):
    Path("pyproject.toml").write_bytes(text.encode())
    return Path("pyproject.toml")


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("\n", "\r\n"),
        ("[tool", "\ufeff[tool"),
        ("tool.opproof", "Tool.OpProof"),
        ('effort = "quick"', 'EFFORT = " Quick"'),
        ('"auto"', '"AUTO"'),
        ('["impl:cpu"]', '"Impl:CPU"'),
        ('ops = ["relu"]', 'op = "ReLU"'),
        ("float16", "fp16"),
        ("float16", "Half"),
        ("-known", "_known"),
        ("seed = 7", 'seed = "7"\nknown = []'),
        ("true", '"True"'),
    ],
)
def test_settings_read_the_same_however_they_are_typed(old, new):
    assert old in PLAIN
    assert read_settings(write(PLAIN.replace(old, new))) == READ


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ("efort = 'quick'", "unknown key 'efort'; did you mean effort"),
        ("plcaes = []", "did you mean places"),
        ("seed = 1\nSeed = 2", "seed is given twice"),
        ("op = 'relu'\nops = 'abs'", "ops is given twice"),
        ("ops = ['rellu']", "did you mean relu"),
        ("places = 'torch'", "did you mean torch:cpu"),
        ("dtypes = 16", "dtypes must be a name or a list of names"),
        ("effort = 'quik'", "did you mean quick"),
        ("seed = true", "seed must be a whole number"),
        ("workers = 0", "workers must be a number of processes"),
        ("huge = 'yes'", "huge must be true or false"),
        ("memory = 4", "memory must be a size"),
        ("timeout = 'soon'", "timeout must be a positive number"),
        ("json = ''", "json must be a string"),
        ("known = 'a.toml'\nno-known = true", "either known or no_known"),
        ("seed = ", "not valid TOML"),
    ],
)
def test_a_mistake_is_named_with_its_file(text, said):
    with pytest.raises(UsageError, match=f"^pyproject.toml.*{said}"):
        read_settings(write(f"[tool.opproof]\n{text}"))


def test_the_example_in_the_manual_is_read():
    page = (Path(__file__).parents[2] / "docs" / "command-line.md").read_text()
    settings = read_settings(write(page.partition("```toml")[2].partition("```")[0]))
    assert (settings["places"], settings["known"]) == (("torch:cpu",), ("known-failures.toml",))


def test_the_nearest_file_counts_and_paths_start_from_it(monkeypatch):
    write("[tool.opproof]\nseed = 3\nknown = 'lists/a.toml'\nhtml = 'r.html'\npython = 'env/bin/python'")
    python = os.path.abspath("env/bin/python")
    Path("inner").mkdir()
    monkeypatch.chdir("inner")
    settings = Settings.chosen({})
    assert (settings.known, settings.html, settings.python) == (("../lists/a.toml",), "../r.html", python)
    write("[project]\nname = 'inner'")
    assert Settings.chosen({}) == Settings()


def test_a_flag_wins_over_a_variable_and_that_over_the_file(monkeypatch):
    write("[tool.opproof]\nseed = 3\nops = 'abs'\nknown = 'a.toml'\nhuge = true\ntimeout = 5\nmemory = '1G'")
    settings = Settings.chosen({"seed": 0, "ops": ["relu"], "no_known": True, "huge": False, "dtypes": []})
    assert (settings.seed, settings.ops, settings.known, settings.huge) == (0, ("relu",), (), False)
    monkeypatch.delenv("OPPROOF_MEMORY", raising=False)
    monkeypatch.setenv("OPPROOF_TIMEOUT", "6")
    assert settings.variables() == {"OPPROOF_MEMORY": "1G"}
    assert Settings.chosen({"timeout": "7"}).variables()["OPPROOF_TIMEOUT"] == "7"


def test_run_and_check_take_their_settings_from_the_file():
    write(
        "[tool.opproof]\nops = 'relu'\ndtypes = 'half'\neffort = 'quick'\nseed = 7\njson = 'r.json'\n"
        f"python = {sys.executable!r}"
    )
    Path("k.py").write_text("def f(x): return x.clip(0)")
    for command, seed in ((["run"], 7), (["check", "relu", "k.py:f", "--seed", "1"], 1)):
        assert exit_status_of(*command) == 0
        report = json.loads(Path("r.json").read_text())
        assert (report["seed"], report["effort"]) == (seed, "quick")
        assert [(result["op"], result["dtype"]) for result in report["results"]] == [("relu", "float16")]


@pytest.mark.parametrize("split", [(), ("-p", "xdist.plugin", "-n", "1")], ids=["alone", "xdist"])
def test_an_unrelated_run_loads_prints_and_writes_nothing_more(split):
    write("[tool.opproof]\nefort = 'quick'\njson = 'r.json'")
    Path("conftest.py").write_text(
        "import sys\n"
        "def pytest_addoption(parser):\n"
        "    for name in ('html', 'json', 'shard', 'seed', 'place'): parser.addoption(f'--{name}')\n"
        "def pytest_unconfigure():\n"
        "    loaded = sorted(m for m in sys.modules if m.startswith(('opproof.', 'numpy', 'msgspec')))\n"
        "    with open('loaded', 'a') as file: print(*loaded, file=file)\n"
    )
    Path("test_own.py").write_text("def test_own(): assert 1 + 1 == 2")
    done = pytest_with(*split, "--html=x")
    assert done.returncode == 0
    assert "opproof" not in done.stdout + done.stderr
    assert set(Path("loaded").read_text().splitlines()) == {
        "opproof.harness opproof.harness.running opproof.harness.running.plugin"
    }
    assert sorted({*os.listdir()} - {"__pycache__"}) == [
        "conftest.py",
        "loaded",
        "pyproject.toml",
        "test_own.py",
    ]


def test_pytest_reads_the_file_once_a_conformance_test_is_collected():
    conformance = ("--pyargs", "opproof.suites.test_conformance")
    write("[tool.opproof]\nefort = 'quick'")
    done = pytest_with(*conformance)
    assert (done.returncode, "did you mean effort" in done.stdout) == (2, True)

    write(
        "[tool.opproof]\nops = ['abs', 'relu']\ndtypes = 'half'\neffort = 'quick'\nseed = 7\njson = 'r.json'"
    )
    assert pytest_with(*conformance, "--opproof-seed=1", "-k", "relu").returncode == 0
    report = json.loads(Path("r.json").read_text())
    assert (report["seed"], report["missing"], [r["op"] for r in report["results"]]) == (1, [], ["relu"])


def test_a_report_that_is_asked_of_a_run_without_conformance_tests_is_said_to_be_empty():
    Path("test_own.py").write_text("def test_own(): assert 1 + 1 == 2")
    done = pytest_with("--opproof-json=r.json")
    assert (done.returncode, "the report is empty" in done.stdout) == (0, True)
    assert json.loads(Path("r.json").read_text())["results"] == []
