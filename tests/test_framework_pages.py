"""The pages on frameworks say what the code and the lists say. A new op need not be in them yet."""

import re
import tomllib
from pathlib import Path

import pytest
from op_tables import FAMILY_HEADER, SUPPORT_HEADER, UNASKED, UPDATE, columns, family_table, found

from opproof.harness.api.places import support_table
from opproof.harness.places.lookup import why_unavailable

pytestmark = pytest.mark.full

ROOT = Path(__file__).parents[1]
LISTS = sorted(ROOT.glob("suites/known/*.toml"))


@pytest.mark.parametrize("framework", [path.name.partition("-")[0] for path in LISTS])
def test_the_support_table_is_what_the_place_has(framework):
    place = f"{framework}:cpu"
    if reason := why_unavailable(place):
        pytest.skip(reason)
    *listed, (total, count) = columns(found(SUPPORT_HEADER)[1])[place].items()
    actual = columns(support_table([place]))[place]
    assert [op for op, cell in listed if cell not in (actual.get(op), UNASKED)] == [], f"run {UPDATE}"
    assert (total, int(count)) == (f"of {len(listed)}", [cell for _, cell in listed].count("yes"))


def test_the_catalogue_lists_each_op_under_its_family():
    listed, actual = (
        {(family, op) for family, ops in columns(table)["ops"].items() for op in ops.split(", ")}
        for table in (found(FAMILY_HEADER)[1], family_table())
    )
    assert ("norms", "layer_norm") in listed
    assert listed <= actual, f"run {UPDATE}"


@pytest.mark.parametrize("path", LISTS, ids=lambda path: path.stem)
def test_each_listed_deviation_is_one_finding_and_is_counted(path):
    faults = {entry["fault"] for entry in tomllib.loads(path.read_text())["known"]}
    page = (ROOT / "docs/findings.md").read_text()
    (section,) = [each for each in page.split("\n## ")[1:] if f"`{path.name}`" in each]
    assert sorted(re.findall(r"^\| `([a-z0-9-]+)` \|", section, re.M)) == sorted(faults)
    assert re.search(rf"^\| \[{re.escape(section.splitlines()[0])}\]\(.*?\) \| {len(faults)} \|", page, re.M)


def test_the_page_leads_with_listed_deviations_and_has_their_total():
    listed = [{entry["fault"] for entry in tomllib.loads(path.read_text())["known"]} for path in LISTS]
    lead = (ROOT / "docs/findings.md").read_text().partition("## All deviations")[0]
    named = {name for cell in re.findall(r"\| (`[^|]*`) \|$", lead, re.M) for name in cell.split("`")[1::2]}
    assert named
    assert named <= set().union(*listed)
    assert f" {sum(map(len, listed))} deviations " in lead
