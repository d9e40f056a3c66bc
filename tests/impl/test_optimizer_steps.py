"""An optimizer's step: its numbers, the paths that must agree on them, and what it must leave alone."""

from functools import partial

import numpy as np
import pytest

from opproof import reference
from opproof.impl import L1Decay, L2Decay, Parameter, SparseRows, Tensor, amp, cpu, to_tensor
from opproof.impl.optimizer import SGD, Adam, AdamW, ClipGradByGlobalNorm, Momentum

KINDS = {
    "sgd": SGD,
    "momentum": partial(Momentum, momentum=0.7),
    "nesterov": partial(Momentum, momentum=0.7, use_nesterov=True),
    "adam": partial(Adam, beta1=0.75, beta2=0.875, epsilon=0.1),
    "adamw": partial(AdamW, beta1=0.75, beta2=0.875, epsilon=0.1, weight_decay=0),
}
PATHS = [{}, {"use_multi_tensor": True}, {"flatten_param_grads": True, "align_size": 256}]
DTYPES = ["float64", "float32", "float16", "bfloat16"]


@pytest.fixture(params=KINDS)
def kind(request):
    return request.param


def expected_step(kind, weight, grad, state, step, **hyper):
    """The weight and then the state, from the reference."""
    if kind == "sgd":
        return [reference.sgd(weight, grad, **hyper)]
    if kind in ("momentum", "nesterov"):
        return reference.momentum(weight, grad, state[0], momentum=0.7, nesterov=kind == "nesterov", **hyper)
    decay = hyper.pop("weight_decay")
    hyper |= {"step": step, "beta1": 0.75, "beta2": 0.875, "epsilon": 0.1}
    if kind == "adam":
        return reference.adam(weight, grad + decay * weight, *state, **hyper)
    return reference.adamw(weight, grad, *state, weight_decay=decay, **hyper)


def held(optimizer, param):
    state = optimizer.state_of(param)
    slots = [state[name] for name in ("velocity", "moment1", "moment2") if name in state]
    return [state.get("master_weight", param), *slots]


def wide(tensor):
    return np.array(tensor, np.float64)


def bits(optimizer):
    return [
        {name: tensor.numpy().tobytes() for name, tensor in {"": param, **optimizer.state_of(param)}.items()}
        for param in optimizer.parameters
    ]


@pytest.mark.parametrize("multi_precision", [False, True])
def test_a_clipped_and_decayed_step_rounds_once(kind, dtype, multi_precision, rng, assert_rounded):
    params = [Parameter(rng.normal(size=shape).astype(dtype)) for shape in [(37, 3), (5,)]]
    options = {"grad_clip": ClipGradByGlobalNorm(3), "multi_precision": multi_precision}
    optimizer = KINDS[kind](0.3, parameters=params, weight_decay=0.37, **options)
    for step in (1, 2, 3):
        for param in params:
            param.grad = to_tensor(rng.normal(size=param.shape), dtype)
        clipped = reference.clip_by_global_norm(*(wide(param.grad) for param in params), max_norm=3)[1]
        weight, *state = map(wide, held(optimizer, params[0]))
        expected = expected_step(kind, weight, clipped, state or [0, 0], step, lr=0.3, weight_decay=0.37)
        optimizer.step()
        for actual, value in zip(held(optimizer, params[0]), expected, strict=True):
            assert actual.dtype == ("float32" if multi_precision and dtype.itemsize == 2 else dtype)
            assert_rounded(actual, value)
        assert np.array_equal(params[0], held(optimizer, params[0])[0].numpy().astype(dtype))


def mixed_run(kind, lay_out=np.array, **options):
    """Every dtype, odd shapes, two groups, one rate of its own, and missing and sparse gradients."""
    rng = np.random.default_rng(1)
    shapes = [(3, 5, 2), (), (0, 2), (67,), (2, 9)]
    params = [Parameter(lay_out(np.array(rng.normal(size=s), dtype))) for dtype in DTYPES for s in shapes]
    table = Parameter(lay_out(rng.normal(size=(6, 3)).astype("float16")))
    params[3].learning_rate = 0.25
    memory = [param.numpy() for param in params]
    groups = [
        {"params": [*params[::2], table]},
        {
            "params": params[1::2],
            "learning_rate": 2,
            "weight_decay": 0.2 if kind == "adamw" else L1Decay(0.2),
        },
    ]
    optimizer = KINDS[kind](0.1, parameters=groups, **options)
    for step in range(3):
        for position, param in enumerate(params):
            values = np.array(rng.normal(size=param.shape), param.dtype)
            grad = lay_out(values) if position % 2 else values
            grad.flags.writeable = False
            param.grad = None if (position + step) % 3 == 0 else Tensor(grad)
        table.grad = SparseRows(to_tensor([step, 4, step]), to_tensor(rng.normal(size=(3, 3)), "float16"), 6)
        optimizer.step()
    assert all(param.numpy() is array for param, array in zip(params, memory, strict=True))
    return bits(optimizer)


@pytest.mark.parametrize("multi_precision", [False, True])
def test_every_path_and_the_definition_give_the_same_bits(kind, multi_precision, monkeypatch):
    runs = [mixed_run(kind, multi_precision=multi_precision, **path) for path in PATHS]
    monkeypatch.setattr(cpu, "fused_kernel", lambda op: None)
    runs += [mixed_run(kind, multi_precision=multi_precision, **path) for path in PATHS[:2]]
    assert all(run == runs[0] for run in runs)


@pytest.mark.parametrize("path", PATHS)
def test_the_layout_changes_no_bit(laid_out, path):
    options = {"multi_precision": True, **path}
    assert mixed_run("adam", laid_out, **options) == mixed_run("adam", **options)


@pytest.mark.parametrize(("path", "calls"), list(zip(PATHS, [40, 1, 1], strict=True)))
def test_alike_parameters_share_one_kernel_call(kind, path, calls, monkeypatch):
    launches = []
    monkeypatch.setattr("opproof.impl.cpu.lists.launch", lambda kernel, tasks, *rest: launches.append(tasks))
    params = [Parameter(np.ones(size, "float32")) for size in range(40)]
    for param in params:
        param.grad = to_tensor(param)
    KINDS[kind](0.1, parameters=params, **path).step()
    assert (len(launches), sum(launches)) == (calls, sum(range(40)))


def test_flat_state_is_one_aligned_buffer_also_after_a_recast():
    params = [Parameter(np.ones(size, dtype)) for size, dtype in zip((3, 70, 1, 9), DTYPES, strict=True)]
    optimizer = Adam(parameters=params, flatten_param_grads=True, align_size=256, multi_precision=True)
    for param in params:
        param.grad = to_tensor(param)
    optimizer.step()
    for count in (10, 11):
        arrays = [t.numpy() for p in params for name, t in optimizer.state_of(p).items() if "pow" not in name]
        assert len(arrays) == count
        assert len({id(array.base) for array in arrays}) == 1
        assert {array.ctypes.data % 256 for array in arrays} == {0}
        assert optimizer.state_of(params[0])["moment1"].numpy() == pytest.approx(0.1)
        params[1]._recast("float16")


@pytest.mark.parametrize(
    ("regularizer", "is_flat"), [(None, True), (L1Decay(0.1), False), (L2Decay(0), False)]
)
def test_a_regularizer_of_its_own_turns_flattening_off(regularizer, is_flat):
    params = [Parameter(np.ones(2)), Parameter(np.ones(2), regularizer=regularizer)]
    assert Adam(parameters=params, flatten_param_grads=True).flatten_param_grads is is_flat


def test_a_regularizer_replaces_the_decoupled_decay_and_joins_the_gradient():
    param = Parameter(np.array([8.0]), regularizer=L2Decay(0.25))
    param.grad = to_tensor([1.0])
    optimizer = AdamW(0.5, 0.5, 0.5, 0, [param], weight_decay=1)
    optimizer.step()
    assert (float(param), float(optimizer.state_of(param)["moment1"])) == pytest.approx((7.5, 1.5))


@pytest.mark.usefixtures("either_kernel")
@pytest.mark.parametrize("path", PATHS)
def test_a_skipped_step_leaves_no_trace(kind, path):
    def run(*skips):
        params = [Parameter(np.ones((3, 2), dtype)) for dtype in ("float32", "float16", "float32")]
        optimizer = KINDS[kind](0.1, parameters=params, multi_precision=True, **path)
        for skip in skips:
            value = np.nan if skip else 0.5
            for param in params[:2]:
                param.grad = to_tensor(np.full((3, 2), value), param.dtype)
            params[2].grad = SparseRows(to_tensor([1]), to_tensor([[value, 1]], "float32"), 3)
            optimizer.step(None if skip is None else to_tensor([skip]))
        return bits(optimizer)

    assert run(True) == run()
    assert run(True, False, True, False, True) == run(None, None) != run(None)


@pytest.mark.parametrize("path", PATHS)
@pytest.mark.parametrize(("shared", "power"), [(False, 0.5**2), (True, 0.5**4)])
def test_a_parameter_without_a_gradient_stands_still(shared, power, path):
    busy, idle = (Parameter(np.ones(2)) for _ in range(2))
    groups = [{"params": [busy]}, {"params": [idle], "beta1": 0.5}]
    optimizer = AdamW(0.1, parameters=groups, use_global_beta_pow=shared, **path)
    busy.grad = to_tensor([1.0, 2.0])
    optimizer.step()
    assert (idle.numpy().tolist(), optimizer.state_of(idle)) == ([1, 1], {})
    idle.grad = busy.grad
    optimizer.step()
    idle.grad, before = None, list(map(wide, held(optimizer, idle)))
    optimizer.step()
    assert np.array_equal(list(map(wide, held(optimizer, idle))), before)
    assert float(optimizer.state_of(idle)["beta1_pow"]) == power


def test_a_rate_of_zero_moves_only_the_state():
    param = Parameter(np.array([3.0]))
    param.grad = to_tensor([2.0])
    optimizer = Momentum(0, parameters=[param])
    optimizer.step()
    assert [float(each) for each in held(optimizer, param)] == [3, 2]


@pytest.mark.usefixtures("either_kernel")
@pytest.mark.parametrize("dtype", ["float64", "bfloat16"])
def test_a_sparse_gradient_is_summed_wide_and_then_clipped(kind, dtype, assert_rounded):
    table, other = (Parameter(np.zeros(shape, dtype)) for shape in [(3, 2), (1,)])
    # 256 + 1 is 256 in bfloat16, and row 0 cancels, so it adds nothing to the norm.
    values = [[256, 1], [500, 500], [1, 1], [-500, -500]]
    table.grad = SparseRows(to_tensor([2, 0, 2, 0]), to_tensor(values, dtype), 3)
    other.grad = to_tensor([64], dtype)
    options = {"grad_clip": ClipGradByGlobalNorm(2), "multi_precision": True}
    optimizer = KINDS[kind](0.3, parameters=[table, other], **options)
    optimizer.step()
    clipped = np.array([[0, 0], [0, 0], [257, 2]]) * 2 / np.linalg.norm([257, 2, 64])
    expected = expected_step(kind, np.zeros((3, 2)), clipped, [0, 0], 1, lr=0.3, weight_decay=0)
    for actual, value in zip(held(optimizer, table), expected, strict=True):
        assert_rounded(actual, value)
    assert wide(table.grad.values).tolist() == values


@pytest.mark.parametrize(("lazy", "expected"), [(True, [8, 3.5]), (False, [4, 3.5])])
def test_a_lazy_adamw_decays_only_the_listed_rows(lazy, expected):
    table = Parameter(np.full(2, 8.0))
    table.grad = SparseRows(to_tensor([1]), to_tensor([2.0]), 2)
    AdamW(0.5, parameters=[table], weight_decay=1, lazy_mode=lazy).step()
    assert table.numpy() == pytest.approx(expected)


@pytest.mark.parametrize("lazy", [False, True])
def test_a_sparse_gradient_of_no_rows_still_counts_as_a_step(lazy):
    table = Parameter(np.ones((2, 3)))
    table.grad = SparseRows(to_tensor([], "int64"), Tensor(np.ones((0, 3))), 2)
    optimizer = Adam(beta1=0.5, parameters=[table], lazy_mode=lazy, grad_clip=ClipGradByGlobalNorm(1))
    optimizer.step()
    assert (table.numpy() == 1).all()
    assert float(optimizer.state_of(table)["beta1_pow"]) == 0.25


def test_a_step_neither_changes_nor_keeps_a_gradient(kind):
    param = Parameter(np.ones(3))
    grad = param.grad = to_tensor([3.0, 4.0, 12.0])
    optimizer = KINDS[kind](0.1, parameters=[param], weight_decay=0.5, grad_clip=ClipGradByGlobalNorm(1))
    assert optimizer.minimize(to_tensor(1.0)) == ([], [(param, grad)])
    assert (param.grad, grad.numpy().tolist()) == (grad, [3, 4, 12])
    assert not any(np.shares_memory(grad.numpy(), each.numpy()) for each in held(optimizer, param))


@pytest.mark.usefixtures("either_kernel")
def test_a_huge_norm_is_clipped_without_overflow_or_underflow():
    param = Parameter(np.zeros(4, "float32"))
    param.grad = to_tensor([3e38] * 4, "float32")
    SGD(1, [param], grad_clip=ClipGradByGlobalNorm(2e-6)).step()
    assert param.numpy() / -1e-6 == pytest.approx(1)


@pytest.mark.usefixtures("either_kernel")
def test_a_master_gathers_small_steps_but_yields_to_a_write_from_outside():
    param = Parameter(np.ones(2, "bfloat16"))
    param.grad = to_tensor([1, 1], "bfloat16")
    optimizer = SGD(2.0**-10, [param], multi_precision=True)
    optimizer.step()
    assert wide(param).tolist() == [1, 1]
    param.numpy()[1] = 4
    optimizer.step()
    assert optimizer.state_of(param)["master_weight"].numpy().tolist() == [1 - 2.0**-9, 4 - 2.0**-10]


def test_a_step_inside_autocast_is_the_same_step():
    plain = mixed_run("adam", grad_clip=ClipGradByGlobalNorm(1))
    with amp.auto_cast(level="O2"):
        assert mixed_run("adam", grad_clip=ClipGradByGlobalNorm(1)) == plain


@pytest.mark.parametrize("path", PATHS)
def test_autograd_sees_the_step(path):
    param = Parameter(np.ones(2))
    y = param * param
    y.backward()
    SGD(0.1, [param], **path).step()
    with pytest.raises(RuntimeError, match="modified in place"):
        y.backward()


def test_threads_that_split_tensors_cover_every_element_once(rng, monkeypatch):
    monkeypatch.setenv("OPPROOF_NUM_THREADS", "2")
    params = [Parameter(np.zeros(size, "float32")) for size in (5, 2**20 - 9, 0, 2**20, 11)]
    for param in params:
        param.grad = to_tensor(rng.integers(1, 9, param.shape), "float32")
    norm = np.sqrt(sum(np.square(wide(param.grad)).sum() for param in params))
    SGD(1, params, use_multi_tensor=True, grad_clip=ClipGradByGlobalNorm(norm / 4)).step()
    assert all(np.array_equal(wide(param) * -4, param.grad) for param in params)
