import math
from functools import partial
from typing import Any

from opproof import reference
from opproof.harness import Op, Picker

from ._calls import activations_of_models, broadcasting


def _two(pick: Picker) -> dict[str, Any]:
    return dict(zip("ab", broadcasting(pick), strict=True))


def _where(pick: Picker) -> dict[str, Any]:
    a, b = broadcasting(pick)
    shapes = {"like a": a, "like b": b, "of a higher rank": (2, *[1] * max(len(a), len(b)))}
    return {"condition": pick.booleans(shapes[pick.one_of("condition", *shapes)]), "a": a, "b": b}


_binary = partial(
    Op, draw=_two, invalid={"shapes that do not broadcast": {"b": (2, 3, 4)}}, models=activations_of_models()
)

OPS = (
    *map(_binary, (reference.add, reference.subtract, reference.multiply, reference.divide)),
    _binary(reference.pow, domains={"a": (0, math.inf)}, nan_outside_domain=True),
    _binary(reference.maximum, selects=True),
    _binary(reference.minimum, selects=True),
    _binary(reference.where, draw=_where, roles={"condition": "bool"}),
)
