"""The pages on frameworks say what the code and the lists say."""

import re
import tomllib
from pathlib import Path

import pytest

from opproof.harness.checks.support import support_table
from opproof.harness.places.lookup import why_unavailable

ROOT = Path(__file__).parents[1]
LISTS = sorted(ROOT.glob("suites/known/*.toml"))


def columns(text):
    rows = [
        line.strip("| ").split(" | ")
        for line in re.search(r"\| op \|.*?\| of \d+ .*?$", text, re.S | re.M)[0].splitlines()
    ]
    return {column[0].strip("`"): column for column in zip(*rows, strict=True)}


@pytest.mark.parametrize("framework", [path.name.partition("-")[0] for path in LISTS])
def test_the_support_table_is_what_the_place_has(framework):
    place = f"{framework}:cpu"
    if reason := why_unavailable(place):
        pytest.skip(reason)
    assert columns(support_table([place])).items() <= columns((ROOT / "docs/places.md").read_text()).items()


@pytest.mark.parametrize("path", LISTS, ids=lambda path: path.stem)
def test_each_listed_fault_is_one_finding_and_is_counted(path):
    faults = {entry["fault"] for entry in tomllib.loads(path.read_text())["known"]}
    page = (ROOT / "docs/findings.md").read_text()
    (section,) = [each for each in page.split("\n## ")[1:] if f"`{path.name}`" in each]
    assert sorted(re.findall(r"^\| `([a-z0-9-]+)` \|", section, re.M)) == sorted(faults)
    assert re.search(rf"^\| \[{re.escape(section.splitlines()[0])}\]\(.*?\) \| {len(faults)} \|", page, re.M)
