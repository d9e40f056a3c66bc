"""One tracked run of an op's reference: what its outputs and gradients are expected to be."""

import math
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import replace
from functools import cache, cached_property, partial
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from ..core.errors import UsageError
from ..core.formats import (
    EIGHT_BIT_FLOATS,
    FORMATS,
    INTEGERS,
    QUANTISED,
    SMALL_FLOATS,
    Array,
    Format,
    integer_range,
    name_of,
    widened,
)
from ..core.op import Op
from . import tape
from .graph import Node, Step, replayed, steps_to
from .model import ROUNDING_SLACK, ErrorModel, Estimate
from .noise import NoisyModel, turn_of
from .numpy import Tracked
from .recording import Recorder
from .screening import LargeResult
from .selection import hull
from .slicing import Box, deferred, taken
from .summation import LONGEST_SERIAL_SUM
from .verdict import Expected, Runs

Translate: TypeAlias = Callable[..., Sequence[Any]] | None

_MAY_BE_LARGE = 2**14  # elements of an input, whose outer product with itself would be
_LARGEST_WIDENED = 2**22
_COARSE = 2e-3
_MEASURED, _CANCELLED = 512, 4  # elements; and times the usual relative error
_LONG_SUM = 2 * LONGEST_SERIAL_SUM  # the most roundings by which a quotient of two sums can drift


class _Formula(NamedTuple):
    """One run of the reference, or of another formula that is also right."""

    inputs: list[Any]
    attrs: dict[str, Any]
    outputs: list[Tracked]


class Trace:
    def __init__(
        self,
        op: Op,
        model: ErrorModel,
        inputs: Sequence[Array | None],
        attrs: Mapping[str, Any],
        wanted: Collection[int] = (),
        *,
        records: bool | None = None,
        dtypes: Sequence[str] = (),
    ) -> None:
        """`inputs` are in the kernel's dtypes, and `wanted` holds the positions that need a gradient.

        A trace that `records` computes nothing until it is asked. By default, a large forward call does.
        An output that has a small format or an integer type among `dtypes` is rounded to it.
        """
        self._dtypes, model.settles = dtypes, op.settles
        model.rounds |= op.rounds or any(name in QUANTISED for name in dtypes)
        model.has_fp8 = any(x is not None and name_of(x.dtype) in EIGHT_BIT_FLOATS for x in inputs)
        if op.ranking and model.ranking is None:
            model.ranking = np.zeros(0, int)
        if records is None:
            records = not wanted and any(x is not None and x.size >= _MAY_BE_LARGE for x in inputs)
        self.op, self._arrays, self._wanted, self._attrs = op, inputs, wanted, attrs
        self.model = Recorder(model) if records else model
        # Kernels that differ at an infinity regroup the formula, and so also overflow at different sizes.
        self._regrouping_limit = model.near_overflow(stored=False)
        others = map(op.with_formula, op.other_formulas(is_loose=model.is_loose))
        with np.errstate(all="ignore"):
            self._unspecified = _masks(op.unspecified_where, inputs, attrs)
            self._open_results = _masks(op.unspecified_results, inputs, attrs)
            self._formulas = [self._run(formula, inputs) for formula in (op, *others)]

    def results(self, translate: Translate = None) -> list[Expected] | list[LargeResult]:
        """`translate(*outputs, inputs=, **attrs)` restates the outputs in a framework's convention."""
        with np.errstate(all="ignore"):
            by_output = list(
                zip(*(self._translated(each, translate) for each in self._formulas), strict=True)
            )
        if isinstance(self.model, Recorder):
            return [
                LargeResult(self.model, [node.step for node in nodes], partial(self._expected_output, i))
                for i, nodes in enumerate(by_output)
            ]
        return [self._expected_output(i, nodes) for i, nodes in enumerate(by_output)]

    def outputs(self, translate: Translate = None) -> list[Expected]:
        return list(map(in_full, self.results(translate)))

    def steps(self) -> list[Step]:
        return steps_to(output.step for output in self._formulas[0].outputs)

    def gradients(self, cotangents: Sequence[Array | None]) -> dict[int, Expected]:
        seeds = [None if g is None else self.model.tensor(g, stored=True) for g in cotangents]
        with np.errstate(all="ignore"):
            formulas = [self._gradients(formula, seeds) for formula in self._formulas]
            noisy = cache(partial(self._noisy_gradients, seeds))
            return {
                at: self._expected_gradient(
                    at,
                    self._scaled_last(hull(self.model, [found[at] for found in formulas]), seeds),
                    partial(lambda at, run: noisy(run)[at], at),
                )
                for at in self._wanted
            }

    def _run(self, op: Op, arrays: Sequence[Array | None]) -> _Formula:
        inputs = [self._track(i, array) for i, array in enumerate(arrays)]
        attrs = {name: self._track_attribute(name, value) for name, value in self._attrs.items()}
        # A reference may change an operand in place, and then its array no longer stands for the input.
        kept = [Tracked(x.model, x.estimate, x.step) if isinstance(x, Tracked) else x for x in inputs]
        outputs = list(map(self._lift, self._evaluate(op, inputs, attrs)))
        for i, name in enumerate(self._dtypes[: len(outputs)]):
            outputs[i] = outputs[i].apply("step", to=name) if name in SMALL_FLOATS else outputs[i]
        return _Formula(kept, attrs, outputs)

    def _evaluate(self, op: Op, inputs: Sequence[Any], attrs: Mapping[str, Any]) -> Sequence[Any]:
        return op.evaluate(inputs, attrs)

    def _translated(self, formula: _Formula, translate: Translate) -> list[Tracked]:
        if not translate:
            return formula.outputs
        return list(map(self._lift, translate(*formula.outputs, inputs=formula.inputs, **formula.attrs)))

    def _gradients(self, formula: _Formula, seeds: Sequence[Estimate | None]) -> dict[int, Estimate]:
        pairs = [(y, g) for y, g in zip(formula.outputs, seeds, strict=False) if g is not None]
        model = formula.outputs[0].model
        found = tape.gradients(model, pairs, [formula.inputs[at].step for at in self._wanted])
        estimates = dict(zip(self._wanted, found, strict=True))
        if self.op.backward_from_output and 0 in estimates:
            (output, cotangent), *_ = pairs
            g, y = (Tracked(model, a) for a in (cotangent, tape.as_stored(model, output.estimate)))
            other = self.op.backward_from_output(g, y, *formula.inputs, **formula.attrs).estimate
            if not isinstance(model, NoisyModel):
                estimates[0] = estimates[0].with_error(np.maximum(estimates[0].error, other.error))
            elif turn_of(model.run) // len(self._formulas) % 2:
                estimates[0] = other
        return estimates

    def _scaled_last(self, gradient: Estimate, seeds: Sequence[Estimate | None]) -> Estimate:
        """A loose kernel may store a loss's gradient, which can underflow, and then apply the cotangent."""
        sizes = [g.size for g in seeds if g is not None]
        if not (
            self.model.is_loose and len(sizes) == 1 and sizes[0].size == 1 and 1 < sizes[0].item() < np.inf
        ):
            return gradient
        lost = ROUNDING_SLACK * self.model.storage.floor * sizes[0].item() / self.model.k
        return gradient.with_error(np.where(gradient.error == 0, 0, gradient.error + lost))

    def _noisy_gradients(self, seeds: Sequence[Estimate | None], run: int) -> dict[int, Array]:
        model, formula = (
            NoisyModel(self.model, run, is_for_backward=True),
            self._formulas[turn_of(run) % len(self._formulas)],
        )
        held = [*formula.inputs, *formula.attrs.values(), *formula.outputs]
        with np.errstate(all="ignore"):
            steps = [x.step for x in held if isinstance(x, Tracked)]
            again = dict(zip(steps, replayed(model, steps, Tracked), strict=True))

            def noisy(x: Any) -> Any:
                return again[x.step] if isinstance(x, Tracked) else x

            attrs = {name: noisy(value) for name, value in formula.attrs.items()}
            formula = _Formula(list(map(noisy, formula.inputs)), attrs, list(map(noisy, formula.outputs)))
            found = self._gradients(formula, [g and model.loaded(g) for g in seeds])
            return {at: model.loaded(gradient).value for at, gradient in found.items()}

    def _track(self, position: int, array: Array | None) -> Any:
        if array is None:
            return None
        name, dtype = self.op.inputs[position], name_of(array.dtype)
        is_storage = dtype in self.op.exact_dtypes and self.op.role(name) == "storage"
        if not (dtype in FORMATS or dtype in SMALL_FLOATS or is_storage):
            return widened(array)  # in their own dtype, arithmetic on small integers would wrap
        unjudged = self._unspecified.get(name)
        unjudged = None if unjudged is None else np.broadcast_to(unjudged, array.shape)
        if isinstance(self.model, Recorder):
            return deferred(Tracked, self.model, array, unjudged, partial(self._input, name))
        estimate = self._input(name, array, unjudged)
        return (
            Tracked.leaf(self.model, estimate) if position in self._wanted else Tracked(self.model, estimate)
        )

    def _input(self, name: str, array: Array, unjudged: Array | None) -> Estimate:
        stored = array.dtype == self.model.storage.dtype or name_of(array.dtype) in SMALL_FLOATS
        estimate = self._as_held(name, self.model.tensor(array, stored=stored), self.model.ua)
        for point in self.op.unspecified if self.op.role(name) != "mask" else ():
            estimate.error[self._near(point, estimate.value)] = np.inf
        if unjudged is not None:
            estimate.error[unjudged] = np.inf
        return estimate._replace(exact=False) if name in self.op.uncentred else estimate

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

    def _expected_gradient(self, position: int, gradient: Estimate, runs: Runs) -> Expected:
        """A NaN input must reach the gradient. At an infinity or a pole the result depends on the formula."""
        if np.count_nonzero(np.isfinite(gradient.value)) < gradient.value.size:
            inputs = [x.estimate.value for x in self._formulas[0].inputs if isinstance(x, Tracked)]
            has_nan = any(np.isnan(values).any() for values in inputs)
            has_infinity = any(np.isinf(values).any() for values in inputs)
            from_nan = np.isnan(gradient.value) & (has_nan and not has_infinity)
            gradient = gradient.unjudged_where(~np.isfinite(gradient.value) & ~from_nan)
        is_open = self._open_results.get(f"d{self.op.inputs[position]}", False)
        return self._expected(self.model, gradient.unjudged_where(is_open), runs)

    def _expected_output(self, position: int, nodes: Sequence[Node], box: Box | None = None) -> Expected:
        """`nodes` hold it by each formula, or the `box` of it."""
        model, name = nodes[0].model, self.op.outputs[position] if position < len(self.op.outputs) else ""
        is_open = np.asarray(self._open_results.get(name, False))
        with np.errstate(all="ignore"):
            estimate = hull(model, [node.as_result() for node in nodes])
            estimate = estimate.unjudged_where(is_open if box is None else taken(is_open, box))
            if self.op.nan_is_unspecified:
                estimate = estimate.unjudged_where(np.isnan(estimate.value))
            estimate, is_range = self._bounded(estimate, box) if position == 0 else (estimate, None)
            if self.op.is_cast(name) and (
                target := FORMATS.get(self.op.dtype_of(name, model.storage.name, self._attrs))
            ):
                return _correctly_rounded(estimate.value, model.storage, target)
            if position < len(self._dtypes) and self._dtypes[position] in INTEGERS:
                estimate = _within_range(estimate, self._dtypes[position])
            if np.inf in self.op.unspecified:
                is_large = self._near(math.inf, estimate.value) | self._near(-math.inf, estimate.value)
                estimate = estimate.unjudged_where(is_large & np.isfinite(estimate.value))
            found = self._expected(model, estimate, cache(partial(_noisy_output, nodes)))
            return found if is_range is None else replace(found, is_range=is_range)

    def _expected(self, model: ErrorModel, a: Estimate, runs: Runs) -> Expected:
        if not self.op.is_composite or a.exact or a.value.dtype.kind != "f":
            return expected(model, a, runs)
        step = a.value.size // _MEASURED | 1
        errors, sizes = np.broadcast_to(a.error, a.value.shape).flat[::step], np.abs(a.value.flat[::step])
        if not np.count_nonzero(is_measured := (errors > 0) & (sizes > 0) & np.isfinite(errors + sizes)):
            return expected(model, a, runs)
        usual, share = (np.median(x[is_measured]) for x in (errors, errors / sizes))
        # A kernel that multiplies out two factors which both cancel keeps the size of their terms. So an
        # element that has cancelled gets that factor again, up to the array's usual error.
        widened = np.minimum(a.error * (a.error / (_CANCELLED * share * a.size)), usual)
        found = expected(model, a.with_error(np.asarray(np.fmax(a.error, widened))), runs)
        # A deep network leaves float32 as few digits as a half type has.
        return replace(found, is_coarse=True) if model.k * share > _COARSE and found.runs else found

    def _bounded(self, a: Estimate, box: Box | None) -> tuple[Estimate, Array | None]:
        """Where the error has grown past the op's whole range, the range still holds. Also says where."""
        if not (self.op.bounds and np.count_nonzero(self.model.k * a.error > a.size) and self._bounds):
            return a, None
        low, high = (bound if box is None else taken(bound, box) for bound in self._bounds)
        rounding = 2 * ROUNDING_SLACK * self.model.storage.unit_roundoff + _LONG_SUM * self.model.ua
        reach = (high - low) / 2 + rounding * np.maximum(high, -low) + self.model.storage.smallest_normal
        is_wider = self.model.k * a.error > 2 * reach
        value, error = (
            np.where(is_wider, (low + high) / 2, a.value),
            np.where(is_wider, reach / self.model.k, a.error),
        )
        return Estimate(value, error, a.stored), is_wider

    @cached_property
    def _bounds(self) -> tuple[Any, Any] | None:
        assert self.op.bounds
        low, high, largest = self.op.bounds(*_widened(self._arrays), **self._attrs)
        # Past 1/u, a kernel that subtracts a scaled peak from a scaled score may overflow its exp.
        fits = largest < min(self.model.compute.largest / 2, 1 / self.model.ua)
        return (low, high) if fits and not self._unspecified else None


def in_full(result: Expected | LargeResult) -> Expected:
    return result.in_full() if isinstance(result, LargeResult) else result


def _noisy_output(nodes: Sequence[Node], run: int) -> Array:
    node = nodes[run % len(nodes)]
    with np.errstate(all="ignore"):
        return replayed(NoisyModel(node.model, run), [node.step], Node)[0].estimate.value


def expected(model: ErrorModel, estimate: Estimate, runs: Runs | None = None) -> Expected:
    value, error = estimate.value.astype(np.float64, copy=False), estimate.error
    if estimate.exact:
        # Nothing was rounded, so only a flushed subnormal may differ.
        is_held = (value.astype(model.accumulator.dtype) == value) & np.isfinite(error)
        error = np.where(is_held, np.minimum(error, model.accumulator.floor), error)
    bare = Expected(value, np.asarray(model.k * error))
    if estimate.exact or not (runs and (model.is_chain or model.rounds_narrow)):
        return bare
    return replace(
        bare,
        runs=runs,
        is_provisional=model.is_chain,
        is_coarse=model.rounds_narrow,
        may_be_regrouped=model.is_loose and not (model.is_chain or model.splits),
    )


def _within_range(a: Estimate, dtype: str) -> Estimate:
    """What an integer type cannot hold is wrapped or clamped. Past 2⁵³, float64 skips integers."""
    low, high = integer_range(dtype)
    return a.unjudged_where(~((a.value >= low) & (a.value <= high) & (a.size <= 2.0**53)))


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
    if not rule:
        return {}
    return {name: mask for name, mask in rule(*_widened(inputs), **attrs).items() if np.any(mask)}


def _widened(inputs: Sequence[Array | None]) -> list[Array | None]:
    return [x if x is None or x.size > _LARGEST_WIDENED else widened(x) for x in inputs]
