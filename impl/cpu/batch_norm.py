"""batch_norm on memory ordered (sample, channel, position). A task is one channel."""

from typing import Any

import numpy as np

from ..definition import Arrays, Wanted
from ..dtypes import ACCUMULATOR, Array
from ..layout import aligned_empty
from ..ops.batch_normalization import moved_statistics
from .compiler import DoubleInput, DoubleOutput, Input, Output, WideInput, flat, helper, is_dense, kernel
from .intrinsics import accumulator, multiply_add, narrow, widen
from .runs import run, weights
from .standardise import coefficients, cotangent_sums, input_gradient, moments_of, shift_near, standardise
from .threads import launch


def batch_norm(
    x: Array,
    running_mean: Array,
    running_variance: Array,
    scale: Array | None,
    bias: Array | None,
    *,
    training: bool,
    momentum: float,
    epsilon: float,
    data_layout: str,
) -> Arrays | None:
    if not _has_planes(x, data_layout):
        return None
    samples, channels = x.shape[:2]
    y, statistics = aligned_empty(x.shape, x.dtype), np.empty((1, channels, 2))
    mean, variance = running_mean.astype(np.float64), running_variance.astype(np.float64)
    affine = weights(scale, 1.0, x, channels), weights(bias, -0.0, x, channels)
    buffers = flat(x), *affine, flat(y), mean, variance, flat(statistics)
    launch(_forward(x.dtype), channels, x.size, samples, int(training), float(epsilon), *buffers)
    running = running_mean, running_variance
    if training:
        running = moved_statistics(np, *running, mean, variance, momentum, x.size // channels)
    return y, *running, statistics


def batch_norm_backward(
    dy: Array,
    x: Array,
    scale: Array | None,
    statistics: Array,
    *,
    wanted: Wanted,
    training: bool,
    data_layout: str,
    **unused: Any,
) -> Arrays | None:
    if not _has_planes(x, data_layout):
        return None
    samples, channels = x.shape[:2]
    dx, sums = aligned_empty((0,) if wanted[0] is None else x.shape, x.dtype), np.empty((2, channels))
    saved = flat(statistics).reshape(2 * channels)
    inputs = flat(dy).reshape(x.size), flat(x), weights(scale, 1.0, x, channels), saved
    launch(_backward(x.dtype), channels, x.size, samples, int(training), *inputs, flat(dx), *sums)
    gradients = dx, None, None, *sums.astype(ACCUMULATOR[x.dtype])
    return tuple(None if shape is None else each for each, shape in zip(gradients, wanted, strict=True))


def _has_planes(x: Array, data_layout: str) -> bool:
    return data_layout == "NCHW" and is_dense(x) and x.size > x.shape[0] * x.shape[1]


@helper
def _mean_around(estimate: float, values: Array) -> float:
    shift, offsets = shift_near(estimate), 0.0
    for value in values:
        offsets += value - shift
    return shift + offsets / len(values)


@kernel
def _forward(
    start: int,
    stop: int,
    samples: int,
    training: int,
    epsilon: float,
    x: Input,
    scale: WideInput,
    bias: WideInput,
    y: Output,
    means: DoubleOutput,
    variances: DoubleOutput,
    statistics: DoubleOutput,
) -> None:
    """`means` and `variances` hold the running ones, which training replaces by those of the batch."""
    channels = len(scale)
    positions, plane_means = len(x) // (samples * channels), np.empty(samples)
    for channel in range(start, stop):
        if training:
            within = between = 0.0
            for sample in range(samples):
                mean, variance = moments_of(run(x, sample * channels + channel, positions), True)
                plane_means[sample], within = mean, within + variance
            # Deviations from the first plane make the mean of a constant exact. They lean to one side, and
            # their sum loses digits, which a second round recovers.
            means[channel] = _mean_around(_mean_around(plane_means[0], plane_means), plane_means)
            for sample in range(samples):
                between += (plane_means[sample] - means[channel]) ** 2
            variances[channel] = (within + between) / samples
        inverse_std = 1 / np.sqrt(variances[channel] + epsilon)
        statistics[2 * channel], statistics[2 * channel + 1] = means[channel], inverse_std
        centre, gain, correction = coefficients(means[channel], inverse_std, x)
        factor, offset = scale[channel], bias[channel]
        for plane in range(channel, samples * channels, channels):
            source, target = run(x, plane, positions), run(y, plane, positions)
            for i in range(positions):
                standard = standardise(source, i, centre, gain, correction)
                target[i] = narrow(multiply_add(standard, factor, offset), y)


@kernel
def _backward(
    start: int,
    stop: int,
    samples: int,
    training: int,
    dy: Input,
    x: Input,
    scale: WideInput,
    statistics: DoubleInput,
    dx: Output,
    dscale: DoubleOutput,
    dbias: DoubleOutput,
) -> None:
    """An empty `dx` is not wanted."""
    channels = len(scale)
    positions = len(x) // (samples * channels)
    for channel in range(start, stop):
        centre, gain, correction = coefficients(statistics[2 * channel], statistics[2 * channel + 1], x)
        total = projection = 0.0
        for plane in range(channel, samples * channels, channels):
            sums = cotangent_sums(
                run(dy, plane, positions), run(x, plane, positions), centre, gain, correction
            )
            total, projection = total + sums[0], projection + sums[1]
        dscale[channel], dbias[channel] = projection, total
        if not len(dx):
            continue

        factor, inverse_std = scale[channel], accumulator(statistics[2 * channel + 1], x)
        share = np.float64(factor) / (samples * positions)
        mean_d, mean_projection = accumulator(share * total, x), accumulator(share * projection, x)
        for plane in range(channel, samples * channels, channels):
            source, cotangent = run(x, plane, positions), run(dy, plane, positions)
            target = run(dx, plane, positions)
            if not training:
                for i in range(positions):
                    target[i] = narrow(widen(cotangent[i]) * factor * inverse_std, dx)
                continue
            for i in range(positions):
                d, standard = widen(cotangent[i]) * factor, standardise(source, i, centre, gain, correction)
                target[i] = narrow(input_gradient(d, standard, mean_d, mean_projection, inverse_std), dx)
