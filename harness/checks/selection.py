"""Which places, ops and dtypes a run covers."""

import itertools
from collections.abc import Sequence

from ..dtypes import FORMATS, float_name
from ..errors import require_one_of
from ..places.lookup import DEFAULT_PLACE, check_place
from ..registry import catalogue, find_op

# How many cases are drawn at random, after the planned ones.
DRAWS = {"quick": 15, "standard": 100, "deep": 1000}


def select(
    places: Sequence[str], ops: Sequence[str], dtypes: Sequence[str], effort: str
) -> list[tuple[str, str, str]]:
    """Every (place, op, dtype), once each name has been checked. An empty filter means the default."""
    require_one_of("effort", effort, DRAWS)
    chosen_places = [check_place(place) for place in places] or [DEFAULT_PLACE]
    chosen_dtypes = [float_name(dtype) for dtype in dtypes] or list(FORMATS)
    chosen_ops = [find_op(op).name for op in ops] or list(catalogue())
    return list(dict.fromkeys(itertools.product(chosen_places, chosen_ops, chosen_dtypes)))
