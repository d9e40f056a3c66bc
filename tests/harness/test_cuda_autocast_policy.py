"""The policy that we hold `torch:cuda` to, against PyTorch's own dispatcher. Fake tensors need no GPU."""

import pytest
import torch
from torch._subclasses import FakeTensorMode
from torch.utils._python_dispatch import TorchDispatchMode

from opproof.harness.backends.torch.ops import KERNELS
from opproof.harness.backends.torch.training import TorchTraining
from opproof.harness.checks.autocast import CHAIN, FLOAT32, INPUT, _policy_cases
from opproof.harness.inputs.case import Space
from opproof.harness.inputs.sample import expand
from opproof.harness.places.regions import INSIDE

POLICY = TorchTraining.autocast_policies("cuda")["O1"]
# Even fake tensors reach for the device in these, so the dispatcher is asked what it has registered.
REGISTERED = {"group_norm": FLOAT32, "batch_norm": INPUT, "grid_sample": "widest"}
CASES = [
    case
    for case in _policy_cases(TorchTraining, TorchTraining.autocast_policies("cuda"), "float16")
    if case.region.situation == INSIDE and case.op.gradient_inputs and not case.is_refilled
]


class Computed(TorchDispatchMode):
    """The dtypes in which the ops below autocast gave their results."""

    def __init__(self):
        super().__init__()
        self.dtypes = []

    def __torch_dispatch__(self, op, types, args=(), kwargs=None):
        result = op(*args, **kwargs or {})
        if isinstance(result, torch.Tensor) and result.is_floating_point() and not op.is_view:
            self.dtypes.append(result.dtype)
        return result


@pytest.fixture(autouse=True)
def region():
    """`torch.autocast` switches itself off where there is no GPU."""
    torch.set_autocast_enabled("cuda", True)
    yield
    torch.set_autocast_enabled("cuda", False)


def run(case):
    """The dtype of the first output, and all that were computed on the way."""
    sample, floats = expand(case.op, Space(case.op, FLOAT32).case({})), iter(case.given[:1])

    def fake(buffer):
        dtype = next(floats, case.given[1]) if buffer.dtype == FLOAT32 else buffer.dtype
        return torch.empty(buffer.shape, dtype=getattr(torch, dtype), device="cuda")

    with FakeTensorMode():
        inputs = [buffer and fake(buffer) for buffer in sample.inputs]
        with Computed() as computed:
            result = KERNELS[case.op.name](*inputs, **sample.attrs)
    return (result[0] if isinstance(result, tuple) else result).dtype, set(computed.dtypes)


def test_each_op_runs_in_the_dtype_that_the_policy_says():
    left_out = {*REGISTERED, "cast", "rope", "grouped_matmul"}  # each takes or sets only some dtypes
    cases = [c for c in CASES if c.op.name in KERNELS.keys() - left_out and c.rule != CHAIN]
    assert len(cases) > 150
    for case in cases:
        dtype, computed = run(case)
        assert dtype == getattr(torch, case.dtype), case.describe()
        assert case.rule != FLOAT32 or torch.float16 not in computed, case.describe()


def test_cross_entropy_is_a_chain():
    case = next(c for c in CASES if c.op.name == "cross_entropy" and c.given == ("float16", "float16"))
    assert case.rule == CHAIN
    assert run(case) == (torch.float32, {torch.float16, torch.float32})


def test_an_op_of_ours_that_pytorch_lists_has_a_rule():
    def is_listed(name):
        overloads = getattr(torch.ops.aten, name).overloads() if hasattr(torch.ops.aten, name) else ()
        names = (f"aten::{name}.{overload}".removesuffix(".default") for overload in overloads)
        known = filter(torch._C._dispatch_has_kernel, names)
        return any(torch._C._dispatch_has_kernel_for_dispatch_key(each, "AutocastCUDA") for each in known)

    listed = set(filter(is_listed, KERNELS))
    assert {"scatter_add", "group_norm"} <= listed <= POLICY.keys()
    assert "batch_norm" not in listed
    assert {name: POLICY.get(name, INPUT) for name in REGISTERED} == REGISTERED
