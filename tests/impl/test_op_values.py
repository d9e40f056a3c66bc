"""Every differentiable op, against the float64 reference and its central differences."""

import operator
import warnings

import ml_dtypes
import numpy as np
import pytest

from opproof import reference
from opproof.impl import Tensor, grad, ops, to_tensor

ARITHMETIC = {
    "add": operator.add,
    "subtract": operator.sub,
    "multiply": operator.mul,
    "divide": operator.truediv,
}

CALLS = [
    *(
        (name, shapes, {})
        for name in ARITHMETIC
        for shapes in ([(), ()], [(2, 1, 3), (4, 1)], [(0, 2), (1,)])
    ),
    *(("relu", [shape], {}) for shape in [(), (0,), (3, 5)]),
    *(("gelu", [shape], {"approximate": tanh}) for shape in [(), (3, 5)] for tanh in (False, True)),
    *(("softmax", [shape], {"axis": axis}) for shape in [(5,), (2, 3, 4), (0, 2)] for axis in (0, -1)),
    *(
        (name, [shape], {"axis": axis, "keepdims": keepdims})
        for name in ("sum", "mean")
        for shape, axis in [((), None), ((2, 3), None), ((2, 3, 4), (-1, 0)), ((2, 3), -2), ((2, 0), 1)]
        for keepdims in (False, True)
    ),
    *(
        ("matmul", shapes, {})
        for shapes in (
            [(3,), (3,)],
            [(3,), (2, 3, 4)],
            [(2, 4, 3), (3,)],
            [(2, 4, 3), (3, 2)],
            [(2, 1, 2, 3), (3, 3, 2)],
            [(2, 0), (0, 3)],
            [(0, 2, 3), (1, 3, 2)],
        )
    ),
    ("layer_norm", [(5,), (5,), (5,)], {}),
    ("layer_norm", [(2, 3, 4), (3, 4), (12,)], {"begin_norm_axis": 1, "epsilon": 0.5}),
    ("layer_norm", [(3, 4), None, (4,)], {}),
    ("layer_norm", [(0, 4), (4,), None], {}),
    ("group_norm", [(3, 8), (8,), (8,)], {"groups": 2}),
    ("group_norm", [(2, 6, 3, 2), (6,), (6,)], {"groups": 3, "epsilon": 0.5}),
    ("group_norm", [(2, 3, 6), None, (6,)], {"groups": 2, "data_layout": "NHWC"}),
    ("group_norm", [(1, 2, 1, 3, 4), (4,), None], {"groups": 4, "data_layout": "NHWC"}),
    ("group_norm", [(0, 4, 3), (4,), (4,)], {"groups": 2}),
    ("group_norm", [(2, 4, 0), (4,), (4,)], {"groups": 2}),
]
every_call = pytest.mark.parametrize(("name", "shapes", "attrs"), CALLS, ids=lambda value: str(value))


def as_tuple(result):
    return result if isinstance(result, tuple) else (result,)


def expected(name, arrays, attrs):
    function = ARITHMETIC.get(name) or getattr(reference, name)
    with warnings.catch_warnings(action="ignore"):
        return as_tuple(function(*(None if a is None else a.astype(np.float64) for a in arrays), **attrs))


def draw(shapes, dtype, rng):
    return [None if shape is None else rng.standard_normal(shape).astype(dtype) for shape in shapes]


def run(name, arrays, attrs):
    tensors = [None if array is None else Tensor(array, stop_gradient=False) for array in arrays]
    return as_tuple(getattr(ops, name)(*tensors, **attrs)), [
        tensor for tensor in tensors if tensor is not None
    ]


def read_only(array):
    array.flags.writeable = False
    return array


@every_call
def test_outputs_are_the_reference_rounded_once(name, shapes, attrs, dtype, rng, assert_rounded):
    arrays = draw(shapes, dtype, rng)
    outputs, _ = run(name, arrays, attrs)
    for output, value in zip(outputs, expected(name, arrays, attrs), strict=True):
        assert_rounded(output, value)
    assert outputs[0].dtype == dtype
    assert all(output.dtype == ("float64" if dtype == "float64" else "float32") for output in outputs[1:])


@every_call
def test_gradients_match_central_differences(name, shapes, attrs, dtype, rng, assert_rounded):
    arrays = draw(shapes, dtype, rng)
    (y, *_), inputs = run(name, arrays, attrs)
    cotangent = rng.standard_normal(y.shape).astype(dtype)
    gradients = grad([y], inputs, [Tensor(cotangent)])

    wide = [None if array is None else array.astype(np.float64) for array in arrays]
    for array, gradient in zip([array for array in wide if array is not None], gradients, strict=True):
        slopes = np.zeros(array.shape)
        for index in np.ndindex(array.shape):
            centre, sides = array[index], []
            for step in (1e-6, -1e-6):
                array[index] = centre + step
                sides.append(expected(name, wide, attrs)[0])
            array[index] = centre
            slopes[index] = np.sum((sides[0] - sides[1]) * cotangent.astype(np.float64)) / 2e-6
        assert gradient.dtype == dtype
        # softmax differentiates its rounded output.
        ulps = 2**17 if name == "softmax" and dtype.itemsize == 2 else 32
        assert_rounded(gradient, slopes, ulps=1e9 if dtype == "float64" else ulps)


@every_call
def test_layout_does_not_matter_and_inputs_are_only_read(name, shapes, attrs, laid_out, rng, assert_rounded):
    arrays = draw(shapes, "float32", rng)
    outputs, inputs = run(name, arrays, attrs)
    cotangent = rng.standard_normal(outputs[0].shape).astype("float32")
    plain = [*outputs, *grad(outputs[:1], inputs, [Tensor(cotangent)])]

    outputs, inputs = run(name, [None if a is None else read_only(laid_out(a)) for a in arrays], attrs)
    moved = [*outputs, *grad(outputs[:1], inputs, [Tensor(read_only(laid_out(cotangent)))])]
    for actual, value in zip(moved, plain, strict=True):
        assert_rounded(actual, value)
        assert not any(np.shares_memory(actual.numpy(), tensor.numpy()) for tensor in inputs)


@every_call
@pytest.mark.parametrize("special", [np.nan, np.inf, -np.inf])
def test_special_values_propagate_as_in_the_reference(name, shapes, attrs, special, rng, assert_rounded):
    for dtype, position in [("float32", 0), ("bfloat16", -1), ("float64", 0), ("float16", -1)]:
        arrays = draw(shapes, dtype, rng)
        if arrays[0].size:
            arrays[0].flat[position] = special
        for output, value in zip(run(name, arrays, attrs)[0], expected(name, arrays, attrs), strict=True):
            assert_rounded(output, value)


def test_a_masked_logit_gets_exactly_zero(dtype):
    assert ops.softmax(to_tensor([-np.inf, 3, 3], dtype)).numpy().tolist() == [0, 0.5, 0.5]


def test_long_sums_do_not_stall_or_overflow(dtype):
    x = Tensor(np.broadcast_to(np.array(0.25, dtype), (2**17, 2)), stop_gradient=False)
    assert x.sum(axis=0).numpy().tolist() == [2**15] * 2
    assert (x * 16).mean(axis=0).numpy().tolist() == [4, 4]
    bias = to_tensor([0, 0], dtype, stop_gradient=False)
    for y in (x + bias, ops.layer_norm(x, None, bias)[0], ops.group_norm(x, None, bias, groups=1)[0]):
        assert grad([y], [bias], [x])[0].numpy().tolist() == [2**15] * 2


@pytest.mark.parametrize("approximate", [False, True])
def test_gelu_is_relu_at_the_limits_of_the_type(dtype, approximate):
    limit = ml_dtypes.finfo(dtype).max
    x = to_tensor([-limit, limit], dtype, stop_gradient=False)
    y = ops.gelu(x, approximate=approximate)
    y.backward()
    assert (y.numpy().tolist(), x.grad.numpy().tolist()) == ([0, limit], [0, 1])
