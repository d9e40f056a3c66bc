import itertools
import tracemalloc

import ml_dtypes
import numpy as np
import pytest

from opproof import reference
from opproof.impl import Tensor, cpu, grad, ops

both_layouts = pytest.mark.parametrize("data_layout", ["NCHW", "NHWC"])


def arranged(planes, data_layout):
    return planes if data_layout == "NCHW" else np.moveaxis(planes, 1, -1).copy()


def problem(shape, dtype, data_layout, rng):
    x, dy = (arranged(rng.standard_normal(shape).astype(dtype), data_layout) for _ in range(2))
    return x, *rng.standard_normal((2, shape[1])).astype(dtype), dy


def forward_and_backward(x, scale, bias, dy, needs=(True, True, True), **attrs):
    inputs = [
        Tensor(array, stop_gradient=not need) for array, need in zip((x, scale, bias), needs, strict=True)
    ]
    outputs = ops.group_norm(*inputs, **attrs)
    return [*outputs, *grad(outputs[:1], inputs, [Tensor(dy)])]


@both_layouts
def test_fused_and_generic_agree_around_vector_and_tile_sizes(
    dtype, data_layout, rng, monkeypatch, assert_rounded
):
    sizes = [
        (1, 1, 7),
        (3, 3, 86),
        (6, 2, 33),
        (32, 8, 9),
        (129, 3, 2),
        (257, 1, 3),
        (514, 2, 1),
        (4, 2, 1025),
    ]
    for channels, groups, positions in sizes:
        arrays = problem((3, channels, positions), dtype, data_layout, rng)
        fused = forward_and_backward(*arrays, groups=groups, data_layout=data_layout)
        with monkeypatch.context() as patch:
            patch.setattr(cpu, "fused_kernel", lambda op: None)
            wide = [array.astype(np.float64) for array in arrays]
            generic = forward_and_backward(*wide, groups=groups, data_layout=data_layout)
        for actual, expected in zip(fused, generic, strict=True):
            assert_rounded(actual, expected, ulps=64)


@both_layouts
@pytest.mark.usefixtures("either_kernel")
def test_any_subset_of_gradients_equals_the_full_set(data_layout, rng):
    arrays = problem((2, 4, 5), "float32", data_layout, rng)
    full = forward_and_backward(*arrays, groups=2, data_layout=data_layout)[3:]
    for needs in itertools.product([False, True], repeat=3):
        some = forward_and_backward(*arrays, needs, groups=2, data_layout=data_layout)[3:]
        for need, actual, expected in zip(needs, some, full, strict=True):
            assert np.array_equal(actual, expected) if need else actual is None


@both_layouts
@pytest.mark.usefixtures("either_kernel")
@pytest.mark.parametrize("pattern", ["large mean", "outlier first", "near the limit"])
def test_hard_values_lose_no_accuracy(pattern, dtype, data_layout, rng, assert_rounded):
    values, offset = rng.standard_normal((2, 4, 2048)), 0.0
    if pattern == "large mean":
        values, offset = values + 1e4, 1e4
    elif pattern == "outlier first":
        values[:, ::2, 0] = 6e4
    else:
        values = np.where(values > -2, 1, -1) * min(float(ml_dtypes.finfo(dtype).max), 1e150)
    x = arranged(values.astype(dtype), data_layout)
    y, mean, _ = ops.group_norm(Tensor(x), groups=2, data_layout=data_layout)
    # Removing the offset is exact, and spares the reference its own rounding.
    expected = reference.group_norm(x.astype(np.float64) - offset, groups=2, data_layout=data_layout)
    assert_rounded(y, expected[0], ulps=1e4 if dtype == "float64" else 8)
    assert_rounded(mean, expected[1] + offset, ulps=128)


@both_layouts
@pytest.mark.usefixtures("either_kernel")
def test_a_constant_group_gives_exactly_the_bias(dtype, data_layout):
    x, bias = np.full((2, 3, 3), 1234.567, dtype), np.array([1, 2, 3], dtype)
    y, mean, variance = ops.group_norm(Tensor(x), None, Tensor(bias), groups=1, data_layout=data_layout)
    assert np.all(y.numpy() == (bias[:, None] if data_layout == "NCHW" else bias))
    assert np.all(mean.numpy() == float(x[0, 0, 0]))
    assert not variance.numpy().any()


def test_channels_last_strides_are_used_without_a_copy(rng):
    x = Tensor(np.moveaxis(rng.standard_normal((2, 32, 32, 16)), -1, 1))
    ops.group_norm(x, groups=4)
    tracemalloc.start()
    y, _, _ = ops.group_norm(x, groups=4)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert y.numpy().strides == x.numpy().strides
    assert peak < 1.5 * x.numpy().nbytes


@both_layouts
def test_the_thread_count_changes_no_bit(data_layout, rng, monkeypatch):
    arrays = problem((5, 6, 110_000), "float32", data_layout, rng)
    results = []
    for threads in ("1", "3"):
        monkeypatch.setenv("OPPROOF_NUM_THREADS", threads)
        results.append(forward_and_backward(*arrays, groups=2, data_layout=data_layout))
    assert all(map(np.array_equal, *results))
