"""`impl:cpu` in every dtype, and a third of the ops at standard effort in one. `make run` does all."""

import pytest
from quick_places import impl_lacks, messages, one_dtype_each

from opproof.harness.api.places import search_on
from opproof.harness.core.formats import DEFAULT_DTYPES
from opproof.harness.running.selection import Selection

pytestmark = pytest.mark.full

PLACE = "impl:cpu"
IN_THE_QUICK_TIER = one_dtype_each(DEFAULT_DTYPES)  # test_places_conform.py
THOROUGH = dict(list(one_dtype_each(DEFAULT_DTYPES[::-1]).items())[::3])
RUNS = [
    (name, dtype, "standard" if dtype == THOROUGH.get(name) else "quick")
    for _, name, dtype in Selection.of([PLACE], [], []).targets
    if not impl_lacks(name) and (dtype == THOROUGH.get(name) or dtype != IN_THE_QUICK_TIER[name])
]


@pytest.mark.parametrize(("name", "dtype", "effort"), RUNS)
def test_it_conforms(name, dtype, effort):
    result = search_on(PLACE, name, dtype, effort=effort, seed=0, huge=False)
    if result.failures:
        pytest.fail(messages(result), pytrace=False)
    assert result.status == "passed", result.lacking
