"""The optimizer steps other than dense Adam, and clipping."""

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from opproof import reference

from .exact import assert_accurate, exact, mp, total
from .exact_adam import assert_is_step, hat_step, hyperparameters, learning_rates, raw_step, states, steps
from .pytorch import assert_matches
from .strategies import arrays, normal, seeded, shapes

SHAPE = (4, 2)
decays = st.sampled_from([0.0, 0.01, 3.0])


@seeded
@given(state=states(SHAPE), lr=learning_rates, decay=decays)
def test_sgd_agrees_with_mpmath(state, lr, decay):
    param, grad = map(exact, state[:2])
    expected = {at: total([p, -lr * grad[at], -lr * p * decay]) for at, p in np.ndenumerate(param)}

    assert_accurate(reference.sgd(*state[:2], lr=lr, weight_decay=decay), SHAPE, expected)


@seeded
@given(
    state=states(SHAPE),
    lr=learning_rates,
    decay=decays,
    mu=st.sampled_from([0.9, 0.0, 0.3]),
    nesterov=st.booleans(),
)
def test_momentum_agrees_with_mpmath(state, lr, decay, mu, nesterov):
    param, grad, velocity = map(exact, state[:3])
    params, velocities = {}, {}
    for at in np.ndindex(SHAPE):
        force = [grad[at], decay * param[at]]
        moved = [mu * velocity[at], *force]
        direction = [*force, *(mu * term for term in moved)] if nesterov else moved
        params[at], velocities[at] = total([param[at], *(-lr * term for term in direction)]), total(moved)
    results = reference.momentum(*state[:3], lr=lr, momentum=mu, nesterov=nesterov, weight_decay=decay)

    assert_is_step(results, SHAPE, (params, velocities))


@seeded
@given(state=states(SHAPE), step=steps, lr=learning_rates, hyper=hyperparameters, decay=decays)
def test_adamw_agrees_with_mpmath(state, step, lr, hyper, decay):
    params, *moments = hat_step(state, step, lr, **hyper)
    for at, before in np.ndenumerate(exact(state[0])):
        value, condition = params[at]
        params[at] = value - before * lr * decay, condition + abs(before) * lr * decay
    results = reference.adamw(*state, step=step, lr=lr, weight_decay=decay, **hyper)

    assert_is_step(results, SHAPE, (params, *moments))


@pytest.mark.parametrize("attrs", [{}, {"weight_decay": 0.3}], ids=str)
@pytest.mark.parametrize(
    ("op", "make", "slots", "own"),
    [
        ("sgd", torch.optim.SGD, [], {}),
        ("momentum", torch.optim.SGD, ["momentum_buffer"], {"momentum": 0.9}),
        ("momentum", torch.optim.SGD, ["momentum_buffer"], {"momentum": 0.5, "nesterov": True}),
        ("adamw", torch.optim.AdamW, ["exp_avg", "exp_avg_sq"], {}),
    ],
)
def test_three_steps_follow_pytorch(op, make, slots, own, attrs):
    param, state = normal(SHAPE, seed=0), [np.zeros(SHAPE) for _ in slots]
    theirs = torch.tensor(param)
    optimizer = make([theirs], lr=0.1, **own, **attrs)
    for step in (1, 2, 3):
        grad, count = normal(SHAPE, seed=step), {"step": step} if op == "adamw" else {}
        theirs.grad = torch.tensor(grad)
        optimizer.step()
        results = getattr(reference, op)(param, grad, *state, lr=0.1, **own, **attrs, **count)
        param, *state = results if slots else [results]

    assert_matches([param, *state], torch.stack([theirs, *(optimizer.state[theirs][slot] for slot in slots)]))


@pytest.mark.parametrize("lazy", [False, True])
@seeded
@given(
    state=states(SHAPE),
    step=steps,
    lr=learning_rates,
    hyper=hyperparameters,
    rows=st.lists(st.integers(0, 3), max_size=6),
)
def test_sparse_adam_agrees_with_mpmath(lazy, state, step, lr, hyper, rows):
    param, _, *moments = state
    # Multiples of 1/2 add up exactly, so the dense gradient is known without rounding.
    values, grad = np.round(normal((len(rows), SHAPE[1]), seed=step) * 2) / 2, np.zeros(SHAPE)
    for row, value in zip(rows, values, strict=True):
        grad[row] += value
    powers = hyper["beta1"] ** step, hyper["beta2"] ** step
    expected = raw_step((param, grad, *moments), lr, *powers, **hyper)
    for elements, before in zip(expected, (param, *moments), strict=True):
        elements.update({at: (before[at], 0) for at in np.ndindex(SHAPE) if lazy and at[0] not in rows})
    results = reference.sparse_adam(
        param, np.array(rows, int), values, *moments, step=step, lr=lr, lazy=lazy, **hyper
    )

    assert_is_step(results, SHAPE, expected)


def test_lazy_sparse_adam_steps_a_listed_row_whose_gradients_cancel():
    ones, values = np.ones(SHAPE), np.array([[1.0, 2], [-1, -2]])
    _, moment1, _ = reference.sparse_adam(ones, np.array([2, 2]), values, ones, ones, step=1, lr=0.1)

    assert moment1[:, 0].tolist() == [1, 1, 0.9, 1]


def test_sparse_adam_follows_pytorch_over_steps_that_touch_different_rows():
    param, moments = normal(SHAPE, seed=0), [np.zeros(SHAPE), np.zeros(SHAPE)]
    theirs = torch.tensor(param)
    optimizer = torch.optim.SparseAdam([theirs], lr=0.1)
    for step, rows in enumerate([[0, 2, 0], [1], [2, 1]], start=1):
        values = normal((len(rows), SHAPE[1]), seed=step)
        theirs.grad = torch.sparse_coo_tensor([rows], values, SHAPE, check_invariants=True)
        optimizer.step()
        param, *moments = reference.sparse_adam(param, np.array(rows), values, *moments, step=step, lr=0.1)

    assert_matches(param, theirs)


@pytest.mark.parametrize("row", [-1, 4])
def test_sparse_adam_refuses_a_row_out_of_range(row):
    ones = np.ones(SHAPE)

    with pytest.raises(IndexError, match=r"outside \[0, 4\)"):
        reference.sparse_adam(ones, np.array([row]), ones[:1], ones, ones, step=1, lr=0.1)


@seeded
@given(
    grads=st.lists(shapes(max_dims=2).flatmap(arrays), min_size=1, max_size=3),
    limit=st.sampled_from([1.0, 1e-7, 1e5]),
)
def test_clipping_scales_every_gradient_by_their_joint_norm_or_not_at_all(grads, limit):
    norm = mp.norm([value for grad in grads for value in exact(grad).flat])
    result, *clipped = reference.clip_by_global_norm(*grads, max_norm=limit)

    assert_accurate(result, (), {(): (norm, norm)})
    for after, before in zip(clipped, grads, strict=True):
        expected = {
            at: (value * limit / norm, abs(value) * limit / norm) if norm > limit else (value, 0)
            for at, value in np.ndenumerate(exact(before))
        }
        assert_accurate(after, before.shape, expected)


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize(
    ("values", "expected"),
    [([0, 0], [0, 0, 0]), ([np.nan, 1], [np.nan] * 3), ([-np.inf, 1], [np.inf, np.nan, 0])],
)
def test_clipping_survives_a_norm_of_zero_and_does_not_hide_one_that_is_not_finite(values, expected):
    results = reference.clip_by_global_norm(*np.array(values, np.float64), max_norm=1.0)

    np.testing.assert_array_equal(results, expected)


@pytest.mark.parametrize("shape", [(3,), (3, 1, 2)], ids=str)
def test_sparse_adam_moves_only_the_listed_row_at_any_rank(shape):
    ones, zeros = np.ones(shape), np.zeros(shape)
    param, _, _ = reference.sparse_adam(ones, np.array([1]), ones[:1], zeros, zeros, step=1, lr=0.1)

    np.testing.assert_allclose(param, np.stack([ones[0], 0.9 * ones[0], ones[0]]), rtol=1e-6, strict=True)
