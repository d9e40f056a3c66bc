"""A static program as one op of eager code. behaviours.md lists the rows."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pytest

from opproof import impl, reference
from opproof.harness import check_result
from opproof.impl import ParamAttr, SparseRows, Tensor, nn, ops, static, to_tensor
from opproof.impl.static.scope import Scope

from ._places import place  # noqa: F401

pytestmark = pytest.mark.usefixtures("place")

_RNG = np.random.default_rng(1243)
_IMAGES = _RNG.random((32, 1, 28, 28), "float32")
# Of both signs, so that the ReLU clips.
_WEIGHT, _BIAS = (_RNG.uniform(-1, 1, shape).astype("float32") for shape in ((10, 784), (10,)))
_FEED = {"img": _IMAGES}
_OUTPUT, _NAMES = "relu_0", ["linear_0.weight", "linear_0.bias"]


@dataclass
class _Model:
    program: static.Program
    layer: nn.Linear
    forward_length: int


def _build(*, with_backward: bool = False) -> _Model:
    with static.program_guard(static.Program()) as program:
        weight, bias = (ParamAttr(values, learning_rate=0.5) for values in (_WEIGHT, _BIAS))
        layer = nn.Linear(784, 10, weight_attr=weight, bias_attr=bias)
        images = static.data("img", (None, 1, 28, 28), stop_gradient=not with_backward)
        output = ops.relu(layer(nn.Flatten()(images)))
        forward_length = len(program.ops)
        if with_backward:
            output.backward()
    return _Model(program, layer, forward_length)


def _check_output(output: Any) -> None:
    def formula(images: Any, weight: Any, bias: Any) -> Any:
        return reference.relu(reference.linear(np.reshape(images, (32, 784)), weight, bias))

    check_result(formula, output, _IMAGES, _WEIGHT, _BIAS)
    assert 0.2 < np.mean(output.numpy() == 0) < 0.8


def _check_gradients(output: Any, weight: Any, bias: Any) -> None:
    passed = (output.numpy() > 0).astype("float32")
    check_result("matmul", weight, passed.T, _IMAGES.reshape(32, 784))
    check_result("sum", bias, passed, axis=0, keepdims=False)


def _same_bits(first: Any, second: Any) -> None:
    np.testing.assert_array_equal(first.numpy(), second.numpy(), strict=True)


@pytest.mark.behaviour("PROG-01")
def test_the_op_gives_what_an_executor_gives(request: pytest.FixtureRequest) -> None:
    program = _build().program
    (output,) = static.run_program(program, _FEED, [_OUTPUT])
    assert output.place == request.getfixturevalue("place")
    _check_output(output)
    _same_bits(output, static.Executor().run(program, _FEED, [_OUTPUT])[0])


@pytest.mark.behaviour("PROG-02")
def test_its_backward_gives_the_gradients_that_an_executor_fetches() -> None:
    model = _build()
    (output,) = static.run_program(model.program, _FEED, [_OUTPUT])
    output.backward()
    gradients = [parameter.grad for parameter in model.layer.parameters()]
    _check_gradients(output, *gradients)
    names = [f"{name}@GRAD" for name in _NAMES]
    fetched = static.Executor().run(_build(with_backward=True).program, _FEED, names)
    for pair in zip(gradients, fetched, strict=True):
        _same_bits(*pair)


@pytest.mark.behaviour("PROG-03")
def test_forward_runs_only_the_forward_ops_and_backward_repeats_none(monkeypatch: pytest.MonkeyPatch) -> None:
    model, ran, run_one = _build(with_backward=True), [], Scope._run_one

    def watched(scope: Scope, node: Any, taped: bool) -> None:
        ran.append(node.type)
        run_one(scope, node, taped)

    monkeypatch.setattr(Scope, "_run_one", watched)
    images = to_tensor(_IMAGES, stop_gradient=False)
    (output,) = static.run_program(model.program, {"img": images}, [_OUTPUT])
    assert len(model.program.ops) > model.forward_length
    assert (
        ran == [op.type for op in model.program.ops[: model.forward_length]] == ["reshape", "linear", "relu"]
    )
    output.backward()
    assert ran[3:] == ["relu_backward", "linear_backward", "reshape_backward"]
    _check_gradients(output, *(parameter.grad for parameter in model.layer.parameters()))
    passed = (output.numpy() > 0).astype("float32")
    assert isinstance(images.grad, Tensor)
    check_result("matmul", images.grad.numpy().reshape(32, 784), passed, _WEIGHT)


@pytest.mark.behaviour("PROG-04")
def test_a_rebuilt_model_has_the_same_names_and_none_of_the_old_state() -> None:
    first = _build()
    static.run_program(first.program, _FEED, [_OUTPUT])[0].backward()
    impl.optimizer.SGD(0.1, first.layer.parameters()).step()
    second = _build()
    assert str(second.program) == str(first.program)
    assert second.program.parameters == dict(zip(_NAMES, second.layer.parameters(), strict=True))
    assert [parameter.grad for parameter in second.layer.parameters()] == [None, None]
    _check_output(static.run_program(second.program, _FEED, [_OUTPUT])[0])


@pytest.mark.behaviour("PROG-05")
def test_a_gradient_is_dense_or_sparse_as_in_the_program_and_others_are_left_alone() -> None:
    dense, sparse, unused = (nn.Embedding(4, 2, sparse=is_sparse) for is_sparse in (False, True, False))
    with static.program_guard(static.Program()) as program:
        ids = static.data("ids", (None,), "int64")
        outputs = [dense(ids) + sparse(ids), unused(ids)]
    unused.weight.grad = earlier = to_tensor(np.ones((4, 2), "float32"))
    static.run_program(program, {"ids": np.array([3, 1, 3])}, outputs)[0].backward()
    assert isinstance(dense.weight.grad, Tensor) and isinstance(sparse.weight.grad, SparseRows)
    for gradient in (dense.weight.grad, sparse.weight.grad.to_dense()):
        assert gradient.numpy().tolist() == [[0, 0], [1, 1], [0, 0], [2, 2]]
    assert unused.weight.grad is earlier
