"""Each rule of the ATen front end, held to what PyTorch itself computes, forward and backward."""

import pytest
import torch
from oracle.aten_calls import CALLS

from opproof.harness.checks.kernel.building import Options, kernel_check
from opproof.harness.checks.kernel.example import example_call
from opproof.harness.engine.search import search

# PyTorch's erf has only an absolute accuracy, and a median of 48 half-precision numbers is mostly tied.
# Its cdist takes no half type.
NOT_IN_HALF = ("erf", "median", "distances")


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize(
    ("name", "dtype"),
    [(name, torch.float32) for name in CALLS]
    + [
        pytest.param(name, torch.bfloat16, marks=pytest.mark.full)
        for name in CALLS
        if name not in NOT_IN_HALF
    ],
    ids=str,
)
def test_the_oracle_agrees_with_pytorch(name, dtype):
    function, shapes = CALLS[name]
    torch.manual_seed(0)
    example = example_call(
        function, [torch.randn(shape).to(dtype).requires_grad_() for shape in shapes], None
    )
    result = search(kernel_check(function, function, example, None, Options(most_cases=2)))
    assert result.status == "passed", (result.failures, result.lacking)
    assert dtype != torch.float32 or (result.median_tolerance or 0) < 1e-4
