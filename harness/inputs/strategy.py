"""The random cases, as a Hypothesis strategy for a user's own properties."""

from functools import cache

from hypothesis import strategies as st

from ..core.catalogue import find_op
from ..core.formats import DEFAULT_DTYPES, dtype_name
from ..core.op import Op
from .case import Case, Space
from .draws import random_case


def cases(op: str | Op, dtype: str | None = None) -> st.SearchStrategy[Case]:
    """A Hypothesis strategy for the valid cases of an op, in one dtype or in any."""
    declaration = find_op(op)
    names = list(DEFAULT_DTYPES) if dtype is None else [dtype_name(dtype)]
    gradients = declaration.gradient_inputs if set(names) <= set(DEFAULT_DTYPES) else ()
    return st.one_of([_cases(Space(declaration, name, gradients)) for name in names])


@cache
def _index_below(count: int) -> st.SearchStrategy[int]:
    # Only short lists are sampled. Hypothesis mixes the constants of imported modules into wider draws,
    # and then a seed would no longer fix the cases.
    return st.sampled_from(range(count))


@st.composite
def _cases(draw: st.DrawFn, space: Space) -> Case:
    return random_case(space, lambda options: options[draw(_index_below(len(options)))])
