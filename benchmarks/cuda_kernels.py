"""The fused CUDA kernels of `impl` beside PyTorch's, and beside a copy of the same bytes on the device.

All go through their public API, so launch overhead counts. They take turns, and each reports its fastest
batch of calls. A ratio below 1 means that `impl` is faster.
"""

import argparse
import math
import sys
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np
import torch
from torch.nn import functional

from opproof import impl
from opproof.impl import devices, ops

DTYPES = ("float32", "float16", "bfloat16", "float64")
# A full batch, and one too small to fill a card with a block for each group or row.
IMAGES, ROWS = ((32, 256, 64, 64), (1, 128, 256, 256)), ((16384, 4096), (4, 131072))
PARAMETERS, GROUPS = 1 << 26, 32
DRY_RUN = {"images": ((2, 32, 4, 4),), "rows": ((3, 64),), "parameters": 256}


@dataclass(frozen=True)
class Contest:
    name: str
    ours: Callable[[], object]
    theirs: Callable[[], object]
    moved: int  # the fewest elements that it must read and write


@dataclass(frozen=True)
class Table:
    place: str
    torch_device: str
    dtype: str

    def both(self, *shape: int, channels_last: bool = False) -> tuple[impl.Tensor, torch.Tensor]:
        """The same values in each library. Ours has the NHWC shape where PyTorch has such strides."""
        values = np.random.default_rng(0).standard_normal(shape, np.float32)
        theirs = torch.from_numpy(values).to(self.torch_device, getattr(torch, self.dtype))
        if channels_last:
            values = np.ascontiguousarray(np.moveaxis(values, 1, -1))
            theirs = theirs.contiguous(memory_format=torch.channels_last)
        ours = impl.to_tensor(values, self.dtype, stop_gradient=False, place=self.place)
        return ours, theirs.requires_grad_()

    def passes(
        self, name: str, pairs: list[tuple[impl.Tensor, torch.Tensor]], ours: Callable, theirs: Callable
    ) -> Iterator[Contest]:
        """Forward and backward. The first operand serves as the cotangent too."""
        our_inputs, their_inputs = zip(*pairs, strict=True)
        our_y, their_y, size = ours(*our_inputs), theirs(*their_inputs), pairs[0][1].numel()
        yield Contest(f"{name} forward", lambda: ours(*our_inputs), lambda: theirs(*their_inputs), 2 * size)
        yield Contest(
            f"{name} backward",
            lambda: impl.grad([our_y], our_inputs, [our_inputs[0].detach()]),
            lambda: torch.autograd.grad(their_y, their_inputs, their_inputs[0].detach(), retain_graph=True),
            3 * size,
        )

    def group_norm(self, shape: tuple[int, ...], layout: str) -> Iterator[Contest]:
        return self.passes(
            f"group_norm {layout} {shape}",
            [self.both(*shape, channels_last=layout == "NHWC"), self.both(shape[1]), self.both(shape[1])],
            lambda *inputs: ops.group_norm(*inputs, groups=GROUPS, data_layout=layout)[0],
            lambda x, *weights: functional.group_norm(x, GROUPS, *weights),
        )

    def row_ops(self, shape: tuple[int, int]) -> Iterator[Contest]:
        x, scale, bias, row = self.both(*shape), self.both(shape[1]), self.both(shape[1]), shape[1:]
        yield from self.passes(
            f"layer_norm {shape}",
            [x, scale, bias],
            lambda *inputs: ops.layer_norm(*inputs)[0],
            lambda x, *weights: functional.layer_norm(x, row, *weights),
        )
        yield from self.passes(
            f"rms_norm {shape}", [x, scale], ops.rms_norm, lambda x, scale: functional.rms_norm(x, row, scale)
        )
        yield from self.passes(
            f"softmax {shape}", [x], lambda x: ops.softmax(x, axis=-1), lambda x: torch.softmax(x, -1)
        )

    def adamw(self, size: int) -> Contest:
        (ours, theirs), (our_gradient, their_gradient) = self.both(size), self.both(size)
        ours.grad, theirs.grad = our_gradient.detach(), their_gradient.detach()
        optimizers = impl.optimizer.AdamW(1e-3, parameters=[ours]), torch.optim.AdamW([theirs], fused=True)
        return Contest(f"adamw ({size},)", optimizers[0].step, optimizers[1].step, 7 * size)

    def contests(self, images=IMAGES, rows=ROWS, parameters=PARAMETERS) -> Iterator[Contest]:
        for shape in images:
            for layout in ("NCHW", "NHWC"):
                yield from self.group_norm(shape, layout)
        for shape in rows:
            yield from self.row_ops(shape)
        yield self.adamw(parameters)

    def copy(self, moved: int) -> Callable[[], object]:
        source = torch.zeros(moved // 2, dtype=getattr(torch, self.dtype), device=self.torch_device)
        target = torch.empty_like(source)
        return lambda: target.copy_(source)


def fastest(
    calls: list[Callable[[], object]], wait: Callable[[], None], turns: int, batch: int
) -> list[float]:
    """Each call's best time in milliseconds. The first turn also compiles."""
    best = [math.inf] * len(calls)
    for _ in range(turns):
        for position, call in enumerate(calls):
            wait()
            start = time.perf_counter()
            for _ in range(batch):
                call()
            wait()
            best[position] = min(best[position], 1e3 * (time.perf_counter() - start) / batch)
    return best


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--dtype", choices=DTYPES, action="append", help="default: all four")
    parser.add_argument("--dry-run", action="store_true", help="make each call in the emulator, untimed")
    options = parser.parse_args()
    if options.dry_run:
        for dtype in options.dtype or DTYPES:
            table = Table("cuda-emulated", "cpu", dtype)
            for contest in table.contests(**DRY_RUN):
                contest.ours(), contest.theirs(), table.copy(contest.moved)()
                print(f"{contest.name} {dtype}: emulated, not timed")
        return
    if reason := devices.why_unavailable("cuda") or (not torch.cuda.is_available() and "PyTorch sees no GPU"):
        print(f"cannot run: {reason}", file=sys.stderr)
        sys.exit(2)

    print(f"{torch.cuda.get_device_name()}, torch {torch.__version__}\n")
    print(f"{'kernel':<48}{'dtype':<10}{'impl ms':>9}{'to torch':>10}{'to copy':>9}")
    for dtype in options.dtype or DTYPES:
        table = Table("cuda", "cuda", dtype)
        for contest in table.contests():
            calls = [contest.ours, contest.theirs, table.copy(contest.moved)]
            ours, theirs, copy = fastest(calls, torch.cuda.synchronize, turns=4, batch=10)
            print(
                f"{contest.name:<48}{dtype:<10}{ours:>9.3f}{ours / theirs:>10.2f}{ours / copy:>9.2f}",
                flush=True,
            )


if __name__ == "__main__":
    main()
