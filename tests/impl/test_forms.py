"""The rules that let a program load without running, held to the ops themselves."""

from functools import partial

import numpy as np
import pytest

from opproof import impl
from opproof.impl import cpu, ops, static
from opproof.impl.batching import moves
from opproof.impl.decomposition import primitives
from opproof.impl.definition import DEFINED
from opproof.impl.ops import plumbing, row_gradients
from opproof.impl.sparse import gather_rows
from opproof.impl.static.forms import _LIKE_FIRST, FORM_RULES
from opproof.impl.static.program_file import is_for_inference


def every_op(x, vector, matrix, weight, index, rows, mask, wide):
    """x is (batch, 4, 6, 8)."""
    for name in set(_LIKE_FIRST.split()) & set(dir(ops)) - {"rope", "scatter_add", "swiglu"}:
        getattr(ops, name)(x)
    for name in ("add", "subtract", "multiply", "divide", "maximum", "minimum", "pow"):
        getattr(ops, name)(getattr(ops, name)(2, vector), x)
    for name in ("sum", "mean", "var", "max", "min", "logsumexp", "argmax"):
        for axis, keepdims in ((None, False), (-2, True), (1, False)):
            getattr(ops, name)(x, axis=axis, keepdims=keepdims)
    for reduction in ("none", "mean"):
        ops.mse_loss(x, x, reduction=reduction)
        ops.bce_with_logits(x, x, reduction=reduction)
        ops.cross_entropy(matrix, rows, reduction=reduction)
    for a, b in (
        (x, vector),
        (vector, vector),
        (vector, matrix.transpose((1, 0))),
        (x, x.transpose((0, 1, 3, 2))),
    ):
        ops.matmul(a, b)
    ops.cumsum(vector.sum())
    ops.swiglu(x, x), ops.where(mask, vector, x), ops.linear(x, matrix), x.astype("bfloat16")
    ops.softmax_(x * 2), ops.relu_(x * 2), ops.group_norm_(x * 2, groups=2)
    ops.group_norm(x, groups=2, data_layout="NHWC"), ops.instance_norm(x)
    ops.layer_norm(x, begin_norm_axis=2), ops.rms_norm(x, begin_norm_axis=-2)
    ops.batch_norm(x, wide, wide, training=False, data_layout="NHWC")
    ops.conv2d(x, weight, stride=(2, 1), padding=1, dilation=(1, 2), groups=2)
    ops.max_pool2d(x, kernel_size=(3, 2), stride=2, dilation=(1, 2), ceil_mode=True)
    ops.avg_pool2d(x, kernel_size=3, padding=1), ops.adaptive_avg_pool2d(x, output_size=(5, 2))
    ops.attention(x, x, ops.slice(x, axis=-1, start=1, step=3))
    table = ops.slice(ops.slice(matrix.detach(), axis=1, stop=4), axis=0, stop=1)
    ops.rope(x, *[ops.expand(table, shape=(6, -1))] * 2)
    ops.gather(matrix, index, axis=1), ops.embedding(matrix, index), gather_rows(x, index)
    ops.scatter_add(matrix, index, ops.gather(matrix, index, axis=0), axis=0)
    ops.concat(x, x, axis=-2), x.reshape((-1, 3, 4))
    primitives.ndtr(x), primitives.finite_or_zero(x), primitives.supremum(x, axis=(0, 2))
    primitives.sum_to(x, shape=(6, 1)), primitives.masked(vector, mask), primitives.lower_triangle(x)
    primitives.indicator(mask, x.dtype), primitives.not_equal(index, value=1)
    primitives.one_hot(index, classes=7, axis=-2, ignore_index=-1)
    moves.arrange(index, (1, None, 0)), moves.repeat(mask, axis=1, length=3)
    moves.take(index, axis=0, index=1), moves.stack(x, x, axis=4)
    row_gradients.merge_rows(impl.SparseRows(rows, matrix, 9))
    plumbing.dispatch(plumbing.IDENTITY, x)
    plumbing.require(plumbing.Call(DEFINED["relu"], (x,), {}))


def captured(dtype, rules):
    floats = partial(static.data, dtype=dtype, stop_gradient=False)
    with static.program_guard(static.Program()) as program:
        program._form_rules = rules
        every_op(
            floats("x", (None, 4, 6, 8)),
            floats("vector", (8,)),
            floats("matrix", (5, 8)),
            floats("weight", (6, 2, 3, 3)),
            static.data("index", (2, 3), "int32"),
            static.data("rows", (5,), "int64"),
            static.data("mask", (6, 1), "bool"),
            static.data("wide", (8,), np.promote_types(dtype, "float32")),
        )
    return program


@pytest.mark.parametrize("dtype", ["float64", "float16"])
def test_a_rule_gives_the_shapes_and_dtypes_that_its_op_does(dtype, monkeypatch):
    monkeypatch.setattr(cpu, "fused_kernel", lambda op: None)
    tried = captured(dtype, {})
    assert str(captured(dtype, FORM_RULES)).splitlines() == str(tried).splitlines()
    assert {node.type for node in tried.ops} == set(FORM_RULES)


def test_every_built_in_op_that_a_file_can_name_has_a_rule():
    built_in = {name: op for name, op in DEFINED.items() if op.compute.__module__.startswith("opproof.impl")}
    assert {name for name, op in built_in.items() if is_for_inference(op)} <= set(FORM_RULES)
