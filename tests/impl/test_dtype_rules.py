import inspect

import numpy as np
import pytest

from opproof import reference
from opproof.impl import Tensor, grad, ops, to_tensor

NOT_OPS = {"adam_step", "adamw_step", "adam_step_sparse", "group_norm_naive", "softmax_backward"}

NORMS = {
    "group_norm": lambda x, scale: ops.group_norm(x, scale, groups=1)[0],
    "layer_norm": lambda x, scale: ops.layer_norm(x, scale)[0],
    "instance_norm": lambda x, scale: ops.instance_norm(x, scale),
    "rms_norm": lambda x, scale: ops.rms_norm(x, scale),
    "batch_norm": lambda x, scale: ops.batch_norm(
        x, to_tensor([0, 0], "float32"), to_tensor([1, 1], "float32"), scale, training=True
    )[0],
}


def test_every_op_has_the_parameters_of_its_reference():
    def parameters(module):
        return {
            name: [
                (p.name, p.kind, p.default)
                for p in inspect.signature(getattr(module, name)).parameters.values()
            ]
            for name in module.__all__
            if name not in NOT_OPS and not name.endswith("_")
        }

    assert parameters(ops).items() <= parameters(reference).items()


@pytest.mark.parametrize("half", ["float16", "bfloat16"])
@pytest.mark.parametrize("name", NORMS)
def test_a_float32_scale_gets_a_float32_gradient_beside_a_half_x(name, half, rng, either_kernel):
    values, cotangent = rng.standard_normal((2, 5, 2, 2)).astype(half)
    results = []
    for dtype in (half, "float32"):
        x, scale = to_tensor(values, dtype, False), to_tensor([0.3, 1.7], "float32", False)
        y = NORMS[name](x, scale)
        dx, dscale = grad([y], [x, scale], [to_tensor(cotangent, dtype)])
        assert (y.dtype, dx.dtype, dscale.dtype) == (dtype, dtype, "float32")
        results.append(dscale.numpy())
    np.testing.assert_allclose(*results, rtol=1e-5)


def test_a_cast_to_bfloat16_rounds_once():
    tie, nudge = 1 + 2.0**-8, 2.0**-40
    x = to_tensor([tie - nudge, tie, tie + nudge, -tie - nudge, 1e300, 1e-300, np.nan])
    expected = [1, 1, 1 + 2.0**-7, -1 - 2.0**-7, np.inf, 0, np.nan]
    np.testing.assert_array_equal(x.astype("bfloat16").numpy().astype(float), expected)
    assert float(to_tensor(tie + nudge).astype("bfloat16")) == 1 + 2.0**-7


@pytest.mark.parametrize("target", ["float64", "float32", "float16", "bfloat16"])
def test_a_cast_copies_and_its_gradient_has_the_dtype_of_x(dtype, target):
    x = to_tensor([1.5], dtype, stop_gradient=False)
    y = x.astype(target)
    y.backward(to_tensor([3], target))
    assert (y.dtype, float(y), x.grad.dtype, float(x.grad)) == (target, 1.5, dtype, 3)
    assert not np.shares_memory(x.numpy(), y.numpy())


def test_gradients_through_casts_add_up_in_the_precision_of_x():
    x = to_tensor(1.0, stop_gradient=False)
    cotangents = [to_tensor(1, "bfloat16"), to_tensor(2.0**-40, "bfloat16")]
    assert float(grad([x.astype("bfloat16"), x.astype("bfloat16")], [x], cotangents)[0]) == 1 + 2.0**-40


def test_argmax_gives_the_first_winner_as_int64(dtype):
    y = ops.argmax(to_tensor([[1, 3, 3], [9, np.nan, np.nan]], dtype, stop_gradient=False), axis=1)
    assert (y.dtype, y.numpy().tolist(), y.stop_gradient) == (np.int64, [1, 1], True)


@pytest.mark.parametrize("index_type", ["int32", "int64"])
def test_a_repeated_index_does_not_stall_a_sum(dtype, index_type):
    index, ones = Tensor(np.zeros(4096, index_type)), Tensor(np.ones(4096, dtype))
    x, weight = to_tensor([0, 0], dtype, False), to_tensor([[0], [0]], dtype, False)
    ops.gather(x, index, axis=0).backward()
    ops.embedding(weight, index).backward()
    for sums in (x.grad, weight.grad, ops.scatter_add(x, index, ones, axis=0)):
        assert (sums.dtype, sums.numpy().ravel().tolist()) == (dtype, [4096, 0])


def test_a_square_root_by_pow_follows_c_at_minus_infinity(dtype):
    x = to_tensor([-np.inf, 4], dtype)
    for y in (x**0.5, x ** to_tensor(0.5, dtype)):
        assert (y.dtype, y.numpy().tolist()) == (dtype, [np.inf, 2])
