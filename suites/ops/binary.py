import math
from functools import partial
from typing import Any

from opproof import reference
from opproof.harness import Op, Picker

from ._calls import EXACT, INFINITIES, INTEGERS, activations_of_models, broadcasting, elementwise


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
    *(_binary(f, exact_dtypes=INTEGERS) for f in (reference.add, reference.subtract, reference.multiply)),
    _binary(reference.divide),
    _binary(reference.pow, domains={"a": (0, math.inf)}, nan_outside_domain=True),
    _binary(reference.maximum, selects=True, exact_dtypes=INTEGERS),
    _binary(reference.minimum, selects=True, exact_dtypes=INTEGERS),
    _binary(reference.where, draw=_where, roles={"condition": "bool"}, exact_dtypes=EXACT),
    _binary(reference.atan2),
    _binary(reference.remainder, unspecified=INFINITIES),
)

_comparison = partial(_binary, roles={"y": "bool"}, differentiable=(), exact_dtypes=EXACT)

COMPARISONS = (
    *map(_comparison, (reference.equal, reference.not_equal, reference.less, reference.less_equal)),
    *map(
        _comparison, (reference.greater, reference.greater_equal, reference.logical_and, reference.logical_or)
    ),
    _comparison(reference.logical_not, draw=elementwise, invalid={}),
)
