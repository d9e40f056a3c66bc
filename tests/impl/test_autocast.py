import asyncio
import re
import threading
from pathlib import Path

import numpy as np
import pytest

from opproof import impl, reference
from opproof.harness import check_result
from opproof.impl import Parameter, Tensor, amp, nn, ops, to_tensor
from opproof.impl.optimizer import SGD, Adam, AdamW, ClipGradByGlobalNorm, Momentum

MANUAL = Path(__file__).parents[2] / "docs/training.md"


def ones(dtype="float32", shape=(2, 2)):
    return Tensor(np.ones(shape, dtype))


def product_dtype():
    return (ones() @ ones()).dtype.name


def documented(row):
    return set(re.findall(r"`(\w+)`", re.search(rf"^\| {row} \|(.*?)\|", MANUAL.read_text(), re.M)[1]))


@pytest.mark.parametrize("level", ["O1", "O2"])
def test_the_lists_are_those_of_the_manual(level):
    with amp.auto_cast(level=level):
        policy = amp.active_policy()
    assert policy.white_list == documented("white")
    assert policy.black_list == documented("black") | (documented("black at O1") if level == "O1" else set())
    assert policy.white_list | policy.black_list <= set(ops.__all__)


def test_only_the_ops_that_are_never_cast_cannot_be_listed():
    def is_refused(name):
        try:
            amp.auto_cast(custom_black_list=[name])
        except ValueError as error:
            return "is never cast" in str(error)
        return False

    assert set(filter(is_refused, ops.__all__)) == documented("never cast")


@pytest.mark.parametrize(
    ("settings", "error", "message"),
    [
        ({"custom_white_list": ["matmull"]}, ValueError, "'matmull', which is not the name of an op"),
        ({"custom_black_list": [ops.exp]}, ValueError, "custom_black_list holds <function exp"),
        ({"custom_white_list": "exp"}, TypeError, "collection of op names, not str"),
        ({"custom_white_list": 3}, TypeError, "collection of op names, not int"),
        ({"dtype": "float32"}, ValueError, "dtype must be 'float16' or 'bfloat16', not 'float32'"),
        ({"enable": False, "level": "O3"}, ValueError, "level must be 'O1' or 'O2'"),
        ({"enable": product_dtype}, TypeError, "enable must be True or False"),
    ],
)
def test_bad_settings_are_refused(settings, error, message):
    with pytest.raises(error, match=message):
        amp.auto_cast(**settings)


@pytest.mark.parametrize(
    ("a", "b", "at_o1"),
    [
        ("float16", "float16", "float16"),
        ("bfloat16", "bfloat16", "bfloat16"),
        ("float16", "float32", "float32"),
        ("float32", "bfloat16", "float32"),
        ("float16", "bfloat16", "float32"),
    ],
)
def test_an_unlisted_op_takes_the_widest_dtype_at_o1_and_the_low_one_at_o2(a, b, at_o1):
    for level, expected in (("O1", at_o1), ("O2", "float16")):
        with amp.auto_cast(level=level):
            total, chosen = ones(a) + ones(b), ops.where(ones(bool), ones(a), ones(b))
        np.testing.assert_array_equal(total.numpy(), np.full((2, 2), 2, expected), strict=True)
        assert chosen.dtype == expected


def test_a_call_with_float64_is_left_alone():
    with amp.auto_cast(level="O2"):
        assert (ones("float64") @ ones("float64")).sum().dtype == "float64"
        with pytest.raises(TypeError, match="b must have dtype float64, not float32"):
            ones("float64") @ ones()


def test_an_invalid_operand_gets_the_ops_own_error():
    with amp.auto_cast():
        with pytest.raises(TypeError, match="matmul: b must be a Tensor, not ndarray"):
            ops.matmul(ones(), np.ones((2, 2)))
        with pytest.raises(TypeError, match=r"exp: x must have dtype .* not int64"):
            ops.exp(ones("int64"))


def test_a_black_listed_result_outgrows_float16():
    with amp.auto_cast(level="O2"):
        assert float(Tensor(np.full(100, 1000, "float16")).sum()) == 100_000


def test_regions_nest_and_unwind_after_an_error():
    outer = amp.auto_cast(custom_black_list=["relu"])
    with outer:
        with amp.auto_cast(dtype="bfloat16"):
            assert (product_dtype(), ops.relu(ones("float16")).dtype) == ("bfloat16", "float16")
            with outer:
                assert (product_dtype(), ops.relu(ones("float16")).dtype) == ("float16", "float32")
        with pytest.raises(ZeroDivisionError), amp.auto_cast(False):
            assert (product_dtype(), amp.active_policy()) == ("float32", None)
            raise ZeroDivisionError
        assert product_dtype() == "float16"
    assert (product_dtype(), amp.active_policy()) == ("float32", None)


def test_it_decorates_a_recursive_function():
    @amp.auto_cast(dtype="bfloat16")
    def dtypes(depth):
        return [*(dtypes(depth - 1) if depth else ()), product_dtype()]

    assert [*dtypes(2), product_dtype()] == ["bfloat16"] * 3 + ["float32"]


def test_threads_that_share_a_region_object_do_not_see_each_other():
    region, turn, seen = amp.auto_cast(), threading.Barrier(2, timeout=60), []

    def other():
        with region:
            turn.wait()
            turn.wait()
            seen.append(product_dtype())

    thread = threading.Thread(target=other)
    thread.start()
    turn.wait()
    seen.append(product_dtype())
    with region:
        seen.append(product_dtype())
    turn.wait()
    thread.join()
    assert seen == ["float32", "float16", "float16"]


def test_tasks_do_not_see_each_other():
    async def under(dtype):
        with amp.auto_cast(dtype=dtype):
            await asyncio.sleep(0)
            return product_dtype()

    async def both():
        return await asyncio.gather(under("float16"), under("bfloat16"))

    assert asyncio.run(both()) == ["float16", "bfloat16"]


def test_a_weight_is_cast_afresh_after_no_grad_and_after_an_update():
    weight = Parameter(np.ones((2, 2), "float32"))
    with amp.auto_cast():
        with impl.no_grad():
            assert (ones() @ weight).stop_gradient
        (ones() @ weight).sum().backward()
        np.testing.assert_array_equal(weight.grad.numpy(), np.full((2, 2), 2, "float32"), strict=True)
        SGD(0.25, [weight]).step()
        np.testing.assert_array_equal((ones() @ weight).numpy(), np.ones((2, 2), "float16"), strict=True)


@pytest.mark.parametrize("kind", [SGD, Momentum, Adam, AdamW])
def test_backward_and_a_step_are_the_same_inside_a_region(kind, rng):
    x = to_tensor(rng.normal(size=(4, 3)), "float32")

    def trained(region):
        impl.seed(0)
        model, scaler = nn.Sequential(nn.Linear(3, 5), nn.LayerNorm(5)), amp.GradScaler()
        optimizer = kind(parameters=model.parameters(), weight_decay=0.1, grad_clip=ClipGradByGlobalNorm(0.1))
        loss = ops.exp(model(x)).sum()
        with region:
            scaler.scale(loss).backward()
            scaler.minimize(optimizer, loss)
        assert not scaler.found_inf
        return [(each.numpy().tobytes(), each.grad.numpy().tobytes()) for each in model.parameters()]

    assert trained(amp.auto_cast(level="O2")) == trained(amp.auto_cast(False))


@pytest.mark.parametrize(("level", "dtype"), [("O1", "float32"), ("O2", "float16")])
@pytest.mark.parametrize("training", [True, False])
def test_batch_norm_keeps_its_running_statistics_in_float32(level, dtype, training, rng):
    x = to_tensor(rng.normal(size=(6, 3)), "float16")
    given = [rng.uniform(0.5, 2, 3).astype("float32") for _ in range(4)]
    mean, variance, scale, bias = map(to_tensor, given)
    with amp.auto_cast(level=level):
        y = ops.batch_norm(x, mean, variance, scale, bias, training=training)[0]
    assert y.dtype == dtype
    check_result("batch_norm", (y, mean, variance), x.numpy().astype(dtype), *given, training=training)


def test_float32_coefficients_neither_widen_x_nor_are_rounded(rng):
    x = to_tensor(rng.normal(size=(1, 1, 3, 4)), "float16")
    cos, sin = (to_tensor(rng.normal(size=(3, 2)), "float32") for _ in range(2))
    for level in ("O1", "O2"):
        with amp.auto_cast(level=level):
            y = ops.rope(x, cos, sin)
        np.testing.assert_array_equal(y.numpy(), ops.rope(x, cos, sin).numpy(), strict=True)


def test_coefficients_of_another_half_type_are_widened(rng):
    x, scale = to_tensor(rng.normal(size=(2, 3)), "float32"), Parameter(np.full(3, 1e5, "bfloat16"))
    with amp.auto_cast(level="O2"):
        y = ops.rms_norm(x / 1e3, scale, epsilon=1.0)
    check_result("rms_norm", y, x.astype("float16") / 1e3, scale.astype("float32"), epsilon=1.0)
    y.backward()
    assert scale.grad.dtype == "bfloat16"


def test_an_in_place_op_writes_into_the_tensor_that_it_was_given():
    x = to_tensor([-1, 1 / 3], "float32")
    expected = reference.relu(x.numpy())
    with amp.auto_cast(level="O2"):
        assert ops.relu_(x) is x
    np.testing.assert_array_equal(x.numpy(), expected, strict=True)


def test_an_embedding_table_is_not_cast_and_its_gradient_stays_sparse():
    table = nn.Embedding(5, 2, sparse=True)
    with amp.auto_cast(level="O2"):
        rows = table(to_tensor([3, 3]))
        (rows @ ones()).sum().backward()
    assert rows.dtype == "float32"
    assert table.weight.grad.rows.numpy().tolist() == [3, 3]
    np.testing.assert_array_equal(
        table.weight.grad.values.numpy(), np.full((2, 2), 2, "float32"), strict=True
    )


def test_decorate_spares_float64_and_what_a_norm_shares():
    wide, tied, norm = nn.Linear(2, 2, dtype="float64"), nn.Linear(2, 2), nn.LayerNorm(2)
    tied.bias = norm.bias
    amp.decorate([wide, tied, norm], level="O2", dtype="bfloat16")
    assert (wide.weight.dtype, tied.weight.dtype, tied.bias.dtype) == ("float64", "bfloat16", "float32")


def test_decorate_at_o1_sets_only_the_save_dtype():
    model = nn.Linear(2, 2)
    optimizer = Adam(parameters=model.parameters())
    amp.decorate(model, optimizer, save_dtype="float16")
    assert (model.weight.dtype, optimizer.multi_precision) == ("float32", False)
    assert model.state_dict()["weight"].dtype == "float16"


def test_decorate_refuses_a_master_weight_that_is_no_flag():
    model = nn.Linear(2, 2)
    with pytest.raises(TypeError, match="master_weight must be True or False, not 'no'"):
        amp.decorate(model, level="O2", master_weight="no")
    assert model.weight.dtype == "float32"
