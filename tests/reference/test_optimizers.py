import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from opproof import reference

from .exact import assert_accurate, mp
from .exact_adam import (
    assert_is_step,
    hat_step,
    hyperparameters,
    learning_rates,
    raw_step,
    states,
    steps,
)
from .strategies import normal, seeded, shapes

any_state = shapes(max_dims=2, max_side=3).flatmap(states)
STATE = normal(5, seed=0), normal(5, seed=1), normal(5, seed=2), normal(5, seed=3) ** 2
SCALARS = 0.1, 0.9**3, 0.999**3


def boxed(*scalars):
    return [np.array([scalar]) for scalar in scalars]


@seeded
@given(state=any_state, step=steps, lr=learning_rates, hyper=hyperparameters)
def test_adam_agrees_with_mpmath(state, step, lr, hyper):
    results = reference.adam(*state, step=step, lr=lr, **hyper)

    assert_is_step(results, state[0].shape, hat_step(state, step, lr, **hyper))


@pytest.mark.parametrize("step", [1, 100_000])
def test_adam_is_accurate_with_betas_near_one(step):
    state, hyper = (np.zeros(5), *STATE[1:]), {"beta1": 0.99999, "beta2": 0.999999, "epsilon": 1e-8}
    results = reference.adam(*state, step=step, lr=0.1, **hyper)

    assert_is_step(results, (5,), hat_step(state, step, 0.1, **hyper))


def test_adam_defaults_to_the_values_of_the_paper():
    assert_is_step(reference.adam(*STATE, step=3, lr=0.1), (5,), hat_step(STATE, 3, 0.1, 0.9, 0.999, 1e-8))


@seeded
@given(state=any_state, step=steps, lr=learning_rates, hyper=hyperparameters)
def test_adam_raw_agrees_with_mpmath(state, step, lr, hyper):
    powers = hyper["beta1"] ** step, hyper["beta2"] ** step
    results = reference.adam_raw(*state, *boxed(lr, *powers), **hyper)

    assert_is_step(results[:3], state[0].shape, raw_step(state, lr, *powers, **hyper))
    for result, name in zip(results[3:], ["beta1", "beta2"], strict=True):
        advanced = mp.mpf(hyper[name]) ** (step + 1)
        assert_accurate(result, (1,), {(0,): (advanced, advanced)})


@seeded
@given(as_tensors=st.sets(st.sampled_from(["beta1", "beta2", "epsilon"]), min_size=1))
def test_in_adam_raw_a_tensor_replaces_its_attribute(as_tensors):
    attributes = {"beta1": 0.8, "beta2": 0.7, "epsilon": 1e-3}
    replaced = {name: attributes[name] / 2 for name in as_tensors}
    tensors = {f"{name}_tensor": np.array([value]) for name, value in replaced.items()}
    results = reference.adam_raw(*STATE, *boxed(*SCALARS), **tensors, **attributes)
    used = attributes | replaced

    assert_is_step(results[:3], (5,), raw_step(STATE, *SCALARS, **used))
    assert [power.item() for power in results[3:]] == [SCALARS[1] * used["beta1"], SCALARS[2] * used["beta2"]]


def test_a_skipped_update_returns_the_state_and_powers_as_they_were():
    results = reference.adam_raw(*STATE, *boxed(*SCALARS), skip_update=np.array([True]))

    for result, before in zip(results, [STATE[0], *STATE[2:], *boxed(*SCALARS[1:])], strict=True):
        np.testing.assert_array_equal(result, before, strict=True)


def test_a_false_skip_flag_lets_the_update_through():
    results = reference.adam_raw(*STATE, *boxed(*SCALARS), skip_update=np.array([False]))

    assert_is_step(results[:3], (5,), raw_step(STATE, *SCALARS))


def test_global_powers_are_used_but_come_back_empty():
    results = reference.adam_raw(*STATE, *boxed(*SCALARS), use_global_beta_pow=True)

    assert_is_step(results[:3], (5,), raw_step(STATE, *SCALARS))
    assert [power.shape for power in results[3:]] == [(0,), (0,)]
