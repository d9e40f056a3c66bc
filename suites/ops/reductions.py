from typing import Any

from opproof import reference
from opproof.harness import Op, Picker


def _reduction(pick: Picker) -> dict[str, Any]:
    shape = pick.shape("x", ranks=(3, 0, 1, 2, 4))
    return {"x": shape, "axis": pick.axes(len(shape)), "keepdims": pick.one_of("keepdims", False, True)}


SUM = Op(reference.sum, _reduction)
MEAN = Op(reference.mean, _reduction)
