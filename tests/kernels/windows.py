"""The skeleton of ops that slide a window over the last two axes."""

import math
from typing import NamedTuple

import numpy as np

from .skeleton import Skeleton, require


class Sweep(NamedTuple):
    """How the window moves along one axis."""

    size: int
    kernel: int
    stride: int
    padding: int
    dilation: int
    ceil_mode: bool


class Windowed(Skeleton):
    """Reads from flattened planes, each with one more cell at its end that stands for all the padding."""

    def sweeps(self, x, kernel, stride, padding, dilation, ceil_mode=False):
        require(x.ndim == 4, "x must have rank 4")
        pairs = (np.broadcast_to(setting, 2).tolist() for setting in (kernel, stride, padding, dilation))
        return [Sweep(*along, ceil_mode) for along in zip(x.shape[2:], *pairs, strict=True)]

    def window_count(self, sweep):
        room = sweep.size + 2 * sweep.padding - sweep.dilation * (sweep.kernel - 1) - 1
        if not sweep.ceil_mode:
            return room // sweep.stride + 1
        count = -(-room // sweep.stride) + 1
        return count - self.starts_past_input(count - 1, sweep)

    def starts_past_input(self, window, sweep):
        return window * sweep.stride - sweep.padding >= sweep.size

    def positions(self, sweep):
        require(
            min(sweep.kernel, sweep.stride, sweep.dilation) > 0 and sweep.padding >= 0, f"invalid {sweep}"
        )
        count = self.window_count(sweep)
        require(count > 0, "the window does not fit")
        return np.add.outer(self.starts(count, sweep), np.arange(sweep.kernel) * sweep.dilation)

    def starts(self, count, sweep):
        return np.arange(count) * sweep.stride - sweep.padding

    def offsets(self, down, across):
        """As (window row, window column, tap)."""
        rows, columns = self.positions(down)[:, None, :, None], self.positions(across)[:, None, :]
        inside = self.is_inside(rows, down) & self.is_inside(columns, across)
        offsets = np.where(inside, rows * across.size + columns, down.size * across.size)
        return offsets.reshape(*offsets.shape[:2], -1)

    def is_inside(self, positions, sweep):
        return (positions >= 0) & (positions < sweep.size)

    def planes(self, x, fill):
        flat = self.load(x).reshape(*x.shape[:2], math.prod(x.shape[2:]))
        return np.concatenate([flat, np.full((*x.shape[:2], 1), fill, flat.dtype)], axis=-1)

    def input_gradient(self, x, offsets, terms):
        """Adds `terms`, as (sample, channel, window row, window column, tap), back where they were read."""
        planes = np.zeros((*x.shape[:2], math.prod(x.shape[2:]) + 1), self.accumulator)
        origins = np.arange(0, planes.size, planes.shape[-1]).reshape(*x.shape[:2], 1, 1, 1)
        offsets, terms = np.broadcast_arrays(origins + offsets, terms)
        self.scatter(planes.ravel(), offsets.flatten(), terms.flatten())
        return self.store(planes[..., :-1].reshape(x.shape))
