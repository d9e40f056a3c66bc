"""A fused Triton kernel against its PyTorch reference. `make triton` runs it under Triton's interpreter."""

import os
from functools import partial

import pytest
import torch
import triton
import triton.language as tl

from opproof.harness import ConformanceError, check_kernel

DEVICE = "cpu" if os.environ.get("TRITON_INTERPRET") == "1" else "cuda"


def reference(x, residual, gain):
    total = x.float() + residual.float()
    return (total * torch.rsqrt(total.square().mean(-1, keepdim=True) + 1e-6) * gain).to(x.dtype)


@triton.jit
def add_rms_norm_rows(x, residual, gain, y, width, count, BLOCK: tl.constexpr):
    column = tl.arange(0, BLOCK)
    offsets, inside = tl.program_id(0) * width + column, column < width
    total = tl.load(x + offsets, inside, 0).to(tl.float32) + tl.load(residual + offsets, inside, 0).to(
        tl.float32
    )
    unit = total * tl.rsqrt(tl.sum(total * total, axis=0) / count + 1e-6)
    tl.store(y + offsets, unit * tl.load(gain + column, inside, 0).to(tl.float32), inside)


def add_rms_norm(x, residual, gain, *, counts_padding=False):
    x, residual, gain = x.contiguous(), residual.contiguous(), gain.contiguous()
    y, (rows, width) = torch.empty_like(x), x.shape
    block = triton.next_power_of_2(width)
    add_rms_norm_rows[(rows,)](x, residual, gain, y, width, block if counts_padding else width, BLOCK=block)
    return y


def check(kernel):
    example = [torch.randn(shape, dtype=torch.float16, device=DEVICE) for shape in ((4, 64), (4, 64), (64,))]
    shapes = {"x": (4, "width"), "residual": (4, "width"), "gain": ("width",)}
    return check_kernel(reference, kernel, example, shapes=shapes, effort="quick")


def test_the_right_kernel_passes():
    assert check(add_rms_norm).passed


def test_a_mean_over_the_padding_is_caught():
    """It is right whenever the width is a power of two, as the example's is."""
    with pytest.raises(ConformanceError, match="output y is wrong"):
        check(partial(add_rms_norm, counts_padding=True))
