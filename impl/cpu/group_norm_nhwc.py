"""group_norm on memory ordered (sample, position, channel).

A task is one sample. It is walked in tiles of whole positions, so that the inner loop is long even when the
channels are few. Each lane of a tile belongs to one channel, and has its own sums and coefficients.
"""

import numpy as np

from ..dtypes import Array
from .compiler import DoubleInput, DoubleOutput, Input, Output, WideInput, helper, kernel
from .intrinsics import accumulator, multiply_add, narrow, widen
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

_LANES = 256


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
    width, size, lanes = channels // groups, positions * channels, _lanes(channels, positions)
    factor, offset = _tiled(scale, lanes), _tiled(bias, lanes)
    shift, total, squares = np.empty(lanes), np.empty(lanes), np.empty(lanes)
    centre, gain, correction = np.empty_like(factor), np.empty_like(factor), np.empty_like(factor)

    for sample in range(start, stop):
        source, target = x[sample * size : (sample + 1) * size], y[sample * size : (sample + 1) * size]
        first = sample * groups
        for group in range(groups):
            statistics[2 * (first + group)] = first_estimate(source, group * width)
        for _ in range(passes(x)):
            for group in range(groups):
                _fill(shift, group, width, shift_near(statistics[2 * (first + group)]))
            _repeat(shift, channels)
            _sum_deviations(source, shift, total, squares)
            _fold(total, channels)
            _fold(squares, channels)
            for group in range(groups):
                sums = _group_sum(total, group, width), _group_sum(squares, group, width)
                mean, variance = moments(shift[group * width], *sums, width * positions)
                task = first + group
                statistics[2 * task], statistics[2 * task + 1] = mean, 1 / np.sqrt(variance + epsilon)
                variances[task] = variance

        _spread_coefficients(statistics[2 * first :], groups, width, centre, gain, correction)
        for tile in range(0, size, lanes):
            row, out = source[tile : tile + lanes], target[tile : tile + lanes]
            for i in range(len(row)):
                standard = standardise(row, i, centre[i], gain[i], correction[i])
                out[i] = narrow(multiply_add(standard, factor[i], offset[i]), y)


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
    width, size, lanes = channels // groups, positions * channels, _lanes(channels, positions)
    factor = _tiled(scale, lanes)
    total, projection = np.empty(lanes), np.empty(lanes)
    centre, gain, correction = np.empty_like(factor), np.empty_like(factor), np.empty_like(factor)
    mean_d, mean_projection, inverse_std = np.empty_like(factor), np.empty_like(factor), np.empty_like(factor)

    for sample in range(start, stop):
        source, cotangent = x[sample * size : (sample + 1) * size], dy[sample * size : (sample + 1) * size]
        own = statistics[2 * sample * groups :]
        _spread_coefficients(own, groups, width, centre, gain, correction)
        for i in range(lanes):
            total[i] = projection[i] = 0
        for tile in range(0, size, lanes):
            row, incoming = source[tile : tile + lanes], cotangent[tile : tile + lanes]
            for i in range(len(row)):
                g = np.float64(widen(incoming[i]))
                standard = np.float64(standardise(row, i, centre[i], gain[i], correction[i]))
                total[i] += g
                projection[i] = multiply_add(g, standard, projection[i])
        _fold(total, channels)
        _fold(projection, channels)
        for channel in range(channels):
            dscale[sample * channels + channel] = projection[channel]
            dbias[sample * channels + channel] = total[channel]
        if not len(dx):
            continue

        for group in range(groups):
            members = slice(group * width, (group + 1) * width)
            means = group_means(factor[members], projection[members], total[members], width * positions)
            _fill(mean_d, group, width, means[0])
            _fill(mean_projection, group, width, means[1])
            _fill(inverse_std, group, width, accumulator(own[2 * group + 1], x))
        _repeat(mean_d, channels)
        _repeat(mean_projection, channels)
        _repeat(inverse_std, channels)
        target = dx[sample * size : (sample + 1) * size]
        for tile in range(0, size, lanes):
            row, incoming = source[tile : tile + lanes], cotangent[tile : tile + lanes]
            out = target[tile : tile + lanes]
            for i in range(len(row)):
                d = widen(incoming[i]) * factor[i]
                standard = standardise(row, i, centre[i], gain[i], correction[i])
                out[i] = narrow(
                    input_gradient(d, standard, mean_d[i], mean_projection[i], inverse_std[i]), dx
                )


@helper
def _lanes(channels: int, positions: int) -> int:
    return channels * max(1, min(positions, _LANES // channels))


@helper
def _sum_deviations(sample: Array, shift: Array, total: Array, squares: Array) -> None:
    lanes = len(shift)
    for i in range(lanes):
        total[i] = squares[i] = 0
    for tile in range(0, len(sample), lanes):
        row = sample[tile : tile + lanes]
        for i in range(len(row)):
            d = deviation(row[i], shift[i])
            total[i] += d
            squares[i] = multiply_add(d, d, squares[i])


@helper
def _spread_coefficients(
    statistics: Array, groups: int, width: int, centre: Array, gain: Array, correction: Array
) -> None:
    for group in range(groups):
        values = coefficients(statistics[2 * group], statistics[2 * group + 1], centre)
        _fill(centre, group, width, values[0])
        _fill(gain, group, width, values[1])
        _fill(correction, group, width, values[2])
    _repeat(centre, groups * width)
    _repeat(gain, groups * width)
    _repeat(correction, groups * width)


@helper
def _tiled(per_channel: Array, lanes: int) -> Array:
    tile = np.empty(lanes, per_channel.dtype)
    for lane in range(lanes):
        tile[lane] = per_channel[lane % len(per_channel)]
    return tile


@helper
def _fill(tile: Array, group: int, width: int, value: float) -> None:
    members = tile[group * width :]
    for member in range(width):
        members[member] = value


@helper
def _group_sum(tile: Array, group: int, width: int) -> float:
    members, total = tile[group * width :], 0.0
    for member in range(width):
        total += members[member]
    return total


@helper
def _repeat(tile: Array, channels: int) -> None:
    """Copy the lanes of the first position to the others."""
    later = tile[channels:]
    for lane in range(len(later)):
        later[lane] = tile[lane]


@helper
def _fold(tile: Array, channels: int) -> None:
    """Add the lanes of the other positions to those of the first."""
    for position in range(channels, len(tile), channels):
        later = tile[position:]
        for channel in range(channels):
            tile[channel] += later[channel]
