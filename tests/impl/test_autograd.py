import gc
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from opproof.impl import Tensor, grad, no_grad, ops, to_tensor


def leaf(values, dtype="float64"):
    return to_tensor(values, dtype, stop_gradient=False)


def test_backward_adds_to_the_gradients_of_leaves_only():
    x, constant = leaf([1, 2]), to_tensor([3.0, 4.0])
    middle = x * x * constant
    middle.sum().backward()
    middle.backward(to_tensor([1.0, 0.0]))
    assert x.grad.numpy().tolist() == [12, 16]
    assert middle.grad is None
    assert constant.grad is None


def test_grad_reaches_intermediates_and_gives_none_for_the_unreached():
    x, unused, constant = leaf([3]), leaf([1]), to_tensor([2.0])
    middle = x * constant
    dx, dmiddle, *rest = grad([middle * middle], [x, middle, unused, constant], [to_tensor([1.0])])
    assert (float(dx), float(dmiddle), rest, x.grad) == (24, 12, [None, None], None)


def test_the_cotangents_of_several_outputs_add_up():
    x = leaf([3])
    y = x * 2
    (dx,) = grad([y, y * y, x], [x], [to_tensor([1.0]), to_tensor([10.0]), to_tensor([100.0])])
    assert float(dx) == 2 + 240 + 100


def test_gradients_share_no_memory_with_the_cotangent_or_each_other():
    a, b = leaf([1, 2]), leaf([3, 4])
    y, cotangent = a + b, np.broadcast_to(1.0, (2,))
    arrays = [cotangent, *(each.numpy() for each in grad([y], [a, b, y], [Tensor(cotangent)]))]
    assert not any(np.shares_memory(arrays[i], arrays[j]) for i in range(4) for j in range(i))


@pytest.mark.parametrize("half", ["float16", "bfloat16"])
def test_fan_in_is_summed_in_float32(half):
    x = leaf([0], half)
    y = x
    for _ in range(2559):
        y = y + x
    y.backward()
    assert (float(x.grad), x.grad.dtype) == (2560, x.dtype)


def test_a_graph_can_be_far_deeper_than_the_stack():
    y = x = leaf([0])
    for _ in range(20_000):
        y = y + 1
    y.backward()
    assert float(x.grad) == 1


def test_a_dropped_graph_is_freed_without_the_garbage_collector():
    gc.disable()
    try:
        y = ops.softmax(leaf([1, 2]))
        array = weakref.ref(y.numpy())
        del y
        assert array() is None
    finally:
        gc.enable()


def test_stop_gradient_and_detach_cut_the_graph():
    x = leaf([3])
    stopped = x * 5
    stopped.stop_gradient = True
    (x * stopped * x.detach()).backward()
    assert float(x.grad) == 45


def test_norm_statistics_carry_no_gradient():
    x = leaf([[1, 2]])
    _, mean, variance = ops.layer_norm(x)
    assert grad([mean, variance], [x], [to_tensor([1.0])] * 2) == [None]


def test_no_grad_holds_for_its_own_thread_and_ends_with_its_block():
    x = leaf([1])
    with pytest.raises(KeyError), no_grad(), ThreadPoolExecutor(1) as other_thread:
        assert (x * 2).stop_gradient
        assert not other_thread.submit(lambda: x * 2).result().stop_gradient
        raise KeyError
    assert not (x * 2).stop_gradient


def test_overwriting_a_saved_tensor_is_detected():
    x, weight = leaf([1, -2]), leaf([3, 4])
    y = x * weight
    ops.adam(weight, *(to_tensor([1.0, 1.0]) for _ in range(3)), step=1, lr=0.1)
    with pytest.raises(RuntimeError, match=r"multiply saved .* modified in place"):
        y.backward()
    assert x.grad is None


def test_overwriting_a_saved_output_is_detected_through_an_alias():
    y = ops.softmax(leaf([1, -2]))
    ops.relu_(y.detach())
    with pytest.raises(RuntimeError, match="softmax saved"):
        y.backward()


@pytest.mark.parametrize(
    ("name", "attrs"), [("relu", {}), ("softmax", {"axis": 0}), ("group_norm", {"groups": 2})]
)
def test_an_in_place_op_has_the_result_and_gradient_of_its_plain_form(name, attrs, laid_out, dtype, rng):
    x = Tensor(laid_out(rng.standard_normal((2, 4, 3)).astype(dtype)), stop_gradient=False)
    cotangent = to_tensor(rng.standard_normal(x.shape), dtype)
    target = x * 1
    expected, actual = getattr(ops, name)(x * 1, **attrs), getattr(ops, name + "_")(target, **attrs)
    if name == "group_norm":
        expected, actual = expected[0], actual[0]
    assert actual is target
    assert np.array_equal(actual, expected)
    assert np.array_equal(grad([actual], [x], [cotangent])[0], grad([expected], [x], [cotangent])[0])


def test_a_leaf_that_needs_a_gradient_is_overwritten_only_under_no_grad():
    x = leaf([-1])
    with pytest.raises(ValueError, match="leaf that needs a gradient"):
        ops.relu_(x)
    assert float(x) == -1
    with no_grad():
        ops.relu_(x)
    assert (float(x), x.stop_gradient) == (0, False)


@pytest.mark.parametrize(
    ("call", "error", "cause"),
    [
        (lambda x: grad([x], [x], [to_tensor([1.0])]), ValueError, r"cotangent has shape \(1,\)"),
        (lambda x: grad([x], [x], [to_tensor([1, 1], "float32")]), TypeError, "cotangent has dtype float32"),
        (lambda x: grad([x], [x], []), ValueError, "as many cotangents"),
        (lambda x: grad(x, [x], [x]), TypeError, "outputs must be a sequence"),
        (lambda x: x.backward(np.ones(2)), TypeError, "cotangent must be a Tensor"),
        (lambda x: x.detach().backward(), ValueError, "stop_gradient"),
    ],
)
def test_an_invalid_request_for_gradients_names_its_cause(call, error, cause):
    with pytest.raises(error, match=cause):
        call(leaf([1, 2]))
