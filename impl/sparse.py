"""The gradient of a table of which few rows were read, and the lookup that gives one."""

from dataclasses import dataclass, replace

from .definition import Arrays, Backward, Namespace, Op, Wanted
from .devices import check_same_place
from .dispatch import dispatch, dispatch_one
from .dtypes import Array, DType, Shape, converted
from .ops._checks import check_count, check_float, check_integers, check_range, check_rank
from .ops._sums import row_totals
from .tensor import Tensor
from .tracing.variable import Variable


@dataclass(frozen=True, eq=False)
class SparseRows:
    """`values[k]` belongs to row `rows[k]` of a tensor with `height` rows. Duplicates add up."""

    rows: Tensor
    values: Tensor
    height: int

    def __post_init__(self) -> None:
        check_integers("rows", self.rows)
        check_rank("rows", self.rows, 1)
        check_float("values", self.values)
        check_same_place("rows", self.rows.place, "values", self.values.place)
        check_count("height", self.height, least=0)
        if self.values.shape[:1] != self.rows.shape:
            raise ValueError(f"values {self.values.shape} must have a row for each of rows {self.rows.shape}")
        if not isinstance(self.rows, Variable):
            check_range("rows", self.rows.numpy(), self.height)

    @property
    def shape(self) -> Shape:
        return (self.height, *self.values.shape[1:])

    @property
    def dtype(self) -> DType:
        return self.values.dtype

    def astype(self, dtype: str) -> "SparseRows":
        return replace(self, values=self.values.astype(dtype))

    @property
    def place(self) -> str:
        return self.values.place

    def to(self, place: str) -> "SparseRows":
        return replace(self, rows=self.rows.to(place), values=self.values.to(place))

    def to_dense(self) -> Tensor:
        """Zero in the rows that are not listed."""
        return dispatch_one(_TO_DENSE, self.values, self.rows, shape=self.shape)


def _to_dense(xp: Namespace, values: Array, rows: Array, *, shape: Shape) -> Arrays:
    distinct, sums = row_totals(xp, values, rows)
    dense = xp.zeros(shape, values.dtype)
    dense[distinct] = sums
    return (dense,)


_TO_DENSE = Op("to_dense", _to_dense)


def joined(*terms: SparseRows, dtype: DType) -> SparseRows:
    """The sum of the terms, as a new list of all their rows."""
    operands = (tensor for term in terms for tensor in (term.rows, term.values))
    rows, values = dispatch(_JOIN, *operands, dtype=dtype)
    return SparseRows(rows, values, terms[0].height)


def _join(xp: Namespace, *operands: Array, dtype: DType) -> Arrays:
    return xp.concatenate(operands[::2]), xp.concatenate([converted(each, dtype) for each in operands[1::2]])


_JOIN = Op("join_rows", _join, native=True)


class RowsBackward(Backward):
    """A rule whose op returns the rows and the values of the first operand's gradient."""


def gather_rows(table: Tensor, indices: Tensor) -> Tensor:
    """`table[indices]`, for a table of any rank from 1. The gradient of `table` is a `SparseRows`."""
    return dispatch_one(_GATHER_ROWS, table, indices)


def _check_gather_rows(table: Tensor, indices: Tensor) -> None:
    check_float("the table", table)
    if not table.ndim:
        raise ValueError("the table must have rank 1 or more")
    check_integers("indices", indices)
    check_range("indices", indices.numpy(), table.shape[0])


def _gather_rows_backward(xp: Namespace, dy: Array, indices: Array, *, wanted: Wanted) -> Arrays:
    return indices.flatten(), dy.copy().reshape(indices.size, *dy.shape[indices.ndim :])


_GATHER_ROWS = Op(
    "gather_rows",
    lambda xp, table, indices: (table[indices.ravel()].reshape((*indices.shape, *table.shape[1:])),),
    _check_gather_rows,
    RowsBackward(Op("gather_rows_backward", _gather_rows_backward, native=True), operands=(1,)),
    native=True,
)
