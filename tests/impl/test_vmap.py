"""vmap against a Python loop over the slices. The property suite holds it to the reference."""

import itertools
from collections import namedtuple
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from opproof import impl
from opproof.harness import check_result
from opproof.impl import amp, nn, ops, static, to_tensor, vmap
from opproof.impl.batching.layer import is_mapping
from opproof.impl.batching.rules import RULES
from opproof.impl.devices import why_unavailable


@pytest.fixture(params=["cpu", "cuda-emulated", "cuda"])
def place(request):
    if reason := why_unavailable(request.param):
        pytest.skip(reason)
    with impl.on(request.param):
        yield request.param


def ones(*shape, **options):
    return to_tensor(np.ones(shape), **options)


def results_of(function, arrays, cotangent=None):
    """The output, a cotangent, and the gradient of each float array."""
    tensors = [to_tensor(x, stop_gradient=x.dtype.kind != "f") for x in arrays]
    y = function(*tensors)
    cotangent = np.cos(np.arange(y.numpy().size)).reshape(y.shape) if cotangent is None else cotangent
    gradients = [None] * len(arrays) if y.stop_gradient else impl.grad([y], tensors, [to_tensor(cotangent)])
    dense = [g.to_dense() if isinstance(g, impl.SparseRows) else g for g in gradients]
    return (
        y.numpy(),
        cotangent,
        [np.zeros(x.shape) if g is None else g.numpy() for x, g in zip(arrays, dense, strict=True)],
    )


@pytest.fixture
def assert_as_a_loop(assert_rounded):
    def check(function, slices, axes):
        """`slices` has each argument's slices along axis 0. A shared argument is the first of them."""
        pairs = list(zip(slices, axes, strict=True))
        wholes = [x[0, ...] if axis is None else np.moveaxis(x, 0, axis) for x, axis in pairs]
        y, cotangent, gradients = results_of(vmap(function, axes), wholes)
        turns = [
            results_of(
                function, [x[0 if axis is None else turn, ...] for x, axis in pairs], cotangent[turn, ...]
            )
            for turn in range(len(slices[0]))
        ]
        expected = np.stack([turn[0] for turn in turns])
        assert y.dtype == expected.dtype
        assert_rounded(y.astype(float), expected)
        for at, axis in enumerate(axes):
            terms = [turn[2][at] for turn in turns]
            assert_rounded(
                gradients[at], np.sum(terms, 0) if axis is None else np.stack(terms, axis), ulps=64
            )

    return check


def floats(*shape):
    return lambda rng, length: rng.standard_normal((length, *shape))


def indices(bound, *shape):
    return lambda rng, length: rng.integers(0, bound, (length, *shape))


def booleans(*shape):
    return lambda rng, length: rng.random((length, *shape)) < 0.5


MATRICES = [
    ((4,), (4,)),
    ((4,), (4, 2)),
    ((3, 4), (4,)),
    ((4,), (2, 4, 3)),
    ((2, 3, 4), (4,)),
    ((3, 4), (2, 1, 4, 2)),
]
CALLS = {
    "ranks that differ": (ops.multiply, floats(3), floats(2, 1, 3)),
    "a scalar operand": (lambda a, b: 2 / (a * a + 1) - b, floats(), floats(3)),
    "where": (ops.where, booleans(2, 1), floats(3), floats()),
    "swiglu": (ops.swiglu, floats(2, 3), floats(2, 3)),
    "cast": (lambda x: x.astype("float32").astype("float64"), floats(3)),
    "sum of all": (ops.sum, floats(2, 3)),
    "reductions of a scalar": (lambda x: ops.logsumexp(ops.max(x.mean())) + ops.cumsum(x), floats()),
    "var": (lambda x: ops.var(x, axis=(0, -1), keepdims=True), floats(2, 3, 4)),
    "min": (lambda x: ops.min(x, axis=0), floats(2, 3)),
    "argmax": (lambda x: ops.argmax(x, axis=0), floats(4, 3)),
    "flat argmax": (lambda x: ops.argmax(x, keepdims=True), floats(4, 3)),
    "argmax of a scalar": (ops.argmax, floats()),
    "softmax": (lambda x: ops.softmax(x, axis=0), floats(4, 3)),
    **{f"matmul {a} {b}": (ops.matmul, floats(*a), floats(*b)) for a, b in MATRICES},
    "linear": (ops.linear, floats(2, 3, 4), floats(2, 4), floats(2)),
    "linear of a vector": (ops.linear, floats(4), floats(2, 4), floats(2)),
    "reshape": (lambda x: x.reshape((-1, 2)).transpose((1, 0)), floats(2, 3)),
    "expand": (lambda x: ops.slice(ops.expand(x, shape=(2, -1, 4)), axis=-1, start=1), floats(3, 1)),
    "concat": (lambda a, b: ops.concat(a, b, axis=-1), floats(2, 3), floats(2, 1)),
    "in place, by a rule": (lambda x: ops.softmax_(ops.relu_(x * 2) + x, axis=0), floats(4, 3)),
    "in place, by a loop": (lambda x, s: ops.group_norm_(x * s, s, groups=1)[0], floats(2, 3, 3), floats(3)),
    "a loop": (lambda x, s: ops.layer_norm(x, s)[0], floats(2, 4), floats(4)),
    "a loop over indices": (ops.embedding, floats(4, 2), indices(4, 3)),
    "a sparse gradient": (impl.gather_rows, floats(4, 2), indices(4, 3)),
    "labels": (ops.cross_entropy, floats(3, 4), indices(4, 3)),
    "an output that is shared": (lambda a, b: ops.exp(b), floats(2), floats(3)),
}


@pytest.mark.parametrize("name", CALLS)
def test_any_choice_of_mapped_axes_gives_what_a_loop_gives(name, place, rng, assert_as_a_loop):
    function, *makers = CALLS[name]
    slices = [make(rng, 3) for make in makers]
    for axes in itertools.product((0, -1, None), repeat=len(makers)):
        if set(axes) != {None}:
            assert_as_a_loop(function, slices, axes)


@pytest.mark.parametrize("name", CALLS)
def test_no_slices_give_an_empty_result_and_no_gradient(name, place, rng):
    function, *makers = CALLS[name]
    first, *others = (make(rng, 1)[0, ...] for make in makers)
    one, _, _ = results_of(function, [first, *others])
    empty = np.zeros((*first.shape, 0), first.dtype)
    y, _, gradients = results_of(vmap(function, (-1, *[None] * len(others))), [empty, *others])
    assert (y.shape, y.dtype) == ((0, *one.shape), one.dtype)
    assert [g.shape for g in gradients] == [x.shape for x in (empty, *others)]
    assert not any(g.any() for g in gradients)


@pytest.mark.parametrize("name", CALLS)
def test_a_vmap_inside_another_gives_what_a_loop_gives(name, rng, assert_as_a_loop):
    function, *makers = CALLS[name]
    slices = [np.stack([make(rng, 2) for _ in range(3)]) for make in makers]
    for outer in dict.fromkeys([(-1, 0, 1)[: len(makers)], (1, None, 0)[: len(makers)]]):
        assert_as_a_loop(vmap(function, 0, -1), slices, outer)


def test_a_long_loop_gives_each_slice_its_gradient(rng, assert_as_a_loop):
    assert_as_a_loop(ops.rms_norm, [floats(3)(rng, 37)], (1,))


def test_a_closure_over_an_outer_slice_gives_an_outer_product(rng):
    a, b = rng.standard_normal(3), rng.standard_normal(4)
    table = vmap(lambda x: vmap(lambda y: x * y)(to_tensor(b)), out_axes=1)(to_tensor(a))
    np.testing.assert_array_equal(table.numpy(), np.outer(b, a))
    repeated = vmap(lambda x: vmap(lambda y: x)(to_tensor(b)))(to_tensor(a))
    np.testing.assert_array_equal(repeated.numpy(), np.outer(a, np.ones(4)))


def test_axes_follow_tuples_lists_and_dicts(rng):
    Pair = namedtuple("Pair", "total shared")
    a, b, c = rng.standard_normal((2, 3)), rng.standard_normal((3, 2)), rng.standard_normal(3)

    def function(named, listed, absent, *, factor):
        assert absent is None
        return Pair({"sum": (named["a"] + listed[0]) * factor * named["n"], "note": "text"}, [listed[1]])

    mapped = vmap(function, ({"a": 0, "n": None}, [1, None], 0), (-1, None))
    result = mapped({"a": to_tensor(a), "n": 4}, [to_tensor(b), shared := to_tensor(c)], None, factor=2)
    np.testing.assert_array_equal(result.total["sum"].numpy(), (a.T + b) * 8)
    assert result.total["note"] == "text"
    assert result.shared[0] is shared


@pytest.mark.parametrize("kind", ["bool", "int32", "bfloat16"])
def test_any_dtype_changes_its_axis(kind, place):
    x = (np.arange(24).reshape(2, 3, 4) % 5).astype(kind)
    y = vmap(lambda each: each, 2, 1)(to_tensor(x))
    assert (y.dtype, y.place) == (x.dtype, place)
    np.testing.assert_array_equal(y.numpy(), np.moveaxis(x, 2, 1))


def test_a_slice_can_change_its_place(device):
    y = vmap(lambda x, i: ops.embedding(x.to(device), i.to(device)))(ones(2, 3, 4), to_tensor([1, 2]))
    assert (y.place, y.shape) == (device, (2, 4))


def test_python_runs_the_function_once_on_the_shape_of_a_slice():
    seen = []
    vmap(lambda x: seen.append((x.shape, x.ndim, is_mapping())), 1)(ones(2, 5, 3))
    assert seen == [((2, 3), 2, True)]
    assert not is_mapping()


def test_another_thread_is_not_mapping_but_can_use_a_slice():
    with ThreadPoolExecutor(1) as pool:
        y, there = vmap(lambda x: pool.submit(lambda: (x.sum(), is_mapping())).result())(ones(2, 3))
    assert (y.numpy().tolist(), there) == ([3, 3], False)


def test_linear_with_a_mapped_weight_rounds_once(rng):
    x, weight, bias = (rng.standard_normal(s).astype("bfloat16") for s in ((5, 7, 16), (5, 9, 16), (5, 9)))
    y = vmap(ops.linear)(*map(to_tensor, (x, weight, bias)))
    for turn in range(5):
        check_result("linear", y.numpy()[turn], x[turn], weight[turn], bias[turn])


@pytest.mark.parametrize("level", ["O1", "O2"])
def test_autocast_casts_the_ops_and_nothing_that_vmap_adds(level, rng, assert_rounded):
    x, weight = (to_tensor(rng.standard_normal(s), "float32") for s in ((3, 4), (4, 2)))

    def function(row):
        return row, row @ weight, ops.softmax(row @ weight), ops.rms_norm(row)

    with amp.auto_cast(level=level):
        mapped, expected = vmap(function, 0, 1)(x), function(x)
    assert mapped[1].dtype == "float16"
    for y, whole in zip(mapped, expected, strict=True):
        assert y.dtype == whole.dtype
        assert_rounded(y.numpy().T, whole.numpy())


def test_a_layer_can_be_mapped_and_trained(rng, assert_rounded):
    layer, x = nn.Linear(4, 2, dtype="float64"), rng.standard_normal((4, 5))
    vmap(layer, 1)(to_tensor(x)).sum().backward()
    assert_rounded(layer.weight.grad.numpy(), np.tile(x.sum(1), (2, 1)))


def test_mapped_cotangents_give_a_jacobian(rng, assert_rounded):
    x = to_tensor(rng.standard_normal(4), stop_gradient=False)
    y = ops.softmax(x) + x
    jacobian = vmap(lambda row: impl.grad([y], [x], [row])[0])(to_tensor(np.eye(4)))
    p = np.exp(x.numpy()) / np.exp(x.numpy()).sum()
    assert_rounded(jacobian.numpy(), np.diag(p + 1) - np.outer(p, p))


class TestSteps:
    @staticmethod
    def state(rng):
        return [*rng.standard_normal((3, 3, 2, 4)), rng.random((3, 2, 4))]

    @pytest.mark.parametrize("axes", [(0, 0, 0, 0), (1, 1, 1, 1), (2, 0, 1, -1), (1, None, 1, 0)])
    @pytest.mark.parametrize("name", ["adam", "adamw"])
    def test_adam_updates_in_place_through_any_axes(self, name, axes, place, rng):
        state = self.state(rng)
        state[1] = state[1][[0, 0, 0]] if axes[1] is None else state[1]
        tensors = [
            to_tensor(x[0] if a is None else np.moveaxis(x, 0, a)) for x, a in zip(state, axes, strict=True)
        ]
        tensors[0].stop_gradient = False
        vmap(getattr(ops, name), axes)(*tensors, step=3, lr=0.1)
        after = tuple(np.moveaxis(tensors[at].numpy(), axes[at], 0) for at in (0, 2, 3))
        check_result(name, after, *state, step=3, lr=0.1)

    @pytest.mark.parametrize("mapped", [(), (4,), (4, 9), (5, 7), (5, 6), (5, 6, 10)])
    def test_shared_powers_advance_once_whichever_scalars_are_mapped(self, mapped, place, rng):
        scalars = [(0.1, 0.2, 0.3), (0.8, 0.7, 0.6), (0.9, 0.5, 0.4), (0.9, 0.8, 0.7), (0.99, 0.9, 0.8)]
        scalars += [(1e-8, 0.1, 0.01), (False, True, False)]
        slices = [*self.state(rng), *(np.array(each)[:, None] for each in scalars)]
        axes = [0 if at < 4 or at in mapped else None for at in range(11)]
        tensors = [to_tensor(x if axis == 0 else x[0]) for x, axis in zip(slices, axes, strict=True)]
        vmap(ops.adam_raw, axes)(*tensors)
        for turn in range(3):
            before = [x[turn if axis == 0 else 0] for x, axis in zip(slices, axes, strict=True)]
            after = [tensors[at].numpy()[turn if axes[at] == 0 else ...] for at in (0, 2, 3, 5, 6)]
            check_result("adam_raw", tuple(after), *before)

    @pytest.mark.parametrize("lr_axis", [None, 0])
    def test_powers_advance_once_under_two_vmaps(self, lr_axis, rng):
        state, powers = self.state(rng), [np.array([0.9]), np.array([0.999])]
        tensors = list(
            map(to_tensor, [*state, np.full((1,) if lr_axis is None else (3, 2, 1), 0.1), *powers])
        )
        axes = (0, 0, 0, 0, lr_axis, None, None)
        vmap(vmap(ops.adam_raw, axes), axes)(*tensors)
        after = tuple(tensors[at].numpy() for at in (0, 2, 3, 5, 6))
        check_result("adam_raw", after, *state, np.array([0.1]), *powers)

    def test_a_step_without_a_rule_loops_in_place(self, place, rng):
        param, grad, velocity, _ = self.state(rng)
        tensors = [to_tensor(param, stop_gradient=False), to_tensor(grad), to_tensor(velocity)]
        vmap(ops.momentum, 1)(*tensors, lr=0.1)
        check_result("momentum", (tensors[0].numpy(), tensors[2].numpy()), param, grad, velocity, lr=0.1)

    def test_a_failing_slice_leaves_every_slice_alone(self):
        param, rows = ones(2, 3), to_tensor([[0], [3]])
        with pytest.raises(IndexError, match=r"rows holds 3, which is out of range \[0, 3\)"):
            vmap(ops.sparse_adam)(param, rows, ones(2, 1), ones(2, 3), ones(2, 3), step=1, lr=0.1)
        assert (param.numpy() == 1).all()

    def test_mapped_values_cannot_be_written_to_a_shared_tensor(self):
        with pytest.raises(ValueError, match="adam: moment2 is shared by the slices of a vmap"):
            vmap(ops.adam, (0, 0, 0, None))(ones(2, 3), ones(2, 3), ones(2, 3), ones(3), step=1, lr=0.1)
        with pytest.raises(ValueError, match="batch_norm: running_mean is shared"):
            vmap(nn.BatchNorm2D(3, dtype="float64"))(ones(2, 2, 3, 2, 2))
        state, scalars = [ones(2, 3) for _ in range(4)], [ones(1) / 2 for _ in range(3)]
        with pytest.raises(ValueError, match="adam_raw: beta1_pow is shared"):
            vmap(ops.adam_raw, (0, 0, 0, 0, None, None, None, 0))(*state, *scalars, ones(2, 1) / 2)

    def test_overlapping_operands_are_refused_though_a_loop_copies_them(self):
        param = ones(2, 3)
        with pytest.raises(ValueError, match="param is updated in place, but overlaps velocity"):
            vmap(ops.momentum)(param, ones(2, 3), param, lr=0.1)

    def test_a_graph_notices_a_mapped_write(self):
        param = ones(2, 3, stop_gradient=False)
        square = param * param
        vmap(ops.sgd)(param, ones(2, 3), lr=0.1)
        with pytest.raises(RuntimeError, match="modified in place"):
            square.backward()


class TestCaptured:
    def test_rules_take_a_dynamic_length_at_both_levels(self, rng, assert_rounded):
        def distance(a, b):
            return ops.sum((a - b).reshape((-1, 1)) ** 2)

        table = vmap(vmap(distance, (None, 1)), (0, None), 1)
        specs = [static.InputSpec((None, 4), "float64"), static.InputSpec((4, None), "float64")]
        function = static.to_static(table, specs)
        for rows, columns in ((5, 1), (2, 6), (0, 3)):
            a, b = rng.standard_normal((rows, 4)), rng.standard_normal((4, columns))
            assert_rounded(function(to_tensor(a), to_tensor(b)).numpy(), ((a[..., None] - b) ** 2).sum(1).T)

    def test_a_loop_over_a_dynamic_length_is_refused(self):
        function = static.to_static(vmap(ops.rms_norm), [static.InputSpec((None, 4), "float64")])
        with pytest.raises(static.CaptureError, match="rms_norm has no batching rule, and vmap cannot loop"):
            function(ones(2, 4))

    def test_dynamic_lengths_must_agree_in_each_run(self):
        function = static.to_static(vmap(ops.add), [static.InputSpec((None, 4), "float64")] * 2)
        with pytest.raises(ValueError, match="but in this run they are"):
            function(ones(3, 4), ones(1, 4))

    def test_a_dynamic_length_cannot_meet_a_fixed_one(self):
        specs = [static.InputSpec((None,), "float64"), static.InputSpec((2,), "float64")]
        with pytest.raises(static.CaptureError, match="the mapped lengths may differ"):
            static.to_static(vmap(ops.add), specs)(ones(2), ones(2))

    def test_a_captured_step_updates_in_each_run(self, rng):
        state = TestSteps.state(rng)
        param, grad, *moments = map(to_tensor, state)
        step = static.to_static(lambda g: vmap(ops.adam, 1)(param, g, *moments, step=1, lr=0.1) and None)
        step(grad)
        check_result("adam", (param.numpy(), *(m.numpy() for m in moments)), *state, step=1, lr=0.1)

    def test_a_static_function_can_be_mapped(self, rng, assert_as_a_loop):
        assert_as_a_loop(static.to_static(ops.softmax), [floats(4)(rng, 3)], (1,))


class Doubled(impl.PyLayer):
    @staticmethod
    def forward(ctx, x, weight):
        ctx.save_for_backward(x)
        return x * weight

    @staticmethod
    def backward(ctx, dy):
        return dy, dy


@pytest.mark.parametrize(
    "use",
    [
        lambda x, fixed, w: (x * w).sum().backward(),
        lambda x, fixed, w: impl.grad([fixed * w], [w], [fixed]),
        lambda x, fixed, w: impl.grad([w * 2], [x], [w]),
        lambda x, fixed, w: x.register_hook(print),
        lambda x, fixed, w: x.grad,
        lambda x, fixed, w: setattr(fixed, "stop_gradient", False),
        lambda x, fixed, w: Doubled.apply(x, fixed),
        lambda x, fixed, w: Doubled.apply(fixed, w),
    ],
)
def test_autograd_on_a_slice_is_refused(use):
    x, w = ones(2, 3, stop_gradient=False), ones(3, stop_gradient=False)
    with pytest.raises(RuntimeError, match="differentiate the result of the vmap"):
        vmap(use, (0, 0, None))(x, ones(2, 3), w)
    assert w.grad is None


def test_a_py_layer_runs_where_no_gradient_is_needed():
    assert vmap(Doubled.apply)(ones(2), ones(2) * 2).numpy().tolist() == [2, 2]


def test_a_detached_slice_stops_the_gradient():
    x = ones(2, stop_gradient=False)
    vmap(lambda each: each * each.detach())(x).backward()
    assert x.grad.numpy().tolist() == [1, 1]


@pytest.mark.parametrize("read", [bool, float, np.asarray, to_tensor, lambda x: x.numpy()])
def test_python_cannot_read_a_slice(read):
    with pytest.raises(RuntimeError, match="Python cannot read it"):
        vmap(read)(ones(2))


@pytest.mark.parametrize(
    "use", [ops.exp, float, vmap(ops.exp), lambda x: vmap(lambda y: x)(ones(2)), lambda x: x.backward()]
)
def test_an_escaped_slice_is_refused(use):
    kept = []
    vmap(kept.append)(ones(2, 1))
    with pytest.raises(RuntimeError, match="escaped from its vmap"):
        use(kept[0])


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: vmap(3), TypeError, "needs a function, not int"),
        (lambda: vmap(abs, (0, 1.0)), TypeError, "in_axes must hold integers and None, not float"),
        (lambda: vmap(abs, 0, True), TypeError, "out_axes must hold integers and None, not bool"),
        (
            lambda: vmap(ops.add)(ones(2, 3), ones(3)),
            ValueError,
            r"args\[0\] \(2, 3\) has 2 .* args\[1\] \(3,\) has 3",
        ),
        (lambda: vmap(abs, 2)(ones(2, 3)), ValueError, r"axis 2 is out of range for args\[0\].*\(2, 3\)"),
        (lambda: vmap(vmap(abs))(ones(2)), ValueError, r"axis 0 is out of range .* shape \(\)"),
        (lambda: vmap(abs, 0, -3)(ones(2, 3)), ValueError, r"out axis -3 is out of range .* shape \(3,\)"),
        (lambda: vmap(abs, None)(ones(2)), ValueError, "no tensor .* is mapped"),
        (lambda: vmap(abs, (0, 0))(ones(2)), ValueError, "do not match args, which is a tuple of 1"),
        (lambda: vmap(abs, ({"a": 0},))({"b": ones(2)}), ValueError, r"a dict with keys \['b'\]"),
        (lambda: vmap(abs, 0, (0,))(ones(2)), ValueError, "do not match result, which is a Tensor"),
        (lambda: vmap(lambda x: [x], 0, None)(ones(2)), ValueError, "its out axis cannot be None"),
        (lambda: vmap(ops.add)(ones(2), np.ones(2)), TypeError, r"args\[1\] is ndarray, not a Tensor"),
        (lambda: vmap(ops.add)(ones(5, 2), ones(5, 3)), ValueError, r"^add: shapes \(2,\) and \(3,\)"),
        (lambda: vmap(ops.sum)(ones(5, 2), axis=1), ValueError, "^sum: axis 1 is out of range for rank 1"),
        (lambda: vmap(ops.matmul)(ones(5), ones(5)), ValueError, "^matmul: operands must have rank 1"),
        (lambda: vmap(ops.rms_norm)(ones(5, 2), ones(5, 3)), ValueError, r"^rms_norm: .*\(2,\), not \(3,\)"),
        (lambda: vmap(ops.add, (0, None))(ones(2), np.ones(2)), TypeError, "^add: b must be a Tensor"),
        (lambda: vmap(ops.relu_)(ones(2, stop_gradient=False)), ValueError, "a leaf that needs a gradient"),
    ],
)
def test_a_bad_call_names_its_cause_in_the_shapes_of_a_slice(call, error, message):
    with pytest.raises(error, match=message):
        call()
    assert not is_mapping()


def test_the_docs_list_the_ops_that_loop(request):
    text = (request.config.rootpath / "docs" / "impl.md").read_text()
    (line,) = [line for line in text.splitlines() if line.startswith("| loop")]
    looping = {name for name in ops.__all__ if name.rstrip("_") not in RULES and not name.endswith("_")}
    assert set(line.split("`")[1::2]) == looping | {"gather_rows"}
