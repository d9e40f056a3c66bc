"""Sizes on the command line."""

from pathlib import Path

import pytest
from command import exit_status_of

from opproof.harness.cli.shapes import parse_shapes
from opproof.harness.core.errors import UsageError
from opproof.harness.reports.files import read_report

KERNELS = """
import numpy as np

def right(x):
    if x.ndim != 2 or x.shape[1] not in (37, 203):
        raise NotImplementedError
    return np.abs(x)

def wrong(x):
    return right(x) if x.shape[-1:] != (203,) else right(x) * 2
"""


@pytest.mark.parametrize("text", ["b=256,64", " b = (256, 64) ", "b=256x64", "b=[256 × 64]", "b=256 64,"])
def test_a_shape_reads_the_same_however_it_is_typed(text):
    assert parse_shapes([text], ("a", "b")) == {"b": (256, 64)}


def test_an_input_gets_a_tuple_and_an_axis_a_list():
    texts = ["x=index,max_width", "scale=(max_width,)", "bias=()", "max_width=64,128", "index=3"]
    assert parse_shapes(texts, ("x", "scale", "bias")) == {
        "x": ("index", "max_width"),
        "scale": ("max_width",),
        "bias": (),
        "max_width": [64, 128],
        "index": [3],
    }


@pytest.mark.parametrize(
    ("texts", "said"),
    [
        (["128,64"], "takes NAME=SIZES"),
        (["x="], "takes NAME=SIZES"),
        (["x=1", "x=2"], "given twice for x"),
        (["x=-1,4"], "'-1' is neither a size nor"),
        (["x=(3,4"], "is neither a size nor"),
        (["X=rows,4"], "unknown input in --shape 'X'; did you mean x"),
        (["x=rows", "rows=many"], "the axis rows takes a list of sizes"),
    ],
)
def test_a_mistake_is_named(texts, said):
    with pytest.raises(UsageError, match=said):
        parse_shapes(texts, ("x",))


@pytest.mark.full
def test_a_kernel_is_searched_at_each_stated_size():
    Path("k.py").write_text(KERNELS)
    options = ("--dtype=float32", "--effort=quick", "--shape=x=rows,width", "--shape", "width=37,203")
    assert exit_status_of("check", "abs", "k.py:right", *options, "--json=r.json") == 0
    assert read_report(Path("r.json")).results[0].cases > 80
    assert exit_status_of("check", "abs", "k.py:wrong", *options) == 1
