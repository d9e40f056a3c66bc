import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import mutually_broadcastable_shapes

from opproof import reference

from .exact import assert_accurate, exact, total
from .strategies import arrays, normal, seeded, shapes

lengths = st.integers(0, 12)


def matrix_at(operand, batch_index):
    batch = operand.shape[:-2]
    own = batch_index[len(batch_index) - len(batch) :]
    return operand[tuple(0 if size == 1 else at for at, size in zip(own, batch, strict=True))]


def dot(left, right):
    return total(a * b for a, b in zip(left, right, strict=True))


@seeded
@given(data=st.data(), batches=mutually_broadcastable_shapes(num_shapes=2, max_dims=2, max_side=2), k=lengths)
def test_matmul_agrees_with_mpmath_over_broadcast_batches(data, batches, k):
    rows, columns = data.draw(st.integers(1, 3)), data.draw(st.integers(1, 3))
    a = data.draw(arrays((*batches.input_shapes[0], rows, k)))
    b = data.draw(arrays((*batches.input_shapes[1], k, columns)))
    left, right, shape = exact(a), exact(b), (*batches.result_shape, rows, columns)
    expected = {
        (*batch, row, column): dot(matrix_at(left, batch)[row], matrix_at(right, batch)[:, column])
        for *batch, row, column in np.ndindex(shape)
    }

    assert_accurate(reference.matmul(a, b), shape, expected)


@seeded
@given(data=st.data(), k=lengths)
def test_a_vector_stands_for_one_row_or_column_and_leaves_no_axis(data, k):
    vector, matrix = data.draw(arrays((k,))), data.draw(arrays((3, k)))
    products = {(row,): dot(exact(matrix[row]), exact(vector)) for row in range(3)}

    assert_accurate(reference.matmul(matrix, vector), (3,), products)
    assert_accurate(reference.matmul(vector, matrix.T), (3,), products)
    assert_accurate(reference.matmul(vector, matrix[0]), (), {(): products[0,]})


@seeded
@given(data=st.data(), batch=shapes(max_dims=2, max_side=3), inputs=lengths, outputs=st.integers(0, 3))
def test_linear_agrees_with_mpmath_at_any_rank(data, batch, inputs, outputs):
    x, weight = data.draw(arrays((*batch, inputs))), data.draw(arrays((outputs, inputs)))
    bias, shape = data.draw(arrays((outputs,)) | st.none()), (*batch, outputs)
    rows, weights, shifts = exact(x), exact(weight), exact(np.zeros(outputs) if bias is None else bias)
    expected = {at: total([*(rows[at[:-1]] * weights[at[-1]]), shifts[at[-1]]]) for at in np.ndindex(shape)}

    assert_accurate(reference.linear(x, weight, bias), shape, expected)


def test_linear_accepts_an_empty_batch():
    assert reference.linear(np.empty((2, 0, 3)), np.ones((4, 3)), np.ones(4)).shape == (2, 0, 4)


@pytest.mark.parametrize(("weight", "bias"), [((3, 4), (3,)), ((4, 3), (3,))])
def test_linear_refuses_a_weight_or_bias_that_does_not_fit(weight, bias):
    with pytest.raises(ValueError, match="dimension"):
        reference.linear(normal((2, 3), seed=0), np.ones(weight), np.ones(bias))
