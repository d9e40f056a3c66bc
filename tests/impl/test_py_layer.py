import gc
import weakref

import numpy as np
import pytest

from opproof.impl import PyLayer, amp, grad, no_grad, ops, to_tensor


def leaf(values, dtype="float64"):
    return to_tensor(values, dtype, stop_gradient=False)


def py_layer(forward, backward):
    return type("Custom", (PyLayer,), {"forward": staticmethod(forward), "backward": staticmethod(backward)})


class ProductAndSum(PyLayer):
    @staticmethod
    def forward(ctx, a, factor, b, *, shift=0):
        ctx.save_for_backward(a, b)
        ctx.factor = factor
        return a * b * factor, to_tensor(7), a + b + shift

    @staticmethod
    def backward(ctx, dproduct, dinteger, dsum):
        assert dinteger is None
        a, b = ctx.saved_tensor()
        return dproduct * b * ctx.factor + dsum, dproduct * a * ctx.factor + dsum


class Matmul(PyLayer):
    @staticmethod
    def forward(ctx, a, b):
        ctx.save_for_backward(a, b)
        return a @ b

    @staticmethod
    def backward(ctx, dy):
        a, b = ctx.saved_tensor()
        assert (dy.dtype, a.dtype) == (np.float16, np.float32)
        return dy @ b.transpose((1, 0)), a.transpose((1, 0)) @ dy


def test_several_outputs_send_their_cotangents_to_several_inputs():
    a, b = leaf([2]), leaf([3])
    product, integer, total = ProductAndSum.apply(a * 1, 10, b, shift=1)
    (product * total).backward()
    assert (float(product), integer.stop_gradient, float(total)) == (60, True, 6)
    assert (float(a.grad), float(b.grad)) == (30 * 6 + 60, 20 * 6 + 60)


def test_an_unused_output_has_a_zero_cotangent_and_a_used_one_its_hooks():
    a = leaf([2])
    product, _, total = ProductAndSum.apply(a, 10, to_tensor([3.0]))
    total.register_hook(lambda gradient: gradient * 5)
    da, dtotal, dproduct = grad([total * 2], [a, total, product], [to_tensor([1.0])])
    assert (float(da), float(dtotal), dproduct) == (10, 10, None)


def test_the_written_backward_replaces_that_of_the_ops_even_for_a_returned_input():
    x = leaf([-1])
    y = py_layer(lambda ctx, x: x, lambda ctx, dy: dy * -3).apply(x)
    ops.relu_(y.detach())
    y.backward()
    assert (float(x), float(x.grad)) == (-1, -3)


def test_none_leaves_everything_behind_that_input_without_a_gradient():
    a, b = leaf([1]), leaf([1])
    py_layer(lambda ctx, a, b: a + b, lambda ctx, dy: (dy, None)).apply(a, b * 2).backward()
    assert (float(a.grad), b.grad) == (1, None)


def test_gradients_take_the_dtypes_of_their_inputs_and_memory_of_their_own():
    inputs, cotangent = [leaf([1]), leaf([1]), leaf([1], "bfloat16")], to_tensor([3.0])
    py_layer(lambda ctx, a, b, c: a + b, lambda ctx, dy: (dy, dy, dy)).apply(*inputs).backward(cotangent)
    inputs[0].grad.numpy()[...] = cotangent.numpy()[...] = 0
    assert [(float(each.grad), each.grad.dtype.name) for each in inputs[1:]] == [
        (3, "float64"),
        (3, "bfloat16"),
    ]


def test_backward_runs_under_the_autocast_of_its_forward(rng):
    values_a, values_b, cotangent = rng.integers(-9, 9, (3, 4, 4))
    a, b = leaf(values_a, "float32"), leaf(values_b, "float32")
    with amp.auto_cast():
        y = Matmul.apply(a, b)
    y.backward(to_tensor(cotangent, "float16"))
    assert a.grad.dtype == b.grad.dtype == np.float32
    assert np.array_equal(a.grad, cotangent @ values_b.T)
    assert np.array_equal(b.grad, values_a.T @ cotangent)


def test_backward_is_outside_an_autocast_that_its_forward_was_outside():
    x = leaf([[1]], "float32")
    y = py_layer(lambda ctx, x: x * 1, lambda ctx, dy: dy @ to_tensor([[2049]], "float32")).apply(x)
    with amp.auto_cast():
        y.backward()
    assert float(x.grad) == 2049


def test_nothing_is_recorded_without_need():
    with no_grad():
        assert ProductAndSum.apply(leaf([1]), 1, leaf([1]))[0].stop_gradient
    assert ProductAndSum.apply(to_tensor([1.0]), 1, to_tensor([1.0]))[0].stop_gradient


def test_a_saved_output_is_watched_and_freed_without_the_garbage_collector():
    def forward(ctx, x):
        ctx.save_for_backward(y := ops.exp(x))
        return y

    exp = py_layer(forward, lambda ctx, dy: dy * ctx.saved_tensor()[0])
    with pytest.raises(RuntimeError, match=r"Custom saved .* modified in place"):
        ops.relu_(exp.apply(leaf([1]))).backward()
    gc.disable()
    try:
        array = weakref.ref(exp.apply(leaf([1])).numpy())
        assert array() is None
    finally:
        gc.enable()


@pytest.mark.parametrize(
    ("backward", "error", "cause"),
    [
        (lambda ctx, dy: dy, ValueError, "each of its 2 tensor inputs, but returned 1"),
        (lambda ctx, dy: (dy, dy.sum()), ValueError, r"gradient 1 of Custom.backward has shape \(\)"),
        (lambda ctx, dy: (dy.numpy(), dy), TypeError, "gradient 0 .* not ndarray"),
        (lambda ctx, dy: (dy, to_tensor([1])), TypeError, "gradient 1 .* not int64"),
        (PyLayer.backward, NotImplementedError, "must define the static method backward"),
    ],
)
def test_a_wrong_backward_names_its_fault_and_leaves_every_grad(backward, error, cause):
    a, b = leaf([1]), leaf([2])
    with pytest.raises(error, match=cause):
        (py_layer(lambda ctx, a, b: a + b, backward).apply(a, b) + a).backward()
    assert a.grad is b.grad is None


def test_a_forward_that_would_lose_a_gradient_is_refused():
    custom = py_layer(lambda ctx, x: ops.relu_(x), lambda ctx, dy: dy)
    for call in (lambda: custom.apply(x=leaf([1])), lambda: custom.apply([leaf([1])])):
        with pytest.raises(TypeError, match="must be a positional argument"):
            call()
    with pytest.raises(RuntimeError, match="modified in place an input"):
        custom.apply(leaf([1]) * 2)
