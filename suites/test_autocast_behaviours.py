"""Which dtype an op runs in under `auto_cast`. behaviours.md lists the rows."""

from typing import Any

import numpy as np
import pytest
from numpy.typing import NDArray

from opproof import impl
from opproof.harness import check_result
from opproof.impl import Tensor, amp, nn, ops, to_tensor
from opproof.impl.definition import Backward, Op
from opproof.impl.dispatch import dispatch_one
from opproof.suites import _engines, _places

_LEVELS = ("O1", "O2")

amp_engine = _engines.amp_engine
place = _places.place


def _uniform(*shape: int, low: float = 0, seed: int = 0) -> Tensor:
    return to_tensor(np.random.default_rng(seed).uniform(low, 1, shape), "float32")


def _rounded(dtype: str, *tensors: Tensor | None) -> list[NDArray[Any]]:
    return [tensor.numpy().astype(dtype) for tensor in tensors if tensor is not None]


def _conv(in_channels: int, filters: int, seed: int) -> nn.Conv2D:
    """A 3×3 convolution whose bias is not zero."""
    impl.seed(seed)
    return nn.Conv2D(
        in_channels, filters, 3, bias_attr=nn.ParamAttr(_uniform(filters, low=-1, seed=seed + 1).numpy())
    )


def _check_conv(conv: nn.Conv2D, x: Tensor, y: Tensor, dtype: str) -> None:
    assert y.dtype == dtype
    check_result("conv2d", y.numpy(), *_rounded(dtype, x, conv.weight, conv.bias))


@pytest.mark.behaviour("AMP-01")
@pytest.mark.usefixtures("amp_engine")
def test_a_convolution_is_half_only_while_autocast_is_on(place: str) -> None:
    conv, x = _conv(3, 2, seed=0), _uniform(10, 3, 32, 32, low=-1)
    before = x.numpy().tobytes()
    with amp.auto_cast():
        half = conv(x)
    with amp.auto_cast(False):
        full = conv(x)
    assert half.place == full.place == place
    _check_conv(conv, x, half, "float16")
    _check_conv(conv, x, full, "float32")
    assert (x.dtype.name, x.numpy().tobytes(), conv.weight.dtype.name) == ("float32", before, "float32")


@pytest.mark.behaviour("AMP-02")
@pytest.mark.parametrize("dtype", ["float32", "float16"])
def test_a_mean_is_float32_at_o1(dtype: str, place: str) -> None:
    x = _uniform(10, 3, 32, 32, low=-1).astype(dtype)
    with amp.auto_cast():
        assert (x @ x).dtype == "float16"
        mean = x.mean()
    assert (mean.dtype.name, mean.place) == ("float32", place)
    check_result("mean", mean.numpy(), *_rounded("float32", x), axis=None, keepdims=False)


def _active_lists(**settings: Any) -> tuple[frozenset[str], frozenset[str]]:
    with amp.auto_cast(**settings):
        policy = amp.active_policy()
    assert policy is not None
    return policy.white_list, policy.black_list


@pytest.mark.behaviour("AMP-03")
@pytest.mark.usefixtures("amp_engine")
@pytest.mark.parametrize("level", _LEVELS)
def test_custom_lists_move_ops_between_the_base_lists(level: str) -> None:
    custom: dict[str, Any] = {"custom_white_list": {"log"}, "custom_black_list": {"conv2d"}, "level": level}
    white, black = _active_lists(level=level)
    assert ("conv2d" in white, "log" in black) == (True, level == "O1")
    assert _active_lists(**custom) == ((white | {"log"}) - {"conv2d"}, (black - {"log"}) | {"conv2d"})
    assert _active_lists(level=level) == (white, black)

    conv, x = _conv(3, 2, seed=0), _uniform(2, 3, 8, 8, low=0.1)
    with amp.auto_cast(**custom):
        logarithm, features = ops.log(x), conv(x)
    assert logarithm.dtype == "float16"
    check_result("log", logarithm, *_rounded("float16", x))
    _check_conv(conv, x, features, "float32")


@pytest.mark.behaviour("AMP-04")
def test_an_op_in_both_custom_lists_is_refused() -> None:
    with pytest.raises(ValueError, match=r"custom_white_list and custom_black_list both hold conv2d$"):
        amp.auto_cast(custom_white_list={"conv2d", "log"}, custom_black_list={"conv2d"})


# Every built-in op has half-precision kernels.
_EXPAND_AS = Op(
    "expand_as",
    lambda xp, x, other: (xp.broadcast_to(x, other.shape).copy(),),
    backward=Backward(Op("expand_as_backward", lambda xp, dy, *, wanted: (dy.sum(axis=0), None))),
    native=True,
    dtypes=(np.dtype("float32"),),
)


@pytest.mark.behaviour("AMP-05")
@pytest.mark.usefixtures("amp_engine")
@pytest.mark.parametrize("level", _LEVELS)
def test_an_op_without_a_half_kernel_falls_back_to_float32(level: str, place: str) -> None:
    conv, x = _conv(3, 2, seed=0), _uniform(10, 3, 32, 32, low=-1)
    other = to_tensor(np.zeros((3, 10, 2, 30, 30), "float16"))
    with amp.auto_cast(level=level):
        half = conv(x)
        expanded = dispatch_one(_EXPAND_AS, half, other)
    _check_conv(conv, x, half, "float16")
    np.testing.assert_array_equal(expanded.numpy(), np.stack(_rounded("float32", half) * 3), strict=True)

    (gradient,) = impl.grad([expanded], [half], [to_tensor(np.ones(other.shape, "float32"))])
    assert isinstance(gradient, Tensor) and expanded.place == gradient.place == place
    np.testing.assert_array_equal(gradient.numpy(), np.full(half.shape, 3, "float16"), strict=True)
    with pytest.raises(NotImplementedError, match="expand_as has no float16 kernel"):
        dispatch_one(_EXPAND_AS, half, other)


@pytest.mark.behaviour("AMP-06")
def test_an_unknown_level_is_refused() -> None:
    with pytest.raises(ValueError, match="level must be 'O1' or 'O2', not 'O'"):
        amp.auto_cast(level="O")
    with pytest.raises(ValueError, match="level must be 'O1' or 'O2', not 'O'"):
        amp.decorate(nn.Linear(2, 2), level="O")


@pytest.mark.behaviour("AMP-07")
@pytest.mark.usefixtures("amp_engine")
def test_a_white_listed_layer_norm_keeps_its_float32_parameters(place: str) -> None:
    norm, x = nn.LayerNorm((2, 2, 3)), _uniform(2, 2, 2, 3)
    weight, bias = _uniform(2, 2, 3, seed=1), _uniform(2, 2, 3, low=-1, seed=2)
    norm.set_state_dict({"weight": weight, "bias": bias})
    with amp.auto_cast(custom_white_list={"layer_norm"}):
        y = norm(x)
    assert (y.dtype.name, y.place) == ("float16", place)
    operands = (*_rounded("float16", x), weight.numpy(), bias.numpy())
    check_result("layer_norm", y.numpy(), *operands, epsilon=1e-5, begin_norm_axis=1)


@pytest.mark.behaviour("AMP-08")
@pytest.mark.usefixtures("amp_engine")
@pytest.mark.parametrize("level", _LEVELS)
def test_a_convolution_runs_in_bfloat16(level: str, place: str) -> None:
    conv, x = _conv(4, 6, seed=100), _uniform(2, 4, 8, 8, low=-1, seed=100)
    with amp.auto_cast(level=level, dtype="bfloat16"):
        y = conv(x)
    assert y.place == place
    _check_conv(conv, x, y, "bfloat16")


@pytest.mark.behaviour("AMP-33")
def test_a_user_defined_backward_meets_a_half_cotangent_and_float32_saved_tensors() -> None:
    seen = []

    class Product(impl.PyLayer):
        @staticmethod
        def forward(ctx: Any, a: Tensor, b: Tensor) -> Tensor:
            ctx.save_for_backward(a, b)
            return a @ b

        @staticmethod
        def backward(ctx: Any, dy: Tensor) -> tuple[Tensor, Tensor]:
            a, b = ctx.saved_tensor()
            seen.extend([dy.dtype, a.dtype, b.dtype])
            return dy @ b.transpose((1, 0)), a.transpose((1, 0)) @ dy

    a, b = (impl.Parameter(_uniform(10, 10, seed=seed).numpy()) for seed in (0, 1))
    with amp.auto_cast():
        y = Product.apply(a, b)
        loss = y.mean()
    loss.backward()

    assert seen == ["float16", "float32", "float32"]
    half_a, half_b = _rounded("float16", a, b)
    dy = np.full((10, 10), 1 / 100, "float16")
    check_result("matmul", y, half_a, half_b)
    for leaf, factors in ((a, (dy, half_b.T)), (b, (half_a.T, dy))):
        assert np.asarray(leaf.grad).dtype == "float32"
        check_result("matmul", np.asarray(leaf.grad).astype("float16"), *factors)


def _gradient_of_the_square(v: NDArray[Any]) -> Any:
    # Each factor of the product has a half-precision gradient of its own.
    return v.sum(axis=1).astype(np.float16) + v.sum(axis=0).astype(np.float16)[:, None]


@pytest.mark.behaviour("AMP-34")
def test_a_hook_that_changes_a_gradients_dtype_is_refused() -> None:
    v = impl.Parameter(_uniform(3, 3).numpy())
    handle = v.register_hook(lambda gradient: gradient.astype("float16"))
    with amp.auto_cast():
        product = v @ v
        assert product.dtype == "float16"
        loss = product.sum()
        with pytest.raises(RuntimeError, match="changed the dtype from float32 to float16"):
            loss.backward()
        assert v.grad is None
        handle.remove()
        loss.backward()

    assert np.asarray(v.grad).dtype == "float32"
    check_result(_gradient_of_the_square, v.grad, *_rounded("float16", v))


@pytest.mark.behaviour("AMP-35")
@pytest.mark.parametrize("place", ["cuda-emulated", "cuda"], indirect=True)
@pytest.mark.parametrize("leaf_on_device", [True, False])
def test_a_hook_that_moves_a_gradient_to_another_device_is_refused(leaf_on_device: bool, place: str) -> None:
    own, other = (place, "cpu") if leaf_on_device else ("cpu", place)
    v = to_tensor(_uniform(3, 3), stop_gradient=False, place=own)
    handle = v.register_hook(lambda gradient: gradient.to(other))
    with amp.auto_cast():
        product = v @ v
        assert product.dtype == "float16"
        loss = product.sum()
        with pytest.raises(RuntimeError, match=f"changed the place from {own} to {other}$"):
            loss.backward()
        assert v.grad is None
        handle.remove()
        v.register_hook(lambda gradient: gradient.to(other).to(own))
        loss.backward()
    assert isinstance(v.grad, Tensor) and v.grad.place == own
    check_result(_gradient_of_the_square, v.grad.numpy(), *_rounded("float16", v))
