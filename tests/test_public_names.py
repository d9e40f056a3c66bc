"""Users' code and scripts depend on every line of public_names.txt."""

import re
from types import ModuleType

import pytest
from public_names import PINNED, UPDATE, module_lines, public_names

from opproof.harness.core.catalogue import catalogue
from opproof.harness.places.lookup import open_place


def missing(lines, among):
    return "".join(f"\n  {line}" for line in lines if line not in set(among))


def test_no_public_name_is_removed_or_changed():
    if lost := missing(PINNED.read_text().splitlines(), public_names()):
        pytest.fail(f"these have gone or changed, which may break users' code:{lost}", pytrace=False)


def test_every_public_name_is_pinned():
    """But for ops and their references, which are pinned only against removal."""
    names = [line for line in public_names() if not line.startswith(("op ", "opproof.reference."))]
    if new := missing(names, PINNED.read_text().splitlines()):
        pytest.fail(f"these are new:{new}\nif they are meant to be public, run: {UPDATE}", pytrace=False)


@pytest.mark.parametrize("place", ["impl:cpu", "impl:cpu:static", "impl:cpu:decomposed"])
def test_no_op_drops_out_of_impl(place):
    """It would be one more `unsupported`, which fails nothing."""
    pinned = set(re.findall(r"^opproof\.impl\.ops\.(\w+[^_])\(", PINNED.read_text(), re.MULTILINE))
    assert "matmul" in pinned
    assert pinned == catalogue().keys() & open_place(place).kernels().keys()


def test_a_line_shows_each_parameters_name_kind_and_default():
    module = ModuleType("opproof.sample")
    source = """
def check(op: str, /, kernel, *, seed: int = 0): ...
class Tensor:
    def __init__(self, data=None): ...
    def __neg__(self): ...
    def to(self, dtype="float32"): ...
    def _hidden(self): ...
"""
    exec(compile(source, "sample.py", "exec"), vars(module))
    assert list(module_lines(module)) == [
        "opproof.sample.Tensor(data=None)",
        "opproof.sample.Tensor.__neg__(self)",
        "opproof.sample.Tensor.to(self, dtype='float32')",
        "opproof.sample.check(op, /, kernel, *, seed=0)",
    ]
