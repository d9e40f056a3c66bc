"""The third party's backend in examples/, installed as its users would."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

pytestmark = pytest.mark.full

EXAMPLE = Path(__file__).parents[2] / "examples/scipy_backend"


def test_the_example_is_under_60_lines():
    files = [EXAMPLE / "pyproject.toml", *EXAMPLE.glob("*.py")]
    assert sum(len(file.read_text().splitlines()) for file in files) < 60


def test_once_installed_its_place_is_judged(tmp_path):
    source = shutil.copytree(EXAMPLE, tmp_path / "source")  # a build litters its folder
    install = ["install", "--no-deps", "--no-build-isolation", "--no-index", "--target", "site", source]
    subprocess.run([sys.executable, "-m", "pip", "-q", *install], check=True)
    command = [Path(sys.executable).with_name("opproof"), "run", "--place", "scipy:cpu", "--effort", "quick"]
    command += ["--op", "sigmoid", "--op", "relu", "--dtype", "float32", "--json", "report.json"]
    subprocess.run(command, env={**os.environ, "PYTHONPATH": str(tmp_path / "site")}, check=True)
    results = json.loads(Path("report.json").read_text())["results"]
    assert {result["op"]: result["status"] for result in results} == {
        "relu": "unsupported",
        "sigmoid": "passed",
    }
