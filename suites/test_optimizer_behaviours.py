"""Adam as an object that trains layers, on dense gradients. behaviours.md lists the rows."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pytest

from opproof.impl import L1Decay, L2Decay, ParamAttr, Tensor, nn, seed, to_tensor
from opproof.impl.optimizer import Adam, AdamW, ClipGradByGlobalNorm, Optimizer

from . import _engines
from ._adam_oracle import Settings, check_step

_PATHS: tuple[dict[str, bool], ...] = ({}, {"use_multi_tensor": True}, {"flatten_param_grads": True})

adam_engine = _engines.adam_engine


@pytest.fixture(autouse=True)
def _seeded() -> None:
    seed(10)


def backward(model: nn.Layer, step: int, dtype: str = "float32") -> None:
    """From random inputs and cotangents, so that no two steps or elements have the same gradient."""
    rng = np.random.default_rng(step)
    model.clear_gradients()
    y = model(to_tensor(rng.normal(size=(5, model.parameters()[0].shape[1])), dtype))
    y.backward(to_tensor(rng.normal(size=y.shape), dtype))


def counting_input() -> Tensor:
    return to_tensor(np.arange(26).reshape(2, 13), "float32")


@pytest.mark.behaviour("ADAM-10")
@pytest.mark.parametrize("dtype", ["float64", "float32", "float16", "bfloat16"])
@pytest.mark.parametrize(
    ("given", "decay"), [({"weight_decay": 0.5}, 0.5), ({}, 0.01), ({"weight_decay": 0}, 0.0)]
)
def test_adamw_shrinks_the_parameter_and_hides_it_from_the_moments(
    given: dict[str, Any], decay: float, dtype: str
) -> None:
    layer = nn.Linear(7, 9, dtype=dtype)
    optimizer = AdamW(0.3, 0.78, 0.836, 0.1, layer.parameters(), **given)
    for step in range(3):
        backward(layer, step, dtype)
        check_step(optimizer, Settings(0.3, 0.78, 0.836, 0.1, decoupled=decay))


@pytest.mark.behaviour("ADAM-12")
@pytest.mark.usefixtures("adam_engine")
@pytest.mark.parametrize(
    ("given", "expected"),
    [
        ({}, Settings(0.01)),
        # At the default ε the two forms lie within rounding of each other.
        ({"epsilon": 0.1}, Settings(0.01, epsilon=0.1)),
        ({"epsilon": 0.1, "epsilon_form": "raw"}, Settings(0.01, epsilon=0.1, is_raw=True)),
    ],
)
def test_a_layer_steps_from_a_non_scalar_output(given: dict[str, Any], expected: Settings) -> None:
    layer = nn.Linear(13, 5)
    optimizer = Adam(0.01, parameters=layer.parameters(), **given)
    for sign in (1, -0.3):
        layer(counting_input() * sign).backward()
        check_step(optimizer, expected)
        optimizer.clear_grad()
        assert [param.grad for param in layer.parameters()] == [None, None]


@pytest.mark.behaviour("ADAM-13")
@pytest.mark.usefixtures("adam_engine")
@pytest.mark.parametrize("clip_norm", [1.0, 1000.0], ids=["clipped", "within the limit"])
@pytest.mark.parametrize("decay", [0.0, 0.5])
def test_gradients_are_clipped_by_their_joint_norm_before_the_decay(clip_norm: float, decay: float) -> None:
    layer = nn.Linear(13, 5)
    clip = ClipGradByGlobalNorm(clip_norm)
    optimizer = Adam(0.1, parameters=layer.parameters(), weight_decay=decay, grad_clip=clip)
    for scale in (1, -0.1):
        layer(counting_input() * scale).backward()
        check_step(optimizer, Settings(0.1, l2=decay), clip_norm=clip_norm)
        optimizer.clear_grad()


@pytest.mark.behaviour("ADAM-15")
def test_a_tensor_is_no_learning_rate() -> None:
    params, rate = nn.Linear(2, 2).parameters(), to_tensor([0.1], "float32")
    with pytest.raises(TypeError, match="learning_rate must be a number, not Tensor"):
        Adam(rate, parameters=params)  # type: ignore[arg-type]


@pytest.mark.behaviour("ADAM-16")
@pytest.mark.usefixtures("adam_engine")
def test_a_new_rate_is_read_back_exactly_and_used() -> None:
    layer = nn.Linear(4, 3)
    optimizer = Adam(0.1, parameters=layer.parameters())
    backward(layer, 0)
    check_step(optimizer, Settings(0.1))
    optimizer.set_lr(0.01)
    assert optimizer.get_lr() == 0.01
    backward(layer, 1)
    check_step(optimizer, Settings(0.01))


@pytest.mark.behaviour("ADAM-17")
def test_the_rate_cannot_be_set_to_a_tensor() -> None:
    optimizer, rate = Adam(0.1, parameters=nn.Linear(2, 2).parameters()), to_tensor([0.01], "float32")
    with pytest.raises(TypeError, match="learning_rate must be a number, not Tensor"):
        optimizer.set_lr(rate)  # type: ignore[arg-type]
    assert optimizer.get_lr() == 0.1


@pytest.mark.behaviour("ADAM-18")
@pytest.mark.parametrize("value", [-1.0, to_tensor([-1], "float32")], ids=["number", "tensor"])
@pytest.mark.parametrize("name", ["beta1", "beta2", "epsilon"])
def test_a_negative_beta_or_epsilon_is_refused_at_once(name: str, value: Any) -> None:
    params = nn.Linear(2, 2).parameters()
    with pytest.raises(ValueError, match=rf"^{name} must .*, not -1\.0$"):
        Adam(0.1, parameters=params, **{name: value})


@pytest.mark.behaviour("ADAM-27")
def test_the_settings_of_a_group_stay_in_that_group() -> None:
    first, second = nn.Linear(13, 5), nn.Linear(5, 3)
    own = {"weight_decay": 0.001, "beta1": 0.1, "beta2": 0.99}
    # The group with overrides comes between two without, so a leak in either direction shows.
    groups: list[dict[str, Any]] = [
        {"params": [first.weight]},
        {"params": second.parameters(), **own},
        {"params": [first.bias]},
    ]
    optimizer = Adam(0.01, parameters=groups, weight_decay=0.1)
    plain, overridden = Settings(0.01, l2=0.1), Settings(0.01, 0.1, 0.99, l2=0.001)
    for step in range(3):
        backward(nn.Sequential(first, second), step)
        check_step(optimizer, [plain, overridden, overridden, plain])


def check_every_path(
    build: Callable[..., tuple[nn.Layer, Optimizer]], expected: Settings | Sequence[Settings], dtype: str
) -> None:
    """Each path is held to the reference at every step, and all of them end on the same bits."""
    endings = set()
    for path in _PATHS:
        seed(10)
        model, optimizer = build(multi_precision=True, **path)
        for step in range(2):
            backward(model, step, dtype)
            check_step(optimizer, expected)
        assert {param.dtype.name for param in model.parameters()} == {dtype}
        endings.add(tuple(param.numpy().tobytes() for param in model.parameters()))
    assert len(endings) == 1


@pytest.mark.parametrize(
    "dtype", ["float32", pytest.param("bfloat16", marks=pytest.mark.behaviour("ADAM-32"))]
)
class TestMultiTensor:
    @pytest.mark.behaviour("ADAM-28")
    @pytest.mark.usefixtures("adam_engine")
    def test_one_call_over_many_tensors_steps_each_of_them(self, dtype: str) -> None:
        def build(**options: Any) -> tuple[nn.Layer, Optimizer]:
            layer = nn.Linear(5, 5, dtype=dtype)
            return layer, Adam(0.01, parameters=layer.parameters(), **options)

        check_every_path(build, Settings(0.01), dtype)

    @pytest.mark.behaviour("ADAM-29")
    @pytest.mark.usefixtures("adam_engine")
    @pytest.mark.parametrize(
        ("regularizer", "decay"),
        [(L2Decay(1.0), {"l2": 1.0}), (L1Decay(0.3), {"l1": 0.3}), (None, {"l2": 0.1})],
    )
    def test_a_parameter_keeps_its_own_rate_and_decay(self, regularizer: Any, decay: Any, dtype: str) -> None:
        def build(**options: Any) -> tuple[nn.Layer, Optimizer]:
            attr = ParamAttr(learning_rate=0.5, regularizer=regularizer)
            layer = nn.Linear(5, 5, weight_attr=attr, dtype=dtype)
            return layer, Adam(0.01, parameters=layer.parameters(), weight_decay=0.1, **options)

        check_every_path(build, [Settings(0.005, **decay), Settings(0.01, l2=0.1)], dtype)

    @pytest.mark.behaviour("ADAM-30")
    @pytest.mark.usefixtures("adam_engine")
    def test_two_groups_keep_their_different_settings(self, dtype: str) -> None:
        first = {"weight_decay": 0.001, "beta1": 0.1, "beta2": 0.99}
        second = {"weight_decay": 0.3, "beta1": 0.7, "beta2": 0.8, "epsilon": 0.1, "learning_rate": 4}

        def build(**options: Any) -> tuple[nn.Layer, Optimizer]:
            layers = [nn.Linear(5, 5, dtype=dtype) for _ in range(2)]
            groups = [
                {"params": layer.parameters(), **own}
                for layer, own in zip(layers, (first, second), strict=True)
            ]
            return nn.Sequential(*layers), Adam(0.01, parameters=groups, **options)

        expected = [Settings(0.01, 0.1, 0.99, l2=0.001)] * 2 + [Settings(0.04, 0.7, 0.8, 0.1, l2=0.3)] * 2
        check_every_path(build, expected, dtype)


@pytest.mark.parametrize("use_global_beta_pow", [False, True])
def test_betas_and_epsilon_are_read_from_their_tensors_at_each_step(use_global_beta_pow: bool) -> None:
    layer, expected = nn.Linear(4, 3), Settings(0.1)
    beta1, beta2, epsilon = (to_tensor([0.5], "float32") for _ in range(3))
    optimizer = Adam(0.1, beta1, beta2, epsilon, layer.parameters(), use_global_beta_pow=use_global_beta_pow)
    for step, values in enumerate([(0.85, 0.95, 0.1), (0.3, 0.6, 0.4)]):
        beta1.numpy()[0], beta2.numpy()[0], epsilon.numpy()[0] = values
        backward(layer, step)
        check_step(optimizer, replace(expected, beta1=values[0], beta2=values[1], epsilon=values[2]))
