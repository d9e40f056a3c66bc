from typing import Any

from opproof import reference
from opproof.harness import Op, Picker

# The axes of a and b. B and H are batch axes, and 1 is an axis that broadcasts.
_FORMS = (
    "MK,KN",
    "BMK,BKN",
    "BMK,KN",
    "MK,BKN",
    "BHMK,BHKN",
    "B1MK,1HKN",
    "K,KN",
    "MK,K",
    "K,K",
    "BMK,K",
    "K,BKN",
)
_USUAL_SIZES = {"B": 2, "H": 3, "M": 3, "N": 4, "K": 5}


def _matmul(pick: Picker) -> dict[str, Any]:
    form = pick.one_of("form", *_FORMS)
    sizes = {"1": 1} | {axis: pick.size(axis, usual) for axis, usual in _USUAL_SIZES.items() if axis in form}
    a, b = (tuple(sizes[axis] for axis in axes) for axes in form.split(","))
    return {"a": a, "b": b}


MATMUL = Op(reference.matmul, _matmul)
