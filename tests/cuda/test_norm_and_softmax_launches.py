"""Each way in which the norms and softmax can be launched, held to the reference. A card runs them too."""

import itertools
from types import SimpleNamespace
from typing import NamedTuple

import numpy as np
import pytest

from opproof import reference
from opproof.harness import check_result
from opproof.impl import Tensor, devices, grad, ops
from opproof.impl.cuda.runtime import runtime_for

LARGE_CARD = 132
EPSILON = 1e-5

every_dtype = pytest.mark.parametrize("dtype", ["float64", "float32", "float16", "bfloat16"])
# Vectors of 4 and of 8 elements.
two_dtypes = pytest.mark.parametrize("dtype", ["float32", "bfloat16"])


class Launch(NamedTuple):
    kernel: str
    grid: int
    block: int


class Card:
    """A place that claims to have 132 multiprocessors, and lists what is launched on it."""

    def __init__(self, place, monkeypatch):
        self.device = devices.device_named(place)
        self.runtime, self.launches, self.executes = runtime_for(self.device), [], True
        launch = self.runtime.launch

        def recorded(file, kernel, dtype, grid, block, *args):
            self.launches.append(Launch(kernel, grid, block))
            if self.executes:
                launch(file, kernel, dtype, grid, block, *args)

        monkeypatch.setattr(self.runtime, "launch", recorded)
        monkeypatch.setattr(self.runtime, "multiprocessors", LARGE_CARD)

    def count(self, kernel):
        return sum(launch.kernel == kernel for launch in self.launches)

    def tensor(self, values, offset=0):
        """Laid out as `values` is, and `offset` elements past an aligned address."""
        order = np.argsort(values.strides, kind="stable")[::-1].tolist()
        dense = values.transpose(order)
        memory = self.device.upload(np.concatenate([np.full(offset, np.nan, values.dtype), dense.ravel()]))
        array = memory[offset:].reshape(dense.shape).transpose(np.argsort(order).tolist())
        return Tensor(array, stop_gradient=False)

    def run(self, op, inputs, dy, *, offset=0, **attrs):
        """The outputs and the gradients, on the host."""
        tensors = [self.tensor(values, offset) for values in inputs]
        returned = getattr(ops, op)(*tensors, **attrs)
        outputs = returned if isinstance(returned, tuple) else (returned,)
        gradients = grad(outputs[:1], tensors, [self.tensor(dy, offset)])
        return tuple(each.numpy() for each in outputs), tuple(each.numpy() for each in gradients)


def card_on(place, monkeypatch):
    if reason := devices.why_unavailable(place):
        pytest.skip(reason)
    return Card(place, monkeypatch)


@pytest.fixture(params=["cuda-emulated", "cuda"])
def card(request, monkeypatch):
    return card_on(request.param, monkeypatch)


@pytest.fixture
def idle_card(monkeypatch):
    """It lists launches and runs none."""
    card = card_on("cuda-emulated", monkeypatch)
    card.executes = False
    return card


def draw(dtype, *shapes):
    rng = np.random.default_rng(0)
    return [rng.normal(0.5, 1, shape).astype(dtype) for shape in shapes]


def norm_gradients(dy, x, scale, *, is_centred=True):
    """x is (samples, groups, channels of a group, positions), and the scale (groups, channels, 1)."""

    def mean(terms):
        return np.mean(terms, axis=(2, 3), keepdims=True)

    deviation = x - mean(x) if is_centred else x
    std = np.sqrt(mean(np.square(deviation)) + EPSILON)
    standard, d = deviation / std, dy * scale
    dx = ((d - mean(d) if is_centred else d) - standard * mean(d * standard)) / std
    dscale, dbias = np.sum(dy * standard, axis=(0, 3)), np.sum(dy, axis=(0, 3))
    return (dx, dscale, dbias) if is_centred else (dx, dscale)


def check_norm_gradients(gradients, dy, x, scale, grouped, *, is_centred=True):
    dx, *of_weights = gradients
    actual = (dx.reshape(grouped), *(each.reshape(grouped[1:3]) for each in of_weights))
    inputs = (dy.reshape(grouped), x.reshape(grouped), scale.reshape(*grouped[1:3], 1))
    check_result(lambda *arrays: norm_gradients(*arrays, is_centred=is_centred), actual, *inputs)


def check_row_norm(card, op, dtype, rows, length, *, weight_dtype=None, offset=0):
    x, dy = draw(dtype, (rows, length), (rows, length))
    weights = draw(weight_dtype or dtype, *[length] * (2 if op == "layer_norm" else 1))
    outputs, gradients = card.run(op, [x, *weights], dy, offset=offset, epsilon=EPSILON)
    check_result(op, outputs, x, *weights, epsilon=EPSILON)
    check_norm_gradients(gradients, dy, x, weights[0], (rows, 1, length, 1), is_centred=op == "layer_norm")


def channels_last(planes):
    return np.moveaxis(np.moveaxis(planes, 1, -1).copy(), -1, 1)


def check_group_norm(card, dtype, grouped, *, is_last, weight_dtype=None, offset=0):
    samples, groups, per_group, positions = grouped
    shape = (samples, groups * per_group, positions)
    x, dy = map(channels_last if is_last else np.array, draw(dtype, shape, shape))
    weights, attrs = draw(weight_dtype or dtype, shape[1], shape[1]), {"epsilon": EPSILON, "groups": groups}
    outputs, gradients = card.run("group_norm", [x, *weights], dy, offset=offset, **attrs)
    check_result("group_norm", outputs, x, *weights, **attrs)
    check_norm_gradients(gradients, dy, x, weights[0], grouped)


def check_softmax(card, x, axis, *, offset=0):
    (dy,) = draw(x.dtype, x.shape[::-1])
    dy = dy.T.copy()
    (y,), (dx,) = card.run("softmax", [x], dy, offset=offset, axis=axis)
    check_result("softmax", y, x, axis=axis)
    check_result(lambda dy, y: reference.softmax_backward(dy, y, axis=axis), dx, dy, y)


@two_dtypes
@pytest.mark.parametrize("op", ["layer_norm", "rms_norm", "softmax"])
@pytest.mark.parametrize(
    ("rows", "length", "multiprocessors", "launches", "block"),
    [
        pytest.param(131, 3, LARGE_CARD, 1, 128, id="a thread"),
        pytest.param(37, 29, LARGE_CARD, 1, 128, id="part of a warp"),
        pytest.param(67, 509, 1, 1, 128, id="a warp"),
        pytest.param(3, 2051, LARGE_CARD, 1, 256, id="a block"),
        pytest.param(2, 26_003, LARGE_CARD, 2, 256, id="several blocks"),
    ],
)
def test_a_row_for(card, op, dtype, rows, length, multiprocessors, launches, block):
    card.runtime.multiprocessors = multiprocessors
    if op == "softmax":
        check_softmax(card, *draw(dtype, (rows, length)), axis=-1)
    else:
        check_row_norm(card, op, dtype, rows, length)
    forward = card.launches[0]
    assert (card.count(forward.kernel), forward.block) == (launches, block)


@two_dtypes
@pytest.mark.parametrize(
    ("shape", "launches"),
    [((70, 3, 5), 1), ((3, 67, 77), 1), ((2, 700, 67), 2), ((1, 5000, 2), 2)],
    ids=["a thread", "a block", "several blocks", "several blocks of narrow rows"],
)
def test_softmax_columns_for(card, dtype, shape, launches):
    check_softmax(card, *draw(dtype, shape), axis=1)
    assert card.count("softmax_columns") == card.count("softmax_backward_columns") == launches


@pytest.mark.parametrize(("rows", "passes"), [(1, 0), (1100, 1)])
@two_dtypes
def test_weight_gradients_are_added_up_only_if_they_were_split(card, dtype, rows, passes):
    check_row_norm(card, "layer_norm", dtype, rows, 67)
    assert card.count("column_sums") == passes


def test_very_many_partial_weight_gradients_are_added_up_in_two_passes(card):
    check_group_norm(card, "float32", (4100, 1, 17, 2), is_last=False)
    assert card.count("column_sums") == 2


@every_dtype
@pytest.mark.parametrize("is_last", [False, True], ids=["channels first", "channels last"])
@pytest.mark.parametrize(
    ("grouped", "is_split"),
    [((3, 5, 7, 3), False), ((2, 3, 8, 64), False), ((2, 2, 2, 16_411), True)],
    ids=["planes shorter than a vector", "whole vectors", "several blocks"],
)
def test_group_norm(card, dtype, grouped, is_split, is_last):
    check_group_norm(card, dtype, grouped, is_last=is_last)
    samples, groups, per_group, _ = grouped
    grids = {launch.kernel: launch.grid for launch in card.launches}
    if is_last:
        assert (grids["channel_moments"] > samples * 3) == (grids["channel_sums"] > samples * 3) == is_split
    else:
        assert card.count("normalise_groups") == 1 + is_split
        assert (grids["plane_sums"] > samples * groups * per_group) == is_split


@every_dtype
@pytest.mark.parametrize("offset", [0, 1], ids=["vector loads", "scalar loads"])
def test_aligned_and_misaligned_operands(card, dtype, offset):
    weight_dtype = "float64" if dtype == "float64" else "float32"
    for op in ("layer_norm", "rms_norm"):
        check_row_norm(card, op, dtype, 5, 64, weight_dtype=weight_dtype, offset=offset)
    for is_last in (False, True):
        check_group_norm(
            card, dtype, (2, 2, 8, 16), is_last=is_last, weight_dtype=weight_dtype, offset=offset
        )
    for axis in (0, 1):
        check_softmax(card, *draw(dtype, (24, 40)), axis, offset=offset)


@pytest.mark.parametrize(("shape", "axis"), [((4, 20_000), 1), ((20_000, 4), 0)], ids=["rows", "columns"])
def test_softmax_merges_pieces_that_are_all_masked_or_hide_a_nan(card, shape, axis):
    (x,) = draw("float32", shape)
    lines = np.moveaxis(x, axis, -1)
    lines[0, :-3] = lines[1, 3:] = lines[2, :-1] = lines[3] = -np.inf
    lines[2, 5] = np.nan
    y = ops.softmax(card.tensor(x), axis=axis).numpy()
    assert len(card.launches) == 2
    check_result("softmax", y, x, axis=axis)
    assert np.isnan(y).all(axis=axis).tolist() == [False, False, True, True]


@pytest.mark.parametrize("layout", [np.array, channels_last])
def test_variance_survives_a_large_mean_across_blocks(card, layout):
    (noise,) = draw("float32", (1, 2, 40_000))
    x = layout(noise + np.float32(1e4))
    variance = ops.group_norm(card.tensor(x), groups=1)[2].numpy()
    assert card.launches[0].grid > 1
    # Tighter than the derived bound, which lets the mean of so many terms drift.
    np.testing.assert_allclose(variance, x.astype(np.float64).var(), rtol=1e-3)


@every_dtype
@pytest.mark.parametrize("layout", [np.array, channels_last])
def test_a_constant_group_gives_exactly_the_bias(card, dtype, layout):
    x, bias = layout(np.full((2, 3, 37), 1234.567, dtype)), np.array([1, 2, 3], dtype)
    y, mean, variance = ops.group_norm(card.tensor(x), None, card.tensor(bias), groups=1)
    assert np.all(y.numpy() == bias[:, None])
    assert np.all(mean.numpy() == float(x[0, 0, 0]))
    assert not variance.numpy().any()


@pytest.mark.parametrize(
    ("op", "layout", "attrs"),
    [
        ("group_norm", np.array, {"groups": 1}),
        ("group_norm", channels_last, {"groups": 1}),
        ("layer_norm", np.array, {"begin_norm_axis": 1}),
        ("softmax", np.array, {"axis": 2}),
    ],
)
def test_the_order_of_blocks_and_warps_changes_no_bit(card, op, layout, attrs):
    x, dy = map(layout, draw("float32", (2, 2, 9001), (2, 2, 9001)))
    weights = {"group_norm": [2, 2], "layer_norm": [(2, 9001)] * 2, "softmax": []}[op]
    inputs = [x, *draw("float32", *weights)]
    first, second = (itertools.chain(*card.run(op, inputs, dy, **attrs)) for _ in range(2))
    assert [each.tobytes() for each in first] == [each.tobytes() for each in second]


@pytest.mark.parametrize(
    ("op", "attrs"), [("group_norm", {"groups": 2}), ("softmax", {"axis": 1}), ("softmax", {"axis": 2})]
)
@pytest.mark.parametrize("layout", [np.array, channels_last])
def test_dense_memory_is_not_copied(idle_card, op, attrs, layout, monkeypatch):
    def without_a_copy(array):
        assert array.flags.c_contiguous
        return array

    monkeypatch.setattr(idle_card.runtime.xp, "ascontiguousarray", without_a_copy)
    x = layout(np.zeros((2, 4, 5, 3), "float32"))
    idle_card.run(op, [x], x, **attrs)
    assert idle_card.launches


def test_an_unwanted_gradient_launches_nothing(idle_card):
    x, scale = (idle_card.tensor(np.ones(shape, "float32")) for shape in ((3, 8), 8))
    for wanted, kernel in ((x, "row_input_gradient"), (scale, "row_weight_gradients")):
        x.stop_gradient, scale.stop_gradient = wanted is not x, wanted is not scale
        idle_card.launches.clear()
        ops.rms_norm(x, scale).backward(x.detach())
        assert [launch.kernel for launch in idle_card.launches] == ["rms_norm", kernel]


@pytest.mark.parametrize(
    ("kernel", "long_sizes", "short_sizes", "touched"),
    [
        ("softmax_rows", (3, 2**30 + 8, 40), (1, 8), (40, 1)),
        ("softmax_columns", (3, 2**27 + 1, 8, 5), (1, 1, 8), (5, 8)),
    ],
    ids=["rows", "columns"],
)
def test_offsets_past_31_bits(kernel, long_sizes, short_sizes, touched, tmp_path, monkeypatch):
    """Only the first piece of each line is launched, so a sparse file can stand in for 6 GB of memory."""
    card = card_on("cuda-emulated", monkeypatch)
    memory = np.memmap(tmp_path / "sparse", "float16", "w+", shape=(3, 2**30 + 8))
    pieces = np.asarray(memory)[:, :40]
    (x,) = draw("float16", (3, *touched))
    pieces[...] = x.reshape(3, 40)

    class Mapped(card.runtime.xp.ndarray):
        data = SimpleNamespace(ptr=memory.ctypes.data)

    sizes, array = (*map(np.int64, long_sizes), *map(np.int32, short_sizes)), Mapped(1, x.dtype)
    card.runtime.launch("softmax", kernel, x.dtype, 1, 32, *sizes, np.int32(0), None, array, array)
    y = pieces.copy().reshape(x.shape)
    (tmp_path / "sparse").unlink()
    check_result("softmax", y, x, axis=1)


# They read only partial results, of which there are few.
_MERGING_KERNELS = {"column_sums", "group_statistics", "group_gradient_means"}


@pytest.mark.parametrize(
    ("op", "shape", "weights", "attrs"),
    [
        ("group_norm", (1, 128, 128, 128), [128] * 2, {"groups": 32}),
        ("group_norm", (1, 128, 128, 128), [128] * 2, {"groups": 32, "data_layout": "NHWC"}),
        ("group_norm", (1, 4, 1024, 512), [4] * 2, {"groups": 1}),
        ("instance_norm", (1, 1024, 1024, 3), [3] * 2, {"data_layout": "NHWC"}),
        ("layer_norm", (2, 2**20), [2**20] * 2, {}),
        ("layer_norm", (2048, 768), [768] * 2, {}),
        ("rms_norm", (512, 4096), [4096], {}),
        ("softmax", (16, 128_256), [], {"axis": -1}),
        ("softmax", (1, 32_768, 64), [], {"axis": 1}),
    ],
)
def test_a_small_batch_gives_every_multiprocessor_a_block(idle_card, op, shape, weights, attrs):
    x, *inputs = (np.zeros(each, "float16") for each in (shape, *weights))
    idle_card.run(op, [x, *inputs], x, **attrs)
    passes = [launch for launch in idle_card.launches if launch.kernel not in _MERGING_KERNELS]
    assert len(passes) >= 2
    for launch in passes:
        assert launch.grid >= LARGE_CARD and launch.grid * launch.block >= LARGE_CARD * 256, launch
