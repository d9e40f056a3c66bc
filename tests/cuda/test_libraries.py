"""cuBLAS, cuDNN and the fused attention kernels, under default settings. The CPU's stand beside them."""

import pytest
import torch
import torch.nn.functional as F
from torch.nn.attention import SDPBackend, sdpa_kernel

from opproof.harness import check_kernel

ON_A_GPU = pytest.mark.skipif(not torch.cuda.is_available(), reason="PyTorch sees no GPU")
HALVES = (torch.float16, torch.bfloat16)
FUSED = (SDPBackend.FLASH_ATTENTION, SDPBackend.EFFICIENT_ATTENTION, SDPBackend.CUDNN_ATTENTION)
# The one on the CPU shows that the test itself works.
SETTINGS = [
    ("cpu", torch.bfloat16),
    *(pytest.param("cuda", dtype, marks=ON_A_GPU) for dtype in (torch.float32, *HALVES)),
]


def passes(reference, kernel, shapes, device, dtype, **options):
    torch.manual_seed(0)
    args = [torch.randn(shape).to(device, dtype) for shape in shapes]
    effort = "quick" if device == "cpu" else "standard"
    return check_kernel(reference, kernel, args, gradients=True, effort=effort, **options).passed


@pytest.mark.parametrize(("device", "dtype"), SETTINGS)
def test_matrix_products(device, dtype):
    depth = 256 if device == "cpu" else 8192  # long enough for cuBLAS to split it
    assert passes(torch.matmul, torch.matmul, [(64, depth), (depth, 64)], device, dtype)


@pytest.mark.parametrize(("device", "dtype"), SETTINGS)
def test_convolutions(device, dtype):
    def convolution(x, w):
        return F.conv2d(x, w, padding=1)

    shapes = [(2, 16, 12, 12), (16, 16, 3, 3)]
    assert passes(convolution, convolution, shapes, device, dtype, precision="tf32+winograd")


@pytest.mark.parametrize(
    ("device", "dtype", "backend"),
    [
        ("cpu", torch.bfloat16, FUSED[0]),
        *(pytest.param("cuda", dtype, backend, marks=ON_A_GPU) for dtype in HALVES for backend in FUSED),
    ],
)
def test_attention(device, dtype, backend):
    def reference(q, k, v):
        return F.scaled_dot_product_attention(q, k, v, is_causal=True)

    def kernel(q, k, v):
        with sdpa_kernel(backend):
            return reference(q, k, v)

    assert passes(reference, kernel, [(1, 2, 128, 64)] * 3, device, dtype)
