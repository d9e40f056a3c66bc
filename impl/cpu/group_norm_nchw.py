"""group_norm on memory ordered (sample, channel, position).

A task is one group of one sample. It is contiguous, so every pass but the first finds it in the cache.
"""

import numpy as np

from ..dtypes import Array
from .compiler import DoubleInput, DoubleOutput, Input, Output, WideInput, helper, kernel
from .intrinsics import accumulator, add_in_any_order, multiply_add, narrow, widen
from .standardise import (
    coefficients,
    deviation,
    first_estimate,
    group_means,
    input_gradient,
    moments,
    passes,
    shift_near,
    standardise,
)


@kernel
def forward(
    start: int,
    stop: int,
    groups: int,
    channels: int,
    positions: int,
    epsilon: float,
    x: Input,
    scale: WideInput,
    bias: WideInput,
    y: Output,
    statistics: DoubleOutput,
    variances: DoubleOutput,
) -> None:
    width = channels // groups
    for task in range(start, stop):
        mean, variance = _moments(_run(x, task, width * positions))
        inverse_std = 1 / np.sqrt(variance + epsilon)
        statistics[2 * task], statistics[2 * task + 1], variances[task] = mean, inverse_std, variance
        centre, gain, correction = coefficients(mean, inverse_std, x)
        first = task % groups * width
        for member in range(width):
            plane = task * width + member
            source, target = _run(x, plane, positions), _run(y, plane, positions)
            factor, offset = scale[first + member], bias[first + member]
            for i in range(positions):
                standard = standardise(source, i, centre, gain, correction)
                target[i] = narrow(multiply_add(standard, factor, offset), y)


@kernel
def backward(
    start: int,
    stop: int,
    groups: int,
    channels: int,
    positions: int,
    dy: Input,
    x: Input,
    scale: WideInput,
    statistics: DoubleInput,
    dx: Output,
    dscale: DoubleOutput,
    dbias: DoubleOutput,
) -> None:
    """`dscale` and `dbias` get a row per sample. An empty `dx` is not wanted."""
    width = channels // groups
    for task in range(start, stop):
        centre, gain, correction = coefficients(statistics[2 * task], statistics[2 * task + 1], x)
        for plane in range(task * width, (task + 1) * width):
            source, cotangent = _run(x, plane, positions), _run(dy, plane, positions)
            total = projection = 0.0
            for i in range(positions):
                g = np.float64(widen(cotangent[i]))
                total = add_in_any_order(total, g)
                projection = add_in_any_order(
                    projection, g * standardise(source, i, centre, gain, correction)
                )
            dscale[plane], dbias[plane] = projection, total
        if not len(dx):
            continue

        factors = _run(scale, task % groups, width)
        mean_d, mean_projection = group_means(
            factors, _run(dscale, task, width), _run(dbias, task, width), width * positions
        )
        inverse_std = accumulator(statistics[2 * task + 1], x)
        for member in range(width):
            plane, factor = task * width + member, factors[member]
            source, cotangent = _run(x, plane, positions), _run(dy, plane, positions)
            target = _run(dx, plane, positions)
            for i in range(positions):
                d, standard = widen(cotangent[i]) * factor, standardise(source, i, centre, gain, correction)
                target[i] = narrow(input_gradient(d, standard, mean_d, mean_projection, inverse_std), dx)


@helper
def _run(array: Array, index: int, length: int) -> Array:
    return array[index * length : (index + 1) * length]


@helper
def _moments(group: Array) -> tuple[float, float]:
    mean, variance = first_estimate(group, 0), 0.0
    for _ in range(passes(group)):
        shift = shift_near(mean)
        total = squares = 0.0
        for i in range(len(group)):
            d = deviation(group[i], shift)
            total = add_in_any_order(total, d)
            squares = add_in_any_order(squares, d * d)
        mean, variance = moments(shift, total, squares, len(group))
    return mean, variance
