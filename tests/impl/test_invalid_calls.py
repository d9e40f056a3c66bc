import numpy as np
import pytest
from numpy.lib.stride_tricks import as_strided

from opproof.impl import Tensor, grad, ops


def ones(*shape, dtype="float32"):
    return Tensor(np.ones(shape, dtype))


def index(*values):
    return Tensor(np.array(values, "int32"))


def heads(count, length=2, features=4):
    return ones(1, count, length, features)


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
        (lambda: ops.celu(ones(2), alpha=0), "alpha must not be 0"),
        (lambda: ops.cast(ones(2), dtype="int32"), "not 'int32'"),
        (lambda: ops.swiglu(ones(2), ones(1)), r"up must have shape \(2,\)"),
        (lambda: ops.where(ones(3, dtype="bool"), ones(2), ones(1)), "do not broadcast"),
        (lambda: ops.max(ones(2, 0), axis=1), "max: an empty axis"),
        (lambda: ops.argmax(ones(0)), "argmax: an empty axis"),
        (lambda: ops.cumsum(ones(2), axis=-2), "axis -2 is out of range"),
        (lambda: ones(6).reshape((4, -1)), "does not fit the 6 elements"),
        (lambda: ones(0).reshape((0, -1)), "does not fit the 0 elements"),
        (lambda: ones(6).reshape((-1, -1)), "may hold one -1"),
        (lambda: ones(2, 3).transpose((0, -2)), "each of the 2 axes once"),
        (lambda: ops.concat(), "at least one tensor"),
        (lambda: ops.concat(ones(2, 3), ones(2, 4)), "may differ only along axis 0"),
        (lambda: ops.expand(ones(2), shape=(3,)), "does not broadcast"),
        (lambda: ops.expand(ones(2), shape=(-1, 2)), "no other negative size"),
        (lambda: ops.slice(ones(2), axis=0, step=-1), "step must be at least 1"),
        (lambda: ops.gather(ones(2, 2), index(0), axis=0), "index must have rank 2"),
        (lambda: ops.gather(ones(2, 1), index([0, 0]), axis=0), "longer than x"),
        (lambda: ops.scatter_add(ones(2), index(0), ones(2), axis=0), "source must have shape"),
        (lambda: ops.cross_entropy(ones(2, 3), index(0)), r"labels must have shape \(2,\)"),
        (lambda: ops.cross_entropy(ones(1, 3), index(0), label_smoothing=2), "label_smoothing must lie"),
        (lambda: ops.mse_loss(ones(2), ones(2), reduction="max"), "reduction must be"),
        (lambda: ops.instance_norm(ones(2)), "instance_norm: x must have rank 2"),
        (lambda: ops.batch_norm(ones(1, 2), ones(2), ones(2), training=True), "more than one value"),
        (lambda: ops.linear(ones(2, 3), ones(3, 2)), "last axes"),
        (lambda: ops.conv2d(heads(2), ones(3, 1, 1, 1), groups=2), "3 filters do not divide"),
        (lambda: ops.conv2d(heads(2), ones(1, 1, 1, 1)), "does not fit the channels"),
        (lambda: ops.conv2d(heads(1), ones(1, 1, 2, 2), dilation=2), "spans 3 does not fit in 2"),
        (lambda: ops.max_pool2d(heads(1), kernel_size=2, stride=0), "stride must be at least 1"),
        (lambda: ops.avg_pool2d(heads(1), kernel_size=3, padding=2), "more than half"),
        (lambda: ops.adaptive_avg_pool2d(heads(1), output_size=(1, 1, 1)), "one integer or two"),
        (lambda: ops.attention(heads(3), heads(2), heads(2)), "cannot share 2 key heads"),
        (lambda: ops.attention(heads(1), heads(1), heads(1, 3)), "value must have shape"),
        (lambda: ops.attention(heads(1), heads(1), heads(1), heads(2, 2, 2)), "mask of shape"),
        (lambda: ops.rope(heads(1, 2, 3), ones(2, 1), ones(2, 1)), "3 features"),
        (
            lambda: ops.rope(heads(1), Tensor(np.ones((2, 2), "f"), stop_gradient=False), ones(2, 2)),
            "cos has no",
        ),
        (lambda: ops.clip_by_global_norm(ones(1), *[ones(2)] * 2, max_norm=1), r"grads\[1\] .* grads\[2\]"),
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
        (lambda: ops.where(ones(2), ones(2), ones(2)), "condition must have dtype bool"),
        (lambda: ops.embedding(ones(2, 2), ones(1)), "indices must have dtype int32 or int64"),
        (lambda: ops.rms_norm(ones(2, dtype="float16"), ones(2, dtype="bfloat16")), "scale must have dtype"),
        (lambda: ops.check_finite_and_unscale(ones(1, dtype="float16"), ones(2)), "scale must have dtype"),
        (lambda: ops.clip_by_global_norm(ones(1), ones(1, dtype="float64"), max_norm=1), "cannot be mixed"),
    ],
)
def test_a_bad_type_is_named(call, cause):
    with pytest.raises(TypeError, match=cause):
        call()


@pytest.mark.parametrize("bad", [-1, 3])
@pytest.mark.parametrize(
    "call",
    [
        lambda bad: ops.gather(ones(3), bad, axis=0),
        lambda bad: ops.scatter_add(ones(3), bad, ones(2), axis=0),
        lambda bad: ops.embedding(ones(3, 1), bad),
        lambda bad: ops.cross_entropy(ones(2, 3), bad),
        lambda bad: ops.sparse_adam(ones(3, 1), bad, ones(2, 1), ones(3, 1), ones(3, 1), step=1, lr=1),
    ],
)
def test_an_index_out_of_range_is_named(call, bad):
    with pytest.raises(IndexError, match=rf"\w+: \w+ holds {bad}, which is out of range \[0, 3\)"):
        call(index(0, bad))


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
