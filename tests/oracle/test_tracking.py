"""The tracked array computes what NumPy does, allows what float32 needs, and refuses the rest."""

import math

import numpy as np
import pytest
from formulas import FORMULAS, operands

from opproof.harness import ConformanceError, check_result


@pytest.mark.parametrize("name", FORMULAS)
@pytest.mark.parametrize("dtype", [np.float64, np.float32])
def test_numpy_itself_conforms_and_a_small_error_does_not(name, dtype):
    inputs = [operand.astype(dtype) for operand in operands(seed=1)]
    result = np.asarray(FORMULAS[name](*inputs)).astype(dtype)
    assert check_result(FORMULAS[name], result, *inputs).results[0].unjudged_share == 0
    with pytest.raises(ConformanceError):
        check_result(FORMULAS[name], result * dtype(1 + 500 * np.finfo(dtype).eps), *inputs)


def overwrite_through_view(x):
    y = x * 1
    row = y[0]
    row += 1
    return y


def overwrite_under(view):
    def reference(x):
        y = x * 1
        seen = view(y)
        y += 1
        return y + seen.sum()

    return reference


@pytest.mark.parametrize(
    "copy", [np.copy, lambda y: y.flatten(), lambda y: y.T.ravel(), lambda y: np.roll(y, 1)]
)
def test_an_array_may_change_in_place_while_a_copy_of_it_lives(copy):
    x = np.arange(4.0).reshape(2, 2)
    assert check_result(overwrite_under(copy), x + 7, x).passed


def accumulate_into_plain_array(x):
    total = np.zeros(x.shape)
    total += x
    return total


@pytest.mark.parametrize(
    ("reference", "named"),
    [
        (np.spacing, "spacing"),
        (lambda x: np.fft.fft(x).real, "numpy.fft.fft"),
        (lambda x: np.add.accumulate(x), "add.accumulate"),
        (lambda x: np.asarray(x) * 2, "np.asarray"),
        (lambda x: x * math.sqrt(x[0, 0]), "math module"),
        (lambda x: x.argsort() * 1.0, "an argsort whose ties"),
        (lambda x: x.astype(np.complex64), r"astype\(complex64\)"),
        (lambda x: np.linalg.norm(x, 2) * x, "linalg.norm with ord=2 on a matrix"),
        (lambda x: np.pad(x, 0, mode="mean"), "pad with mode='mean'"),
        (lambda x: np.sum(x, axis=0, where=x > 0), "sum with where="),
        (overwrite_through_view, "shares memory"),
        *(
            (overwrite_under(view), "shares memory")
            for view in (np.ravel, np.flip, np.diagonal, np.transpose)
        ),
        (accumulate_into_plain_array, "plain array"),
    ],
)
def test_a_function_without_a_rule_is_named(reference, named):
    x = np.ones((2, 2))
    with pytest.raises(ValueError, match=named):
        check_result(reference, x, x)
