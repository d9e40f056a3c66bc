import copy
import math
import threading
import weakref
from dataclasses import dataclass

import numpy as np
import pytest

from opproof import impl
from opproof.impl import nn, ops, static
from opproof.impl.static import CaptureError, Executor, InputSpec, Program, program_guard, to_static

RNG = np.random.default_rng(0)


def normal(*shape, dtype="float32"):
    return RNG.standard_normal(shape).astype(dtype)


def leaf(*shape):
    return impl.to_tensor(normal(*shape), stop_gradient=False)


def same(first, second):
    np.testing.assert_array_equal(np.asarray(first), np.asarray(second), strict=True)


@pytest.fixture
def affine():
    """relu(x·w), with its mean as the loss."""
    weight = impl.Parameter(normal(3, 2))
    with program_guard(Program()) as program:
        static.hold("w", weight)
        y = ops.relu(static.data("x", (None, 3)) @ weight)
        y.mean().backward()
    return program, weight, y


def test_a_program_prints_as_its_inputs_parameters_and_ops(affine):
    assert str(affine[0]).splitlines() == [
        "input x: float32[?, 3]",
        "parameter w: float32[3, 2]",
        "matmul_0: float32[?, 2] = matmul(x, w)",
        "relu_0: float32[?, 2] = relu(matmul_0)",
        "mean_0: float32[] = mean(relu_0, axis=None, keepdims=False)",
        "ones_like_0: float32[] = ones_like(mean_0)",
        "mean_backward_0: float32[?, 2] = mean_backward("
        "ones_like_0, wanted=((relu_0.shape[0], 2),), axis=None, keepdims=False)",
        "relu_backward_0: float32[?, 2] = relu_backward("
        "mean_backward_0, relu_0, wanted=((matmul_0.shape[0], 2),))",
        "_, matmul_backward_0.1: float32[3, 2] = matmul_backward("
        "relu_backward_0, x, w, wanted=(None, (3, 2)))",
    ]


@pytest.mark.parametrize("batch", [1, 2, 7])
def test_one_program_serves_every_batch_size(affine, batch):
    program, weight, y = affine
    x = normal(batch, 3)
    got, gradient = Executor().run(program, {"x": x}, [y, "w@GRAD"])
    product = x @ weight.numpy()
    np.testing.assert_allclose(got, np.maximum(product, 0), rtol=1e-6)
    np.testing.assert_allclose(gradient, x.T @ (product > 0) / product.size, rtol=1e-5, atol=1e-7)
    assert weight.grad is None


def test_capturing_runs_nothing_and_leaves_eager_gradients_alone():
    layer = nn.Sequential(nn.Linear(3, 2), nn.BatchNorm(2))
    layer(impl.to_tensor(normal(4, 3))).sum().backward()
    before, grads = layer.state_dict(), [each.grad for each in layer.parameters()]
    with program_guard(Program()):
        impl.optimizer.SGD(0.5, layer.parameters()).minimize(layer(static.data("x", (None, 3))).sum())
    for name, tensor in layer.state_dict().items():
        same(tensor, before[name])
    assert [each.grad for each in layer.parameters()] == grads


def test_a_reopened_program_steps_with_the_gradients_that_it_already_has(affine):
    program, weight, _ = affine
    with program_guard(program):
        impl.optimizer.SGD(0.5, [weight]).step()
    before = weight.numpy().copy()
    gradient, after = Executor().run(program, {"x": normal(4, 3)}, ["w@GRAD", "w"])
    same(after, before - np.float32(0.5) * gradient.numpy())
    Executor().run(program, {"x": normal(4, 3)})
    assert not np.array_equal(after, weight.numpy())


def test_an_executor_really_runs_under_an_open_program():
    with program_guard(Program()) as program:
        y = static.data("x", (2,)) * 2
        (got,) = Executor().run(program, {"x": np.float32([1, 2])}, [y])
    same(got, np.float32([2, 4]))
    assert len(program.ops) == 1


def test_another_thread_stays_eager():
    results = []
    with program_guard(Program()) as program:
        thread = threading.Thread(target=lambda: results.append(impl.to_tensor([1.0]) + 1))
        thread.start()
        thread.join()
    assert (results[0].numpy().tolist(), program.ops) == ([2.0], [])


@pytest.mark.parametrize(
    ("feed", "fetch", "error", "message"),
    [
        ({}, [], ValueError, r"lacks the input 'x', a float32\[\?, 3\]"),
        ({"x": normal(2, 3), "z": normal(1)}, [], ValueError, "'z', which is no input.*its inputs: x"),
        ({"x": normal(2, 4)}, [], ValueError, r"'x' is declared as float32\[\?, 3\].*shape \(2, 4\)"),
        ({"x": normal(3)}, [], ValueError, r"shape \(3,\)"),
        ({"x": normal(2, 3, dtype="float64")}, [], TypeError, "dtype float64"),
        ({"x": [[1.0, 2.0, 3.0]]}, [], TypeError, "'x' needs a Tensor or an array, not list"),
        ([normal(2, 3)], [], TypeError, "feed must be a dict"),
        ({"x": normal(2, 3)}, ["relu_1"], ValueError, "no variable named 'relu_1'; did you mean 'relu_0'"),
        ({"x": normal(2, 3)}, ["x@GRAD"], ValueError, "no variable named 'x@GRAD'"),
        ({"x": normal(2, 3)}, "relu_0", TypeError, "fetch_list must be a list"),
        ({"x": normal(2, 3)}, [leaf(1)], ValueError, "neither a variable of the program nor held"),
    ],
)
def test_a_bad_feed_or_fetch_is_named_before_anything_changes(affine, feed, fetch, error, message):
    program, weight, _ = affine
    with program_guard(program):
        impl.optimizer.SGD(0.5, [weight]).step()
    before = weight.numpy().copy()
    with pytest.raises(error, match=message):
        Executor().run(program, feed, fetch)
    same(weight, before)


def test_indices_are_checked_in_each_run():
    with program_guard(Program()) as program:
        nn.Embedding(4, 2)(static.data("ids", (None,), "int64"))
    with pytest.raises(IndexError, match="holds 4"):
        Executor().run(program, {"ids": np.array([4])})


def test_variables_stay_in_their_own_program(affine):
    _, _, y = affine
    with pytest.raises(CaptureError, match="relu_0 is a variable of a program"):
        y + 1
    with program_guard(Program()), pytest.raises(CaptureError, match="relu_0 is a variable of another"):
        y + 1
    with pytest.raises(CaptureError, match="another program"):
        Executor().run(Program(), {}, [y])


GATE = impl.Parameter(np.float32([1]))


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda x: x if x.sum() else -x, "sum_0 is traced.*control flow"),
        (lambda x: x * float(x.sum()), "sum_0 is traced"),
        (lambda x: x.numpy(), "x is traced"),
        (lambda x: np.asarray(x), "x is traced"),
        (lambda x: x if GATE else -x, "control flow"),
        (lambda x: x if x.shape[0] > 8 else -x, r"x.shape\[0\] is dynamic"),
        (lambda x: x if x.shape[0] == 1 else -x, r"x.shape\[0\] is dynamic"),
        (lambda x: [x for _ in range(x.shape[0] * 2)], r"\(x.shape\[0\] \* 2\) is dynamic"),
        (lambda x: impl.optimizer.NoamDecay(1, 1).step(), "call it between runs"),
        (lambda x: impl.optimizer.SGD(1.0, [GATE]).set_lr(2.0), "call it between runs"),
    ],
)
def test_python_cannot_depend_on_what_only_a_run_knows(function, message):
    with pytest.raises(CaptureError, match=message):
        to_static(function, [InputSpec((None, 3))])(impl.to_tensor(normal(2, 3)))


@pytest.mark.parametrize("batch", [1, 4, 9])
def test_dynamic_sizes_work_as_attributes_and_scalars(batch):
    def function(x):
        rows = ops.concat(x, ops.tanh(ops.slice(x, axis=0, stop=2)) * 2, ops.slice(x, axis=0, start=5))
        return nn.Flatten(0)(rows.reshape((rows.shape[0] * 3, 2))) / x.shape[0] ** 0.5

    eager, captured = leaf(batch, 6), leaf(batch, 6)
    captured.numpy()[...] = eager.numpy()
    expected, got = function(eager), to_static(function, [InputSpec((-1, 6))])(captured)
    same(got, expected)
    for y in (expected, got):
        (y * y).sum().backward()
    same(captured.grad, eager.grad)


def test_a_branch_on_equal_sizes_is_checked_in_each_run():
    function = to_static(lambda a, b: a if a.shape == b.shape else b, [InputSpec((None,))] * 2)
    a = impl.to_tensor(normal(4))
    assert function(a, impl.to_tensor(normal(4))) is a
    with pytest.raises(ValueError, match=r"relies on a.shape\[0\] == b.shape\[0\].*4 and 5"):
        function(a, impl.to_tensor(normal(5)))


@pytest.mark.parametrize(
    "function",
    [
        lambda x: ops.concat(*[ops.slice(x, axis=2, step=3)] * 2, axis=2),
        lambda x: ops.avg_pool2d(x, kernel_size=(2, 1)),
        lambda x: ops.slice(x, axis=2, step=3).transpose((2, 1, 0, 3)),
        lambda x: ops.slice(x, axis=2, step=3).reshape((-1,)),
        lambda x: ops.expand(x.sum(), shape=(x.shape[2] // 2,)),
        lambda x: x - ops.slice(x, axis=2, stop=1),
    ],
)
def test_a_size_stays_dynamic_where_small_trials_would_agree_on_it(function):
    def scaled(x):
        y = ops.tanh(function(x))
        return y / math.prod(y.shape)

    x, results = leaf(1, 2, 8, 5), []
    for each in (scaled, to_static(scaled, [InputSpec((1, 2, None, 5))])):
        y = each(x)
        results.append((y, impl.grad([y], [x], [impl.Tensor(np.ones(y.shape, "float32"))])[0]))
    for got, expected in zip(*results, strict=True):
        same(got, expected)


def test_a_size_that_only_seemed_fixed_is_an_error_and_not_a_wrong_result():
    def function(x):
        pooled = ops.adaptive_avg_pool2d(x, output_size=(x.shape[2] // 2, 1))
        return pooled / pooled.shape[2]

    captured = to_static(function, [InputSpec((1, 1, None, 1))])
    with pytest.raises(CaptureError, match=r"has shape \(1, 1, 4, 1\) in this run"):
        captured(impl.to_tensor(normal(1, 1, 8, 1)))


def test_a_function_is_captured_once_for_each_form_of_its_arguments():
    calls = []

    @to_static
    def function(x, factor=1):
        calls.append(factor)
        return {"y": [x * factor], "n": 3}

    x = impl.to_tensor(normal(2))
    for factor in (2, 2, 3, 2, 0.0, -0.0):
        returned = function(x, factor=factor)
        assert returned["y"][0].numpy().tobytes() == (x.numpy() * factor).tobytes()
    function(impl.to_tensor(normal(3)), 2)
    assert (len(calls), returned["n"]) == (5, 3)
    with pytest.raises(TypeError, match="not NumPy arrays"):
        function(normal(2))


@pytest.mark.parametrize(
    "change",
    [
        lambda layer: layer.eval(),
        lambda layer: setattr(layer[1], "epsilon", 2.0),
        lambda layer: setattr(layer[0], "weight", impl.Parameter(normal(2, 3))),
        lambda layer: layer.set_state_dict(
            {k: impl.Tensor(v.numpy() * 2) for k, v in layer.state_dict().items()}
        ),
        lambda layer: layer[1].astype("float16"),
    ],
)
def test_a_captured_layer_follows_changes_to_the_layer(change):
    layer, x = nn.Sequential(nn.Linear(3, 2), nn.BatchNorm(2)), impl.to_tensor(normal(4, 3))
    captured = to_static(layer)
    with impl.amp.auto_cast(level="O2"):
        captured(x)
        change(layer)
        same(captured(x), layer(x))


def test_a_parameter_that_is_unfrozen_gets_its_gradient():
    layer, x = nn.Linear(3, 2), impl.to_tensor(np.ones((4, 3), "float32"))
    captured, layer.weight.stop_gradient = to_static(layer), True
    program = captured.program(x)
    layer.weight.stop_gradient = False
    captured(x).sum().backward()
    same(layer.weight.grad, np.full((2, 3), 4, "float32"))
    with pytest.raises(CaptureError, match="weight stopped gradients when it was captured"):
        static.run_program(program, {"x": x}, ["linear_1"])


def test_a_declared_program_refuses_a_recast_parameter(affine):
    program, weight, _ = affine
    weight._recast("float16")
    with pytest.raises(CaptureError, match=r"w was captured as float32\[3, 2\].*float16"):
        Executor().run(program, {"x": normal(2, 3)})


def test_a_method_can_be_decorated():
    class Scaled(nn.Layer):
        def __init__(self, factor):
            self.factor = factor

        @to_static
        def forward(self, x):
            return x * self.factor

    first, second, x = Scaled(2), Scaled(3), impl.to_tensor([1.0])
    assert [float(first(x)), float(second(x))] == [2, 3]
    first.factor = 4
    assert float(first(x)) == 4


class Tripled(impl.PyLayer):
    """Its backward is not the derivative of its forward, so a gradient shows which one ran."""

    @staticmethod
    def forward(ctx, x):
        ctx.save_for_backward(x)
        return x * 2, x * 5

    @staticmethod
    def backward(ctx, first, second):
        return first * 3 * ctx.saved_tensor()[0] + second * impl.to_tensor(np.float32(7))


def _under_no_grad(x):
    with impl.no_grad():
        y = x * x
    return y * x


def _hooked(x):
    y = x * x
    y.register_hook(lambda gradient: gradient * 10)
    return ops.tanh(y)


@pytest.mark.parametrize("decompose", [False, True])
@pytest.mark.parametrize(
    "function",
    [
        lambda x: x * x.detach(),
        _under_no_grad,
        _hooked,
        lambda x: Tripled.apply(x)[0],
        lambda x: ops.relu_(x * 2),
        lambda x: x,
        lambda x: to_static(ops.tanh)(x) * x,
        lambda x: static.run_program(TANH, {"x": x}, ["tanh_0"])[0] * x,
    ],
)
def test_gradients_are_those_of_eager_code(function, decompose):
    values, gradients = normal(5, 3), []
    for each in (function, to_static(function, [InputSpec((None, 3))], decompose=decompose)):
        x = impl.to_tensor(values, stop_gradient=False)
        x.register_hook(lambda gradient: gradient + 1)
        each(x * 1).backward()
        gradients.append(x.grad)
    same(*gradients)


with program_guard(Program()) as TANH:
    ops.tanh(static.data("x", (None, 3), stop_gradient=False))


def test_a_hook_on_a_parameter_runs_once_and_history_outside_is_followed_once():
    weight = leaf(3)
    weight.register_hook(lambda gradient: gradient * 2)
    squared = weight * weight
    to_static(lambda: (squared + weight).sum())().backward()
    np.testing.assert_allclose(weight.grad, 2 * (2 * weight.numpy() + 1), rtol=1e-6)


def test_an_unused_output_sends_back_no_zeros():
    x = impl.to_tensor(np.float32([0, 1]), stop_gradient=False)
    doubled, _ = to_static(lambda x: (x * 2, ops.log(x)))(x)
    doubled.backward()
    same(x.grad, np.float32([2, 2]))


def test_a_sparse_gradient_stays_sparse():
    layer = nn.Embedding(5, 2, sparse=True)
    to_static(layer, [InputSpec((None,), "int64")])(impl.to_tensor([3, 3, 1, 0])).backward()
    assert layer.weight.grad.rows.numpy().tolist() == [3, 3, 1, 0]
    same(layer.weight.grad.to_dense(), np.float32([1, 1, 0, 2, 0])[:, None].repeat(2, 1))


def test_run_program_keeps_only_what_backward_reads(monkeypatch):
    made, put = {}, static.scope.Scope._put

    def watched(self, value, tensor):
        made[value.name] = weakref.ref(tensor.numpy())
        put(self, value, tensor)

    monkeypatch.setattr(static.scope.Scope, "_put", watched)
    x = leaf(3)
    y = to_static(lambda x: ops.tanh((x + 1) + 2) + 3)(x)
    assert [name for name, array in made.items() if array() is not None] == ["x", "add_1", "add_2"]
    assert not y.stop_gradient


def test_backward_refuses_what_was_overwritten_since_forward():
    layer = nn.Linear(3, 2)
    y = to_static(layer)(leaf(4, 3))
    layer.set_state_dict(layer.state_dict())
    with pytest.raises(RuntimeError, match="run_program saved for its gradient was modified in place"):
        y.backward()


def test_run_program_drops_no_gradient_silently(affine):
    program, _, y = affine
    with pytest.raises(CaptureError, match="'x' is given a tensor that needs a gradient"):
        static.run_program(program, {"x": leaf(2, 3)}, [y])
    with pytest.raises(ValueError, match="only an Executor can fetch it"):
        static.run_program(program, {"x": normal(2, 3)}, ["w@GRAD"])


def test_decomposing_leaves_the_original_and_also_rewrites_what_is_appended_later():
    with program_guard(Program()) as program:
        x = static.data("x", (None, 4), "float64", stop_gradient=False)
        y = ops.softmax_(x * 2)
    rewritten = static.decompose(program)
    for each in (program, rewritten):
        with program_guard(each):
            (y * y).sum().backward()
    assert {"softmax", "softmax_backward"} <= {op.type for op in program.ops}
    assert not any("softmax" in op.type for op in rewritten.ops)
    feed = {"x": normal(3, 4, dtype="float64")}
    for got, expected in zip(
        *(Executor().run(p, feed, [y, "x@GRAD"]) for p in (rewritten, program)), strict=True
    ):
        np.testing.assert_allclose(got, expected, rtol=1e-12)


def test_a_change_inside_a_list_a_dict_or_a_record_is_followed():
    @dataclass
    class Settings:
        shift: float

    class Scaled(nn.Layer):
        def __init__(self):
            self.factors, self.options = [2], {"inner": Settings(0)}

        def forward(self, x, *, settings):
            return x * math.prod(self.factors) + self.options["inner"].shift + settings.shift

    layer, settings, x = Scaled(), Settings(0), impl.to_tensor([1.0])
    captured, seen = to_static(layer), []
    for change in (
        lambda: None,
        lambda: layer.factors.append(3),
        lambda: layer.options.update(inner=Settings(10)),
        lambda: setattr(layer.options["inner"], "shift", 20),
        lambda: setattr(settings, "shift", 100),
    ):
        change()
        seen.append(float(captured(x, settings=settings)))
    assert seen == [2, 6, 16, 26, 126]


def test_a_captured_layer_stays_a_member_of_its_model():
    inner = nn.Sequential(nn.Linear(3, 2), nn.BatchNorm(2))
    plain, model = nn.Sequential(inner), nn.Sequential(to_static(inner))
    assert model.named_parameters() == plain.named_parameters()
    assert list(model.state_dict()) == list(plain.state_dict())
    x = impl.to_tensor(normal(4, 3))
    model(x)
    model.eval()
    assert not inner.training and not inner[1].training
    twin = copy.deepcopy(model)
    same(twin(x), plain(x))
    assert set(twin.parameters()).isdisjoint(plain.parameters())


def test_a_layer_that_stores_a_traced_tensor_is_refused_and_restored():
    class Summing(nn.Layer):
        def forward(self, x):
            self.total = self.total + x
            return self.total

    layer = Summing()
    layer.total = start = impl.to_tensor([0.0])
    with pytest.raises(CaptureError, match=r"Summing\.total is set to a traced tensor"):
        to_static(layer)(impl.to_tensor([1.0]))
    assert layer.total is start


def test_a_parameter_can_be_frozen_for_a_part_of_the_function():
    layer = nn.Linear(3, 2)

    def function(x):
        layer.weight.stop_gradient = True
        y = layer(x)
        layer.weight.stop_gradient = False
        return y

    to_static(function)(impl.to_tensor(normal(4, 3))).backward()
    assert layer.weight.grad is None
    same(layer.bias.grad, np.float32([4, 4]))


def _twins(x, weight):
    twin = weight.detach()
    twin.stop_gradient = False
    return to_static(lambda: weight + twin)()


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda x, w: to_static(lambda a: a.register_hook(ops.abs) and a * 2)(w), "'a' has a hook"),
        (lambda x, w: to_static(ops.group_norm_)(x, w, groups=1), "'x' is overwritten"),
        (lambda x, w: to_static(lambda: ops.group_norm_(x, w, groups=1))(), "which the program only holds"),
        (lambda x, w: to_static(lambda a, b: (b * w, ops.relu_(a)))(x, x), "the same tensor as 'b'"),
        (lambda x, w: to_static(lambda a: impl.grad([w * 2], [a], [a]))(w), "differentiated inside"),
        (_twins, "two tensors on the memory"),
    ],
)
def test_a_gradient_that_would_differ_from_the_eager_one_is_refused(call, message):
    with pytest.raises(CaptureError, match=message):
        call(impl.to_tensor(normal(2, 3)), leaf(3))


def test_an_error_on_a_trial_size_says_where_that_size_came_from():
    with pytest.raises(ValueError, match=r"(?s)\(2,\) and \(5,\).*every dynamic size at each of \(2, 3\)"):
        to_static(lambda x: x + leaf(5), [InputSpec((None,))])(leaf(5))
