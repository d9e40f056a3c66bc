"""`impl:cpu` in a second dtype for each op and half the suites. A twelfth of the ops get standard effort.

`make run` does all.
"""

import pytest
from quick_places import impl_lacks, messages, one_dtype_each

from opproof.harness.api.places import search_on
from opproof.harness.core.formats import DEFAULT_DTYPES

pytestmark = pytest.mark.full

PLACE = "impl:cpu"
# The dtypes are dealt in the other order than in test_places_conform.py.
RUNS = [
    (name, dtype, "quick" if position % 12 != 1 or "." in name else "standard")
    for position, (name, dtype) in enumerate(one_dtype_each(DEFAULT_DTYPES[::-1]).items())
    if not impl_lacks(name) and (position % 2 or "." not in name)
]


@pytest.mark.parametrize(("name", "dtype", "effort"), RUNS)
def test_it_conforms(name, dtype, effort):
    result = search_on(PLACE, name, dtype, effort=effort, seed=0, huge=False)
    if result.failures:
        pytest.fail(messages(result), pytrace=False)
    assert result.status == "passed", result.lacking
