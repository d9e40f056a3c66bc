import math
from typing import Any

from opproof import reference
from opproof.harness import Op, Picker


def _elementwise(pick: Picker) -> dict[str, Any]:
    return {"x": pick.shape("x", ranks=(3, 0, 1, 2, 4))}


def _gelu(pick: Picker) -> dict[str, Any]:
    return {**_elementwise(pick), "approximate": pick.one_of("approximate", False, True)}


def _softmax(pick: Picker) -> dict[str, Any]:
    shape = pick.shape("x", ranks=(3, 1, 2, 4))
    return {"x": shape, "axis": pick.axis(len(shape))}


RELU = Op(reference.relu, _elementwise)
# At −∞ the formula gives NaN and the limit is 0.
GELU = Op(reference.gelu, _gelu, unspecified=(-math.inf,))
SOFTMAX = Op(reference.softmax, _softmax, backward_from_output=reference.softmax_backward)
