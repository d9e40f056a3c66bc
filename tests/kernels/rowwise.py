"""The skeletons of ops that work along some axes and leave the others alone."""

import numpy as np

from .skeleton import Skeleton, as_rows, require


def reduced_axes(kernel, x, axis):
    """In ascending order. A scalar answers to axis 0 and −1, but has no axis to reduce."""
    if axis is None:
        return tuple(range(x.ndim))
    axes = sorted(kernel.axis_index(each, max(x.ndim, 1)) for each in np.ravel(axis).tolist())
    require(len(set(axes)) == len(axes), "an axis is repeated")
    return tuple(axes) if x.ndim else ()


class Rowwise(Skeleton):
    """Sees x as a matrix with the chosen axes along its rows."""

    def rows(self, operand, axes):
        rows = as_rows(self.load(operand), axes)
        return rows.reshape(np.prod(rows.shape[:-1], dtype=int), rows.shape[-1])

    def from_rows(self, rows, shape, axes):
        order = [axis for axis in range(len(shape)) if axis not in axes] + list(axes)
        return rows.reshape([shape[axis] for axis in order]).transpose(np.argsort(order).tolist())


class Reduction(Rowwise):
    """An op adds `value`, with one entry per row."""

    def forward(self, x, *, axis=None, keepdims=False, **attrs):
        axes = reduced_axes(self, x, axis)
        kept = [size for index, size in enumerate(x.shape) if index not in axes]
        result = self.store(self.value(self.rows(x, axes), **attrs).reshape(kept))
        return np.expand_dims(result, axes) if keepdims else result


class DifferentiableReduction(Reduction):
    """An op adds `slopes`, the derivative of each row's value by each of its elements."""

    def backward(self, cotangent, x, *, axis=None, keepdims=False, **attrs):
        axes = reduced_axes(self, x, axis)
        dx = self.load(cotangent).reshape(-1, 1) * self.slopes(self.rows(x, axes), **attrs)
        return (self.store(self.from_rows(dx, x.shape, axes)),)


class RowMap(Rowwise):
    """An op adds `value` and `gradient`, which keep the shape of the rows."""

    def forward(self, x, *, axis=-1):
        axes = reduced_axes(self, x, axis)
        return self.store(self.from_rows(self.value(self.rows(x, axes)), x.shape, axes))

    def backward(self, cotangent, x, *, axis=-1):
        axes = reduced_axes(self, x, axis)
        dx = self.gradient(self.rows(cotangent, axes), self.rows(x, axes))
        return (self.store(self.from_rows(dx, x.shape, axes)),)
