"""A training step of ResNet-18, batch 16 at 224×224 in float32, beside PyTorch's. Usage: resnet.py THREADS

Memory is how far a new process grows, from before the model is built to the end of two steps.
"""

import ctypes
import multiprocessing
import resource
import sys
from collections.abc import Callable
from pathlib import Path

from timing import Call, fastest, show, use_threads

use_threads(int(sys.argv[1]))
sys.path.append(str(Path(__file__).parents[1] / "tests"))

import numpy as np
import psutil

SHAPE, RATE, MOMENTUM = (16, 3, 224, 224), 0.01, 0.9


def batch(shape: tuple[int, ...]) -> tuple[np.ndarray, np.ndarray]:
    rng = np.random.default_rng(0)
    return rng.standard_normal(shape, np.float32), rng.integers(1000, size=shape[0])


def our_step(shape: tuple[int, ...]) -> Call:
    from opproof.impl import Tensor, nn, ops, optimizer

    model, (images, labels) = nn.resnet18(), map(Tensor, batch(shape))
    descent = optimizer.Momentum(RATE, MOMENTUM, parameters=model.parameters())

    def step() -> None:
        descent.clear_grad()
        ops.cross_entropy(model(images), labels).backward()
        descent.step()

    return step


def torch_step(shape: tuple[int, ...]) -> Call:
    import torch
    from torch_resnet import resnet_logits

    from opproof.impl import nn

    weights = {name: torch.from_numpy(tensor.numpy()) for name, tensor in nn.resnet18().state_dict().items()}
    trained = [tensor.requires_grad_() for name, tensor in weights.items() if "running" not in name]
    descent, (images, labels) = torch.optim.SGD(trained, RATE, MOMENTUM), map(torch.from_numpy, batch(shape))

    def step() -> None:
        descent.zero_grad()
        logits = resnet_logits(weights, images, (2, 2, 2, 2), training=True)
        torch.nn.functional.cross_entropy(logits, labels).backward()
        descent.step()

    return step


def growth(make: Callable[[tuple[int, ...]], Call]) -> int:
    make((2, 3, 64, 64))()  # loads the library and its kernels
    ctypes.CDLL(None).malloc_trim(0)  # or the step would grow unseen into what that has freed
    before, step = psutil.Process().memory_info().rss, make(SHAPE)
    step(), step()
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 - before


def main() -> None:
    with multiprocessing.get_context("spawn").Pool(1, maxtasksperchild=1) as pool:
        our_memory, their_memory = pool.map(growth, (our_step, torch_step), chunksize=1)
    ours, theirs = fastest([our_step(SHAPE), torch_step(SHAPE)], turns=2, repeats=2)
    show(f"ResNet-18 step, threads: {sys.argv[1]}", ours, "torch", theirs, "s")
    show("ResNet-18 step, memory", our_memory, "torch", their_memory, "MB")


if __name__ == "__main__":
    main()
