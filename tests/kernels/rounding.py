"""Ways to move between the storage and accumulator types, right and wrong."""

import ml_dtypes
import numpy as np


class FlushToZero:
    def load(self, operand):
        return flushed(super().load(operand))

    def store(self, result):
        return super().store(flushed(result))


class Unfused:
    """Every elementwise step writes a tensor of the storage type."""

    def intermediate(self, value):
        return self.rounded(value)


class Truncates:
    def store(self, result):
        nearest = super().store(result)
        overshot = np.abs(nearest.astype(self.accumulator)) > np.abs(result)
        return np.where(overshot, np.nextafter(nearest, np.zeros_like(nearest)), nearest)


class OnePercentLarge:
    def store(self, result):
        return super().store(result * 1.01)


class Saturates:
    """Infinities come out as the largest finite value."""

    def store(self, result):
        largest = float(ml_dtypes.finfo(self.storage).max)
        return super().store(np.clip(result, -largest, largest))


def loads_through(narrow):
    class LoadsNarrow:
        def load(self, operand):
            return super().load(operand.astype(narrow))

    return LoadsNarrow


class NarrowsWideOperands:
    """Converts every operand to the storage type on entry, the float32 ones of a half call too."""

    def load(self, operand):
        return self.rounded(super().load(operand))


class LoadsTf32:
    def load(self, operand):
        fraction, exponent = np.frexp(super().load(operand))
        return np.ldexp(np.rint(fraction * 2**11), exponent - 11)


def flushed(value):
    return np.where(np.abs(value) < np.finfo(np.float32).tiny, value * 0, value)
