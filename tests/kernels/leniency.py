"""Ways to answer an invalid call, which must raise."""

import numpy as np

ACCEPTED = ("error",)


class WrapsAxis:
    def axis_index(self, axis, rank):
        return axis % rank


class AllowsIndexEqualToSize:
    """The bounds check has <= for <."""

    def load_indices(self, operand, size):
        return np.minimum(super().load_indices(operand, size + 1), size - 1)


class TrustsShapes:
    def load_shaped(self, operand, shape):
        return np.resize(self.load(operand), shape)
