import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import mutually_broadcastable_shapes

from opproof import reference

from .exact import assert_accurate, exact, total
from .strategies import arrays, seeded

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
