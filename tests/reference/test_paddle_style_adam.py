import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from opproof import reference

from .exact_adam import assert_is_step, hyperparameters, learning_rates, raw_step, states, steps
from .strategies import NARROW_DTYPES, normal, seeded

SHAPE = (4, 2)
STATE = normal(SHAPE, seed=0), normal(SHAPE, seed=1), normal(SHAPE, seed=2), normal(SHAPE, seed=3) ** 2
SCALARS = 0.125, 0.75, 0.875  # exact in every dtype


def slots(state, scalars):
    operands = (*state, *(np.array([scalar], state[0].dtype) for scalar in scalars))
    names = ["Param", "Grad", "Moment1", "Moment2", "LearningRate", "Beta1Pow", "Beta2Pow"]
    return dict(zip(names, operands, strict=True))


def sparse_step(state, scalars, attributes, rows, values, lazy):
    inputs = {name: operand for name, operand in slots(state, scalars).items() if name != "Grad"}
    height, width = state[0].shape
    return reference.adam_step_sparse(inputs, attributes, height, rows, width, values, lazy)


@st.composite
def problems(draw):
    hyper, step = draw(hyperparameters), draw(steps)
    return draw(states(SHAPE)), (draw(learning_rates), hyper["beta1"] ** step, hyper["beta2"] ** step), hyper


@seeded
@given(problems())
def test_adam_step_agrees_with_mpmath(problem):
    state, scalars, hyper = problem
    results = reference.adam_step(slots(state, scalars), hyper)

    assert_is_step(results, SHAPE, raw_step(state, *scalars, **hyper))


@pytest.mark.parametrize(
    ("attributes", "tensors", "used"),
    [
        ({}, {}, {"beta1": 0.9, "beta2": 0.999}),
        ({}, {"Beta1Tensor": 0.5, "Beta2Tensor": 0.6}, {"beta1": 0.5, "beta2": 0.6}),
        ({"beta1": 0.7}, {"Beta1Tensor": 0.5, "Beta2Tensor": 0.6}, {"beta1": 0.7, "beta2": 0.6}),
        ({"beta2": 0.8}, {"Beta1Tensor": 0.5, "Beta2Tensor": 0.6}, {"beta1": 0.5, "beta2": 0.8}),
    ],
)
def test_beta_comes_from_its_attribute_then_its_tensor_then_the_default(attributes, tensors, used):
    inputs = slots(STATE, SCALARS) | {name: np.array([value]) for name, value in tensors.items()}

    assert_is_step(reference.adam_step(inputs, attributes), SHAPE, raw_step(STATE, *SCALARS, **used))


def test_epsilon_comes_only_from_its_attribute():
    inputs = slots(STATE, SCALARS) | {"EpsilonTensor": np.array([0.5])}

    assert_is_step(reference.adam_step(inputs, {}), SHAPE, raw_step(STATE, *SCALARS, epsilon=1e-8))


@seeded
@given(problem=problems(), coeff=st.sampled_from([0.01, 0.5, 3.0]))
def test_adamw_step_decays_the_parameter_and_not_the_moments(problem, coeff):
    state, scalars, hyper = problem
    results = reference.adamw_step(slots(state, scalars), hyper | {"coeff": coeff, "with_decay": True})

    assert_is_step(results, SHAPE, raw_step(state, *scalars, **hyper, coeff=coeff))


@pytest.mark.parametrize("switch", [{}, {"with_decay": False}])
def test_adamw_step_does_not_decay_unless_asked(switch):
    results = reference.adamw_step(slots(STATE, SCALARS), {"coeff": 0.5} | switch)

    assert_is_step(results, SHAPE, raw_step(STATE, *SCALARS))


@pytest.mark.parametrize("step", [reference.adam_step, reference.adamw_step])
def test_a_skipped_step_neither_updates_nor_decays(step):
    inputs = slots(STATE, SCALARS) | {"SkipUpdate": np.array([True])}

    np.testing.assert_array_equal(step(inputs, {"coeff": 0.5, "with_decay": True}), [STATE[0], *STATE[2:]])


@pytest.mark.parametrize("dtype", NARROW_DTYPES)
def test_narrow_inputs_are_widened(dtype):
    state = [operand.astype(dtype) for operand in STATE]
    inputs = slots(state, SCALARS)
    decayed = reference.adamw_step(inputs, {"coeff": 0.3, "with_decay": True})
    sparse = sparse_step(state, SCALARS, {}, range(SHAPE[0]), state[1], lazy=True)

    assert_is_step(reference.adam_step(inputs, {}), SHAPE, raw_step(state, *SCALARS))
    assert_is_step(decayed, SHAPE, raw_step(state, *SCALARS, coeff=0.3))
    assert_is_step(sparse, SHAPE, raw_step(state, *SCALARS))


@pytest.mark.parametrize("lazy", [False, True])
@seeded
@given(problem=problems(), rows=st.lists(st.integers(0, SHAPE[0] - 1), max_size=6), seed=st.integers(0, 99))
def test_adam_step_sparse_agrees_with_mpmath(lazy, problem, rows, seed):
    (param, _, moment1, moment2), scalars, hyper = problem
    # Multiples of 2⁻²⁰ add up exactly, so the dense gradient is known without rounding.
    values = np.round(normal((len(rows), SHAPE[1]), seed) * 2**20) / 2**20
    grad = np.zeros(SHAPE)
    for row, value in zip(rows, values, strict=True):
        grad[row] += value
    state = param, grad, moment1, moment2
    expected = raw_step(state, *scalars, **hyper)
    for elements, before in zip(expected, (param, moment1, moment2), strict=True):
        elements.update({at: (before[at], 0) for at in np.ndindex(SHAPE) if lazy and at[0] not in rows})

    assert_is_step(sparse_step(state, scalars, hyper, rows, values, lazy), SHAPE, expected)


@pytest.mark.parametrize(("lazy", "unlisted"), [(False, 1.2009648), (True, 5)])
def test_a_sparse_step_gives_the_values_of_paddles_example(lazy, unlisted):
    state, hyper = [np.full((10, 12), 5, np.float32)] * 4, {"beta1": 0.78, "beta2": 0.836, "epsilon": 1e-4}
    values = np.ones((3, 12), np.float32)
    values[0, 0], values[2, 8] = 2, 4
    param, _, _ = sparse_step(state, (2, 0.78**10, 0.836**10), hyper, [0, 4, 7], values, lazy)

    np.testing.assert_allclose(np.delete(param, [0, 4, 7], axis=0), unlisted, rtol=0, atol=1e-6)
    np.testing.assert_allclose(param[4], 1.0631437, rtol=0, atol=1e-6)
    np.testing.assert_allclose(param[7, 8], 1.3503838, rtol=0, atol=1e-6)


def test_duplicate_rows_are_summed_before_squaring():
    ones, zeros = np.ones((3, 2)), np.zeros((3, 2))
    results = sparse_step((ones, None, zeros, zeros), (0.1, 0.9, 0.999), {}, [0, 0, 1], ones, lazy=True)
    param, moment1, moment2 = (result[:, 0] for result in results)

    np.testing.assert_allclose(param, [0.9, 0.9, 1], rtol=1e-6)
    np.testing.assert_allclose(moment1, [0.2, 0.1, 0])
    np.testing.assert_allclose(moment2, [0.004, 0.001, 0])


def test_a_lazy_step_moves_a_listed_row_even_if_its_gradient_is_zero_and_no_other():
    results = sparse_step(STATE, SCALARS, {}, [2], np.zeros((1, 2)), lazy=True)

    for result, before in zip(results, [STATE[0], *STATE[2:]], strict=True):
        assert (result != before).any(axis=1).tolist() == [False, False, True, False]


@pytest.mark.parametrize("row", [-1, 4])
def test_a_sparse_step_refuses_a_row_out_of_range(row):
    with pytest.raises(ValueError, match=r"rows must lie in \[0, 4\)"):
        sparse_step(STATE, SCALARS, {}, [row], np.ones((1, 2)), lazy=False)
