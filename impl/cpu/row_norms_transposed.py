"""layer_norm and rms_norm on memory ordered (feature, row). Each lane is a row, with its own sums."""

import numpy as np

from ..dtypes import Array
from .compiler import DoubleInput, DoubleOutput, Input, Output, WideInput, WideOutput, helper, kernel
from .intrinsics import accumulator, add_in_any_order, multiply_add, narrow, widen
from .runs import TERMS, backwards, carry, run, tile
from .standardise import (
    coefficients,
    deviation,
    first_estimate,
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
    is_centred: int,
    epsilon: float,
    x: Input,
    scale: WideInput,
    bias: WideInput,
    y: Output,
    statistics: DoubleOutput,
    variances: DoubleOutput,
) -> None:
    features, rows = len(scale), len(variances)
    for task in range(start, stop):
        first, lanes = tile(task, features, rows)
        own = statistics[2 * first :]
        shift, total, squares = np.empty(lanes), np.empty(lanes), np.empty(lanes)
        for i in range(lanes):
            own[2 * i] = first_estimate(x, first + i) if is_centred else 0.0
        for _ in range(passes(x) if is_centred else 1):
            for i in range(lanes):
                shift[i], total[i], squares[i] = shift_near(own[2 * i]), 0.0, 0.0
            for feature in range(features):
                source = x[feature * rows + first :]
                for i in range(lanes):
                    d = deviation(source[i], shift[i])
                    total[i] += d
                    squares[i] = multiply_add(d, d, squares[i])
            for i in range(lanes):
                mean, variance = moments(shift[i], total[i] if is_centred else 0.0, squares[i], features)
                own[2 * i], own[2 * i + 1] = mean, 1 / np.sqrt(variance + epsilon)
                variances[first + i] = variance

        centre, gain, correction = _coefficients(own, lanes, scale)
        for feature in backwards(features):
            source, target = x[feature * rows + first :], y[feature * rows + first :]
            factor, offset = scale[feature], bias[feature]
            for i in range(lanes):
                standard = standardise(source, i, centre[i], gain[i], correction[i])
                target[i] = narrow(multiply_add(standard, factor, offset), y)


@kernel
def backward(
    start: int,
    stop: int,
    is_centred: int,
    dy: Input,
    x: Input,
    scale: WideInput,
    statistics: DoubleInput,
    dx: Output,
    dscale: WideOutput,
    dbias: WideOutput,
) -> None:
    """`dscale` and `dbias` get a row for each task. An empty `dx` is not wanted."""
    features, rows = len(scale), len(statistics) // 2
    for task in range(start, stop):
        first, lanes = tile(task, features, rows)
        own = statistics[2 * first :]
        centre, gain, correction = _coefficients(own, lanes, scale)
        scale_sums, bias_sums = run(dscale, task, features), run(dbias, task, features)
        total, projection = np.zeros(lanes), np.zeros(lanes)
        # They hold the sums of a few features at a time, and then the means.
        mean_d, mean_projection = np.zeros_like(gain), np.zeros_like(gain)
        for feature in range(features):
            source, cotangent = x[feature * rows + first :], dy[feature * rows + first :]
            factor = scale[feature]
            scale_sum = bias_sum = accumulator(0, x)
            for i in range(lanes):
                g, standard = widen(cotangent[i]), standardise(source, i, centre[i], gain[i], correction[i])
                scale_sum = add_in_any_order(scale_sum, g * standard)
                bias_sum = add_in_any_order(bias_sum, g)
                mean_d[i] += g * factor
                mean_projection[i] = multiply_add(g * factor, standard, mean_projection[i])
            scale_sums[feature], bias_sums[feature] = scale_sum, bias_sum
            if (feature + 1) % TERMS == 0 or feature + 1 == features:
                carry(mean_d, total)
                carry(mean_projection, projection)
        if not len(dx):
            continue

        inverse_std = np.empty_like(gain)
        for i in range(lanes):
            mean_d[i] = total[i] / features if is_centred else 0.0
            mean_projection[i], inverse_std[i] = projection[i] / features, own[2 * i + 1]
        for feature in backwards(features):
            source, cotangent = x[feature * rows + first :], dy[feature * rows + first :]
            target, factor = dx[feature * rows + first :], scale[feature]
            for i in range(lanes):
                d = widen(cotangent[i]) * factor
                standard = standardise(source, i, centre[i], gain[i], correction[i])
                gradient = input_gradient(d, standard, mean_d[i], mean_projection[i], inverse_std[i])
                target[i] = narrow(gradient, dx)


@helper
def _coefficients(statistics: Array, lanes: int, wide: Array) -> tuple[Array, Array, Array]:
    centre, gain, correction = (
        np.empty(lanes, wide.dtype),
        np.empty(lanes, wide.dtype),
        np.empty(lanes, wide.dtype),
    )
    for i in range(lanes):
        centre[i], gain[i], correction[i] = coefficients(statistics[2 * i], statistics[2 * i + 1], wide)
    return centre, gain, correction
