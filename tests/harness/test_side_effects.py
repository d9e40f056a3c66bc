"""What a kernel does beside its result, and the settings that it is called under."""

import itertools

import numpy as np
import pytest
import torch
from plain_kernels import relu, relu_vjp
from quick_checks import failures, quick

from opproof.harness import ConformanceError, check_op
from opproof.harness.api.replay import replay_file


@pytest.mark.parametrize(("arrays", "right"), [("numpy", relu), ("torch", torch.relu)])
def test_an_output_may_not_be_its_input(arrays, right):
    failure, *_ = failures("relu", lambda x: x if (x > 0).all() else right(x), arrays=arrays)
    assert (failure.check, "output y shares memory with an input" in failure.message) == ("memory", True)


def test_a_view_may():
    assert quick("transpose", lambda x, *, axes: x.transpose(axes)).passed
    assert quick("cast", lambda x, *, dtype: x.to(getattr(torch, dtype)), arrays="torch").passed


def from_buffers(function, count):
    turns, buffers = itertools.count(), {}

    def reusing(*arrays):
        result = np.asarray(function(*arrays))
        buffer = buffers.setdefault((result.shape, next(turns) % count), np.empty_like(result))
        buffer[...] = result
        return buffer

    return reusing


@pytest.mark.parametrize("count", [1, 2])
def test_a_later_call_may_not_change_an_earlier_result(count):
    assert "output y was changed by a later call" in failures("relu", from_buffers(relu, count))[0].message
    vjp = from_buffers(lambda *arrays: relu_vjp(*arrays)[0], count)
    assert "gradient of x was changed by a later call" in failures("relu", relu, vjp=vjp)[0].message


def test_nor_what_an_earlier_call_saved_for_backward():
    class Shared(torch.autograd.Function):
        @staticmethod
        def forward(ctx, x):
            Shared.saved = torch.exp(x)
            return Shared.saved.clone()

        backward = staticmethod(lambda ctx, cotangent: cotangent * Shared.saved)

    assert failures("exp", Shared.apply, arrays="torch")[0].check == "gradient"


@pytest.mark.parametrize(
    ("name", "change", "read"),
    [
        ("default dtype", lambda: torch.set_default_dtype(torch.bfloat16), torch.get_default_dtype),
        ("grad mode", lambda: torch.set_grad_enabled(False), torch.is_grad_enabled),
        ("threads", lambda: torch.set_num_threads(7), torch.get_num_threads),
        (
            "precision",
            lambda: torch.set_float32_matmul_precision("medium"),
            torch.get_float32_matmul_precision,
        ),
        ("np.seterr", lambda: np.seterr(over="raise"), np.geterr),
    ],
)
def test_a_setting_that_is_left_changed_is_reported_and_put_back(name, change, read):
    def kernel(x):
        y = torch.tanh(x)
        change()
        return y

    before = read()
    assert f"{name}' was left changed" in failures("tanh", kernel, arrays="torch")[0].message
    assert read() == before


def test_a_kernel_that_switches_autograd_off_cannot_hide_its_backward():
    def kernel(x):
        torch.set_grad_enabled(False)
        return torch.tanh(x)

    with pytest.raises(ConformanceError):
        quick("tanh", kernel, arrays="torch")
    assert torch.is_grad_enabled()


def test_a_setting_that_is_put_back_is_no_fault():
    def kernel(x):
        with torch.no_grad(), torch.autocast("cpu"), np.errstate(all="raise"):
            pass
        return torch.tanh(x)

    assert quick("tanh", kernel, arrays="torch").passed


def test_calls_are_made_under_unusual_settings():
    def in_the_default_dtype(x):
        return torch.relu(x) + torch.zeros(x.shape)

    (failure,) = failures("relu", in_the_default_dtype, arrays="torch")
    assert "under a default dtype of float64" in failure.case
    assert not replay_file(failure.saved, kernel=in_the_default_dtype).passed
    assert torch.get_default_dtype() == torch.float32


def test_a_kernel_may_refuse_a_setting():
    def kernel(x):
        assert not torch.are_deterministic_algorithms_enabled()
        return torch.relu(x)

    assert quick("relu", kernel, arrays="torch").results[0].left_out > 0


@pytest.mark.full
def test_a_call_that_is_large_enough_to_split_meets_threads_in_a_run_on_one():
    def racy(x):
        return x.abs() * (0.5 if torch.get_num_threads() == 3 and x.numel() > 2**15 else 1)

    with pytest.raises(ConformanceError, match="on 3 threads"):
        check_op("abs", racy, arrays="torch", dtypes="float32", gradients=False)
