"""The ops that update state in place, against values worked out from their formulas."""

import numpy as np
import pytest

from opproof.impl import Tensor, ops, to_tensor


def values(*tensors):
    return [tensor.numpy().tolist() for tensor in tensors]


def wide(dtype):
    return "float64" if dtype == "float64" else "float32"


def test_sgd_returns_its_parameter(dtype):
    param = to_tensor(4, dtype)
    assert ops.sgd(param, to_tensor(1, dtype), lr=0.5, weight_decay=0.25) is param
    assert values(param) == [3]


@pytest.mark.parametrize(("nesterov", "expected"), [(False, 2.5), (True, 2.25)])
def test_momentum_keeps_the_rate_out_of_the_velocity(dtype, nesterov, expected):
    param, grad, velocity = (to_tensor(value, dtype) for value in (4, 1, 2))
    returned = ops.momentum(param, grad, velocity, lr=0.5, momentum=0.5, nesterov=nesterov, weight_decay=0.25)
    assert returned == (param, velocity)
    assert values(param, grad, velocity) == [expected, 1, 3]


def test_adamw_decays_the_parameter_but_not_the_moments(dtype):
    param, grad, m, v = (to_tensor([value], dtype) for value in (8, 2, 0, 0))
    ops.adamw(param, grad, m, v, step=1, lr=0.5, beta1=0.5, beta2=0.75, epsilon=0, weight_decay=0.5)
    assert values(param, m, v) == [[5.5], [1], [1]]


@pytest.mark.parametrize(("lazy", "absent"), [(True, [8, 2, 4]), (False, [7, 1, 1])])
def test_sparse_adam_sums_duplicates_before_squaring(dtype, lazy, absent, assert_rounded):
    param, m, v = (to_tensor(column, dtype) for column in ([[8], [8]], [[2], [0]], [[4], [0]]))
    rows, grad = to_tensor([1, 1], "int32"), to_tensor([[1], [3]], dtype)
    hyper = {"step": 1, "lr": 3**-0.5, "beta1": 0.5, "beta2": 0.25, "epsilon": 0}
    assert ops.sparse_adam(param, rows, grad, m, v, lazy=lazy, **hyper) == (param, m, v)
    for actual, *expected in zip((param, m, v), absent, (8 - 3**-0.5, 2, 12), strict=True):
        assert_rounded(actual.numpy()[:, 0], expected)


def test_clipping_scales_every_gradient_by_one_factor(dtype):
    grads = [to_tensor(data, dtype) for data in ([], [[3072, 0]], 4096, [[]])]
    norm, *returned = ops.clip_by_global_norm(*grads, max_norm=10)
    assert returned == grads
    assert (norm.dtype, values(norm, *grads)) == (wide(dtype), [5120, [], [[6, 0]], 8, [[]]])


@pytest.mark.parametrize("last", [2, np.inf])
def test_unscaling_divides_and_reports_an_overflow(dtype, last):
    grads = [to_tensor([], dtype), to_tensor(1024, dtype), to_tensor([last], wide(dtype))]
    found_inf, *returned = ops.check_finite_and_unscale(to_tensor([2**17], wide(dtype)), *grads)
    assert returned == grads
    assert found_inf.dtype == bool
    assert values(found_inf, *grads) == [[last == np.inf], [], 2**-7, [last / 2**17]]


@pytest.mark.parametrize(
    ("overflow", "before", "after"),
    [
        (False, (8, 0, 1), (8, 1, 0)),
        (False, (8, 2, 0), (16, 0, 0)),
        (False, (8, 5, 0), (16, 0, 0)),
        (False, (2.0**127, 2, 0), (2.0**127, 0, 0)),
        (True, (8, 2, 0), (8, 0, 1)),
        (True, (8, 0, 1), (4, 0, 0)),
        (True, (1.5, 0, 1), (1, 0, 0)),
    ],
)
def test_the_loss_scale_changes_when_a_count_reaches_its_period(overflow, before, after):
    state = tuple(
        to_tensor([value], t) for value, t in zip(before, ("float32", "int32", "int64"), strict=True)
    )
    periods = {"incr_every_n_steps": 3, "decr_every_n_nan_or_inf": 2}
    assert ops.update_loss_scaling(to_tensor([overflow]), *state, **periods) == state
    assert tuple(map(float, state)) == after


@pytest.mark.parametrize(("training", "expected"), [(True, [[1], [1.5]]), (False, [[0], [1]])])
def test_batch_norm_moves_its_running_statistics_only_in_training(dtype, training, expected):
    running = to_tensor([0], wide(dtype)), to_tensor([1], wide(dtype))
    x = to_tensor([[1], [3]], dtype)
    assert ops.batch_norm(x, *running, training=training, momentum=0.5)[1:] == running
    assert values(*running) == expected


@pytest.mark.parametrize(
    "update",
    [
        lambda t: ops.clip_by_global_norm(t, max_norm=0.5),
        lambda t: ops.check_finite_and_unscale(to_tensor([2.0]), t),
        lambda t: ops.sparse_adam(t, to_tensor([0]), *map(Tensor, np.ones((3, 1, 1))), step=1, lr=1),
    ],
)
def test_autograd_sees_a_write_made_by_the_op_itself(update):
    saved = to_tensor([[1.0]])
    y = to_tensor([[1.0]], stop_gradient=False) * saved
    update(saved)
    with pytest.raises(RuntimeError, match="modified in place"):
        y.backward()
