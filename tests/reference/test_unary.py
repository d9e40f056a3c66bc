import numpy as np
import pytest
import torch
from torch.nn import functional

from opproof import reference

from .exact import assert_accurate, exact, mp
from .pytorch import SPECIAL_VALUES, assert_matches
from .strategies import normal

# Ordinary values; tiny and huge ones; either side of each kink, and of where kernels switch formula.
MAGNITUDES = [*normal(20, seed=0, spread=2), 1e-300, 1e-30, 1e-9, 1 - 1e-9, 1, 1 + 1e-9]
MAGNITUDES += [3 - 1e-9, 3, 3 + 1e-9, 19, 21, 40, 700, 1e4, 1e30]
VALUES = np.array([0, *MAGNITUDES, *np.negative(MAGNITUDES)])
DOMAINS = {
    "exp": VALUES < 709,
    "expm1": VALUES < 709,
    "log": VALUES > 0,
    "log1p": VALUES > -1,
    "sqrt": VALUES >= 0,
    "rsqrt": VALUES > 0,
}

SELU_ALPHA, SELU_SCALE = (
    mp.mpf("1.6732632423543772848170429916717"),
    mp.mpf("1.0507009873554804934193349852946"),
)
FORMULAS = {
    "exp": mp.exp,
    "expm1": mp.expm1,
    "log": mp.log,
    "log1p": mp.log1p,
    "sqrt": mp.sqrt,
    "rsqrt": lambda x: x**-0.5,
    "erf": mp.erf,
    "abs": mp.fabs,
    "tanh": mp.tanh,
    "sigmoid": lambda x: mp.exp(x) / (mp.exp(x) + 1),
    "softplus": lambda x: mp.log1p(mp.exp(x)),
    "softsign": lambda x: mp.sign(x) / (1 + 1 / mp.fabs(x)) if x else 0,
    "log_sigmoid": lambda x: -mp.log1p(mp.exp(-x)),
    "silu": lambda x: x / (1 + mp.exp(-x)),
    "mish": lambda x: x * mp.tanh(mp.log1p(mp.exp(x))),
    "hardswish": lambda x: 0 if x <= -3 else x if x >= 3 else x * (x + 3) / 6,
    "leaky_relu": lambda x, negative_slope=0.01: max(0, x) + negative_slope * min(0, x),
    "elu": lambda x, alpha=1: max(0, x) + alpha * mp.expm1(min(0, x)),
    "celu": lambda x, alpha=1: max(0, x) + min(0, alpha * mp.expm1(x / alpha)),
    "selu": lambda x: SELU_SCALE * (max(0, x) + min(0, SELU_ALPHA * mp.expm1(x))),
}
CALLS = [
    *((op, {}) for op in FORMULAS),
    *(("leaky_relu", {"negative_slope": slope}) for slope in (0.0, -0.3, 2.5)),
    *((op, {"alpha": alpha}) for op in ("elu", "celu") for alpha in (0.3, 2.5)),
]

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")


@pytest.mark.parametrize(("op", "attrs"), CALLS, ids=str)
def test_a_unary_op_has_a_small_relative_error_even_in_its_tails(op, attrs):
    x = VALUES[DOMAINS.get(op, ...)]
    values = [FORMULAS[op](value, **attrs) for value in exact(x)]
    expected = {(at,): (value, abs(value)) for at, value in enumerate(values)}

    assert_accurate(getattr(reference, op)(x, **attrs), x.shape, expected)


@pytest.mark.parametrize(
    ("op", "attrs"), [*CALLS, ("elu", {"alpha": -2.0}), ("celu", {"alpha": -2.0})], ids=str
)
def test_a_unary_op_follows_pytorch_on_special_values_and_outside_its_domain(op, attrs):
    theirs = getattr(functional, op.replace("log_", "log"), None) or getattr(torch, op)

    assert_matches(
        getattr(reference, op)(SPECIAL_VALUES, **attrs), theirs(torch.tensor(SPECIAL_VALUES), **attrs)
    )
