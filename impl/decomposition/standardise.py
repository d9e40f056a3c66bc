"""What the norms share. Statistics are in float64: a float32 variance overflows long before x does."""

from dataclasses import dataclass

from .. import ops
from ..definition import Wanted
from ..dtypes import FLOAT64, DType, Shape
from ..ops._axes import kept_shape
from ..tensor import Tensor
from .precision import Outputs, as_dtype, double
from .primitives import finite_or_zero


@dataclass(frozen=True)
class Norm:
    """A norm, by the axes of x that its statistics are taken `over`, and that its scale lies `along`."""

    shape: Shape
    over: tuple[int, ...]
    along: tuple[int, ...]

    @property
    def _across(self) -> tuple[int, ...]:
        return tuple(axis for axis in range(len(self.shape)) if axis not in self.along)

    def mean(self, x: Tensor) -> Tensor:
        return x.mean(axis=self.over, keepdims=True)

    def aligned(self, statistic: Tensor) -> Tensor:
        """In float64, and made to broadcast against x."""
        return double(statistic).reshape(kept_shape(self.shape, self.over))

    def moments(self, x: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """x − mean, the mean and the biased variance."""
        exact = double(x)
        mean = self.mean(exact)
        if x.dtype == FLOAT64:
            # The sum had no bits to spare. Correcting it makes the mean of a constant group exact.
            mean += finite_or_zero(self.mean(x - mean))
        deviation = exact - mean
        return deviation, mean, self.mean(deviation * deviation)

    def affine(self, x: Tensor, scale: Tensor | None, bias: Tensor | None = None) -> Tensor:
        shape = kept_shape(self.shape, self._across)
        y = x if scale is None else x * scale.reshape(shape)
        return y if bias is None else y + bias.reshape(shape)

    def standardise(
        self,
        deviation: Tensor,
        mean: Tensor,
        variance: Tensor,
        scale: Tensor | None,
        bias: Tensor | None,
        *,
        epsilon: float,
        dtype: DType,
        groups: Shape,
    ) -> tuple[Tensor, Tensor]:
        """y, and the private statistics: the mean and 1/√(variance + ε), in the shape (*groups, 2)."""
        inverse_std = ops.rsqrt(variance + epsilon)
        y = self.affine(times(deviation, inverse_std, dtype), scale, bias)
        return y, ops.concat(mean.reshape((*groups, 1)), inverse_std.reshape((*groups, 1)), axis=-1)

    def backward(
        self,
        dy: Tensor,
        x: Tensor,
        scale: Tensor | None,
        statistics: Tensor,
        wanted: Wanted,
        *,
        from_x: bool = True,
    ) -> Outputs:
        """The gradients of x, scale and bias. `from_x` says whether the statistics depend on x."""
        mean, inverse_std = (
            self.aligned(ops.slice(statistics, axis=-1, start=at, stop=at + 1)) for at in (0, 1)
        )
        standard, dx = times(double(x) - mean, inverse_std, x.dtype), None
        if wanted[0] is not None:
            d = self.affine(dy, scale)
            if from_x:
                d = d - self.mean(d) - standard * self.mean(d * standard)
            dx = times(d, inverse_std, x.dtype)
        return (
            dx,
            None if wanted[1] is None else self.gathered(dy * standard, wanted[1]),
            None if wanted[2] is None else self.gathered(dy, wanted[2]),
        )

    def gathered(self, terms: Tensor, shape: Shape) -> Tensor:
        """The gradient of a scale or a bias, from a term for each element of x."""
        return terms.sum(axis=self._across).reshape(shape)


def times(x: Tensor, factor: Tensor, dtype: DType) -> Tensor:
    """x·factor in `dtype`, for a float64 factor that the dtype may not hold."""
    return as_dtype(double(x) * factor, dtype)
