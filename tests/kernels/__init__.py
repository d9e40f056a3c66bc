"""Kernels with known verdicts: the harness must accept all of `HONEST` and reject all of `PLANTED`.

Each op has an honest skeleton whose steps are methods. A variant overrides a step or two, and a planted bug
is one such override on top of a kernel that is itself in `HONEST`.
"""

from . import activations, adam, matmul, norms, reductions, softmax
from .variant import Variant

_FAMILIES = (norms, softmax, reductions, matmul, activations, adam)

HONEST = [variant for family in _FAMILIES for variant in family.HONEST]
PLANTED = [variant for family in _FAMILIES for variant in family.PLANTED]

__all__ = ["HONEST", "PLANTED", "Variant"]
