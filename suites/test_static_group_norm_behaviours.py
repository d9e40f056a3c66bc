"""group_norm in a program, whole and decomposed. behaviours.md lists the rows."""

import itertools
from collections.abc import Callable
from typing import Any

import numpy as np
import pytest

from opproof import impl
from opproof.harness import check_result
from opproof.impl import ParamAttr, nn, ops, static, to_tensor

from . import _places
from ._group_norm_oracle import check_gradients

_SMALL = [((2, 100, 3, 5), *each) for each in itertools.product((1, 2, 4), (1e-5, 0.5))]
_CASES = [
    (dtype, *case) for dtype in ("float32", "float64") for case in (*_SMALL, ((2, 32, 64, 64), 4, 1e-5))
]
_HALF = ("float16", (2, 100, 3, 5), 2, 1e-5)

place = _places.place


class _Case:
    """With a random cotangent: under one of ones, the gradient of x is mostly cancellation."""

    def __init__(self, dtype: str, shape: tuple[int, ...], groups: int, epsilon: float) -> None:
        rng = np.random.default_rng(1234)
        self.attrs: dict[str, Any] = {"groups": groups, "epsilon": epsilon}
        self.inputs = [rng.random(each).astype(dtype) for each in (shape, shape[1], shape[1])]
        self.cotangent = rng.standard_normal(shape).astype(dtype)

    def static(self, *, decomposed: bool) -> list[Any]:
        feed = dict(zip(("x", "scale", "bias", "dy"), (*self.inputs, self.cotangent), strict=True))
        with static.program_guard(static.Program()) as program:
            x, scale, bias, dy = (
                static.data(
                    name, (None, *a.shape[1:]) if a.ndim > 1 else a.shape, a.dtype, stop_gradient=False
                )
                for name, a in feed.items()
            )
            outputs = ops.group_norm(x, scale, bias, **self.attrs)
            outputs[0].backward(dy.detach())
        program = static.decompose(program) if decomposed else program
        assert _has_group_norm(program) != decomposed
        return static.Executor().run(program, feed, [*outputs, "x@GRAD", "scale@GRAD", "bias@GRAD"])

    def layer(self, wrap: Callable[..., Any] = lambda layer: layer) -> list[Any]:
        values, scale, bias = self.inputs
        attrs: dict[str, Any] = {"weight_attr": ParamAttr(scale), "bias_attr": ParamAttr(bias)}
        layer = nn.GroupNorm(
            self.attrs["groups"], len(scale), epsilon=self.attrs["epsilon"], dtype=scale.dtype, **attrs
        )
        x = to_tensor(values, stop_gradient=False)
        y = wrap(layer)(x)
        y.backward(to_tensor(self.cotangent))
        return [y, x.grad, *(parameter.grad for parameter in layer.parameters())]

    def check(self, results: list[Any]) -> None:
        """The leading outputs, and then the three gradients."""
        check_result("group_norm", tuple(results[:-3]), *self.inputs, **self.attrs)
        check_gradients(tuple(results[-3:]), self.inputs[0], self.inputs[1], self.cotangent, **self.attrs)


def _has_group_norm(program: static.Program) -> bool:
    return any(op.type.startswith("group_norm") for op in program.ops)


def _traced_and_decomposed(layer: nn.Layer) -> Callable[[impl.Tensor], Any]:
    def call(x: impl.Tensor) -> Any:
        captured = static.to_static(layer, decompose=True)
        assert not _has_group_norm(captured.program(x))
        return captured(x)

    return call


@pytest.mark.behaviour("GN-09")
def test_a_static_layer_refuses_a_numpy_array() -> None:
    with (
        static.program_guard(static.Program()),
        pytest.raises(TypeError, match="x must be a Tensor, not ndarray"),
    ):
        nn.GroupNorm(2, 100)(np.ones((2, 100, 3, 5), "float32"))


@pytest.mark.behaviour("GN-10")
def test_a_static_layer_refuses_an_integer_variable() -> None:
    with static.program_guard(static.Program()) as program:
        x = static.data("x", (-1, 2, 100, 3, 5), "int32")
        for call in (nn.GroupNorm(2, 2), lambda x: ops.group_norm(x, groups=2)):
            with pytest.raises(TypeError, match=r"x must have dtype float64.*not int32"):
                call(x)
    assert not program.ops


@pytest.mark.behaviour("GN-11")
def test_an_unknown_layout_is_refused_when_it_is_captured() -> None:
    with static.program_guard(static.Program()):
        x = static.data("x", (None, 3, 3, 4), "float64")
        for call in (
            lambda **given: nn.GroupNorm(2, 4, **given),
            lambda **k: ops.group_norm(x, groups=2, **k),
        ):
            with pytest.raises(ValueError, match="data_layout must be 'NCHW' or 'NHWC', not 'NDHW'"):
                call(data_layout="NDHW")


@pytest.mark.behaviour("GN-12")
@pytest.mark.parametrize("batch", [2, 5])
def test_one_program_normalises_both_layouts(batch: int) -> None:
    shapes, rng = {"NHWC": (3, 3, 4), "NCHW": (4, 3, 3)}, np.random.default_rng(0)
    with static.program_guard(static.Program()) as program:
        outputs = [
            nn.GroupNorm(2, 4, data_layout=layout, dtype="float64")(
                static.data(layout, (None, *shape), "float64")
            )
            for layout, shape in shapes.items()
        ]
    feed = {layout: rng.random((batch, *shape)) for layout, shape in shapes.items()}
    for (layout, x), y in zip(feed.items(), static.Executor().run(program, feed, outputs), strict=True):
        check_result("group_norm", y, x, np.ones(4), np.zeros(4), groups=2, epsilon=1e-5, data_layout=layout)


@pytest.mark.behaviour("GN-14")
def test_decomposition_removes_the_op_and_its_backward() -> None:
    with static.program_guard(static.Program()) as program:
        nn.GroupNorm(2, 4)(static.data("x", (None, 4, 3, 3))).backward()
    assert not _has_group_norm(static.decompose(program))
    assert [op.type for op in program.ops] == ["group_norm", "ones_like", "group_norm_backward"]


@pytest.mark.parametrize("recipe", _CASES, ids=str)
class TestDecomposed:
    """Two results agree as far as they can when each is within the error allowed around the reference."""

    @pytest.mark.behaviour("GN-15")
    @pytest.mark.behaviour("GN-16")
    @pytest.mark.parametrize("decomposed", [False, True])
    def test_a_program_gives_all_outputs_and_gradients(self, recipe: Any, decomposed: bool) -> None:
        case = _Case(*recipe)
        case.check(case.static(decomposed=decomposed))

    @pytest.mark.behaviour("GN-17")
    def test_it_agrees_with_the_fused_eager_op(self, recipe: Any) -> None:
        case = _Case(*recipe)
        eager, (y, _, _, *gradients) = case.layer(), case.static(decomposed=True)
        case.check(eager)
        case.check([y, *gradients])

    @pytest.mark.behaviour("GN-18")
    def test_so_does_a_traced_layer(self, recipe: Any) -> None:
        case = _Case(*recipe)
        case.check(case.layer(_traced_and_decomposed))


@pytest.mark.behaviour("GN-20")
def test_they_all_agree_in_float16(place: str) -> None:
    case = _Case(*_HALF)
    programs = [case.static(decomposed=decomposed) for decomposed in (False, True)]
    for results in (*programs, case.layer(), case.layer(_traced_and_decomposed)):
        assert (results[0].dtype, results[0].place) == ("float16", place)
        case.check([result.numpy() for result in results])
