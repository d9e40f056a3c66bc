"""The emulated array behaves as CuPy's does where that differs from NumPy."""

import numpy as np
import pytest

from opproof.impl import emulated as xp
from opproof.impl.emulated.waits import counting_waits

HOST = np.ones(3, "float32")


@pytest.mark.parametrize(
    "mix",
    [
        lambda x: x + HOST,
        lambda x: HOST + x,
        lambda x: HOST < x,  # noqa: SIM300
        lambda x: x == HOST,
        lambda x: x * HOST[0, ...],
        lambda x: x @ HOST,
        lambda x: HOST @ x,
        lambda x: x + [1, 2, 3],  # noqa: RUF005
        lambda x: HOST.copy().__iadd__(x),
        lambda x: np.asarray(x),
        lambda x: np.concatenate([HOST, x]),
        lambda x: HOST[x > 0],
        lambda x: HOST.copy().__setitem__(..., x),
        lambda x: x.__setitem__(..., HOST),
        lambda x: xp.exp(HOST),
        lambda x: xp.add(x, x, out=HOST.copy()),
        lambda x: xp.where(HOST > 0, x, x),
        lambda x: xp.where(x > 0, x, HOST),
        lambda x: xp.concatenate([x, HOST]),
        lambda x: xp.sum(HOST),
        lambda x: xp.ascontiguousarray(HOST),
    ],
)
def test_host_and_device_arrays_do_not_mix(mix):
    with pytest.raises((TypeError, ValueError), match=r"device array|NotImplemented"):
        mix(xp.asarray(HOST))


@pytest.mark.parametrize(
    "call",
    [
        lambda x: xp.add(x, x, where=x > 0),
        lambda x: xp.max(x, initial=0),
        lambda x: xp.multiply(x, 0.5, out=xp.zeros(3, "int32")),
        lambda x: xp.where(True, x, x),
        lambda x: x.astype("bfloat16") @ x.astype("bfloat16"),
        lambda x: range(xp.arange(3)[1]),
        lambda x: x.set(HOST.astype("float64")),
    ],
)
def test_keywords_and_dtypes_beyond_the_checked_ones_are_refused(call):
    with pytest.raises(TypeError):
        call(xp.asarray(HOST))


def test_scalars_and_host_indices_are_taken():
    x = xp.asarray([1, 2, 4], "float32")
    results = [
        2 * x,
        np.float32(2) * x,
        np.float64(2) * x,
        np.float32(2) < x,
        x[np.array([2, 0])],
        np.sqrt(x * x),
    ]
    assert [(result.tolist(), result.dtype.name) for result in results] == [
        ([2, 4, 8], "float32"),
        ([2, 4, 8], "float32"),
        ([2, 4, 8], "float64"),
        ([False, False, True], "bool"),
        ([4, 1], "float32"),
        ([1, 2, 4], "float32"),
    ]


def test_one_number_stays_on_the_device():
    x = xp.arange(4)
    with counting_waits() as waits:
        results = [x[1], x.sum(), xp.max(x), x[1] + 1, xp.sqrt(4.0), (x > 0).any(), next(iter(x))]
    assert not waits
    assert {(type(result), result.shape) for result in results} == {(xp.ndarray, ())}
    assert [result.item() for result in results] == [1, 6, 3, 2, 2, True, 0]


@pytest.mark.parametrize(
    "read",
    [bool, int, float, np.float64, repr, xp.asnumpy, xp.flatnonzero, lambda x: x.item(), lambda x: x[x > 0]],
)
def test_a_read_by_the_host_is_counted(read):
    with counting_waits() as waits:
        read(xp.ones(()))
    assert waits.total() == 1


def test_transfers_copy():
    host = np.arange(3.0)
    x = xp.asarray(host)
    host[0], x.get()[1] = 7, 7
    assert x.tolist() == [0, 1, 2]
    x.set(host)
    assert x.tolist() == [7, 1, 2]


@pytest.mark.parametrize("size", [1, 3, 1000])
def test_new_memory_is_dirty_and_aligned(size, dtype):
    x = xp.empty(size, dtype)
    assert x.data.ptr % 256 == 0
    assert np.isnan(x.get()).all()


def test_a_pointer_and_strides_make_a_view_that_keeps_its_memory():
    x = xp.arange(10)
    backwards = xp.ndarray((3,), x.dtype, x.data + 72, (-16,))
    x[7] = -1
    del x
    assert backwards.tolist() == [9, -1, 5]
    with pytest.raises(ValueError, match="buffer"):
        xp.ndarray((3,), backwards.dtype, backwards.data, (16,))


def test_an_index_array_wraps_around_and_an_integer_does_not():
    x = xp.arange(6).reshape(2, 3)
    assert x[xp.asarray([3])].tolist() == [[3, 4, 5]]
    assert x[None, ..., xp.asarray([4, -4])].tolist() == [[[1, 2], [4, 5]]]
    with pytest.raises(IndexError):
        x[2]


def test_float32_arithmetic_flushes_subnormals_and_copies_do_not():
    x = xp.asarray([1e-40, -1e-40], "float32")
    for result in (x * 1e10, x.astype("float64"), x.astype("float64").astype("float32"), x[::-1] / -1):
        assert result.get().astype("float64").tobytes() == np.array([0.0, -0.0]).tobytes()
    assert (xp.asarray([1e-30], "float32") * 1e-10).item() == 0
    assert x.copy().get().all() and xp.where(x == x, x, x).get().all()
    assert (xp.asarray([1e-310]) * 1).item() == 1e-310


def test_results_are_row_major_whatever_the_operands_are():
    x = xp.ones((2, 3)).T
    assert (x + x).strides == x.copy().strides == (16, 8)
    assert x.astype("float32").strides == (4, 12)
