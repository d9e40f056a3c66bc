"""The gradient of a table of which few rows were read."""

from dataclasses import dataclass

from .dtypes import DType, Shape
from .tensor import Tensor


@dataclass(frozen=True, eq=False)
class SparseRows:
    """`values[k]` belongs to row `rows[k]` of a tensor with `height` rows. Duplicates add up."""

    rows: Tensor
    values: Tensor
    height: int

    @property
    def shape(self) -> Shape:
        return (self.height, *self.values.shape[1:])

    @property
    def dtype(self) -> DType:
        return self.values.dtype
