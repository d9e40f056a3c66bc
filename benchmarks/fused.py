"""The time of `check_kernel` at standard effort, on references that take about 10 ms. The target is 10 s."""

import time
import timeit
from functools import partial

import torch
import torch.nn.functional as F

from opproof.harness import check_kernel

TARGET = 0.01  # seconds


def mlp(x, w_gate, w_up, w_down):
    return (F.silu(x @ w_gate) * (x @ w_up)) @ w_down


def add_rms_norm(x, residual, gain):
    total = x.float() + residual.float()
    return (total * torch.rsqrt(total.square().mean(-1, keepdim=True) + 1e-6) * gain).to(x.dtype)


def attention(q, k, v):
    return (q @ k.mT / 8).softmax(-1) @ v


def conv_block(x, w):
    return F.max_pool2d(F.relu(F.conv2d(x, w, padding=1)), 2)


# The shapes of each, for a number of rows.
SHAPES = {
    mlp: lambda n: [(n, 512), (512, 1024), (512, 1024), (1024, 512)],
    add_rms_norm: lambda n: [(n, 1024), (n, 1024), (1024,)],
    attention: lambda n: [(n // 32 + 1, 256, 64)] * 3,
    conv_block: lambda n: [(n // 64 + 1, 32, 32, 32), (64, 32, 3, 3)],
}


def example(reference, dtype, rows):
    shapes = SHAPES[reference](rows)
    scales = [(shape[0] if len(shape) == 2 and shape != shapes[0] else 1) ** -0.5 for shape in shapes]
    return [(scale * torch.randn(shape)).to(dtype) for scale, shape in zip(scales, shapes, strict=True)]


def seconds(reference, args):
    return min(timeit.repeat(partial(reference, *args), number=1, repeat=7))


def largest_example(reference, dtype):
    """The last one within the target. Time jumps where arrays outgrow a cache, so the steps are small."""
    rows = 1
    while seconds(reference, example(reference, dtype, more := rows + rows // 8 + 1)) <= TARGET:
        rows = more
    return example(reference, dtype, rows)


def main():
    print("| | reference, ms | forward, s | cases | with gradients, s | cases |\n|---|---|---|---|---|---|")
    for reference in SHAPES:
        for dtype in (torch.float32, torch.bfloat16):
            args = largest_example(reference, dtype)
            # Numba compiles the rules that this size needs, and caches them.
            check_kernel(reference, reference, args, gradients=True, effort="quick")
            cells = [
                f"{reference.__name__}, {str(dtype).removeprefix('torch.')}",
                f"{1e3 * seconds(reference, args):.1f}",
            ]
            for gradients in (False, True):
                began = time.perf_counter()
                (result,) = check_kernel(reference, reference, args, gradients=gradients).results
                cells += [f"{time.perf_counter() - began:.1f}", str(result.cases)]
            print(f"| {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
