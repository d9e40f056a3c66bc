import numpy as np
import pytest

from opproof.impl import grad, ops, to_tensor


def leaf(values):
    return to_tensor(values, "float32", stop_gradient=False)


def test_hooks_run_in_order_once_on_the_whole_gradient():
    x, seen = leaf([3]), []
    middle = x * 2
    middle.register_hook(lambda gradient: seen.append(float(gradient)))
    middle.register_hook(lambda gradient: gradient + 1)
    middle.register_hook(lambda gradient: gradient * 10)
    x.register_hook(lambda gradient: seen.append(float(gradient)))
    (middle * middle + middle).backward()
    assert (seen, float(x.grad)) == ([13, 280], 280)


def test_a_leaf_hook_sees_only_the_new_term_until_it_is_removed():
    x = leaf([1])
    handle = x.register_hook(lambda gradient: gradient * 10)
    for _ in range(2):
        (x * 2).backward()
    assert float(grad([x * 2], [x], [to_tensor([1], "float32")])[0]) == 20
    handle.remove()
    handle.remove()
    (x * 2).backward()
    assert float(x.grad) == 42


def test_a_hook_may_remove_itself():
    x = leaf([1])
    handle = x.register_hook(lambda gradient: handle.remove() or gradient * 10)
    x.backward()
    x.backward()
    assert float(x.grad) == 11


def test_a_hook_cannot_reach_the_cotangent_or_lend_its_memory_to_a_gradient():
    x, kept, cotangent = leaf([1]), leaf([5]), to_tensor([-1], "float32")
    y = x * 2
    y.register_hook(ops.relu_)
    x.register_hook(lambda gradient: kept)
    y.backward(cotangent)
    assert (float(cotangent), float(x.grad), x.grad.stop_gradient) == (-1, 5, True)
    assert not np.shares_memory(x.grad.numpy(), kept.numpy())


@pytest.mark.parametrize("hooked", ["first", "second", "middle"])
@pytest.mark.parametrize(
    ("hook", "cause"),
    [
        (lambda gradient: gradient.astype("float16"), "dtype from float32 to float16"),
        (lambda gradient: gradient.sum(), r"shape from \(2,\) to \(\)"),
        (lambda gradient: gradient.numpy(), "returned ndarray"),
    ],
)
def test_a_hook_that_changes_the_kind_of_gradient_fails_and_leaves_every_grad(hooked, hook, cause):
    first, second = leaf([1, 2]), leaf([3, 4])
    first.backward()
    middle = first * second
    {"first": first, "second": second, "middle": middle}[hooked].register_hook(hook)
    with pytest.raises(RuntimeError, match=cause):
        (middle + first + second).backward()
    assert (first.grad.numpy().tolist(), second.grad) == ([1, 1], None)


def test_a_hook_that_could_never_run_is_refused():
    with pytest.raises(ValueError, match="stop_gradient"):
        to_tensor([1.0]).register_hook(print)
    with pytest.raises(TypeError, match="callable"):
        leaf([1]).register_hook(3)
