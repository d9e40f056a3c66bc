import numpy as np
import pytest

from opproof import reference
from opproof.impl import Tensor, ops

pytestmark = pytest.mark.usefixtures("either_kernel")

HYPER = {"beta1": 0.78, "beta2": 0.836, "epsilon": 0.01}


def draw_state(shape, dtype, rng):
    return [np.array(rng.uniform(low, 1, shape), dtype) for low in (-1, -1, -1, 0.1)]


def scalars(dtype, *values):
    return [np.array([value], "float64" if dtype == "float64" else "float32") for value in values]


def wide(arrays):
    return [array.astype(np.float64) for array in arrays]


@pytest.mark.parametrize("shape", [(), (0, 2), (3,), (3, 5, 7)])
def test_adam_updates_its_state_in_place(shape, dtype, laid_out, rng, assert_rounded):
    arrays = draw_state(shape, dtype, rng)
    expected = reference.adam(*wide(arrays), step=3, lr=0.5, **HYPER)
    # The last moment keeps its own layout, whatever the others share.
    param, grad, moment1, moment2 = map(Tensor, [*map(laid_out, arrays[:3]), arrays[3]])
    grad.numpy().flags.writeable = False
    results = ops.adam(param, grad, moment1, moment2, step=3, lr=0.5, **HYPER)
    assert results == (param, moment1, moment2)
    for actual, value in zip(results, expected, strict=True):
        assert_rounded(actual, value)


def test_state_interleaved_in_one_buffer_leaves_its_neighbours_alone(dtype, rng, assert_rounded):
    table = rng.uniform(0.1, 1, (9, 5)).astype(dtype)
    expected = table.astype(np.float64)
    expected[:, 0], expected[:, 2], expected[:, 3] = reference.adam(*expected.T[:4], step=1, lr=0.1)
    ops.adam(*map(Tensor, table.T[:4]), step=1, lr=0.1)
    assert_rounded(table, expected)


@pytest.mark.parametrize("overrides", [(), (0.85, 0.95), (0.85, 0.95, 0.25)])
@pytest.mark.parametrize("use_global_beta_pow", [False, True])
def test_adam_raw_matches_the_reference(overrides, use_global_beta_pow, dtype, rng, assert_rounded):
    arrays = draw_state((4, 9), dtype, rng) + scalars(dtype, 0.5, 0.25, 0.75, *overrides)
    expected = reference.adam_raw(*wide(arrays), use_global_beta_pow=use_global_beta_pow, **HYPER)
    tensors = list(map(Tensor, arrays))
    results = ops.adam_raw(*tensors, use_global_beta_pow=use_global_beta_pow, **HYPER)
    for actual, value in zip(results, expected, strict=True):
        assert_rounded(actual, value)
    assert results[:3] == (tensors[0], tensors[2], tensors[3])
    if use_global_beta_pow:
        assert (arrays[5][0], arrays[6][0]) == (0.25, 0.75)
    else:
        assert results[3:] == (tensors[5], tensors[6])


@pytest.mark.parametrize("use_global_beta_pow", [False, True])
def test_a_skipped_update_returns_all_five_as_they_were(use_global_beta_pow, dtype, rng):
    arrays = draw_state((5,), dtype, rng) + scalars(dtype, 0.5, 0.25, 0.75)
    tensors = [Tensor(array.copy()) for array in arrays]
    results = ops.adam_raw(
        *tensors, skip_update=Tensor(np.array([True])), use_global_beta_pow=use_global_beta_pow
    )
    assert results == tuple(tensors[position] for position in (0, 2, 3, 5, 6))
    assert all(map(np.array_equal, tensors, arrays))


def test_the_update_uses_the_moments_before_they_are_rounded():
    param, grad, moment1, moment2 = (Tensor(np.array([value], "float16")) for value in (0, 1e-3, 0, 0))
    ops.adam(param, grad, moment1, moment2, step=1, lr=0.125)
    assert (float(param), float(moment2)) == (-0.125, 0)


def test_special_gradients_spoil_only_their_own_elements(dtype, rng, assert_rounded):
    arrays = draw_state((40,), dtype, rng)
    arrays[1][[0, 20, 39]] = np.nan, np.inf, -np.inf
    with np.errstate(invalid="ignore"):
        expected = reference.adam(*wide(arrays), step=2, lr=0.1)
    for actual, value in zip(ops.adam(*map(Tensor, arrays), step=2, lr=0.1), expected, strict=True):
        assert_rounded(actual, value)


def test_a_step_split_over_threads_covers_every_element_once(rng, monkeypatch, assert_rounded):
    monkeypatch.setenv("OPPROOF_NUM_THREADS", "2")
    arrays = draw_state((2**21 + 1,), "float32", rng)
    expected = reference.adam(*wide(arrays), step=1, lr=0.1)
    assert_rounded(ops.adam(*map(Tensor, arrays), step=1, lr=0.1)[1], expected[1])
