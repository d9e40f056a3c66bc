import numpy as np
import pytest

from opproof.impl import Parameter, SparseRows, Tensor, amp, gather_rows, grad, nn, ops, to_tensor


def table(shape=(4, 2), dtype="float64"):
    return Parameter(np.arange(np.prod(shape)).reshape(shape).astype(dtype))


def rows(*indices):
    return to_tensor(indices, "int32")


def first_column(gradient):
    return np.asarray(gradient.to_dense() if isinstance(gradient, SparseRows) else gradient)[:, 0].tolist()


@pytest.mark.parametrize("shape", [(3,), (3, 2), (3, 1, 2), (3, 0)])
@pytest.mark.parametrize("indices", [2, [0, 0, 1], [[2, 0], [2, 2]], []])
def test_gathered_rows_and_their_gradient_match_numpy(shape, indices, dtype, rng):
    weight, indices = table(shape, dtype), np.array(indices, np.int64)
    y = gather_rows(weight, Tensor(indices))
    cotangent = rng.integers(-9, 9, y.shape)
    y.backward(to_tensor(cotangent, dtype))
    expected = np.zeros(shape)
    np.add.at(expected, indices, cotangent)
    assert np.array_equal(y, weight.numpy()[indices])
    assert weight.grad.rows.numpy().tolist() == indices.ravel().tolist()
    assert (weight.grad.shape, weight.grad.to_dense().dtype) == (shape, dtype)
    assert np.array_equal(weight.grad.to_dense(), expected)


@pytest.mark.parametrize("sparse", [False, True])
def test_an_embedding_has_the_kind_of_gradient_that_it_was_asked_for(sparse):
    layer = nn.Embedding(4, 2, sparse=sparse)
    with amp.auto_cast(level="O2"):
        layer(rows(3, 1, 3)).backward()
    assert (isinstance(layer.weight.grad, SparseRows), layer.weight.grad.dtype) == (sparse, np.float32)
    assert first_column(layer.astype("float16").weight.grad) == [0, 1, 0, 2]
    assert layer.weight.grad.dtype == np.float16


def test_sparse_gradients_stay_sparse_within_and_across_backward_passes(dtype):
    weight = table(dtype=dtype)
    (gather_rows(weight, rows(0, 1)) + 10 * gather_rows(weight, to_tensor([1, 3]))).backward()
    gather_rows(weight, rows(3)).backward()
    assert sorted(weight.grad.rows.numpy().tolist()) == [0, 1, 1, 3, 3]
    assert (first_column(weight.grad), weight.grad.dtype) == ([1, 11, 0, 11], dtype)


@pytest.mark.parametrize("order", [1, -1])
@pytest.mark.parametrize("together", [False, True])
def test_a_sparse_and_a_dense_gradient_add_up_to_a_dense_one(order, together, dtype):
    weight = table(dtype=dtype)
    terms = [lambda: gather_rows(weight, rows(1, 1)).sum(), lambda: (weight * 10).sum()][::order]
    losses = [term() for term in terms]
    for loss in [losses[0] + losses[1]] if together else losses:
        loss.backward()
    assert (weight.grad.numpy()[:, 0].tolist(), weight.grad.dtype) == ([10, 12, 10, 10], dtype)


def test_duplicates_are_not_rounded_before_a_dense_term_joins_them():
    weight = table(dtype="bfloat16")
    (weight * -256).backward()
    gather_rows(weight, rows(0, 0)).backward(to_tensor([[256, 256], [1, 1]], "bfloat16"))
    assert first_column(weight.grad)[0] == 1


def test_a_gradient_stays_sparse_through_a_cast_and_no_other_op():
    weight = table(dtype="float32")
    half = weight.astype("float16")
    (gather_rows(half, rows(2, 2)) + gather_rows(half, rows(0, 2))).backward()
    assert (type(weight.grad), weight.grad.dtype) == (SparseRows, np.float32)
    assert first_column(weight.grad) == [1, 0, 3, 0]
    (scaled,) = grad([gather_rows(weight * 5, rows(2, 2))], [weight], [to_tensor(np.ones((2, 2)), "float32")])
    assert scaled.numpy()[:, 0].tolist() == [0, 0, 10, 0]


def test_a_sparse_gradient_shares_no_memory_with_the_indices_or_the_cotangent():
    weight, indices, cotangent = table(), rows(1), to_tensor([[1.0, 2.0]])
    gather_rows(weight, indices).backward(cotangent)
    indices.numpy()[...] = cotangent.numpy()[...] = 0
    assert first_column(weight.grad) == [0, 1, 0, 0]


def test_a_hook_sees_a_sparse_gradient_and_may_replace_it():
    weight = table()
    weight.register_hook(lambda each: SparseRows(each.rows, ops.multiply(each.values, 3), each.height))
    gather_rows(weight, rows(1)).backward()
    assert (type(weight.grad), first_column(weight.grad)) == (SparseRows, [0, 3, 0, 0])


@pytest.mark.parametrize(
    ("call", "error", "cause"),
    [
        (lambda: gather_rows(table(), rows(4)), IndexError, "holds 4"),
        (lambda: gather_rows(table(), rows(-1)), IndexError, "holds -1"),
        (lambda: gather_rows(table(), to_tensor([1.0])), TypeError, "int32 or int64"),
        (lambda: gather_rows(to_tensor(1.0), rows(0)), ValueError, "rank 1 or more"),
        (lambda: SparseRows(rows(0, 1), to_tensor([[1.0]]), 4), ValueError, "a row for each"),
        (lambda: SparseRows(rows(4), to_tensor([[1.0]]), 4), IndexError, "rows holds 4"),
    ],
)
def test_invalid_rows_are_refused(call, error, cause):
    with pytest.raises(error, match=cause):
        call()
