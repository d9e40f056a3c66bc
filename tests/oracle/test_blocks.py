"""A large call is judged a block at a time, with the verdict that it would get as a whole."""

import itertools
import tracemalloc

import numpy as np
import pytest
import torch
from formulas import FORMULAS, operands
from ml_dtypes import bfloat16
from quick_checks import complaint

from opproof import reference
from opproof.harness import ConformanceError, Op, check_result
from opproof.harness.core.catalogue import catalogue
from opproof.harness.core.formats import FORMATS
from opproof.harness.inputs.case import Space
from opproof.harness.oracle import blocks
from opproof.harness.oracle.devices import HOST, TorchDevice
from opproof.harness.oracle.model import ErrorModel
from opproof.harness.oracle.slicing import slices
from opproof.harness.oracle.trace import Trace


def by_halves(a, b):
    y = np.zeros_like(a)
    y[:, 0::2], y[..., 1::2] = a[:, :2] * b[0, 2:], 3.0
    y[1] = b[2]
    return y


def differences(a, b):
    places = np.arange(2)
    first = a[places]
    places += 1
    return a[places] - first


def changed_copy(a, b):
    y = (product := a * b).T.reshape(3, 4)
    y += product
    return y


INDEXING = {
    "apart": lambda a, b: np.stack([a, b])[[0, 1, 1], :, [3, 0, -1]],
    "apart by nothing": lambda a, b: np.stack([a, b])[:, [0, 2], ..., [1, 1]],
    "beside an integer": lambda a, b: np.stack([a, b])[1, None, :, [[0], [2]]],
    "backwards": lambda a, b: (a * b)[::-1, 3:0:-2],
    "by a mask": lambda a, b: (a + b)[np.array([True, False, True])],
    "by its values": lambda a, b: (a * b)[a > 0] if a.sum() > -100 else a,
    "taken": lambda a, b: np.take(a, [[0, 3], [2, 2]], axis=1) * np.repeat(b, [2, 0, 1], axis=0)[:, :1, None],
    "assigned by halves": by_halves,
    "an index array that is used again": differences,
    "a copy that is changed": changed_copy,
    "merged and split": lambda a, b: (a * b).reshape(2, 1, 3, 2).transpose(2, 0, 3, 1).reshape(6, 2),
}


@pytest.fixture
def small_blocks(monkeypatch):
    for name, value in {"_CACHED": 2**9, "_MOST": 2**11, "_TOO_MANY": 2**12, "_LONGEST_ROW": 2**6}.items():
        monkeypatch.setattr(blocks, name, value)


def boxes_of(shape):
    halves = ([range(size), range(size // 2, size), range(min(size, 1))] for size in shape)
    return itertools.islice(itertools.product(*halves), 40)


def assert_boxes_are_parts_of_the_whole(op, arrays, attrs, device=HOST):
    wholes = Trace(op, ErrorModel(FORMATS["float32"]), arrays, attrs, records=False).outputs()
    trace = Trace(op, ErrorModel(FORMATS["float32"]), arrays, attrs, records=True)
    for position, (whole, result) in enumerate(zip(wholes, trace.results(), strict=True)):
        np.testing.assert_allclose(result.in_full().slack, whole.slack, rtol=1e-6, atol=1e-30)
        parts = blocks.Blocks(trace.model, result._steps, {})
        for box in boxes_of(whole.shape):
            np.testing.assert_allclose(
                result._finish(parts.nodes(box), box).value, whole.value[slices(box)], atol=1e-12
            )
            if not (op.also_right or op.is_cast(op.outputs[min(position, len(op.outputs) - 1)])):
                np.testing.assert_allclose(parts.values(box, device), whole.value[slices(box)], atol=1e-12)


@pytest.mark.parametrize("device", [HOST, TorchDevice("cpu")], ids=["numpy", "torch"])
@pytest.mark.parametrize("name", [*FORMULAS, *INDEXING])
def test_any_box_of_any_formula(name, device):
    arrays = [x.astype(np.float32) for x in operands(seed=0)]
    assert_boxes_are_parts_of_the_whole(Op({**FORMULAS, **INDEXING}[name], dict), arrays, {}, device)


@pytest.mark.parametrize("name", catalogue())
def test_any_box_of_any_op(name):
    case = Space(op := catalogue()[name], "float32").case({})
    arrays = [buffer and buffer.values() for buffer in case.buffers(0)]
    assert_boxes_are_parts_of_the_whole(op, arrays, case.attrs, TorchDevice("cpu"))


def drawn(*shapes, dtype=np.float32):
    rng = np.random.default_rng(1)
    return [rng.standard_normal(shape).astype(dtype) for shape in shapes]


@pytest.mark.parametrize("at", [(0, 0), (37, 5), (131, 63), (199, 30)])
def test_one_wrong_element_is_found_in_any_block(small_blocks, at):
    a, b = drawn((200, 8), (8, 64))
    y = a @ b
    assert check_result("matmul", y, a, b).results[0].evidence["y"].elements == y.size
    y[at] += 1e-4
    assert f"y[{at[0]},{at[1]}] is" in complaint("matmul", y, a, b)


def test_a_row_that_needs_more_than_the_sampled_ones_gets_its_own_tolerance(small_blocks):
    (x,) = drawn((200, 32))
    x[77] += 3000
    y = reference.layer_norm(x)[0]
    assert np.abs(y - reference.layer_norm(x.astype(float))[0])[77].max() > 2e-5
    assert check_result("layer_norm", y, x).passed
    y[78] += 2e-5
    assert "y[78," in complaint("layer_norm", y, x)


def test_a_loose_sample_lends_its_tolerance_only_to_blocks_like_it(small_blocks):
    (x,) = drawn((200, 32))
    x[:20] += 1000
    x[80:] += 1000
    y = reference.layer_norm(x.astype(float))[0].astype(np.float32)
    assert check_result("layer_norm", y, x).passed
    y[50] += 5e-5
    assert "y[50," in complaint("layer_norm", y, x)


@pytest.mark.parametrize(("logit", "got"), [(-np.inf, 1e-12), (-40, 0)])
def test_a_screen_holds_a_tiny_element_to_its_own_size(small_blocks, logit, got):
    (x,) = drawn((200, 32))
    x[50, 3] = logit
    y = reference.softmax(x)
    y[50, 3] = got
    assert "y[50,3]" in complaint("softmax", y, x)


@pytest.mark.parametrize("shape", [(4, 6), (140, 160)])
def test_a_write_through_a_view_is_refused_at_any_size(shape):
    def through_ravel(x):
        y = x * 1
        y.ravel()[::7] = 0
        return y

    (x,) = drawn(shape)
    with pytest.raises(ValueError, match="shares memory"):
        check_result(through_ravel, x, x)


def test_special_values_in_a_block_that_is_not_sampled(small_blocks):
    (x,) = drawn((200, 32))
    x[50, 3], x[60, 4] = np.nan, -np.inf
    y = reference.softmax(x)
    assert check_result("softmax", y, x).passed
    y[50] = 0
    assert "expected nan" in complaint("softmax", y, x)


def test_one_slightly_large_row_in_a_block_that_is_not_sampled(small_blocks):
    (x,) = drawn((200, 128), dtype=bfloat16)
    y = reference.softmax(x.astype(np.float32))
    assert check_result("softmax", y.astype(bfloat16), x, precision="loose").passed
    y[77] *= 1.02
    assert "y[77" in complaint("softmax", y.astype(bfloat16), x, precision="loose")


@pytest.mark.parametrize("offset", [0, 1e5])
def test_a_mean_over_all_blocks(small_blocks, offset):
    (logits,), labels = drawn((300, 50)), np.arange(300) % 50
    logits[123] += offset
    losses = torch.logsumexp(torch.from_numpy(logits), 1).numpy() - logits[np.arange(300), labels]
    assert check_result("cross_entropy", losses.mean(), logits, labels).passed
    losses[200] += 0.5
    assert complaint("cross_entropy", losses.mean(), logits, labels)


def test_a_reduction_over_every_element(small_blocks):
    x, target = drawn((70, 301), (70, 301))
    loss = np.square(x - target).mean()
    assert check_result("mse_loss", loss, x, target).passed
    assert complaint("mse_loss", loss * np.float32(1.0001), x, target)
    assert check_result(lambda x: x / np.abs(x).max(), x / np.abs(x).max(), x).passed


@pytest.mark.full
def test_memory_does_not_follow_the_intermediates():
    query, key, value = drawn(*[(1, 2, 4096, 16)] * 3)
    y = torch.nn.functional.scaled_dot_product_attention(*map(torch.from_numpy, (query, key, value))).numpy()
    y[0, 1, 3000, 7] += 1e-3
    tracemalloc.start()
    try:
        with pytest.raises(ConformanceError, match=r"y\[0,1,3000,7\]"):
            check_result("attention", y, query, key, value)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    scores = 2 * 4096**2 * 8
    assert peak < scores
