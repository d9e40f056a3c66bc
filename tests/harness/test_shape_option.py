"""Sizes and `--forward-only` on the command line."""

import pytest

from opproof.harness.cli.shapes import parse_shapes
from opproof.harness.core.errors import UsageError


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
