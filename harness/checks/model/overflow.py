"""The call that first made a NaN, and the one that first made an infinity."""

import math
from collections.abc import Iterable

import numpy as np

from ...core.formats import FORMATS
from ...core.nested import leaves
from ...core.seam import Buffer
from .calls import OpCall, Results
from .tally import Site


class FirstOverflow:
    def __init__(self) -> None:
        self.notes: dict[str, str] = {}

    def see(self, site: Site, call: OpCall, results: Results) -> None:
        """An infinity that the call is told to write, as a mask is, is no overflow."""
        made = _kinds((*results.outputs.values(), *results.written.values())) - self.notes.keys()
        if not made:
            return
        numbers = [x for _, x in leaves((call.binding.args, call.binding.kwargs)) if isinstance(x, float)]
        given = _kinds(call.inputs) | {"NaN" if math.isnan(x) else "infinity" for x in numbers if x - x != 0}
        for kind in () if "NaN" in given else sorted(made - given):
            source = "inputs with an infinity" if given else "finite inputs"
            self.notes[kind] = f"the first {kind} was made from {source} by {site}"


def _kinds(buffers: Iterable[Buffer]) -> set[str]:
    odd = [x.values() for x in buffers if x.dtype in FORMATS and not np.isfinite(x.values()).all()]
    tests = {"NaN": np.isnan, "infinity": np.isinf}
    return {kind for kind, test in tests.items() if any(test(values).any() for values in odd)}
