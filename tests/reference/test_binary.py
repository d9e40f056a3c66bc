import operator

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import mutually_broadcastable_shapes

from opproof import reference

from .exact import assert_accurate, exact
from .pytorch import SPECIAL_VALUES, assert_identical, assert_matches, tensors
from .strategies import arrays, briefly_seeded, normal

FORMULAS = {
    "add": operator.add,
    "subtract": operator.sub,
    "multiply": operator.mul,
    "divide": operator.truediv,
    "pow": operator.pow,
    "maximum": max,
    "minimum": min,
}


@pytest.mark.parametrize("op", FORMULAS)
@briefly_seeded
@given(data=st.data(), shapes=mutually_broadcastable_shapes(num_shapes=2, max_dims=3, max_side=3))
def test_a_binary_op_broadcasts_and_has_a_small_relative_error(op, data, shapes):
    a, b = (data.draw(arrays(shape)) for shape in shapes.input_shapes)
    if op == "pow":
        a, b = np.abs(a), b.clip(-8.5, 8.5)  # real, and within range
    left, right = np.broadcast_arrays(exact(a), exact(b))
    values = {at: FORMULAS[op](left[at], right[at]) for at in np.ndindex(shapes.result_shape)}
    expected = {at: (value, abs(value)) for at, value in values.items()}

    assert_accurate(getattr(reference, op)(a, b), shapes.result_shape, expected)


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("op", FORMULAS)
def test_a_binary_op_follows_pytorch_on_every_pair_of_special_values(op):
    operands = SPECIAL_VALUES[:, None], SPECIAL_VALUES

    assert_matches(getattr(reference, op)(*operands), getattr(torch, op)(*tensors(*operands)))


def test_where_broadcasts_all_three_operands_and_ignores_the_unpicked_one():
    operands = normal((4, 1, 1), seed=0) > 0, SPECIAL_VALUES[:, None], SPECIAL_VALUES

    assert_identical(reference.where(*operands), torch.where(*tensors(*operands)))


@pytest.mark.parametrize("op", FORMULAS)
def test_a_binary_op_refuses_shapes_that_do_not_broadcast(op):
    with pytest.raises(ValueError, match="broadcast"):
        getattr(reference, op)(np.ones((2, 3)), np.ones(2))


def test_pow_follows_c_when_one_exponent_of_a_half_serves_every_base():
    assert reference.pow(np.array([-np.inf, 4]), np.array([0.5])).tolist() == [np.inf, 2]
