"""The fused CPU kernels of `impl` beside PyTorch's.

Both sides go through their public API, on the same values and the same number of threads. They take turns,
and each reports its fastest repeat. A ratio below 1 means that `impl` is faster.
"""

import argparse
import math
import os
import timeit
from collections.abc import Callable, Iterator

import numpy as np
import torch

from opproof.impl import Tensor, grad, ops

DTYPES = ("float64", "float32", "float16", "bfloat16")
IMAGES, GROUPS = (8, 64, 64, 64), 32
PARAMETERS = 1 << 22

Contest = tuple[str, Callable[[], object], Callable[[], object]]


def both(values: np.ndarray, dtype: str, *, tracked: bool = False) -> tuple[Tensor, torch.Tensor]:
    """The values as a tensor of each library, with their strides kept."""
    theirs = torch.from_numpy(values).to(getattr(torch, dtype), copy=True).requires_grad_(tracked)
    return Tensor(values.astype(dtype), stop_gradient=not tracked), theirs


def group_norm_contests(dtype: str, layout: str, rng: np.random.Generator) -> Iterator[Contest]:
    def images() -> np.ndarray:
        samples, channels, *space = IMAGES
        if layout == "NCHW":
            return rng.standard_normal(IMAGES)
        return np.moveaxis(rng.standard_normal((samples, *space, channels)), -1, 1)

    operands = (images(), rng.standard_normal(IMAGES[1]), rng.standard_normal(IMAGES[1]))
    ours, theirs = zip(*(both(values, dtype, tracked=True) for values in operands), strict=True)
    our_dy, their_dy = both(images(), dtype)

    def our_forward() -> Tensor:
        return ops.group_norm(*ours, groups=GROUPS)[0]

    def their_forward() -> torch.Tensor:
        return torch.nn.functional.group_norm(theirs[0], GROUPS, *theirs[1:])

    yield f"group_norm {layout} forward", our_forward, their_forward
    our_y, their_y = our_forward(), their_forward()
    yield (
        f"group_norm {layout} backward",
        lambda: grad([our_y], ours, [our_dy]),
        lambda: torch.autograd.grad(their_y, theirs, their_dy, retain_graph=True),
    )


def adam_contest(dtype: str, rng: np.random.Generator) -> Contest:
    (param, their_param), (gradient, their_gradient) = (
        both(rng.standard_normal(PARAMETERS), dtype) for _ in range(2)
    )
    moment1, moment2 = (Tensor(np.zeros(PARAMETERS, dtype)) for _ in range(2))
    their_param.grad = their_gradient
    optimizer = torch.optim.Adam([their_param], lr=1e-3, fused=True)
    return "adam", lambda: ops.adam(param, gradient, moment1, moment2, step=10, lr=1e-3), optimizer.step


def fastest(calls: list[Callable[[], object]], turns: int) -> list[float]:
    """Each call's best time in milliseconds."""
    best = [math.inf] * len(calls)
    for _ in range(turns):
        for position, call in enumerate(calls):
            # Several calls a turn, because PyTorch's threads keep spinning on the cores after its turn ends.
            best[position] = min(best[position], 1e3 * min(timeit.repeat(call, number=1, repeat=10)))
    return best


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--threads", type=int, default=1)
    parser.add_argument("--turns", type=int, default=4)
    parser.add_argument("--dtype", choices=DTYPES, action="append", help="default: all four")
    options = parser.parse_args()
    os.environ["OPPROOF_NUM_THREADS"] = str(options.threads)
    torch.set_num_threads(options.threads)

    print(f"group_norm: {IMAGES}, {GROUPS} groups. adam: {PARAMETERS:,} parameters, beside fused=True.")
    print(f"threads: {options.threads}. torch: {torch.__version__}.\n")
    print(f"{'kernel':<26}{'dtype':<10}{'impl ms':>9}{'torch ms':>10}{'ratio':>7}")
    rng = np.random.default_rng(0)
    for dtype in options.dtype or DTYPES:
        contests = [
            contest for layout in ("NCHW", "NHWC") for contest in group_norm_contests(dtype, layout, rng)
        ]
        for name, *calls in [*contests, adam_contest(dtype, rng)]:
            ours, theirs = fastest(calls, options.turns)
            print(f"{name:<26}{dtype:<10}{ours:>9.2f}{theirs:>10.2f}{ours / theirs:>7.2f}", flush=True)


if __name__ == "__main__":
    main()
