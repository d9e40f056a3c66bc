"""`impl`'s optimizer steps and unscaling, beside PyTorch's and beside a copy. Usage: optimizers.py THREADS"""

import sys
from concurrent.futures import ThreadPoolExecutor

from timing import Call, fastest, show, use_threads

THREADS = int(sys.argv[1])
use_threads(THREADS)

import numpy as np
import torch

from opproof.impl import Parameter, Tensor, amp, optimizer

LARGE, SMALL = [2**22], [256] * 1000


def our_parameters(sizes: list[int], dtype: str = "float32") -> list[Parameter]:
    rng = np.random.default_rng(0)
    parameters = [Parameter(rng.standard_normal(size).astype(dtype)) for size in sizes]
    for parameter in parameters:
        parameter.grad = Tensor(rng.standard_normal(parameter.shape).astype(dtype))
    return parameters


def torch_parameters(sizes: list[int]) -> list[torch.Tensor]:
    parameters = [torch.randn(size, requires_grad=True) for size in sizes]
    for parameter in parameters:
        parameter.grad = torch.randn_like(parameter)
    return parameters


def copy_of(traffic: int) -> Call:
    """It reads half of so many bytes, and writes the other half."""
    sources, targets = np.ones((2, THREADS, traffic // 2 // THREADS), np.uint8)
    pool = ThreadPoolExecutor(THREADS)
    return lambda: list(pool.map(np.copyto, targets, sources))


def our_unscale() -> Call:
    held = optimizer.SGD(parameters=our_parameters(SMALL))
    scaler = amp.GradScaler(init_loss_scaling=1.0)
    return lambda: (scaler.unscale_(held), scaler.update())


def torch_unscale() -> Call:
    held = torch.optim.SGD(torch_parameters(SMALL))
    scaler = torch.amp.GradScaler("cpu", init_scale=1.0)
    scaler.scale(torch.ones(()))  # makes its scale
    return lambda: (scaler.unscale_(held), scaler.update())


def main() -> None:
    print(f"threads: {THREADS}")
    for name in ("Adam", "AdamW"):
        ours = getattr(optimizer, name)(parameters=our_parameters(LARGE))
        theirs = getattr(torch.optim, name)(torch_parameters(LARGE), fused=True)
        ours, theirs = fastest([ours.step, theirs.step])
        show(f"{name}, 4M float32", ours, "torch fused", theirs)

        mixed = getattr(optimizer, name)(parameters=our_parameters(LARGE, "bfloat16"), multi_precision=True)
        # The gradient is read. The parameter, its master and two moments are read and written.
        ours, copy = fastest([mixed.step, copy_of(LARGE[0] * (2 + 2 * (2 + 3 * 4)))])
        show(f"{name}, 4M bfloat16 with master weights", ours, "a copy of the same bytes", copy)

    many = optimizer.Adam(parameters=our_parameters(SMALL), use_multi_tensor=True)
    peers = [torch.optim.Adam(torch_parameters(SMALL), **{mode: True}).step for mode in ("fused", "foreach")]
    ours, fused, foreach = fastest([many.step, *peers])
    show("Adam, 1,000 tensors of 256", ours, "torch fused", fused)
    show("the same", ours, "torch foreach", foreach)
    ours, theirs = fastest([our_unscale(), torch_unscale()])
    show("unscale, 1,000 tensors of 256", ours, "torch foreach", theirs)


if __name__ == "__main__":
    main()
