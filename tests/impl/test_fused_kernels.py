"""The fused CPU kernels beside the ops' definitions, at the sizes where a kernel changes its path."""

import numpy as np
import pytest

from opproof.impl import Tensor, cpu, grad, ops
from opproof.impl.cpu.addresses import locate


def batch_norm(training):
    def call(x, scale, bias):
        wide = "float64" if x.dtype == "float64" else "float32"
        running = (Tensor(np.full(scale.shape, value, wide)) for value in (0.25, 2))
        return ops.batch_norm(x, *running, scale, bias, training=training)

    return call


# The op, the shapes of its operands, and the order of the first one's memory.
CALLS = {
    "layer_norm, several tasks": (ops.layer_norm, [(130, 37), (37,), (37,)], "C"),
    "layer_norm, several blocks": (ops.layer_norm, [(3, 4100), (4100,), (4100,)], "C"),
    "layer_norm, transposed": (ops.layer_norm, [(1030, 67), (67,), (67,)], "F"),
    "rms_norm": (ops.rms_norm, [(70, 2050), (2050,)], "C"),
    "rms_norm, transposed": (ops.rms_norm, [(17, 130), (130,)], "F"),
    "softmax": (ops.softmax, [(3, 4100)], "C"),
    "softmax down columns": (lambda x: ops.softmax(x, axis=1), [(2, 67, 1030)], "C"),
    "batch_norm, training": (batch_norm(True), [(3, 5, 46, 47), (5,), (5,)], "C"),
    "batch_norm, running": (batch_norm(False), [(3, 5, 7), (5,), (5,)], "C"),
    "conv2d, a sample at a time": (
        lambda *xs: ops.conv2d(*xs, padding=1),
        [(2, 3, 33, 34), (4, 3, 3, 3), (4,)],
        "C",
    ),
    "conv2d, a last short chunk": (
        lambda *xs: ops.conv2d(*xs, stride=(2, 1), padding=(3, 0), dilation=(1, 2), groups=2),
        [(7, 4, 30, 21), (6, 2, 2, 3)],
        "F",
    ),
    "max_pool2d": (
        lambda x: ops.max_pool2d(x, kernel_size=3, stride=2, padding=1, ceil_mode=True),
        [(2, 3, 18, 21)],
        "C",
    ),
    "relu": (ops.relu, [(5, 1030)], "C"),
}


def results(function, arrays, dtype):
    """The outputs, and the gradients under a cotangent that every dtype holds."""
    inputs = [Tensor(array.astype(dtype), stop_gradient=False) for array in arrays]
    outputs = function(*inputs)
    outputs = outputs if isinstance(outputs, tuple) else (outputs,)
    cotangent = np.random.default_rng(1).integers(-8, 9, outputs[0].shape) / 8
    return [*outputs, *grad(outputs[:1], inputs, [Tensor(cotangent.astype(dtype))])]


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize(("function", "shapes", "order"), CALLS.values(), ids=CALLS)
def test_a_kernel_agrees_with_its_definition(
    function, shapes, order, dtype, rng, monkeypatch, assert_rounded
):
    arrays = [np.asarray(rng.standard_normal(shape), dtype, order) for shape in shapes]
    fused = results(function, arrays, dtype)
    monkeypatch.setattr(cpu, "fused_kernel", lambda op: None)
    for actual, expected in zip(fused, results(function, arrays, "float64"), strict=True):
        assert_rounded(actual, expected, ulps=64)


@pytest.mark.parametrize(("function", "shapes", "order"), CALLS.values(), ids=CALLS)
def test_the_thread_count_changes_no_bit(function, shapes, order, rng, monkeypatch):
    arrays = [np.asarray(rng.standard_normal(shape), order=order) for shape in shapes]
    monkeypatch.setattr("opproof.impl.cpu.threads._ELEMENTS_PER_THREAD", 1)
    found = []
    for threads in ("1", "3"):
        monkeypatch.setenv("OPPROOF_NUM_THREADS", threads)
        found.append(results(function, arrays, "float32"))
    assert all(map(np.array_equal, *found))


def test_a_softmax_weight_is_within_3_ulps_down_to_the_last_subnormal():
    # Below −17, the total of [0, x] is 1 in float32, and the weight is the exponential itself.
    x = np.append(np.linspace(-110, -17, 200_001, dtype="float32"), np.float32(-np.inf))
    weights = ops.softmax(Tensor(np.stack([np.zeros_like(x), x], axis=-1))).numpy()[:, 1]
    exact = np.exp(x.astype("float64"))
    assert (abs(weights - exact) <= 3 * np.spacing(exact.astype("float32"))).all()
    assert weights[-1] == 0


def test_a_transposed_operand_of_a_row_norm_keeps_its_layout(rng):
    x = Tensor(rng.standard_normal((24, 32)).T)
    assert ops.rms_norm(x).numpy().strides == x.numpy().strides


def test_many_arrays_are_located_as_numpy_locates_each(dtype, laid_out):
    arrays = [laid_out(np.ones(shape, dtype)) for shape in ((), (3,), (2, 3, 5))] + [np.ones((0, 2), bool)]
    found = locate(arrays)
    assert found.addresses.tolist() == [array.ctypes.data for array in arrays]
    assert found.nbytes.tolist() == [array.nbytes for array in arrays]
