import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from opproof import reference

from .exact import assert_accurate, exact, total
from .pytorch import assert_identical, tensors
from .strategies import arrays, axes_of, normal, seeded, shapes

X = normal((4, 3, 2), seed=0).T  # not row-major in memory


@pytest.mark.parametrize(
    ("op", "x", "attrs"),
    [
        *(("reshape", X, {"shape": shape}) for shape in [(24,), (4, -1), (-1, 1, 3, 2)]),
        ("reshape", X[:1, :1, :1], {"shape": ()}),
        ("reshape", X[:0], {"shape": (-1, 5)}),
        *(("transpose", X, {"axes": axes}) for axes in [(1, 2, 0), (-1, 0, 1), (0, 1, 2)]),
        *(("expand", X[:, :1], {"shape": shape}) for shape in [(2, 3, 4), (-1, 0, -1), (5, -1, -1, 4)]),
        ("expand", np.array(2.0), {"shape": (2, 3)}),
    ],
)
def test_a_change_of_shape_follows_pytorch(op, x, attrs):
    theirs = getattr(torch.tensor(x), op.replace("transpose", "permute"))

    assert_identical(getattr(reference, op)(x, **attrs), theirs(*attrs.values()))


@pytest.mark.parametrize("axis", [0, 1, -1])
def test_concat_follows_pytorch_with_uneven_and_empty_pieces(axis):
    pieces = [np.moveaxis(normal((length, 2, 3), seed=length), 0, axis) for length in (2, 0, 1)]

    assert_identical(reference.concat(*pieces, axis=axis), torch.cat(tensors(*pieces), axis))


@pytest.mark.parametrize("axis", [0, 1, -1])
@pytest.mark.parametrize("step", [1, 2, 5])
def test_slice_follows_pytorch_with_negative_absent_and_overlong_bounds(axis, step):
    bounds = [None, -9, -2, 0, 1, 3, 9]
    for start in bounds:
        for stop in bounds:
            expected = torch.ops.aten.slice(torch.tensor(X), axis, start, stop, step)

            assert_identical(reference.slice(X, axis=axis, start=start, stop=stop, step=step), expected)


@st.composite
def indexed(draw):
    """x, an index that is of any length along the axis and may fall short on the others, and the axis."""
    shape = draw(shapes(min_dims=1))
    axis = draw(axes_of(shape))
    lengths = [draw(st.integers(1, size)) for size in shape]
    lengths[axis] = draw(st.sampled_from([3, 1, 6, 0]))
    index = np.random.default_rng(draw(st.integers(0, 99))).integers(shape[axis], size=lengths)
    return draw(arrays(shape)), index, axis


@seeded
@given(indexed())
def test_gather_follows_pytorch(arguments):
    x, index, axis = arguments

    assert_identical(reference.gather(x, index, axis=axis), torch.tensor(x).gather(axis, torch.tensor(index)))


@seeded
@given(data=st.data(), arguments=indexed())
def test_scatter_add_sums_every_duplicate_and_leaves_x_alone(data, arguments):
    x, index, axis = arguments
    source, terms = data.draw(arrays(index.shape)), {at: [value] for at, value in np.ndenumerate(exact(x))}
    for at, value in np.ndenumerate(exact(source)):
        target = list(at)
        target[axis] = index[at]
        terms[tuple(target)].append(value)
    result = reference.scatter_add(x, index, source, axis=axis)

    assert_accurate(result, x.shape, {at: total(values) for at, values in terms.items()})
    assert_accurate(x, x.shape, {at: (values[0], 0) for at, values in terms.items()})


def test_scatter_add_follows_pytorch():
    x, index, source = (
        np.round(8 * X),
        np.array([[[2, 0], [2, 1], [2, 0], [0, 1]]]),
        np.arange(8.0).reshape(1, 4, 2),
    )
    expected = torch.tensor(x).scatter_add(1, *tensors(index, source))

    assert_identical(reference.scatter_add(x, index, source, axis=1), expected)


@pytest.mark.parametrize("indices", [2, [], [2, 0, 2], [[1, 0], [2, 1]]], ids=str)
def test_embedding_follows_pytorch_at_any_rank(indices):
    operands = X[0], np.array(indices, np.int64)

    assert_identical(reference.embedding(*operands), torch.embedding(*tensors(*operands)))


@pytest.mark.parametrize("index", [-1, 3])
@pytest.mark.parametrize(
    "call",
    [
        lambda index: reference.gather(X[0], index, axis=0),
        lambda index: reference.scatter_add(X[0], index, np.ones((1, 1)), axis=0),
        lambda index: reference.embedding(X[0], index),
    ],
    ids=["gather", "scatter_add", "embedding"],
)
def test_an_index_out_of_range_is_refused_and_does_not_wrap(call, index):
    with pytest.raises(IndexError, match=r"outside \[0, 3\)"):
        call(np.array([[index]]))


@pytest.mark.parametrize(
    ("op", "operands", "attrs", "message"),
    [
        ("reshape", [X], {"shape": (5, -1)}, "cannot reshape"),
        ("reshape", [X], {"shape": (-1, -1)}, "one unknown"),
        ("transpose", [X], {"axes": (0, 0, 1)}, "repeated axis"),
        ("transpose", [X], {"axes": (1, 0)}, "don't match"),
        ("concat", [X, X[:, :1]], {}, "must match"),
        ("expand", [X], {"shape": (2, 6, 4)}, "broadcast"),
        ("expand", [X], {"shape": (-1, 2, 3, 4)}, "negative"),
        ("expand", [X[:1]], {"shape": (3, 4)}, "shorter|rank"),
        ("slice", [X], {"axis": 0, "step": 0}, "must be positive"),
        ("slice", [X], {"axis": 0, "step": -1}, "must be positive"),
        ("slice", [X], {"axis": -4}, "out of bounds"),
        ("gather", [X, np.zeros((2, 3), int)], {"axis": 0}, "rank 2"),
        ("gather", [X, np.zeros((2, 4, 4), int)], {"axis": 0}, "out of bounds"),
        ("gather", [X, np.zeros(X.shape, int)], {"axis": 3}, "out of"),
        ("scatter_add", [X, np.zeros(X.shape, int), X[:1]], {"axis": 0}, "one shape"),
    ],
)
def test_an_invalid_movement_is_refused(op, operands, attrs, message):
    with pytest.raises((ValueError, IndexError), match=message):
        getattr(reference, op)(*operands, **attrs)
