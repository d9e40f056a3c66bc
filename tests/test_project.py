"""The project's own rules: what it exports, packages and documents."""

import ast
import re
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest

from opproof import harness

ROOT = Path(__file__).parents[1]
PAGES = [
    page for page in (ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))) if "```python" in page.read_text()
]


def test_every_package_is_listed_for_the_wheel():
    listed = tomllib.loads((ROOT / "pyproject.toml").read_text())["tool"]["setuptools"]["packages"]
    inits = [
        path
        for top in ("harness", "impl", "reference", "suites")
        for path in ROOT.glob(f"{top}/**/__init__.py")
    ]
    assert sorted(listed) == sorted(
        ".".join(("opproof", *path.relative_to(ROOT).parent.parts)) for path in inits
    )


def test_every_public_name_of_the_harness_loads():
    assert [getattr(harness, name).__name__ for name in harness.__all__] == harness.__all__


def test_no_suite_states_a_tolerance():
    sources = [ast.parse(path.read_text()) for path in ROOT.glob("suites/**/*.py")]
    keywords = {node.arg for source in sources for node in ast.walk(source) if isinstance(node, ast.keyword)}
    assert "outputs" in keywords
    assert not keywords & {"atol", "rtol", "inplace_atol", "max_relative_error", "precision"}


def test_every_behaviour_is_listed_and_has_a_marked_test():
    counts = {"ADAM": 33, "AMP": 36, "GN": 20, "MS": 6, "PROG": 5}
    rows = {f"{family}-{number + 1:02}" for family, count in counts.items() for number in range(count)}
    listed = re.findall(r"^\| ([A-Z]+-\d+) ", (ROOT / "suites/behaviours.md").read_text(), re.MULTILINE)
    code = "".join(ast.unparse(ast.parse(path.read_text())) for path in ROOT.glob("suites/*.py"))
    marked = re.findall(r"mark\.behaviour\('(.+?)'\)", code)
    assert set(listed) == set(marked) == rows


def anchors(page):
    """Those that GitHub makes of the headings."""
    prose = re.sub(r"^```.*?^```", "", page.read_text(), flags=re.DOTALL | re.MULTILINE)
    headings = re.findall(r"^#+ (.+)", prose, re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower(), flags=re.ASCII).replace(" ", "-") for heading in headings}


def leads_somewhere(page, link):
    path, _, anchor = link.partition("#")
    target = page.parent / path if path else page
    return target.exists() and (not anchor or anchor in anchors(target))


def test_every_link_in_the_docs_leads_to_a_file_and_its_heading():
    pages = [page for folder in (".", "docs", "examples", "suites") for page in (ROOT / folder).glob("*.md")]
    links = [(page, link) for page in pages for link in re.findall(r"\]\(([^:)\s]+)\)", page.read_text())]
    assert sum("#" in link for _, link in links) > len(pages)
    assert [(page.name, link) for page, link in links if not leads_somewhere(page, link)] == []


def test_every_page_that_the_source_names_exists():
    sources = [
        path for top in ("harness", "impl", "reference", "suites") for path in ROOT.glob(f"{top}/**/*.py")
    ]
    named = {name for path in sources for name in re.findall(r"docs/[\w-]+\.md", path.read_text())}
    assert named
    assert [name for name in named if not (ROOT / name).exists()] == []


@pytest.mark.full
@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_the_code_in_the_docs_runs(page):
    code = "\n".join(re.findall(r"```python\n(.*?)```", page.read_text(), re.DOTALL))
    Path("test_page.py").write_text(code)
    command = ["-m", "pytest", "-q"] if "def test_" in code else ["test_page.py"]
    done = subprocess.run([sys.executable, *command], capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
