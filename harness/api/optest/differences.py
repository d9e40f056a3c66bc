"""Holding a gradient to central differences of the kernel's own forward, each with its own error."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from ...checks.call.judge import request_for
from ...checks.call.subject import KernelSubject
from ...checks.compare import compare
from ...core.errors import UsageError
from ...core.finding import Comparison, Finding, Wrong
from ...core.formats import FORMATS, Array, cast
from ...core.seam import GRADIENT, Buffer, Foreign
from ...inputs.sample import Sample, plain_outputs
from ...oracle.model import ErrorModel
from ...oracle.trace import Trace
from ...oracle.verdict import Expected
from . import tolerances
from .slots import Setup, with_storage

EVERY_ELEMENT_UP_TO = 2000
_SAMPLED_ELEMENTS = 128
_DIRECTIONS = 8
_STEP_SHARE = 2.0**-17  # about the cube root of float64's precision, where truncation and rounding balance
_RETRIES, _STEP_DIVISOR = 2, 32
_ROUGH = 1e-3
_FLAT = 1e-6  # of the cotangent. With more noise, a difference of 0 may be a slope lost in rounding


@dataclass(frozen=True)
class Slopes:
    """The derivative of Σ cotangent·output, at single elements and along random directions of ±1."""

    elements: Array  # flat indices
    directions: Array  # one on each row
    values: Array  # the elements', then the directions'
    uncertainty: Array


def measure(
    outputs_at: Callable[[Array], Sequence[Array]],
    x: Array,
    cotangents: Sequence[Array],
    output_slack: Sequence[Array],
    step: float | None,
) -> Slopes:
    """`output_slack` bounds the rounding in each output, and so the noise in their differences."""
    rng = np.random.default_rng(0)
    elements, directions = np.arange(x.size), np.empty((0, x.size))
    if x.size > EVERY_ELEMENT_UP_TO:
        # The ends are where a kernel's tail loop goes wrong.
        elements = np.union1d(rng.choice(x.size, _SAMPLED_ELEMENTS, replace=False), [0, x.size - 1])
        directions = rng.choice([-1.0, 1.0], (_DIRECTIONS, x.size))

    centre = outputs_at(x)
    usable = [np.isfinite(y) & np.isfinite(slack) for y, slack in zip(centre, output_slack, strict=True)]
    parts = list(zip(centre, cotangents, output_slack, usable, strict=True))
    noise = float(np.sqrt(sum(np.sum((cotangent * slack)[keep] ** 2) for _, cotangent, slack, keep in parts)))

    def change(offset: Array) -> float:
        # Subtract before adding up: most outputs do not move, and then contribute exactly nothing.
        moved = zip(outputs_at(x + offset.reshape(x.shape)), parts, strict=True)
        return float(sum(np.sum((cotangent * (y - base))[keep]) for y, (base, cotangent, _, keep) in moved))

    first_step = step or _default_step(x)
    with np.errstate(all="ignore"):
        found = [_slope(change, v, first_step, noise) for v in _probes(x.size, elements, directions)]
    values, uncertainty = np.reshape(found, (-1, 2)).T
    return Slopes(elements, directions, values, uncertainty)


def _probes(size: int, elements: Array, directions: Array) -> Iterator[Array]:
    for element in elements:
        yield np.eye(1, size, element)[0]
    yield from directions


def _default_step(x: Array) -> float:
    """A power of two, in proportion to the spread of the data and not to its offset."""
    finite = x[np.isfinite(x)]
    size = float(np.median(np.abs(finite))) if finite.size else 0.0
    spread = float(np.median(np.abs(finite - np.median(finite)))) if finite.size else 0.0
    return float(
        _STEP_SHARE * 2.0 ** np.round(np.log2(max(spread, size * _ROUGH) if spread else size or 1.0))
    )


def _slope(
    change: Callable[[Array], float], direction: Array, step: float, noise: float
) -> tuple[float, float]:
    """Where a kink lies within the stencil, step around it with a smaller one.

    The third and fourth differences vanish for a smooth function. At a kink they measure its jump, so a point
    exactly on one gets an uncertainty that covers both slopes.
    """
    best = (0.0, np.inf)
    for _ in range(1 + _RETRIES):
        far_left, left, right, far_right = (change(k * step * direction) for k in (-2, -1, 1, 2))
        slope = (right - left) / (2 * step)
        third, fourth = far_right - far_left - 2 * (right - left), far_right + far_left - 4 * (right + left)
        roughness = (abs(third) + abs(fourth)) / (2 * step)
        if roughness + noise / step < best[1]:
            best = (slope, roughness + noise / step)
        if roughness <= _ROUGH * abs(slope) + noise / step:
            break
        step /= _STEP_DIVISOR
    return best


# Bounded errors under random signs pass this many root-sum-squares about once in 30 million (Hoeffding).
_SIGN_SUM_MARGIN = 6


def by_differences(name: str) -> str:
    """What the evidence calls that input's gradient."""
    return f"d{name} by differences"


class NumericGradients:
    def __init__(self, setup: Setup, subject: KernelSubject, step: float | None, limit: float | None) -> None:
        self._setup, self._step, self._limit = setup, step, limit
        self._centre = with_storage(setup.op, setup.sample, "float64")
        wide = replace(subject, dtype="float64")
        self._kernel = wide if self._runs_in_float64(wide) else None
        self.notes: tuple[str, ...] = ()
        if self._kernel is None:
            if not setup.has_reference:
                raise UsageError(
                    f"central differences of {setup.op.name} need a python_api that runs in float64"
                )
            self.notes = ("there is no float64 kernel, so the differences are those of the reference",)

    def compare(
        self, sample: Sample, position: int, got: Buffer | Foreign | None, derived: Expected | None
    ) -> Comparison:
        """`derived` says how much rounding the kernel's own gradient may carry."""
        name, operand = self._setup.op.inputs[position], sample.inputs[position]
        assert operand
        got = got or Buffer.of(cast(np.zeros(operand.shape), operand.dtype))
        if isinstance(got, Foreign) or got.shape != operand.shape:
            return compare(GRADIENT, name, got, Expected(*np.zeros((2, *operand.shape))), (), "numpy")

        slopes = self._slopes(sample, position)
        gradient = got.values().astype(np.float64).ravel()
        if self._limit is not None:
            own = tolerances.relative_slack(gradient, self._limit)
        elif derived:
            own = derived.slack.ravel()
        else:
            own = self.generic_slack(sample, position, gradient)

        pull = max(tolerances.largest(cotangent.values()) for cotangent in sample.cotangents if cotangent)
        source = "the forward" if self._kernel else "the reference, as there is no float64 kernel"
        return against_slopes(name, got, slopes, own, pull, source, rounded=self._limit is None)

    def generic_slack(self, sample: Sample, position: int, gradient: Array) -> Array:
        pairs = zip(sample.cotangents, self._outputs(self._centre), strict=False)
        terms = max(tolerances.largest(cotangent.values() * y) for cotangent, y in pairs if cotangent)
        size = tolerances.largest(np.asarray(self._centre.arrays()[position]))
        return tolerances.gradient_slack(gradient, sample.dtype, terms / size if size else 0)

    def _slopes(self, sample: Sample, position: int) -> Slopes:
        used = [i for i, cotangent in enumerate(sample.cotangents) if cotangent]

        def outputs_at(x: Array) -> list[Array]:
            inputs = tuple(Buffer.of(x) if i == position else b for i, b in enumerate(self._centre.inputs))
            outputs = self._outputs(replace(self._centre, inputs=inputs))
            return [outputs[i] for i in used]

        x = np.array(self._centre.arrays()[position])
        if self._setup.has_reference:
            trace = Trace(
                self._setup.op, ErrorModel(FORMATS["float64"]), self._centre.arrays(), self._centre.attrs
            )
            slack = [trace.outputs()[i].slack for i in used]
        else:
            slack = [tolerances.output_slack(y, "float64") for y in outputs_at(x)]
        cotangents = [cotangent.values().astype(np.float64) for cotangent in sample.cotangents if cotangent]
        return measure(outputs_at, x, cotangents, slack, self._step)

    def _outputs(self, sample: Sample) -> list[Array]:
        if self._kernel is None:
            return [np.asarray(output) for output in plain_outputs(self._setup.op, sample)]
        reply = self._kernel.run(request_for(self._kernel, sample))[0]
        if reply.raised:
            raise UsageError(f"the kernel fails on a slightly moved input: {reply.raised.message}")
        return [output.values() for output in reply.outputs if isinstance(output, Buffer)]

    def _runs_in_float64(self, wide: KernelSubject) -> bool:
        reply = wide.run(request_for(wide, self._centre))[0]
        first = next(iter(reply.outputs), None)
        if reply.raised or not isinstance(first, Buffer) or first.dtype != "float64":
            return False
        if self._setup.sample.dtype == "float64":
            return True
        # A kernel that computes in float32 whatever it is given does not see a change this small.
        nudged = tuple(
            Buffer.of(b.values() * (1 + 2.0**-40), b.strides) if b and b.dtype == "float64" else b
            for b in self._centre.inputs
        )
        moved = wide.run(request_for(wide, replace(self._centre, inputs=nudged)))[0]
        return moved.outputs != reply.outputs or not first.values().any()


def against_slopes(
    name: str, got: Buffer, slopes: Slopes, own: Array, pull: float, source: str, *, rounded: bool
) -> Comparison:
    """`own` is the flat error that the gradient may carry, and `pull` the size of the cotangents."""
    gradient, count = got.values().astype(np.float64).ravel(), len(slopes.elements)
    at, values, uncertainty = slopes.elements, slopes.values[:count], slopes.uncertainty[:count]
    sampled = Expected(values, uncertainty + own[at], rounded)
    value, slack = gradient.copy(), np.full(gradient.shape, np.inf)
    value[at], slack[at] = sampled.value, sampled.slack
    expected = Expected(value.reshape(got.shape), slack.reshape(got.shape), rounded)
    comparison = compare(GRADIENT, name, got, expected, (), "numpy")
    # The elements outside the sample are not unjudged: the directions cover them.
    held_to = partial(compare, GRADIENT, name, Buffer.of(got.values().ravel()[at]), dtypes=(), arrays="")
    is_flat = (values == 0) & (uncertainty <= _FLAT * pull)
    verdict = tolerances.sharpest(held_to, sampled, np.where(is_flat, 0, uncertainty)).verdict
    own = own + FORMATS[got.dtype].half_ulp(gradient)
    finding = comparison.finding or _along_directions(name, slopes, gradient, own)
    return Comparison(by_differences(name), verdict, finding).against(f"central differences of {source}")


def _along_directions(name: str, slopes: Slopes, gradient: Array, own: Array) -> Finding | None:
    """Random directions reach the elements that the sample leaves out."""
    count = len(slopes.elements)
    with np.errstate(all="ignore"):
        allowed = slopes.uncertainty[count:] + _SIGN_SUM_MARGIN * np.linalg.norm(own)
        for held, slope, bound in zip(
            slopes.directions @ gradient, slopes.values[count:], allowed, strict=True
        ):
            if np.isfinite(bound) and not abs(held - slope) <= bound:
                detail = f"along a random direction it gives {held:.6g}, expected {slope:.6g} ± {bound:.2g}"
                return Finding(Wrong.VALUE, GRADIENT, name, detail)
    return None
