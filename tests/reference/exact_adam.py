"""Adam at 50 digits, one element at a time, and inputs for it."""

import numpy as np
from hypothesis import strategies as st

from .exact import assert_accurate, exact, mp, total
from .strategies import PATTERNS, arrays

betas = st.sampled_from([0.9, 0.999, 0.0, 0.3, 1 - 1e-6])
epsilons = st.sampled_from([1e-8, 1e-4, 0.5])
learning_rates = st.sampled_from([1e-3, 0.1, 2.0])
steps = st.sampled_from([1, 2, 10, 1000, 100_000])
hyperparameters = st.fixed_dictionaries({"beta1": betas, "beta2": betas, "epsilon": epsilons})


@st.composite
def states(draw, shape):
    """The parameter, the gradient and both moments. A parameter of 0 leaves the update in full view."""
    param, grad, moment1, moment2 = (draw(arrays(shape, [(0, 0), *PATTERNS])) for _ in range(4))
    return param, grad, moment1, np.abs(moment2)


def hat_step(state, step, lr, beta1, beta2, epsilon):
    correction1, correction2 = 1 - mp.mpf(beta1) ** step, 1 - mp.mpf(beta2) ** step
    # 1 − βᵗ magnifies the rounding of βᵗ, except at step 1, where there is none.
    magnification = 1 if step == 1 else 1 / correction1 + 1 / correction2

    def rate(second):
        return lr / correction1 / (mp.sqrt(second / correction2) + epsilon)

    return _step(state, beta1, beta2, rate, magnification=magnification)


def raw_step(state, lr, beta1_pow, beta2_pow, beta1=0.9, beta2=0.999, epsilon=1e-8, coeff=0):
    def rate(second):
        return lr * mp.sqrt(1 - mp.mpf(beta2_pow)) / (1 - mp.mpf(beta1_pow)) / (mp.sqrt(second) + epsilon)

    return _step(state, beta1, beta2, rate, decay=mp.mpf(lr) * coeff)


def assert_is_step(results, shape, expected):
    for result, elements in zip(results, expected, strict=True):
        assert_accurate(result, shape, elements)


def _step(state, beta1, beta2, rate, magnification=1, decay=0):
    param, grad, moment1, moment2 = map(exact, state)
    beta1, beta2 = mp.mpf(beta1), mp.mpf(beta2)
    params, firsts, seconds = {}, {}, {}
    for at in np.ndindex(param.shape):
        first, magnitude = firsts[at] = total([beta1 * moment1[at], (1 - beta1) * grad[at]])
        second, _ = seconds[at] = total([beta2 * moment2[at], (1 - beta2) * grad[at] ** 2])
        condition = abs(param[at]) * (1 + decay) + rate(second) * magnitude * magnification
        params[at] = param[at] * (1 - decay) - rate(second) * first, condition
    return params, firsts, seconds
