"""A fused kernel against the eager PyTorch that it replaces."""

import pytest
import torch

from opproof.harness import ConformanceError, check_kernel


def add_layer_norm(x, residual, gain):
    return torch.nn.functional.layer_norm(x + residual, gain.shape, gain)


def in_two_passes(x, residual, gain):
    total = x + residual
    deviation = total - total.mean(-1, keepdim=True)
    return deviation * torch.rsqrt(deviation.square().mean(-1, keepdim=True) + 1e-5) * gain


def in_one_pass(x, residual, gain):
    total = x + residual
    mean, mean_square = total.mean(-1, keepdim=True), total.square().mean(-1, keepdim=True)
    return (total - mean) * torch.rsqrt(mean_square - mean * mean + 1e-5) * gain


def example():
    torch.manual_seed(0)
    return torch.randn(8, 256, requires_grad=True), torch.randn(8, 256), torch.ones(256)


def test_two_passes_are_right():
    assert check_kernel(add_layer_norm, in_two_passes, example(), effort="quick").passed


def test_one_pass_is_right_only_near_zero():
    torch.testing.assert_close(in_one_pass(*example()), add_layer_norm(*example()))
    with pytest.raises(ConformanceError, match="values near 1000"):
        check_kernel(add_layer_norm, in_one_pass, example())
