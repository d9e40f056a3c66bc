"""Planted bugs that follow public reports, written without sight of the search for inputs.

Each keeps the trigger of its report. Where a report gives no cause, the wrong values are our own choice.
`HONEST` holds only the kernels that the other families lack.
"""

from . import elementwise, movement, norms, products, rows, serving, windows

_FAMILIES = (elementwise, rows, movement, norms, products, windows, serving)

HONEST = [variant for family in _FAMILIES for variant in family.HONEST]
PLANTED = [variant for family in _FAMILIES for variant in family.PLANTED]

__all__ = ["HONEST", "PLANTED"]
