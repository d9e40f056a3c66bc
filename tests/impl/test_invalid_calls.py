import numpy as np
import pytest
from numpy.lib.stride_tricks import as_strided

from opproof.impl import Tensor, grad, ops


def ones(*shape, dtype="float32"):
    return Tensor(np.ones(shape, dtype))


def state():
    return [ones(3) for _ in range(4)]


def scalars():
    return [Tensor(np.full(1, 0.5, "float32")) for _ in range(3)]


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (lambda: ones(2) + ones(3), r"add: shapes \(2,\) and \(3,\) do not broadcast"),
        (lambda: ones(2, 3) @ ones(2, 3), "inner sizes"),
        (lambda: ones(2, 1, 1) @ ones(3, 1, 1), "batch shapes"),
        (lambda: ones() @ ones(1), "rank 1 or more"),
        (lambda: ones(2).sum(axis=1), "axis 1 is out of range for rank 1"),
        (lambda: ones(2, 2).mean(axis=(0, -2)), "twice"),
        (lambda: ops.softmax(ones()), "out of range for rank 0"),
        (lambda: ops.layer_norm(ones(2, 3), begin_norm_axis=2), "begin_norm_axis 2 is out of range"),
        (lambda: ops.layer_norm(ones(2, 3), ones(2)), r"scale must have shape \(3,\)"),
        (lambda: ops.group_norm(ones(2, 6), groups=4), "6 channels do not divide into 4 groups"),
        (lambda: ops.group_norm(ones(2, 6), groups=0), "into 0 groups"),
        (lambda: ops.group_norm(ones(6), groups=1), "rank 2 or more"),
        (lambda: ops.group_norm(ones(2, 6), groups=1, data_layout="NDHW"), "NDHW"),
        (lambda: ops.group_norm(ones(2, 6), None, ones(1), groups=1), r"bias must have shape \(6,\)"),
        (lambda: ops.group_norm(ones(2, 6), groups=1, epsilon=-1), "epsilon must be at least 0"),
        (lambda: ops.adam(*state(), step=0, lr=0.1), "step counts from 1"),
        (lambda: ops.adam(*state(), step=1, lr=0.1, beta2=1), r"beta2 must lie in \[0, 1\)"),
        (lambda: ops.adam(*state()[:3], ones(4), step=1, lr=0.1), r"moment2 must have shape \(3,\)"),
        (lambda: ops.adam_raw(*state(), *scalars(), ones(2)), r"beta1_tensor must have shape \(1,\)"),
        (lambda: ops.relu_(Tensor(np.broadcast_to(1.0, (2,)))), "x is updated in place, but is read-only"),
        (lambda: ops.relu_(Tensor(as_strided(np.ones(1), (2,), (0,)))), "its elements overlap"),
        (lambda: ops.relu_(Tensor(as_strided(np.ones(3), (2, 2), (8, 8)))), "its elements overlap"),
    ],
)
def test_a_bad_value_is_named(call, cause):
    with pytest.raises(ValueError, match=cause):
        call()


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (lambda: ops.relu(np.ones(2)), "relu: x must be a Tensor, not ndarray"),
        (lambda: ops.relu(None), "x must be a Tensor"),
        (lambda: ops.add(1, 2), "must be a Tensor"),
        (lambda: ops.gelu(ones(2, dtype="int32")), "not int32"),
        (lambda: ops.gelu(ones(2), approximate="none"), "approximate must be True or False"),
        (lambda: ones(2) * ones(2, dtype="float16"), "b must have dtype float32, not float16"),
        (lambda: ones(2).sum(axis=0.0), "axis must be an integer"),
        (lambda: ops.group_norm(ones(2, 6), groups=2.0), "groups must be an integer"),
        (lambda: ops.group_norm(ones(2, 6), ones(6, dtype="float64"), groups=2), "scale must have dtype"),
        (lambda: ops.adam(*state(), step=1, lr=ones(1)), "lr must be a number"),
        (lambda: ops.adam_raw(*state(), ones(1, dtype="float16"), *scalars()[1:]), "lr must have dtype"),
        (lambda: ops.adam_raw(*state(), *scalars(), skip_update=ones(1)), "skip_update must have dtype bool"),
    ],
)
def test_a_bad_type_is_named(call, cause):
    with pytest.raises(TypeError, match=cause):
        call()


def test_overlapping_state_is_refused_before_anything_changes():
    memory, param = np.ones(5, "float32"), ones(3)
    with pytest.raises(ValueError, match="moment1 is updated in place, but overlaps moment2"):
        ops.adam(param, ones(3), Tensor(memory[:3]), Tensor(memory[2:]), step=1, lr=0.1)
    assert [*memory, *param.numpy()] == [1] * 8


def test_axes_that_interleave_without_colliding_can_be_written():
    memory = np.full(9, -1.0)
    ops.relu_(Tensor(as_strided(memory, (3, 2), (16, 24))))
    assert np.flatnonzero(memory == 0).tolist() == [0, 2, 3, 4, 5, 7]


def test_a_saved_array_reshaped_through_numpy_never_reaches_the_kernel():
    x = Tensor(np.ones((2, 4, 3), "float32"), stop_gradient=False)
    y, _, _ = ops.group_norm(x, groups=2)
    x.numpy().resize((6, 4, 1))
    with pytest.raises(ValueError, match="group_norm_backward"):
        grad([y], [x], [ones(2, 4, 3)])
