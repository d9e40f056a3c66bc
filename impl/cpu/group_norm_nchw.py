"""group_norm on memory ordered (sample, channel, position).

A task is one group of one sample. It is contiguous, so every pass but the first finds it in the cache.
"""

import numpy as np

from .compiler import DoubleInput, DoubleOutput, Input, Output, WideInput, kernel
from .intrinsics import accumulator, multiply_add, narrow, widen
from .runs import run
from .standardise import (
    coefficients,
    cotangent_sums,
    group_means,
    input_gradient,
    moments_of,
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
        mean, variance = moments_of(run(x, task, width * positions), True)
        inverse_std = 1 / np.sqrt(variance + epsilon)
        statistics[2 * task], statistics[2 * task + 1], variances[task] = mean, inverse_std, variance
        centre, gain, correction = coefficients(mean, inverse_std, x)
        first = task % groups * width
        for member in range(width):
            plane = task * width + member
            source, target = run(x, plane, positions), run(y, plane, positions)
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
            source, cotangent = run(x, plane, positions), run(dy, plane, positions)
            dbias[plane], dscale[plane] = cotangent_sums(cotangent, source, centre, gain, correction)
        if not len(dx):
            continue

        factors = run(scale, task % groups, width)
        mean_d, mean_projection = group_means(
            factors, run(dscale, task, width), run(dbias, task, width), width * positions
        )
        inverse_std = accumulator(statistics[2 * task + 1], x)
        for member in range(width):
            plane, factor = task * width + member, factors[member]
            source, cotangent = run(x, plane, positions), run(dy, plane, positions)
            target = run(dx, plane, positions)
            for i in range(positions):
                d, standard = widen(cotangent[i]) * factor, standardise(source, i, centre, gain, correction)
                target[i] = narrow(input_gradient(d, standard, mean_d, mean_projection, inverse_std), dx)
