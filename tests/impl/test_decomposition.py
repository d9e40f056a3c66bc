"""The decomposition rules under capture, held to the composite ops. The suites judge their accuracy."""

from dataclasses import dataclass
from functools import partial

import numpy as np
import pytest

from opproof import impl
from opproof.impl import ops, static
from opproof.impl.decomposition import RULES
from opproof.impl.dtypes import ACCUMULATOR

N, L, K = "N", "L", "K"  # the dynamic sizes
CLASSES = 5


@dataclass(frozen=True)
class Operand:
    shape: tuple
    kind: str = "float"

    def dtype(self, dtype):
        return dtype if self.kind == "float" else self.kind

    def spec(self, dtype):
        shape = tuple(None if isinstance(size, str) else size for size in self.shape)
        return static.InputSpec(shape, self.dtype(dtype), stop_gradient=self.kind != "float")

    def drawn(self, sizes, rng, place):
        shape = tuple(sizes.get(size, size) for size in self.shape)
        values = rng.integers(CLASSES, size=shape) if self.kind == "int64" else rng.normal(size=shape)
        values = values > -1 if self.kind == "bool" else values
        return impl.to_tensor(values, self.dtype("float64"), self.kind != "float", place=place)


def floats(*shapes):
    return [Operand(shape) for shape in shapes]


def batch_norm(x, scale, bias, *, training):
    mean, variance = (ops.exp(each.detach().astype(ACCUMULATOR[x.dtype].name)) for each in (bias, scale))
    return ops.batch_norm(x, mean, variance, scale, bias, training=training, momentum=0.3)


HEADS = floats((N, 4, L, 3), (N, 2, K, 3), (N, 2, K, 2))
CASES = {
    "group_norm": (partial(ops.group_norm, groups=2), floats((N, 6, L), (6,), (6,))),
    "group_norm-last": (partial(ops.group_norm, groups=3, data_layout="NHWC"), floats((N, L, K, 6), (6,))),
    "group_norm-in-place": (lambda x: ops.group_norm_(x * 2, groups=2), floats((N, 6))),
    "instance_norm": (ops.instance_norm, floats((N, 3, L, K), (3,), (3,))),
    "layer_norm": (partial(ops.layer_norm, begin_norm_axis=2), floats((N, L, 2, 3), (6,), (2, 3))),
    "layer_norm-plain": (ops.layer_norm, floats((N, L))),
    "rms_norm": (ops.rms_norm, floats((N, L, 4), (4,))),
    "batch_norm": (partial(batch_norm, training=False), floats((N, 3, L), (3,), (3,))),
    "batch_norm-training": (partial(batch_norm, training=True), floats((K, 3, 2), (3,), (3,))),
    "softmax": (partial(ops.softmax, axis=0), floats((N, L))),
    "log_softmax": (ops.log_softmax, floats((N, L))),
    "logsumexp": (partial(ops.logsumexp, axis=(0, -1)), floats((N, K, L))),
    "gelu": (ops.gelu, floats((N, 4))),
    "gelu-approximate": (partial(ops.gelu, approximate=True), floats((N, 4))),
    "cross_entropy": (
        partial(ops.cross_entropy, ignore_index=1, label_smoothing=0.1),
        [Operand((N, CLASSES, L)), Operand((N, L), "int64")],
    ),
    "cross_entropy-none": (
        partial(ops.cross_entropy, reduction="none"),
        [Operand((N, CLASSES)), Operand((N,), "int64")],
    ),
    "attention": (partial(ops.attention, causal=True), [*HEADS, Operand((N, 1, L, K), "bool")]),
    "attention-bias": (ops.attention, [*HEADS, Operand(("broadcast", 1, L, K))]),
}
SIZES = [
    {N: 4, L: 5, K: 7, "broadcast": 1},
    {N: 1, L: 3, K: 1, "broadcast": 1},
    {N: 3, L: 4, K: 2, "broadcast": 3},
    {N: 0, L: 2, K: 3, "broadcast": 1},
    {N: 2, L: 0, K: 2, "broadcast": 2},
]

every_case = pytest.mark.parametrize(("function", "operands"), CASES.values(), ids=CASES)


def with_gradients(function):
    def both(*operands):
        outputs = function(*operands)
        y, *others = outputs if isinstance(outputs, tuple) else [outputs]
        leaves = [operand for operand in operands if not operand.stop_gradient]
        return y, *others, *impl.grad([y], leaves, [ops.tanh(y.detach()) + 1])

    return both


def captured(function, operands, dtype="float64", *, decompose=True):
    return static.to_static(function, [operand.spec(dtype) for operand in operands], decompose=decompose)


def drawn(operands, sizes, place="cpu"):
    rng = np.random.default_rng(0)
    return [operand.drawn(sizes, rng, place) for operand in operands]


def op_types(program):
    return {node.type for node in program.ops}


def assert_same(actual, expected):
    for ours, theirs in zip(actual, expected, strict=True):
        np.testing.assert_allclose(ours.numpy(), theirs.numpy(), rtol=1e-9, atol=1e-12, strict=True)


def test_the_cases_reach_every_rule():
    programs = (captured(with_gradients(f), each, decompose=False).program() for f, each in CASES.values())
    assert set(RULES) <= set().union(*map(op_types, programs))


@every_case
def test_no_composite_remains_forward_or_backward(function, operands):
    remaining = op_types(captured(with_gradients(function), operands).program())
    assert {name.removesuffix("_backward") for name in remaining}.isdisjoint(RULES)


@every_case
def test_every_primitive_has_the_check_that_export_needs(function, operands):
    with impl.no_grad():
        assert {bool(node.op.check) for node in captured(function, operands).program().ops} == {True}


@every_case
def test_a_rule_gives_the_shapes_and_dtypes_of_its_op(function, operands):
    """The private statistics and unrounded gradients too, which the pass renames to the op's outputs."""
    program = captured(with_gradients(function), operands, "float16", decompose=False).program()
    renamed = [node for node in static.decompose(program).ops if node.type == "identity"]
    assert len(renamed) >= 2
    for node in renamed:
        (ours,), (theirs,) = node.operands, node.outputs
        assert (ours.dtype, ours.trials) == (theirs.dtype, theirs.trials), theirs.name


@every_case
def test_one_program_gives_eager_values_and_gradients_at_every_size(function, operands):
    both = with_gradients(function)
    decomposed, programs = captured(both, operands), set()
    for sizes in SIZES:
        assert_same(decomposed(*drawn(operands, sizes)), both(*drawn(operands, sizes)))
        programs.add(decomposed.program(*drawn(operands, sizes)))
    assert len(programs) == 1


@every_case
def test_rules_run_on_a_device(function, operands, device):
    both = with_gradients(function)
    decomposed = captured(both, operands)
    for sizes in SIZES[0], SIZES[-1]:
        results = decomposed(*drawn(operands, sizes, device))
        assert {result.place for result in results} == {device}
        assert_same(results, both(*drawn(operands, sizes)))


def test_a_label_out_of_range_is_still_refused():
    decomposed = captured(*CASES["cross_entropy-none"])
    with pytest.raises(IndexError, match=r"labels holds 5, which is out of range \[0, 5\)"):
        decomposed(impl.to_tensor(np.zeros((2, CLASSES))), impl.to_tensor([0, CLASSES]))


@pytest.mark.parametrize(
    ("case", "message"),
    [("attention", "empty along its length"), ("batch_norm-training", "more than one value")],
)
def test_a_dynamic_size_that_the_composite_refuses_is_still_refused(case, message):
    function, operands = CASES[case]
    with pytest.raises(ValueError, match=message):
        captured(function, operands)(*drawn(operands, {N: 2, L: 2, K: 0}))
