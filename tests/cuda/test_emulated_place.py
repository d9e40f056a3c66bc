"""The conformance suites on `impl:cuda-emulated`, at quick effort."""

import pytest

from opproof.harness.checks.selection import select
from opproof.harness.dtypes import FORMATS
from opproof.harness.targets import search_target

PLACE = "impl:cuda-emulated"
FUSED = (
    "group_norm", "instance_norm", "layer_norm", "rms_norm", "softmax", "adam", "adamw", "adam_raw",
    "sparse_adam", "check_finite_and_unscale", "optimizer.adam", "optimizer.adamw", "optimizer.adam_raw",
    "optimizer.sparse_adam", "amp.grad_scaler",
)  # fmt: skip


def pytest_generate_tests(metafunc):
    """The ops with a kernel in every dtype. The others in one, a different one each, unless --deep."""
    targets, dtypes = select([PLACE], [], [], "quick"), list(FORMATS)
    names = list(dict.fromkeys(name for _, name, _ in targets))
    kept = [
        (name, dtype)
        for _, name, dtype in targets
        if metafunc.config.getoption("deep")
        or name == "amp.autocast"
        or (name in FUSED and "." not in name)
        or dtype == dtypes[names.index(name) % len(dtypes)]
    ]
    metafunc.parametrize(("name", "dtype"), kept)


def test_it_conforms(name, dtype):
    result = search_target(PLACE, name, dtype, effort="quick", seed=0, huge=False)
    if result.failures:
        pytest.fail("\n\n".join(failure.message for failure in result.failures), pytrace=False)
    assert (result.status, result.emulated) == ("passed", True)
    assert result.device_kernels or name not in FUSED
