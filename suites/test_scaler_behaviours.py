"""`GradScaler`: scaling, skipping, call order, settings and state. behaviours.md lists the rows."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from opproof import impl, reference
from opproof.harness import check_result
from opproof.impl import Tensor, amp, nn
from opproof.impl.optimizer import SGD
from opproof.suites import _engines

_SCALE = 1024.0
_RATE = 0.01
_UNUSUAL: dict[str, Any] = {
    "init_loss_scaling": 14,
    "incr_ratio": 233,
    "decr_ratio": 0.523,
    "incr_every_n_steps": 1090,
    "decr_every_n_nan_or_inf": 20,
}
amp_engine = _engines.amp_engine


class _Problem:
    """A convolution with a mean loss, after its backward pass."""

    def __init__(self, conv: nn.Conv2D, x: NDArray[Any], scaler: amp.GradScaler | None) -> None:
        self.conv, self.x = conv, x
        self.optimizer = SGD(_RATE, conv.parameters())
        self.start = [parameter.numpy().copy() for parameter in conv.parameters()]
        self.loss = conv(Tensor(x)).mean()
        self.scaled = scaler.scale(self.loss) if scaler else self.loss
        self.scaled.backward()

    def check_gradients(self, scale: float) -> None:
        """Each output has the same cotangent, so every filter's gradient sums the same windows."""
        filters, _, size, _ = self.conv.weight.shape
        padded = np.pad(self.x[0], [(0, 0), *[(self.conv.padding,) * 2] * 2])
        windows = sliding_window_view(padded, (size, size), (1, 2))[
            :, :: self.conv.stride, :: self.conv.stride
        ]
        columns = np.moveaxis(windows, 0, 2).reshape(-1, 3 * size * size)
        dy = np.full((filters, len(columns)), scale / (filters * len(columns)), "float32")
        dweight, dbias = (np.asarray(parameter.grad) for parameter in self.conv.parameters())
        check_result("matmul", dweight.reshape(filters, -1), dy, columns)
        check_result("sum", dbias, dy, axis=1, keepdims=False)

    def check_step(self) -> None:
        self.check_gradients(scale=1)
        for parameter, start in zip(self.conv.parameters(), self.start, strict=True):
            check_result("sgd", parameter, start, parameter.grad, lr=_RATE)

    def parameter_bytes(self) -> list[bytes]:
        return [parameter.numpy().tobytes() for parameter in self.conv.parameters()]


def _conv_b(scaler: amp.GradScaler | None, poison: float | None = None) -> _Problem:
    impl.seed(10)
    x = np.random.default_rng(10).random((1, 3, 128, 128), "float32")
    if poison is not None:
        x[0, 1, 70, 31] = poison
    return _Problem(nn.Conv2D(3, 64, 7, stride=2, padding=3), x, scaler)


def _conv_a(scaler: amp.GradScaler) -> _Problem:
    impl.seed(0)
    x = np.random.default_rng(0).uniform(-1, 1, (10, 3, 32, 32)).astype("float32")
    return _Problem(nn.Conv2D(3, 2, 3), x, scaler)


def _scales(scaler: amp.GradScaler, overflows: Sequence[int]) -> list[float]:
    """The factor that a loss is multiplied by, after each of these iterations."""
    parameter = impl.Parameter(np.zeros(1, "float32"))
    optimizer, seen = SGD(_RATE, [parameter]), []
    for overflow in overflows:
        optimizer.clear_grad()
        scaler.scale((parameter * (np.inf if overflow else 1.0)).sum()).backward()
        scaler.step(optimizer)
        scaler.update()
        assert scaler.found_inf == bool(overflow)
        seen.append(float(scaler.scale(impl.to_tensor(1, "float32"))))
    return seen


def _reference_scales(overflows: Sequence[int], init_loss_scaling: float, **settings: Any) -> list[float]:
    state, seen = (np.array([init_loss_scaling], "float32"), np.zeros(1, int), np.zeros(1, int)), []
    for overflow in overflows:
        state = reference.update_loss_scaling(np.array([overflow], bool), *state, **settings)
        seen.append(float(state[0][0]))
    return seen


def _settings(scaler: amp.GradScaler) -> dict[str, float]:
    return {name: getattr(scaler, f"get_{name}")() for name in _UNUSUAL}


@pytest.mark.behaviour("AMP-09")
@pytest.mark.usefixtures("amp_engine")
def test_scaling_by_a_power_of_two_is_exact() -> None:
    x = np.random.default_rng(0).random((10, 1024), "float32")
    scaled = amp.GradScaler(init_loss_scaling=_SCALE).scale(impl.to_tensor(x))
    np.testing.assert_array_equal(scaled.numpy(), x * 1024, strict=True)


@pytest.mark.behaviour("AMP-10")
@pytest.mark.usefixtures("amp_engine")
def test_minimize_steps_with_unscaled_gradients_and_returns_them() -> None:
    scaler = amp.GradScaler(init_loss_scaling=_SCALE)
    scaled, plain = _conv_b(scaler), _conv_b(None)
    scaled.check_gradients(_SCALE)
    returned = scaler.minimize(scaled.optimizer, scaled.scaled), plain.optimizer.minimize(plain.loss)
    for problem, result in zip((scaled, plain), returned, strict=True):
        assert result == ([], [(parameter, parameter.grad) for parameter in problem.conv.parameters()])
        problem.check_step()
    assert scaled.parameter_bytes() == plain.parameter_bytes()


@pytest.mark.behaviour("AMP-11")
@pytest.mark.usefixtures("amp_engine")
def test_step_and_update_equal_a_plain_step() -> None:
    scaler = amp.GradScaler(init_loss_scaling=_SCALE)
    scaled, plain = _conv_b(scaler), _conv_b(None)
    scaled.check_gradients(_SCALE)
    scaler.step(scaled.optimizer)
    scaler.update()
    plain.optimizer.step()
    scaled.check_step()
    assert not scaler.found_inf
    assert scaled.parameter_bytes() == plain.parameter_bytes()


@pytest.mark.behaviour("AMP-12")
@pytest.mark.usefixtures("amp_engine")
@pytest.mark.parametrize("poison", [np.nan, np.inf, -np.inf])
def test_an_overflow_skips_the_step_and_halves_the_scale(poison: float) -> None:
    scaler = amp.GradScaler(init_loss_scaling=_SCALE)
    problem = _conv_b(scaler, poison)
    # The bias has a finite gradient, and must not move either.
    np.testing.assert_array_equal(np.asarray(problem.conv.parameters()[1].grad), np.full(64, _SCALE / 64))
    scaler.minimize(problem.optimizer, problem.scaled)
    assert scaler.found_inf
    assert problem.parameter_bytes() == [start.tobytes() for start in problem.start]
    assert scaler.get_loss_scaling() == 512


@pytest.mark.parametrize(
    ("first", "second"),
    [
        pytest.param("unscale_", "unscale_", marks=pytest.mark.behaviour("AMP-13")),
        pytest.param("step", "unscale_", marks=pytest.mark.behaviour("AMP-14")),
        pytest.param("step", "step", marks=pytest.mark.behaviour("AMP-15")),
    ],
)
def test_a_call_out_of_order_is_refused_until_the_update(first: str, second: str) -> None:
    scaler = amp.GradScaler(init_loss_scaling=_SCALE)
    problem = _conv_a(scaler)
    assert float(problem.scaled) == _SCALE * float(problem.loss) != 0
    refused: Callable[[SGD], None] = getattr(scaler, second)

    def snapshot() -> tuple[Any, ...]:
        gradients = [np.asarray(parameter.grad).tobytes() for parameter in problem.conv.parameters()]
        return problem.parameter_bytes(), gradients, scaler.state_dict()

    getattr(scaler, first)(problem.optimizer)
    before = snapshot()
    with pytest.raises(RuntimeError, match=rf"^{second}\(\) cannot follow {first}\(\) .* without an update"):
        refused(problem.optimizer)
    assert snapshot() == before
    scaler.update()
    refused(problem.optimizer)
    assert snapshot() != before


@pytest.mark.behaviour("AMP-16")
@pytest.mark.usefixtures("amp_engine")
def test_the_getters_return_the_settings_that_drive_the_scale() -> None:
    settings: dict[str, Any] = dict(zip(_UNUSUAL, (1024, 2, 0.5, 1000, 2), strict=True))
    scaler = amp.GradScaler(enable=True, use_dynamic_loss_scaling=True, **settings)
    assert (scaler.is_enable(), scaler.is_use_dynamic_loss_scaling()) == (True, True)
    assert _settings(scaler) == settings
    assert _scales(scaler, [1, 0, 1, 1] + [0] * 1000) == [1024] * 3 + [512] * 1000 + [1024]
    assert _settings(scaler) == settings


@pytest.mark.behaviour("AMP-16")
@pytest.mark.usefixtures("amp_engine")
@pytest.mark.parametrize(("dynamic", "expected"), [(True, [8, 16, 16, 16, 16, 8, 8, 16]), (False, [8] * 8)])
def test_only_consecutive_steps_move_a_dynamic_scale(dynamic: bool, expected: list[float]) -> None:
    scaler = amp.GradScaler(
        init_loss_scaling=8, incr_every_n_steps=2, decr_every_n_nan_or_inf=2, use_dynamic_loss_scaling=dynamic
    )
    assert scaler.is_use_dynamic_loss_scaling() == dynamic
    assert _scales(scaler, [0, 0, 1, 0, 1, 1, 0, 0]) == expected


@pytest.mark.behaviour("AMP-17")
@pytest.mark.usefixtures("amp_engine")
def test_the_setters_change_the_getters_and_the_rule() -> None:
    settings: dict[str, Any] = dict(zip(_UNUSUAL, (100, 3, 0.1, 200, 4), strict=True))
    scaler, overflows = amp.GradScaler(), [0] * 200 + [1] * 12
    for name, value in settings.items():
        getattr(scaler, f"set_{name}")(value)
    assert _settings(scaler) == settings
    scales = _scales(scaler, overflows)
    assert scales == _reference_scales(overflows, **settings)
    assert list(dict.fromkeys(scales)) == [100, 300, 30, 3, 1]


@pytest.mark.behaviour("AMP-18")
@pytest.mark.usefixtures("amp_engine")
@pytest.mark.parametrize(("overflow", "period"), [(0, 1090), (1, 20)], ids=["growth", "back-off"])
def test_a_state_carries_the_settings_and_the_counters(overflow: int, period: int, tmp_path: Path) -> None:
    saved, loaded = amp.GradScaler(**_UNUSUAL), amp.GradScaler()
    _scales(saved, [overflow] * (period - 2))
    impl.save(saved.state_dict(), tmp_path / "scaler")
    loaded.set_state_dict(impl.load(tmp_path / "scaler"))
    assert _settings(loaded) == _UNUSUAL
    scales = _scales(loaded, [overflow] * 2)
    assert scales == _reference_scales([overflow] * period, **_UNUSUAL)[-2:]
    assert scales[0] == 14 != scales[1]


@pytest.mark.behaviour("AMP-19")
def test_a_disabled_scaler_stays_disabled_when_it_loads_a_state() -> None:
    scaler = amp.GradScaler(enable=False)
    scaler.set_state_dict(amp.GradScaler(**_UNUSUAL).state_dict())
    assert not scaler.is_enable()
    problem = _conv_b(scaler)
    problem.check_gradients(scale=1)
    scaler.minimize(problem.optimizer, problem.scaled)
    problem.check_step()


@pytest.mark.behaviour("AMP-20")
def test_an_empty_state_is_refused() -> None:
    scaler = amp.GradScaler(**_UNUSUAL)
    with pytest.raises(RuntimeError, match="the scaler's state is empty"):
        scaler.set_state_dict({})
    assert (_settings(scaler), scaler.get_loss_scaling()) == (_UNUSUAL, 14)
