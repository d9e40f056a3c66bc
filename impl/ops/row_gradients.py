"""The ops that ready a sparse gradient for an optimizer's update."""

from ..definition import Arrays, Namespace, Op
from ..dispatch import dispatch, dispatch_one
from ..dtypes import Array
from ..sparse import SparseRows
from ..tensor import Tensor
from ._checks import check_range
from ._sums import row_totals


def merge_rows(grad: SparseRows) -> SparseRows:
    """The same gradient with each row listed once, and its values in the accumulator type."""
    rows, values = dispatch(_MERGE, grad.rows, grad.values, height=grad.height)
    return SparseRows(rows, values, grad.height)


def _check_merge(rows: Tensor, values: Tensor, *, height: int) -> None:
    check_range("rows", rows.numpy(), height)  # again, because they may have been overwritten


def _merge(xp: Namespace, rows: Array, values: Array, *, height: int) -> Arrays:
    return row_totals(xp, values, rows)


_MERGE = Op("merge_rows", _merge, _check_merge, unrounded=(0, 1))


def spread_rows(merged: SparseRows) -> Tensor:
    """A merged gradient as a dense one, with zeros in the other rows."""
    return dispatch_one(_SPREAD, merged.rows, merged.values, height=merged.height)


def spread(xp: Namespace, rows: Array, values: Array, *, height: int) -> tuple[Array]:
    dense = xp.zeros((height, *values.shape[1:]), values.dtype)
    dense[rows] = values
    return (dense,)


_SPREAD = Op("spread_rows", spread)
