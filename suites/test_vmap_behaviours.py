"""The Adam op under vmap. behaviours.md lists the row."""

from typing import Any

import numpy as np
import pytest

from opproof import impl
from opproof.harness import check_result
from opproof.impl import Tensor, ops
from opproof.reference import adam_step
from opproof.suites import _places

place = _places.place

_SHAPE = (8, 9, 6, 10, 5)
_SCALARS = {"Beta1Pow": 0.9, "Beta2Pow": 0.999, "LearningRate": 0.01, "beta1": 0.9, "beta2": 0.999, "ε": 1e-8}


def _adam(var: Tensor, m: Tensor, v: Tensor, *others: Tensor) -> Tensor:
    power1, power2, lr, beta1, beta2, epsilon, grad = others
    return ops.adam_raw(var, grad, m, v, lr, power1, power2, beta1, beta2, epsilon)[0]


def _expected(var: Any, m: Any, v: Any, *others: Any) -> tuple[Any, ...]:
    power1, power2, lr, beta1, beta2, epsilon, grad = others
    inputs = {"Param": var, "Grad": grad, "Moment1": m, "Moment2": v, "LearningRate": lr}
    inputs |= {"Beta1Pow": power1, "Beta2Pow": power2, "Beta1Tensor": beta1, "Beta2Tensor": beta2}
    return *adam_step(inputs, {"epsilon": epsilon[0]}), power1 * beta1, power2 * beta2


@pytest.mark.behaviour("MS-06")
@pytest.mark.usefixtures("place")
@pytest.mark.parametrize("axis", [0, 2])
def test_a_mapped_step_updates_every_slice_in_place_and_the_powers_once(axis: int) -> None:
    var, m, v, grad = np.random.default_rng(0).standard_normal((4, *_SHAPE), np.float32)
    # A negative v would make both sides NaN, which shows nothing.
    before = [var, m, np.abs(v), *(np.array([value], np.float32) for value in _SCALARS.values()), grad]
    tensors = [impl.to_tensor(array) for array in before]

    returned = impl.vmap(_adam, (axis, axis, axis, *[None] * len(_SCALARS), axis), axis)(*tensors)

    after = [tensor.numpy() for tensor in tensors]
    assert returned is tensors[0]
    assert all(np.isfinite(array).all() for array in after)
    check_result(_expected, tuple(after[:5]), *before)
    for old, new in zip(before[5:], after[5:], strict=True):
        np.testing.assert_array_equal(new, old)
