"""tests/formats keeps a sample of every version of every stored format, and this release loads them all."""

import re
from pathlib import Path

import pytest

from opproof.harness.checks.call import saved as cases
from opproof.harness.checks.sequence import saved as sequences
from opproof.harness.core import result as report
from opproof.harness.engine import saved
from opproof.harness.inputs import model_calls
from opproof.harness.known import entry as known
from opproof.harness.reports.files import parse_report
from opproof.impl import checkpoint, static
from opproof.impl.static import program_file

ROOT = Path(__file__).parents[1]
SAMPLES = sorted((ROOT / "tests/formats").iterdir())
# For each kind: the module that states its version, and what a loaded sample must have some of.
FORMATS = {
    "case": (saved, lambda path: cases.load(path).sample.inputs),
    "checkpoint": (checkpoint, checkpoint.load),
    "known": (known, lambda path: known.read_entries(path, path.name)),
    "program": (program_file, lambda path: static.load(path).parameters()),
    "report": (report, lambda path: parse_report(path.read_bytes()).results),
    "shapes": (model_calls, model_calls.read_calls),
    "sequence": (saved, lambda path: sequences.load(path).calls),
}


@pytest.mark.parametrize("sample", SAMPLES, ids=lambda path: path.name)
def test_every_sample_loads(sample):
    _, contents_of = FORMATS[sample.stem.rpartition("-")[0]]
    assert len(contents_of(sample)) > 0


@pytest.mark.parametrize("kind", FORMATS)
def test_every_version_up_to_the_current_one_has_a_sample(kind):
    names = vars(FORMATS[kind][0])
    current = names.get("FORMAT") or names["_FORMAT"]
    assert {f"{kind}-{version}" for version in range(1, current + 1)} <= {path.stem for path in SAMPLES}


def test_every_module_that_states_a_format_is_listed():
    sources = [*ROOT.glob("harness/**/*.py"), *ROOT.glob("impl/**/*.py")]
    stating = {path for path in sources if re.search(r"^_?FORMAT\b.*=", path.read_text(), re.MULTILINE)}
    assert stating == {Path(module.__file__) for module, _ in FORMATS.values()}
