"""One tracked run of an op's reference: what its outputs and gradients are expected to be."""

import math
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any

import numpy as np

from ..core.errors import UsageError
from ..core.formats import FORMATS, Array, Format, name_of, widened
from ..core.op import Op
from . import tape
from .model import ErrorModel, Estimate
from .numpy import Tracked
from .selection import hull
from .verdict import Expected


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
        # Kernels that differ at an infinity regroup the formula, and so also overflow at different sizes.
        self._regrouping_limit = model.near_overflow(stored=False)
        with np.errstate(all="ignore"):
            self._unspecified = _masks(op.unspecified_where, inputs, attrs)
            self._open_results = _masks(op.unspecified_results, inputs, attrs)
            self._inputs = [self._track(i, array, i in wanted) for i, array in enumerate(inputs)]
            self._leaves = {i: self._inputs[i].step for i in wanted}
            self._input_values = [a.estimate.value for a in self._inputs if isinstance(a, Tracked)]
            self._attrs = {name: self._track_attribute(name, value) for name, value in attrs.items()}
            self._outputs = [self._lift(output) for output in op.evaluate(self._inputs, self._attrs)]
        self._also_right = [
            Trace(op.with_formula(formula), model, inputs, attrs, wanted)
            for formula in op.other_formulas(is_loose=model.is_loose)
        ]

    def outputs(self, translate: Callable[..., Sequence[Any]] | None = None) -> list[Expected]:
        """`translate(*outputs, inputs=, **attrs)` restates the outputs in a framework's convention."""
        with np.errstate(all="ignore"):
            formulas = [trace._translated(translate) for trace in (self, *self._also_right)]
            estimates = [hull(self.model, alike) for alike in zip(*formulas, strict=True)]
            return [self._expected_output(i, estimate) for i, estimate in enumerate(estimates)]

    def gradients(self, cotangents: Sequence[Array | None]) -> dict[int, Expected]:
        with np.errstate(all="ignore"):
            formulas = [trace._gradients(cotangents) for trace in (self, *self._also_right)]
            estimates = {at: hull(self.model, [found[at] for found in formulas]) for at in self._leaves}
            return {at: self._expected_gradient(at, estimate) for at, estimate in estimates.items()}

    def _translated(self, translate: Callable[..., Sequence[Any]] | None) -> list[Estimate]:
        ys = translate(*self._outputs, inputs=self._inputs, **self._attrs) if translate else self._outputs
        return [self._lift(y).estimate for y in ys]

    def _gradients(self, cotangents: Sequence[Array | None]) -> dict[int, Estimate]:
        seeds = [
            (output, self.model.tensor(cotangent, stored=True))
            for output, cotangent in zip(self._outputs, cotangents, strict=False)
            if cotangent is not None
        ]
        found = tape.gradients(self.model, seeds, list(self._leaves.values()))
        estimates = dict(zip(self._leaves, found, strict=True))
        if self.op.backward_from_output and 0 in estimates:
            (output, cotangent), *_ = seeds
            g, y = (Tracked(self.model, a) for a in (cotangent, tape.as_stored(self.model, output.estimate)))
            error = self.op.backward_from_output(g, y, *self._inputs, **self._attrs).estimate.error
            estimates[0] = estimates[0].with_error(np.maximum(estimates[0].error, error))
        return estimates

    def _track(self, position: int, array: Array | None, wanted: bool) -> Any:
        if array is None or name_of(array.dtype) not in FORMATS:
            return array
        name = self.op.inputs[position]
        stored = array.dtype == self.model.storage.dtype
        estimate = self._as_held(name, self.model.tensor(array, stored=stored), self.model.ua)
        for point in self.op.unspecified:
            estimate.error[self._near(point, estimate.value)] = np.inf
        if name in self._unspecified:
            estimate.error[np.broadcast_to(self._unspecified[name], array.shape)] = np.inf
        return Tracked.leaf(self.model, estimate) if wanted else Tracked(self.model, estimate)

    def _near(self, point: float, values: Array) -> Array:
        if math.isinf(point):
            return values > self._regrouping_limit if point > 0 else values < -self._regrouping_limit
        return np.asarray(values == point)

    def _track_attribute(self, name: str, value: Any) -> Any:
        if not isinstance(value, float | np.floating):
            return value
        estimate = self.model.attribute(float(value))
        return Tracked(self.model, self._as_held(name, estimate, self.model.attribute_roundoff))

    def _as_held(self, name: str, estimate: Estimate, roundoff: float) -> Estimate:
        if name not in self.op.interpolation_weights:
            return estimate
        error = np.asarray(np.fmax(estimate.error, roundoff * np.abs(1 - estimate.value)))
        return estimate._replace(error=error, exact=False)

    def _lift(self, y: Any) -> Tracked:
        if isinstance(y, Tracked):
            return y
        if not isinstance(y, np.ndarray | np.generic | int | float):
            raise UsageError(f"the reference of {self.op.name} returned {type(y).__name__}, not an array")
        is_count = np.issubdtype(np.asarray(y).dtype, np.integer)
        exact = Estimate(np.asarray(y, np.float64), np.zeros(np.shape(y)), exact=True)
        return Tracked(self.model, exact if is_count else self.model.literal(y))

    def _expected_gradient(self, position: int, gradient: Estimate) -> Expected:
        """A NaN input must reach the gradient. At an infinity or a pole the result depends on the formula."""
        if np.count_nonzero(np.isfinite(gradient.value)) < gradient.value.size:
            has_nan = any(np.isnan(values).any() for values in self._input_values)
            has_infinity = any(np.isinf(values).any() for values in self._input_values)
            from_nan = np.isnan(gradient.value) & (has_nan and not has_infinity)
            gradient = gradient.unjudged_where(~np.isfinite(gradient.value) & ~from_nan)
        is_open = self._open_results.get(f"d{self.op.inputs[position]}", False)
        return expected(self.model, gradient.unjudged_where(is_open))

    def _expected_output(self, position: int, estimate: Estimate) -> Expected:
        name = self.op.outputs[position] if position < len(self.op.outputs) else ""
        estimate = estimate.unjudged_where(self._open_results.get(name, False))
        if not self.op.is_cast(name):
            if np.inf in self.op.unspecified:
                is_large = self._near(math.inf, estimate.value) | self._near(-math.inf, estimate.value)
                estimate = estimate.unjudged_where(is_large & np.isfinite(estimate.value))
            return expected(self.model, estimate)
        target = FORMATS[self.op.dtype_of(name, self.model.storage.name, self._attrs)]
        return _correctly_rounded(estimate.value, self.model.storage, target)


def expected(model: ErrorModel, estimate: Estimate) -> Expected:
    value, error = estimate.value.astype(np.float64, copy=False), estimate.error
    if estimate.exact:
        # Nothing was rounded, so only a flushed subnormal may differ.
        is_held = (value.astype(model.accumulator.dtype) == value) & np.isfinite(error)
        error = np.where(is_held, np.minimum(error, model.accumulator.floor), error)
    return Expected(value, np.asarray(model.k * error))


def _correctly_rounded(values: Array, source: Format, target: Format) -> Expected:
    """A cast has one right answer, but most hardware reaches a narrow type by way of its accumulator."""
    value, slack, via = target.nearest(values), np.zeros(values.shape), target.accumulator
    if source.unit_roundoff < via.unit_roundoff < target.unit_roundoff:
        twice = target.nearest(via.nearest(values))
        differs = (twice != value) & ~np.isnan(value)
        slack = np.where(differs, np.abs(twice - value) / 2, 0)
        value = np.where(differs, (twice + value) / 2, value)
    flushed = max((form.smallest_normal for form in (source, target) if form.may_flush), default=0)
    return Expected(value, np.where(np.abs(values) < flushed, np.abs(value) + slack, slack), rounded=False)


def _masks(
    rule: Callable[..., Mapping[str, Any]] | None, inputs: Sequence[Array | None], attrs: Mapping[str, Any]
) -> Mapping[str, Any]:
    return rule(*(None if array is None else widened(array) for array in inputs), **attrs) if rule else {}
