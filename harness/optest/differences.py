"""Central differences in float64, each with an estimate of its own error."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from ..dtypes import Array

EVERY_ELEMENT_UP_TO = 2000
_SAMPLED_ELEMENTS = 128
_DIRECTIONS = 8
_STEP_SHARE = 2.0**-17  # about the cube root of float64's precision, where truncation and rounding balance
_RETRIES, _STEP_DIVISOR = 2, 32
_ROUGH = 1e-3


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
