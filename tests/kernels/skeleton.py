"""The steps that every kernel shares."""

import math

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

MOST_BLOCKS = 32
LONGEST_RUN = 2**18  # the most terms that an honest kernel adds one after another


class Skeleton:
    """Widens its operands, computes in the accumulator type and rounds once.

    An op adds `op`, `forward` and, if it has a gradient, `backward`.
    """

    takes_out = False
    storage_operand = 0

    def kernel(self, *tensors, **attrs):
        return self._enter(self.forward, (), tensors, attrs)

    def vjp(self, cotangent, *tensors, **attrs):
        leading = cotangent[0] if isinstance(cotangent, tuple) else cotangent
        return self._enter(self.backward, (leading,), tensors, attrs)

    def _enter(self, body, cotangents, tensors, attrs):
        self.storage = tensors[self.storage_operand].dtype.type
        self.accumulator = np.float64 if self.storage is np.float64 else np.float32
        with np.errstate(all="ignore"):
            return self.launch(body, *cotangents, *tensors, **attrs)

    def launch(self, body, *operands, **attrs):
        """Runs one pass. In the backward pass, operand 0 is the cotangent."""
        return body(*operands, **attrs)

    def load(self, operand):
        return np.array(operand, self.accumulator, order="C")

    def store(self, result):
        return np.array(result, self.storage, order="C")

    def store_like(self, result, operand):
        """For an operand that may be wider than the storage type, or absent."""
        if operand is None:
            return None
        result = np.reshape(result, operand.shape)
        return self.store(result) if operand.dtype == self.storage else np.array(result, operand.dtype)

    def load_shaped(self, operand, shape):
        require(operand.shape == shape, f"expected shape {shape}, not {operand.shape}")
        return self.load(operand)

    def load_indices(self, operand, size):
        indices = np.array(operand, np.int64, order="C")
        require(np.all((indices >= 0) & (indices < size)), f"an index lies outside [0, {size})")
        return indices

    def axis_index(self, axis, rank):
        return normalize_axis_index(axis, rank)

    def rounded(self, value):
        """`value` after a trip through the storage type."""
        return np.asarray(value).astype(self.storage).astype(self.accumulator)

    def intermediate(self, value):
        """Marks the result of an elementwise step, which a fused kernel keeps in a register."""
        return value

    def total(self, terms):
        """The sum over the last axis, which NumPy adds pairwise when it is contiguous."""
        return np.ascontiguousarray(terms).sum(axis=-1)

    def total_over(self, terms, axes):
        return self.total(as_rows(terms, axes))

    def total_to(self, terms, shape):
        """Undoes a broadcast from `shape`."""
        padded = (1,) * (np.ndim(terms) - len(shape)) + shape
        axes = [axis for axis, size in enumerate(padded) if size != np.shape(terms)[axis]]
        return np.reshape(self.total_over(terms, axes) if axes else terms, shape)

    def scatter(self, target, offsets, terms):
        """Adds each term at its offset into the flat `target`, one by one within a run, as atomics do."""
        first, *others = runs(len(terms))
        np.add.at(target, offsets[first], terms[first])
        for run in others:
            partial = np.zeros_like(target)
            np.add.at(partial, offsets[run], terms[run])
            target += partial


def require(condition, message):
    if not condition:
        raise ValueError(message)


def as_rows(values, axes):
    """`values` with `axes` merged into one last axis."""
    kept = values.ndim - len(axes)
    moved = np.moveaxis(values, axes, range(kept, values.ndim))
    return moved.reshape(*moved.shape[:kept], math.prod(moved.shape[kept:]))


def runs(length):
    """One slice or more, each short enough for a serial sum."""
    return [slice(start, start + LONGEST_RUN) for start in range(0, max(length, 1), LONGEST_RUN)]


def blocks(length, smallest):
    """Slices that cover an axis, few enough for a Python loop."""
    width = max(smallest, -(-length // MOST_BLOCKS))
    return [slice(start, start + width) for start in range(0, length, width)]
