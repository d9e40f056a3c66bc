"""One tracked run of an op's reference: what its outputs and gradients are expected to be."""

import math
from collections.abc import Callable, Collection, Mapping, Sequence
from functools import partial, reduce
from typing import Any

import numpy as np

from ..core.errors import UsageError
from ..core.formats import FORMATS, Array, Format, name_of, widened
from ..core.op import Op
from . import tape
from .casts import correctly_rounded
from .fusion import Element, fused
from .model import Arithmetic, ErrorModel, Estimate
from .selection import hull
from .tracked import Step, Tracked
from .verdict import Expected, Grid, grid_of, half_ulp

# A stored output's rounding enters a backward formula up to this many times, all at their worst.
_USES_OF_SAVED_OUTPUT = 2

Seeds = Sequence[tuple[Tracked, Tracked]]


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
            self._leaves = {i: (self._inputs[i].step, self._inputs[i].shape) for i in wanted}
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
            estimates = [self._between(alike) for alike in zip(*formulas, strict=True)]
            return [self._expected_output(i, estimate) for i, estimate in enumerate(estimates)]

    def gradients(self, cotangents: Sequence[Array | None]) -> dict[int, Expected]:
        with np.errstate(all="ignore"):
            formulas = [trace._gradients(cotangents) for trace in (self, *self._also_right)]
            return {
                position: self._expected(
                    self._settled(self._between([found[position] for found in formulas])).unjudged_where(
                        self._open_results.get(f"d{self.op.inputs[position]}", False)
                    )
                )
                for position in self._leaves
            }

    def _translated(self, translate: Callable[..., Sequence[Any]] | None) -> list[Estimate]:
        outputs = (
            translate(*self._outputs, inputs=self._inputs, **self._attrs) if translate else self._outputs
        )
        return [self._lift(output).estimate for output in outputs]

    def _between(self, estimates: Sequence[Estimate]) -> Estimate:
        return reduce(partial(hull, self.model), estimates)

    def _gradients(self, cotangents: Sequence[Array | None]) -> dict[int, Estimate]:
        seeds = [
            (output, Tracked(self.model, self.model.tensor(cotangent, stored=True)))
            for output, cotangent in zip(self._outputs, cotangents, strict=False)
            if cotangent is not None
        ]
        outputs = [output for output, _ in seeds]
        # A kernel's backward pass may start from its stored outputs.
        last_steps = filter(None, map(tape.last_arithmetic, outputs))
        saved = {step: step.holding(step.operands, self._as_stored(step.result)) for step in last_steps}
        # An elementwise op's subgradients lie between those of the two sides. Elsewhere kinks can combine.
        shapes = {shape for _, shape in self._leaves.values()} | {output.shape for output in outputs}
        sides = (len(shapes) == 1 and tape.kink_sides(self.model, outputs)) or [{}]
        sweeps = [self._sweep(seeds, saved | side) for side in sides]
        estimates = {
            position: self._between([sweep[position] for sweep in sweeps]) for position in self._leaves
        }
        if self.op.backward_from_output and 0 in estimates:
            (output, cotangent), *_ = seeds
            y = Tracked(self.model, self._as_stored(output.estimate))
            error = self.op.backward_from_output(cotangent, y, *self._inputs, **self._attrs).estimate.error
            estimates[0] = estimates[0].with_error(np.maximum(estimates[0].error, error))
        return estimates

    def _sweep(self, seeds: Seeds, as_seen: Mapping[Step, Step]) -> dict[int, Estimate]:
        reached = tape.backward(self.model, seeds, as_seen)
        return {
            position: reached[step].estimate if step in reached else self.model.literal(np.zeros(shape))
            for position, (step, shape) in self._leaves.items()
        }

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
        return tape.leaf(self.model, estimate) if wanted else Tracked(self.model, estimate)

    def _near(self, point: float, values: Array) -> Array:
        limit = self._regrouping_limit
        return (
            values > limit
            if point == math.inf
            else values < -limit
            if point == -math.inf
            else values == point
        )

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

    def _lift(self, output: Any) -> Tracked:
        if isinstance(output, Tracked):
            return output
        if not isinstance(output, np.ndarray | np.generic | int | float):
            raise UsageError(
                f"the reference of {self.op.name} returned {type(output).__name__}, not an array"
            )
        is_count = np.issubdtype(np.asarray(output).dtype, np.integer)
        exact = Estimate(np.asarray(output, np.float64), np.zeros(np.shape(output)), exact=True)
        return Tracked(self.model, exact if is_count else self.model.literal(output))

    def _as_stored(self, y: Estimate) -> Estimate:
        """An output once it is rounded to the storage type, in which it may overflow."""
        if y.exact:
            return y
        return y.with_error(_stored_error(self.model.constants, grid_of(self.model.storage.dtype), y))

    def _settled(self, gradient: Estimate) -> Estimate:
        """A NaN input must reach the gradient. At an infinity or a pole the result depends on the formula."""
        if np.count_nonzero(np.isfinite(gradient.value)) == gradient.value.size:
            return gradient
        has_nan, has_infinity = (
            any(test(a).any() for a in self._input_values) for test in (np.isnan, np.isinf)
        )
        from_nan = np.isnan(gradient.value) & (has_nan and not has_infinity)
        return gradient.unjudged_where(~np.isfinite(gradient.value) & ~from_nan)

    def _expected_output(self, position: int, estimate: Estimate) -> Expected:
        name = self.op.outputs[position] if position < len(self.op.outputs) else ""
        estimate = estimate.unjudged_where(self._open_results.get(name, False))
        if not self.op.is_cast(name):
            if np.inf in self.op.unspecified:
                is_large = self._near(math.inf, estimate.value) | self._near(-math.inf, estimate.value)
                estimate = estimate.unjudged_where(is_large & np.isfinite(estimate.value))
            return self._expected(estimate)
        target: Format = FORMATS[self.op.dtype_of(name, self.model.storage.name, self._attrs)]
        return correctly_rounded(estimate.value, self.model.storage, target)

    def _expected(self, estimate: Estimate) -> Expected:
        value, error = estimate.value.astype(np.float64, copy=False), estimate.error
        if estimate.exact:
            # Nothing was rounded, so only a flushed subnormal may differ.
            is_held = (value.astype(self.model.accumulator.dtype) == value) & np.isfinite(error)
            error = np.where(is_held, np.minimum(error, self.model.accumulator.floor), error)
        return Expected(value, np.asarray(self.model.k * error))


@fused
def _stored_error(m: Arithmetic, storage: Grid, y: Element) -> float:
    if math.isfinite(y.value) and abs(y.value) > storage.largest:
        return math.inf
    return 0.0 if y.error == 0 else y.error + _USES_OF_SAVED_OUTPUT * half_ulp(storage, abs(y.value)) / m.k


def _masks(
    rule: Callable[..., Mapping[str, Any]] | None, inputs: Sequence[Array | None], attrs: Mapping[str, Any]
) -> Mapping[str, Any]:
    return rule(*(None if array is None else widened(array) for array in inputs), **attrs) if rule else {}
