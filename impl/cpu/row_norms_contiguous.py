"""layer_norm and rms_norm on memory ordered (row, feature). Later passes find a row in the cache."""

import numpy as np

from .compiler import DoubleInput, DoubleOutput, Input, Output, WideInput, WideOutput, kernel
from .intrinsics import accumulator, add_in_any_order, multiply_add, narrow, widen
from .runs import BLOCK, run
from .standardise import coefficients, input_gradient, moments_of, standardise

ROWS = 64  # in a task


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
    features = len(scale)
    for row in range(start * ROWS, min(stop * ROWS, len(variances))):
        source, target = run(x, row, features), run(y, row, features)
        mean, variance = moments_of(source, is_centred != 0)
        inverse_std = 1 / np.sqrt(variance + epsilon)
        statistics[2 * row], statistics[2 * row + 1], variances[row] = mean, inverse_std, variance
        centre, gain, correction = coefficients(mean, inverse_std, x)
        for i in range(features):
            standard = standardise(source, i, centre, gain, correction)
            target[i] = narrow(multiply_add(standard, scale[i], bias[i]), y)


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
    """`dscale` and `dbias` hold zeros, in a row for each task. An empty `dx` is not wanted."""
    features = len(scale)
    for row in range(start * ROWS, min(stop * ROWS, len(statistics) // 2)):
        source, cotangent = run(x, row, features), run(dy, row, features)
        scale_sums, bias_sums = run(dscale, row // ROWS, features), run(dbias, row // ROWS, features)
        centre, gain, correction = coefficients(statistics[2 * row], statistics[2 * row + 1], x)
        total = projection = 0.0
        for first in range(0, features, BLOCK):
            block = slice(first, first + BLOCK)
            part, incoming, factors = source[block], cotangent[block], scale[block]
            scale_part, bias_part = scale_sums[block], bias_sums[block]
            own_total = own_projection = accumulator(0, x)
            for i in range(len(part)):
                g, standard = widen(incoming[i]), standardise(part, i, centre, gain, correction)
                d = g * factors[i]
                scale_part[i] = multiply_add(g, standard, scale_part[i])
                bias_part[i] += g
                own_total = add_in_any_order(own_total, d)
                own_projection = add_in_any_order(own_projection, d * standard)
            total, projection = total + own_total, projection + own_projection
        if not len(dx):
            continue

        mean_d = accumulator(total / features if is_centred else 0.0, x)
        mean_projection = accumulator(projection / features, x)
        target, inverse_std = run(dx, row, features), accumulator(statistics[2 * row + 1], x)
        for i in range(features):
            d, standard = widen(cotangent[i]) * scale[i], standardise(source, i, centre, gain, correction)
            target[i] = narrow(input_gradient(d, standard, mean_d, mean_projection, inverse_std), dx)
