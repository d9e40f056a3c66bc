"""One tracked run of an op's reference: what its outputs and gradients are expected to be."""

from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any

import numpy as np

from ..declaration import Op
from ..dtypes import FORMATS, Array, name_of
from ..errors import UsageError
from . import tape
from .model import ErrorModel, Estimate
from .tracked import Tracked
from .verdict import Expected

# A stored output's rounding enters a backward formula up to this many times, all at their worst.
_USES_OF_SAVED_OUTPUT = 2


class Trace:
    def __init__(
        self,
        op: Op,
        model: ErrorModel,
        inputs: Sequence[Array | None],
        attrs: Mapping[str, Any],
        wanted: Collection[int] = (),
    ) -> None:
        """`inputs` are in the kernel's dtypes, and `wanted` holds the positions that need a gradient."""
        self.op, self.model = op, model
        with np.errstate(all="ignore"):
            self._inputs = [self._track(i, array, i in wanted) for i, array in enumerate(inputs)]
            self._leaves = {i: (self._inputs[i].step, self._inputs[i].shape) for i in wanted}
            self._input_values = [a.estimate.value for a in self._inputs if isinstance(a, Tracked)]
            self._attrs = {name: self._track_attribute(name, value) for name, value in attrs.items()}
            self._outputs = [self._lift(output) for output in op.evaluate(self._inputs, self._attrs)]

    def outputs(self, translate: Callable[..., Sequence[Any]] | None = None) -> list[Expected]:
        """`translate(*outputs, **attrs)` restates the outputs in a framework's convention."""
        with np.errstate(all="ignore"):
            outputs = translate(*self._outputs, **self._attrs) if translate else self._outputs
            return [self._expected(output.estimate) for output in outputs]

    def gradients(self, cotangents: Sequence[Array | None]) -> dict[int, Expected]:
        with np.errstate(all="ignore"):
            seeds = [
                (output, Tracked(self.model, self.model.tensor(cotangent, stored=True)))
                for output, cotangent in zip(self._outputs, cotangents, strict=False)
                if cotangent is not None
            ]
            reached = tape.backward(self.model, seeds)
            estimates = {
                position: reached[step].estimate if step in reached else self.model.literal(np.zeros(shape))
                for position, (step, shape) in self._leaves.items()
            }
            if self.op.backward_from_output and 0 in estimates:
                saved = self._from_saved_output(self.op.backward_from_output, *seeds[0])
                estimates[0] = estimates[0]._replace(error=np.maximum(estimates[0].error, saved.error))
            return {position: self._expected(self._settled(found)) for position, found in estimates.items()}

    def _track(self, position: int, array: Array | None, wanted: bool) -> Any:
        if array is None or name_of(array.dtype) not in FORMATS:
            return array
        estimate = self.model.tensor(array, stored=array.dtype == self.model.storage.dtype)
        estimate = self._as_held(self.op.inputs[position], estimate)
        # Kernels that differ at an infinity regroup the formula, and so also overflow at different sizes.
        near_overflow = self.model.accumulator.largest * self.model.ua
        for point in self.op.unspecified:
            is_there = (
                estimate.value * np.sign(point) > near_overflow
                if np.isinf(point)
                else estimate.value == point
            )
            estimate.error[is_there] = np.inf
        return tape.leaf(self.model, estimate) if wanted else Tracked(self.model, estimate)

    def _track_attribute(self, name: str, value: Any) -> Any:
        if not isinstance(value, float | np.floating):
            return value
        return Tracked(self.model, self._as_held(name, self.model.attribute(float(value))))

    def _as_held(self, name: str, estimate: Estimate) -> Estimate:
        if name not in self.op.interpolation_weights:
            return estimate
        error = np.asarray(np.fmax(estimate.error, self.model.ua * np.abs(1 - estimate.value)))
        return estimate._replace(error=error, exact=False)

    def _lift(self, output: Any) -> Tracked:
        if isinstance(output, Tracked):
            return output
        if not isinstance(output, np.ndarray | np.generic | int | float):
            raise UsageError(
                f"the reference of {self.op.name} returned {type(output).__name__}, not an array"
            )
        return Tracked(self.model, self.model.literal(output))

    def _from_saved_output(
        self, formula: Callable[..., Any], output: Tracked, cotangent: Tracked
    ) -> Estimate:
        """The gradient as a kernel computes it from its own output, already rounded to the storage type."""
        y = output.estimate
        rounding = _USES_OF_SAVED_OUTPUT * self.model.storage.half_ulp(y.value) / self.model.k
        stored = y._replace(error=np.where(y.error == 0, 0, y.error + rounding), exact=False)
        gradient: Tracked = formula(cotangent, Tracked(self.model, stored), **self._attrs)
        return gradient.estimate

    def _settled(self, gradient: Estimate) -> Estimate:
        """A NaN input must reach the gradient. At an infinity or a pole the result depends on the formula."""
        if np.isfinite(gradient.value).all():
            return gradient
        has_nan, has_infinity = (
            any(test(a).any() for a in self._input_values) for test in (np.isnan, np.isinf)
        )
        from_nan = np.isnan(gradient.value) & (has_nan and not has_infinity)
        error = np.where(np.isfinite(gradient.value) | from_nan, gradient.error, np.inf)
        return gradient._replace(error=error)

    def _expected(self, estimate: Estimate) -> Expected:
        error = estimate.error
        if estimate.exact:
            # Nothing was rounded, so only a flushed subnormal may differ.
            error = np.where(np.isinf(error), np.inf, np.minimum(error, self.model.accumulator.floor))
        return Expected(estimate.value.astype(np.float64, copy=False), np.asarray(self.model.k * error))
