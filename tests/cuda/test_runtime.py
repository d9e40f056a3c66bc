"""What a launch does on a card and in the emulator alike."""

from pathlib import Path

import numpy as np
import pytest

from opproof.impl.cuda.runtime import Runtime
from opproof.impl.devices import device_named, why_unavailable


@pytest.fixture(params=["cuda-emulated", "cuda"])
def runtime(request):
    if reason := why_unavailable(request.param):
        pytest.skip(reason)
    return Runtime(device_named(request.param), Path(__file__).with_name("kernels"))


def test_each_thread_of_a_grid_knows_where_it_is(runtime):
    grid, block = (2, 3, 4), (5, 6, 2)
    shape = (*grid[::-1], *block[::-1])
    out = runtime.xp.zeros((*shape, 12), np.uint32)
    runtime.launch("builtins", "coordinates", np.float32, grid, block, out)
    assert np.array_equal(out.get()[..., :6], np.moveaxis(np.indices(shape), 0, -1))
    assert (out.get()[..., 6:] == shape).all()


@pytest.mark.parametrize("width", [32, 8])
def test_shuffles_stay_within_their_segment(width, runtime):
    out = runtime.xp.zeros((4, 64))
    runtime.launch("builtins", "shuffles", np.float32, 1, 64, out, np.int32(width))
    own = np.arange(64)
    start, end = own // width * width, own // width * width + width
    sources = [
        start + 35 % width,
        np.where(own - 3 >= start, own - 3, own),
        np.where(own + 3 < end, own + 3, own),
        np.where(own ^ 9 < end, own ^ 9, own),
    ]
    assert np.array_equal(out.get(), np.add(sources, 0.5))


def test_votes_cover_a_warp_or_a_block(runtime):
    out = runtime.xp.zeros((2, 32, 6), np.uint32)
    runtime.launch("builtins", "votes", np.float32, 1, 64, out)
    assert (out.get() == [[[7, 1, 0, 32, 1, 0]], [[7 + 2**31, 0, 1, 32, 1, 0]]]).all()


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_arrays_null_pointers_and_scalars_reach_the_kernel(dtype, runtime):
    out, array = runtime.xp.zeros(7), runtime.xp.asarray(np.array([1, 2, 3], dtype))
    scalars = np.True_, np.int32(-5), np.int64(2**40), np.float32(0.1), np.float64(0.1)
    for pointer, pointed_at in ((array, 2), (array[1:], 3), (None, -1)):
        runtime.launch("builtins", "arguments", dtype, 1, 1, out, pointer, *scalars)
        assert out.tolist() == [pointed_at, *map(float, scalars), array.itemsize]
    assert runtime.launches == {"arguments": 3}


@pytest.mark.parametrize("argument", [1, 1.0, True, np.zeros(1), [1]], ids=repr)
def test_python_numbers_and_host_arrays_are_no_arguments(argument, runtime):
    with pytest.raises(TypeError, match="argument 1 must be a device array, None or a NumPy scalar"):
        runtime.launch("builtins", "shuffles", np.float32, 1, 64, runtime.xp.zeros((4, 64)), argument)


@pytest.mark.parametrize(
    ("grid", "block", "shared", "message"),
    [
        (0, 1, 0, "the grid"),
        (2**31, 1, 0, "the grid"),
        ((1, 65536), 1, 0, "the grid"),
        ((1, 1, 1, 1), 1, 0, "the grid"),
        (1, 0, 0, "the block"),
        (1, 1025, 0, "the block"),
        (1, (1, 1, 65), 0, "the block"),
        (1, (32, 33), 0, "at most 1024 threads"),
        (1, 1, 48 * 1024 + 1, "shared memory"),
    ],
)
def test_a_shape_that_a_card_refuses_is_refused(grid, block, shared, message, runtime):
    with pytest.raises(ValueError, match=message):
        runtime.launch("builtins", "coordinates", np.float32, grid, block, None, shared=shared)


def test_the_largest_block_runs(runtime):
    out = runtime.xp.zeros((1024, 12), np.uint32)
    runtime.launch("builtins", "coordinates", np.float32, 1, 1024, out, shared=48 * 1024)
    assert out.get()[:, 5].tolist() == list(range(1024))


def test_only_float_types_are_storage(runtime):
    with pytest.raises(TypeError, match="not int32"):
        runtime.launch("builtins", "coordinates", np.int32, 1, 1, None)
