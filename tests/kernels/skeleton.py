"""The steps that every kernel shares."""

import numpy as np

MOST_BLOCKS = 32


class Skeleton:
    """Widens its operands, computes in the accumulator type and rounds once.

    An op adds `op`, `forward` and, if it has a gradient, `backward`.
    """

    takes_out = False

    def kernel(self, *tensors, **attrs):
        return self._enter(self.forward, tensors, attrs)

    def vjp(self, cotangent, *tensors, **attrs):
        leading = cotangent[0] if isinstance(cotangent, tuple) else cotangent
        return self._enter(self.backward, (leading, *tensors), attrs)

    def _enter(self, body, operands, attrs):
        self.storage = operands[0].dtype.type
        self.accumulator = np.float64 if self.storage is np.float64 else np.float32
        with np.errstate(all="ignore"):
            return self.launch(body, *operands, **attrs)

    def launch(self, body, *operands, **attrs):
        """Runs one pass. In the backward pass, operand 0 is the cotangent."""
        return body(*operands, **attrs)

    def load(self, operand):
        return np.array(operand, self.accumulator, order="C")

    def store(self, result):
        return np.array(result, self.storage, order="C")

    def rounded(self, value):
        """`value` after a trip through the storage type."""
        return np.asarray(value).astype(self.storage).astype(self.accumulator)

    def intermediate(self, value):
        """Marks the result of an elementwise step, which a fused kernel keeps in a register."""
        return value

    def total(self, terms):
        """The sum over the last axis, which NumPy adds pairwise when it is contiguous."""
        return np.ascontiguousarray(terms).sum(axis=-1)


def blocks(length, smallest):
    """Slices that cover an axis, few enough for a Python loop."""
    width = max(smallest, -(-length // MOST_BLOCKS))
    return [slice(start, start + width) for start in range(0, length, width)]
