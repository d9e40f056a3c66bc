"""The suites at quick effort on each place, with the bundled lists.

Each op runs in one dtype, a different one for the next op. `make frameworks` and `make deep` run the rest.
"""

import pytest
from quick_places import impl_lacks, load_known, messages, one_dtype_each, quick

from opproof.harness.core.formats import DEFAULT_DTYPES
from opproof.impl.decomposition import RULES

EVERY_DTYPE = list(DEFAULT_DTYPES)
SAMPLE = ["layer_norm", "softmax", "matmul", "adam", "optimizer.sgd"]
# By place: the dtypes that most of its ops have, and the ops, where not all of them.
PLANS = {
    "impl:cpu": (EVERY_DTYPE, []),
    "impl:cpu:static": (EVERY_DTYPE, []),
    "impl:cpu:decomposed": (EVERY_DTYPE, [name for name in RULES if not name.endswith("_backward")]),
    "torch:cpu": (EVERY_DTYPE, []),
    "jax:cpu": (EVERY_DTYPE, []),
    "jax:cpu:jit": (EVERY_DTYPE, SAMPLE),
    "paddle:cpu": (["float32", "float64"], []),
    "paddle:cpu:static": (["float32", "float64"], SAMPLE[:-1]),
    "onnxruntime:cpu": (["float32", "float16"], []),
}
# Of the slowest places, one op in so many.
ONE_IN = {"impl:cpu": 2, "impl:cpu:static": 10, "torch:cpu": 6, "jax:cpu": 10, "paddle:cpu": 6}
TARGETS = [
    pytest.param(place, name, dtype, marks=() if is_quick else pytest.mark.full)
    for place, plan in PLANS.items()
    for position, (name, dtype) in enumerate(one_dtype_each(*plan).items())
    if position % ONE_IN.get(place, 1) == 0 or name in SAMPLE
    for is_quick in [place == "impl:cpu" or (place == "torch:cpu" and name in SAMPLE)]
]


@pytest.mark.parametrize(("place", "name", "dtype"), TARGETS)
def test_it_conforms_but_for_its_listed_faults(place, name, dtype):
    result = quick(place, name, dtype, known=load_known([], bundled=True))
    if result.failures:
        pytest.fail(messages(result), pytrace=False)
    if result.status == "unsupported" and (not place.startswith("impl:") or impl_lacks(name)):
        pytest.skip("; ".join(result.notes))
    assert result.status in (("passed",) if place.startswith("impl:") else ("passed", "known"))
