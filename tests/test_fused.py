"""Verdicts on fused kernels, each against its own PyTorch reference."""

import pytest
import torch
from fused import PROBLEMS

from opproof.harness import ConformanceError, check_kernel
from opproof.harness.checks import kernel as kernel_check

DTYPES = (torch.float32, torch.bfloat16)
IN_THE_QUICK_TIER = ("swiglu_mlp", "causal_attention", "add_rms_norm", "mixture")


def kernels(kind):
    return [
        pytest.param(
            problem,
            kernel,
            dtype,
            id=f"{name}-{variant}-{dtype}",
            marks=() if name in IN_THE_QUICK_TIER else pytest.mark.full,
        )
        for name, problem in PROBLEMS.items()
        for variant, kernel in getattr(problem, kind).items()
        for dtype in DTYPES
    ]


def test_there_are_twenty_problems_with_both_kinds_of_kernel():
    assert sum(bool(problem.honest and problem.wrong) for problem in PROBLEMS.values()) >= 20


@pytest.mark.parametrize(("problem", "kernel", "dtype"), kernels("honest"))
def test_an_honest_kernel_passes(problem, kernel, dtype, request):
    effort = "standard" if request.config.getoption("--deep") else "quick"
    report = check_kernel(problem.reference, kernel, problem.example(dtype), effort=effort, **problem.options)
    assert report.results[0].gradients_checked


@pytest.mark.parametrize(("problem", "kernel", "dtype"), kernels("wrong"))
def test_a_wrong_kernel_fails_on_the_cases_that_the_slowest_reference_gets(
    problem, kernel, dtype, monkeypatch
):
    monkeypatch.setitem(kernel_check._SECONDS, "standard", 0)
    with pytest.raises(ConformanceError) as raised:
        check_kernel(problem.reference, kernel, problem.example(dtype), **problem.options)
    assert raised.value.report.results[0].status == "failed"
