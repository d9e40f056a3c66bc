"""Eight-bit and four-bit formats, integers and booleans, at each door."""

from pathlib import Path

import numpy as np
import pytest
import torch
from kernels.matrix_units import FP8_UNITS
from quick_checks import complaint, failures, quick

from opproof import reference
from opproof.harness import ConformanceError, Op, check_kernel, check_op, check_optimizer, check_result
from opproof.harness.checks.call import saved
from opproof.harness.core.formats import QUANTISED, SMALL_FLOATS, cast

E4M3 = "float8_e4m3fn"
x = np.random.default_rng(0).normal(size=(4, 32)).astype(np.float32)


@pytest.mark.parametrize("dtype", SMALL_FLOATS)
def test_a_cast_is_held_to_the_bit(dtype):
    y = abs(x).astype(dtype)
    assert check_result("cast", y, abs(x), dtype=dtype).passed
    y.view(np.uint8)[1, 2] ^= 1
    assert "y[1,2] is" in complaint("cast", y, abs(x), dtype=dtype)


def test_a_tie_goes_to_even_unless_the_division_rounds():
    def call(y, scale):
        return (
            "quantize",
            np.int8(y),
            np.float32([2.5, 4.5]) * np.float32(scale),
            np.float32(scale),
            np.int8(0),
        )

    assert check_result(*call([2, 4], 0.25), dtype="int8").passed
    assert "y[0] is 3" in complaint(*call([3, 4], 0.25), dtype="int8")
    assert check_result(*call([3, 4], 0.3), dtype=torch.int8).passed
    assert "y[1] is 6" in complaint(*call([3, 6], 0.3), dtype="int8")


def test_a_plain_cast_may_saturate_or_give_nan_and_a_saturating_one_may_not():
    values = np.append(x, np.float32(1000))
    assert check_result("cast", values.astype(E4M3), values, dtype=E4M3).passed
    assert check_result("cast", torch.tensor(values).to(torch.float8_e4m3fn), values, dtype=E4M3).passed
    assert "is nan, expected 448" in complaint("saturating_cast", values.astype(E4M3), values, dtype=E4M3)


def test_a_bare_function_may_give_a_small_format():
    y = np.tanh(x).astype(E4M3)
    assert check_result(np.tanh, y, x).passed
    assert complaint(np.tanh, np.tanh(x * 1.01).astype(E4M3), x)


@pytest.mark.parametrize("dtype", [E4M3, "float8_e5m2fnuz", "float4_e2m1fn"])
def test_a_small_float_may_be_the_storage_type(dtype):
    def kernel(a, b, shrink=1):
        return ((a.astype(np.float32) + b.astype(np.float32)) * shrink).astype(a.dtype)

    assert quick("add", kernel, dtypes=[dtype]).passed
    assert failures("add", lambda a, b: kernel(a, b, 0.8), dtypes=[dtype])


@pytest.mark.parametrize("dtype", ["int32", "int64"])
def test_integers_are_exact(dtype):
    assert quick("add", torch.add, arrays="torch", dtypes=[dtype]).passed
    assert quick(
        "sum", lambda x, *, axis, keepdims: np.sum(x, axis, keepdims=keepdims), dtypes=[dtype]
    ).passed
    assert failures("add", lambda a, b: (a.float() + b.float()).to(a.dtype), arrays="torch", dtypes=[dtype])
    assert failures("less", lambda a, b: a.astype(np.float32) < b.astype(np.float32), dtypes=[dtype])


def test_booleans_are_exact():
    assert quick("logical_and", np.logical_and, dtypes=[bool]).passed
    assert failures("logical_or", np.logical_xor, dtypes=["bool"])


def test_a_dtype_that_the_op_lacks_is_refused_by_name():
    with pytest.raises(ValueError, match="softmax takes no int32"):
        quick("softmax", np.negative, dtypes=["int32"])
    with pytest.raises(ValueError, match="dtype of a parameter 'int8'"):
        check_optimizer("sgd", torch.optim.SGD, dtypes=["int8"])


def test_pytorch_holds_four_bit_values_in_pairs():
    table = torch.tensor([0, 0.5, 1, 1.5, 2, 3, 4, 6])
    table = torch.cat([table, -table])

    def kernel(x, scale, global_scale, *, dtype, order=1):
        assert x.dtype == torch.float4_e2m1fn_x2
        pairs = x.view(torch.uint8).long()
        values = table[torch.stack([pairs % 16, pairs // 16][::order], -1).flatten(-2)]
        return values * scale.float().repeat_interleave(16, -1) * global_scale

    assert quick("nvfp4_dequantize", kernel, arrays="torch").passed
    assert failures(
        "nvfp4_dequantize", lambda *inputs, dtype: kernel(*inputs, dtype=dtype, order=-1), arrays="torch"
    )


@pytest.mark.parametrize("dtype", QUANTISED)
def test_a_saved_case_holds_each_format(dtype):
    given = []

    def draw(pick):
        return {"x": pick.quantised((3, 4), dtype)}

    def kernel(x):
        given.append(x.tobytes())
        return cast(x, "float32") * 2 + 1

    (failure,) = failures(Op(lambda x: x * 2.0, draw, name="twice", roles={"x": "quantised"}), kernel)
    (operand,) = saved.load(Path(failure.saved)).sample.inputs
    assert operand.dtype == dtype
    assert bytes(operand.data) in given


@pytest.mark.parametrize("dtype", [torch.float8_e4m3fn, torch.float8_e5m2, torch.int8])
def test_a_quantiser_is_held_to_its_own_pytorch_reference(dtype):
    def quantise(x, most=100, by=torch.round):
        scaled = (x * 16).clamp(-most, most)
        return (scaled if dtype.is_floating_point else by(scaled)).to(dtype)

    def wrong(x):
        return (
            quantise(x, most=80) if dtype.is_floating_point else quantise(x, by=lambda x: (x + 0.5).floor())
        )

    example = (torch.tensor(x),)
    assert check_kernel(quantise, quantise, example, effort="quick").passed
    with pytest.raises(ConformanceError, match="is wrong"):
        check_kernel(quantise, wrong, example)


def test_an_fp8_operand_of_a_pytorch_reference_gets_hard_values():
    def product(a, b):
        return a.float() @ b.float().T

    example = [torch.tensor(x).to(torch.float8_e4m3fn)] * 2
    assert check_kernel(product, product, example, effort="quick").passed
    with pytest.raises(ConformanceError, match="is wrong"):
        check_kernel(product, lambda a, b: product(a.float().clamp(-240, 240), b), example)


def test_any_valid_top_k_passes_with_its_own_gradient():
    def last_of_a_tie(x, *, k, axis, largest):
        indices = (
            x.shape[axis]
            - 1
            - x.flip(axis).sort(dim=axis, descending=largest, stable=True)[1].narrow(axis, 0, k)
        )
        return x.gather(axis, indices), indices

    def gradient_to_the_first(x, **attrs):
        first = x.sort(dim=attrs["axis"], descending=attrs["largest"], stable=True)[0]
        return first.narrow(attrs["axis"], 0, attrs["k"]).clone(), last_of_a_tie(x, **attrs)[1]

    assert quick("topk", last_of_a_tie, arrays="torch").passed
    assert {failure.check for failure in failures("topk", gradient_to_the_first, arrays="torch")} == {
        "gradient"
    }


def test_a_reference_may_not_break_ties_for_the_kernel():
    with pytest.raises(ValueError, match="make it stable, or declare the op's ranking"):
        check_result(np.argsort, np.argsort(x), x)
    assert check_result("argsort", reference.argsort(x), x).passed


def test_a_nan_in_one_row_leaves_the_others_their_matrix_unit():
    rng, one = np.random.default_rng(0), np.ones((), np.float32)
    a, b = (cast(rng.normal(size=shape), E4M3) for shape in ((4, 128), (128, 8)))
    y = np.array(FP8_UNITS["h100"].product(a, b, E4M3), np.float32)
    a[3, 0] = y[3] = np.nan
    assert check_result("scaled_matmul", y, a, b, one, one).passed


def test_a_scaled_product_may_be_asked_for_in_float8():
    a, one = cast(x, E4M3), np.ones((), np.float32)
    y = cast(a.astype(np.float32) @ a.astype(np.float32).T, E4M3)
    assert check_result("scaled_matmul", y, a, a.T, one, one, dtype=E4M3).passed


def test_a_norm_after_a_stored_sum_may_store_its_gradient():
    def add_rms_norm(x, residual, scale, *, epsilon):
        total = x + residual
        return torch.rms_norm(total.float(), x.shape[-1:], scale.float(), epsilon).to(x.dtype), total

    assert check_op("add_rms_norm", add_rms_norm, arrays="torch", dtypes=["bfloat16"], effort="quick").passed
