"""Named calls of the public API with known verdicts. A sweep is a function that yields them."""

import warnings
from collections.abc import Callable
from dataclasses import dataclass

import ml_dtypes
import numpy as np
import pytest
import torch

from opproof.harness import ConformanceError, InconclusiveError, OpTest

ACCEPTED, CAUGHT, INCONCLUSIVE = "accepted", "caught", "inconclusive"
QUICK, FULL, DEEP = "quick", "full", "deep"
OUT_OF_REACH = (
    "out of reach"  # a limit that the manual states: no test, but the benchmark counts it as a miss
)


@dataclass(frozen=True)
class Trial:
    """`call()` makes its own data, so that listing a sweep costs nothing."""

    name: str
    expected: str
    call: Callable[[], object]
    tier: str = FULL

    def run(self):
        """The verdict, and the report that gave it."""
        try:
            return ACCEPTED, self.call()
        except InconclusiveError as error:
            return INCONCLUSIVE, error.report
        except ConformanceError as error:
            # A kernel that raises has not tried the tolerance.
            if {failure.check for failure in error.report.failures} - {"output", "gradient"}:
                raise
            return CAUGHT, error.report


def parametrize(metafunc, sweeps):
    if "trial" in metafunc.fixturenames:
        trials = [
            pytest.param(trial, id=trial.name, marks=() if trial.tier == QUICK else pytest.mark.full)
            for sweep in sweeps
            for trial in sweep()
            if trial.tier in (QUICK, FULL, *[DEEP] * metafunc.config.getoption("deep"))
        ]
        metafunc.parametrize("trial", trials)


def tier(*, quick=False, full=False):
    return QUICK if quick else FULL if full else DEEP


def check_gradients(op, kernel, inputs, checked=None, **attrs):
    """By default those of every input, for a `kernel` that PyTorch can differentiate."""
    test = OpTest()
    test.op_type, test.python_api, test.places = op, kernel, ["impl:cpu"]
    test.inputs, test.attrs = inputs, attrs
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", ".*float64")
        return test.check_grad(checked or list(inputs), "y")


def with_autograd(variant):
    """The variant's kernel and vjp, as a function of PyTorch's tensors."""
    kernel, vjp = variant.make()

    class Bridge(torch.autograd.Function):
        @staticmethod
        def forward(context, attrs, *tensors):
            context.attrs, context.arrays = attrs, [as_array(tensor) for tensor in tensors]
            return as_tensor(kernel(*context.arrays, **attrs))

        @staticmethod
        def backward(context, cotangent):
            gradients = vjp(as_array(cotangent), *context.arrays, **context.attrs)
            return None, *map(as_tensor, gradients[: len(context.arrays)])

    return lambda *tensors, **attrs: Bridge.apply(attrs, *(t for t in tensors if t is not None))


def as_tensor(array):
    return torch.from_numpy(array.astype(np.float32)).to(getattr(torch, array.dtype.name))


def as_array(tensor):
    dtype = ml_dtypes.bfloat16 if tensor.dtype == torch.bfloat16 else str(tensor.dtype).removeprefix("torch.")
    return tensor.detach().float().numpy().astype(dtype)
