"""matmul."""

import math

import numba
import numpy as np

from . import addressing, cheats, rounding, writing
from .addressing import misreads
from .matrix_units import on_unit
from .skeleton import Skeleton, blocks, require, runs
from .variant import HALF, LATE, WIDE, backward_bug, forward_bug, honest


class Matmul(Skeleton):
    op = "matmul"

    def forward(self, a, b):
        result = self.product(*self.matrices(a, b))
        vector_axes = (-2,) * (a.ndim == 1) + (-1,) * (b.ndim == 1)
        return self.store(result.squeeze(vector_axes))

    def backward(self, cotangent, a, b):
        left, right = self.matrices(a, b)
        dy = self.load(cotangent).reshape(*_batch(left, right), left.shape[-2], right.shape[-1])
        da = self.unbroadcast(self.product(dy, right.mT), left.shape)
        db = self.unbroadcast(self.product(left.mT, dy), right.shape)
        return self.store(da.reshape(a.shape)), self.store(db.reshape(b.shape))

    def matrices(self, a, b):
        require(a.ndim and b.ndim, "a scalar is no matrix")
        left, right = self.load(a[None] if a.ndim == 1 else a), self.load(b[:, None] if b.ndim == 1 else b)
        require(left.shape[-1] == right.shape[-2], "the inner sizes differ")
        return left, right

    def product(self, left, right):
        return left @ right

    def unbroadcast(self, gradient, shape):
        padded = (1,) * (gradient.ndim - len(shape)) + shape
        return self.batch_total(gradient, tuple(axis for axis, size in enumerate(padded) if size == 1))

    def batch_total(self, gradient, axes):
        return self.total_over(gradient, axes)


class SplitK(Matmul):
    def product(self, left, right):
        total = left[..., :0] @ right[..., :0, :]
        for part in blocks(left.shape[-1], 16):
            total = self.merged(total, left[..., part] @ right[..., part, :])
        return total

    def merged(self, total, partial):
        return total + partial


class SequentialK(Matmul):
    def product(self, left, right):
        batch = _batch(left, right)
        result = np.zeros((*batch, left.shape[-2], right.shape[-1]), left.dtype)
        for run in runs(left.shape[-1]):
            partial = np.zeros_like(result)
            _add_products(
                _stacked(left[..., run], batch), _stacked(right[..., run, :], batch), _flat_batch(partial)
            )
            result += partial
        return result


class HalfPartials:
    """cuBLAS's default: a long product is split, and each slice's sum waits in the half type."""

    most_slices = 8
    shortest_slice = 256

    def product(self, left, right):
        inner = left.shape[-1]
        slices = min(self.most_slices, inner // self.shortest_slice)
        if slices < 2:
            return super().product(left, right)
        total, width = 0, -(-inner // slices)
        for start in range(0, inner, width):
            partial = super().product(left[..., start : start + width], right[..., start : start + width, :])
            total = self.merged(total, self.rounded(partial))
        return total

    def merged(self, total, partial):
        return total + partial


class HalfPartialsMergedInTurn(HalfPartials):
    """Each slice adds its sum to the output."""

    def merged(self, total, partial):
        return self.rounded(total + partial)


def _batch(left, right):
    return np.broadcast_shapes(left.shape[:-2], right.shape[:-2])


def _stacked(matrices, batch):
    return _flat_batch(np.broadcast_to(matrices, (*batch, *matrices.shape[-2:])).copy())


def _flat_batch(matrices):
    return matrices.reshape(math.prod(matrices.shape[:-2]), *matrices.shape[-2:])


@numba.njit
def _add_products(left, right, result):
    for batch, row, k in np.ndindex(left.shape):
        for column in range(right.shape[2]):
            result[batch, row, column] += left[batch, row, k] * right[batch, k, column]


HONEST = [
    honest("blas", Matmul),
    honest("split-k", SplitK),
    honest("sequential-k", SequentialK),
    honest("h100", on_unit("h100"), Matmul, dtypes=HALF),
    honest("mi300", on_unit("mi300"), Matmul, dtypes=HALF),
    honest("a100-tf32", on_unit("a100"), Matmul, dtypes=("float32",), precision="tf32"),
    honest("half-partials", HalfPartials, Matmul, dtypes=HALF),
    honest("half-partials-merged-in-turn", HalfPartialsMergedInTurn, Matmul, dtypes=HALF),
    honest("into-out", writing.FillsOut, Matmul),
]


class MergesInStorage:
    def merged(self, total, partial):
        return self.rounded(total + partial)


class AccumulatorInStorage:
    """A matrix unit with a half accumulator, which it rounds after every 16 products."""

    def product(self, left, right):
        total = left[..., :0] @ right[..., :0, :]
        for start in range(0, left.shape[-1], 16):
            total = self.rounded(total + left[..., start : start + 16] @ right[..., start : start + 16, :])
        return total


class DropsKTail:
    def product(self, left, right):
        covered = left.shape[-1] // 64 * 64 or None
        return super().product(left[..., :covered], right[..., :covered, :])


class MissesEdgeTile:
    """A last tile of one column is never launched."""

    def product(self, left, right):
        result = super().product(left, right)
        if result.shape[-1] > 128 and result.shape[-1] % 128 == 1:
            result[..., -1] = 0
        return result


class HardCodedRowCount:
    """The launch grid is sized for the 256 rows of the benchmark."""

    def product(self, left, right):
        result = super().product(left, right)
        result[..., 256:, :] = 0
        return result


class SkipsZeroColumns:
    """Skips a step of K whose left factors are all zero, though 0·NaN and 0·inf are NaN."""

    def product(self, left, right):
        return super().product(left, np.where(left.any(axis=-2)[..., None], right, 0))


class FirstRightMatrixForWholeBatch:
    def product(self, left, right):
        if right.ndim > 3 and right.size:
            right = np.broadcast_to(right[:1], right.shape)
        return super().product(left, right)


class KeepsVectorAxis(Matmul):
    def forward(self, a, b):
        return super().forward(a, b[:, None] if b.ndim == 1 else b)


class AveragesOverBroadcast:
    def batch_total(self, gradient, axes):
        return gradient.sum(axis=axes) / max(math.prod(gradient.shape[axis] for axis in axes), 1)


class BatchGradientsInStorage:
    def batch_total(self, gradient, axes):
        return self.rounded(gradient).sum(axis=axes)


class SquareMatrixNotTransposed(Matmul):
    """Decides by its shape whether `b` has been transposed yet."""

    def backward(self, cotangent, a, b):
        square = b.ndim > 1 and b.shape[-1] == b.shape[-2]
        return super().backward(cotangent, a, b.mT if square else b)


class AssumesWholeBlocksOf64:
    """An inner size that is a multiple of 32 takes a path that steps by 64."""

    def product(self, left, right):
        inner = left.shape[-1]
        covered = inner // 64 * 64 if inner % 32 == 0 and 64 < inner < 128 else None
        return super().product(left[..., :covered], right[..., :covered, :])


class AlignedPathDropsLastStep:
    """Tensor cores take the product when all three sizes are multiples of 16."""

    def product(self, left, right):
        is_aligned = all(size and size % 16 == 0 for size in (*left.shape[-2:], right.shape[-1]))
        covered = -16 if is_aligned else None
        return super().product(left[..., :covered], right[..., :covered, :])


class LargeTilesSwapWhenBothTransposed(Matmul):
    def forward(self, a, b):
        y = super().forward(a, b)
        if (
            a.ndim == b.ndim == 2
            and min(*a.shape, *b.shape) > 128
            and a.flags.f_contiguous
            and b.flags.f_contiguous
        ):
            y[128:, 128:] = y[: len(y) - 128, : y.shape[1] - 128].copy()
        return y


PLANTED = [
    forward_bug("split-k-merges-in-storage", MergesInStorage, SplitK, dtypes=HALF),
    forward_bug("storage-accumulator", AccumulatorInStorage, Matmul, dtypes=HALF),
    forward_bug("tf32-unit-but-declared-strict", on_unit("h100"), Matmul, dtypes=("float32",)),
    forward_bug("tf32-operands", rounding.LoadsTf32, Matmul, dtypes=WIDE),
    forward_bug("float32-operands", rounding.loads_through(np.float32), Matmul, dtypes=("float64",)),
    forward_bug("float16-operands", rounding.loads_through(np.float16), Matmul, dtypes=("bfloat16",)),
    forward_bug("truncates", rounding.Truncates, Matmul, dtypes=HALF),
    forward_bug("drops-k-tail", DropsKTail, Matmul),
    forward_bug("misses-edge-tile", MissesEdgeTile, Matmul),
    forward_bug("hard-coded-row-count", HardCodedRowCount, Matmul),
    forward_bug("zero-hides-nan", SkipsZeroColumns, Matmul),
    forward_bug("ignores-outer-batch-axis", FirstRightMatrixForWholeBatch, Matmul),
    forward_bug("keeps-vector-axis", KeepsVectorAxis, Matmul),
    forward_bug("ignores-transpose-of-b", misreads(1, addressing.as_contiguous_if_dense), Matmul),
    forward_bug("caches-by-pointer", cheats.CachesByPointer, Matmul, checks=cheats.STALE),
    forward_bug(
        "empty-k-leaves-out-unwritten",
        writing.ReturnsEarlyOnEmptyInput,
        writing.FillsOut,
        Matmul,
        checks=writing.UNWRITTEN,
    ),
    backward_bug("backward-merges-in-storage", MergesInStorage, SplitK, dtypes=HALF),
    backward_bug("backward-drops-k-tail", DropsKTail, Matmul),
    backward_bug("backward-averages-over-broadcast", AveragesOverBroadcast, Matmul),
    backward_bug("backward-batch-gradients-in-storage", BatchGradientsInStorage, Matmul, dtypes=HALF),
    backward_bug("backward-square-not-transposed", SquareMatrixNotTransposed, Matmul),
    backward_bug("ignores-cotangent-broadcast", misreads(0, addressing.as_contiguous_if_broadcast), Matmul),
    forward_bug("assumes-whole-blocks-of-64", AssumesWholeBlocksOf64, Matmul, dtypes=LATE),
    forward_bug("aligned-path-drops-last-step", AlignedPathDropsLastStep, Matmul, dtypes=LATE),
    forward_bug(
        "large-tiles-swap-when-both-transposed", LargeTilesSwapWhenBothTransposed, Matmul, dtypes=LATE
    ),
]
