"""Calls over many tensors: where they lie, whether they overlap, and the fused unscale."""

from itertools import combinations

import numpy as np
import pytest
from numpy.lib.stride_tricks import as_strided

from opproof.impl import Tensor, ops, to_tensor
from opproof.impl.aliasing import check_separate
from opproof.impl.cpu.addresses import locate
from opproof.impl.cpu.lists import launch_over


def test_the_headers_say_what_numpy_says(laid_out, dtype):
    arrays = [laid_out(np.ones(shape, dtype)) for shape in [(), (0, 2), (5,), (2, 3, 4)]]
    arrays[2].flags.writeable = False
    expected = [
        (a.ctypes.data, a.nbytes, a.flags.c_contiguous and a.flags.aligned, a.flags.writeable) for a in arrays
    ]
    assert list(zip(*locate(arrays), strict=True)) == expected


@pytest.mark.parametrize("count", [1, 3])
def test_no_kernel_runs_on_operands_of_different_sizes(count):
    with pytest.raises(ValueError, match="differ in size"):
        launch_over(pytest.fail, [[np.ones(4)] * count, [np.ones(3)] * count], ())


def test_the_sweep_finds_exactly_the_overlaps_that_comparing_all_pairs_finds(rng):
    memory, verdicts = np.zeros(900), []
    for _ in range(300):
        starts, lengths, steps = (
            rng.integers(50, 850, 20),
            rng.integers(0, 9, 20),
            rng.choice([1, 1, 2, 5, -3], 20),
        )
        arrays = [
            memory[start::step][:length] for start, length, step in zip(starts, lengths, steps, strict=True)
        ]
        verdicts.append(
            any(i < 7 and np.shares_memory(arrays[i], arrays[j]) for i, j in combinations(range(20), 2))
        )
        if verdicts[-1]:
            with pytest.raises(ValueError, match="overlaps"):
                check_separate(arrays, range(7), str)
        else:
            check_separate(arrays, range(7), str)
    assert 60 < sum(verdicts) < 240


@pytest.mark.parametrize(
    ("array", "message"),
    [
        (np.frombuffer(bytes(16)), "is read-only"),
        (as_strided(np.ones(1), (2,), (0,)), "its elements overlap"),
    ],
)
def test_one_unwritable_gradient_among_many_is_named(array, message):
    grads = [Tensor(array if position == 25 else np.ones(2)) for position in range(40)]
    with pytest.raises(ValueError, match=rf"grads\[25\] is updated in place, but {message}"):
        ops.check_finite_and_unscale(to_tensor([2.0]), *grads)
    assert grads[0].numpy().tolist() == [1, 1]


@pytest.mark.usefixtures("either_kernel")
@pytest.mark.parametrize("special", [1.0, np.inf, -np.inf, np.nan])
def test_many_gradients_are_unscaled_in_their_own_memory(special, laid_out, rng):
    shapes = [(), (0, 3), (67,), (3, 4, 5)] * 2
    arrays = [
        np.array(rng.normal(size=s), dtype) for dtype in ("float32", "float16", "bfloat16") for s in shapes
    ]
    arrays[rng.choice([6, 14, 22])][-1] = special
    grads = [Tensor(laid_out(array)) for array in arrays]
    found_inf = ops.check_finite_and_unscale(to_tensor([3.3], "float32"), *grads)[0]
    assert found_inf.numpy().tolist() == [special != 1]
    for grad, array in zip(grads, arrays, strict=True):
        expected = (array.astype("float32") / np.float32(3.3)).astype(array.dtype)
        np.testing.assert_array_equal(np.array(grad, float), np.array(expected, float))


@pytest.mark.parametrize("position", [0, -1])
def test_an_overflow_is_found_by_either_thread(position, monkeypatch):
    monkeypatch.setenv("OPPROOF_NUM_THREADS", "2")
    grad = np.ones(2**21 + 1, "float32")
    grad[position] = np.inf
    assert ops.check_finite_and_unscale(to_tensor([2], "float32"), Tensor(grad))[0]
    assert (np.delete(grad, position) == 0.5).all()
