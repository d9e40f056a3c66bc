"""The conformance suites on `impl:cuda-emulated`, at quick effort."""

import pytest
from quick_places import impl_lacks, messages, one_dtype_each, quick

from opproof.harness.core.catalogue import AUTOCAST_SUITE
from opproof.harness.core.formats import DEFAULT_DTYPES
from opproof.harness.running.selection import Selection

PLACE = "impl:cuda-emulated"
FUSED = (
    "group_norm", "instance_norm", "layer_norm", "rms_norm", "softmax", "adam", "adamw", "adam_raw",
    "sparse_adam", "check_finite_and_unscale", "optimizer.adam", "optimizer.adamw", "optimizer.adam_raw",
    "optimizer.sparse_adam", "amp.grad_scaler",
)  # fmt: skip
# They share all but their formulas with radam's.
SLOW_SUITES = [
    f"optimizer.{name}" for name in ("rmsprop", "adagrad", "adadelta", "adamax", "nadam", "lion", "muon")
]


def pytest_generate_tests(metafunc):
    """Each op in one dtype, and those with a kernel in a wide one and a half one, unless --deep."""
    turns, opposite = one_dtype_each(DEFAULT_DTYPES), one_dtype_each(DEFAULT_DTYPES[::-1])
    kept = [
        (name, dtype)
        for _, name, dtype in Selection.of([PLACE], [], []).targets
        if metafunc.config.getoption("deep")
        or name == AUTOCAST_SUITE
        or (name in FUSED and "." not in name and dtype == opposite[name])
        or (dtype == turns[name] and (name in FUSED or name not in SLOW_SUITES))
    ]
    metafunc.parametrize(("name", "dtype"), [each for each in kept if not impl_lacks(each[0])])


def test_it_conforms(name, dtype):
    result = quick(PLACE, name, dtype)
    if result.failures:
        pytest.fail(messages(result), pytrace=False)
    assert (result.status, result.emulated) == ("passed", True)
    assert result.device_kernels or name not in FUSED
