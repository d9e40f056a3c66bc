"""Training a ResNet in float16, and resuming it. behaviours.md lists the rows."""

from collections.abc import Iterable, Sequence
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
import pytest

from opproof import impl, reference
from opproof.harness import check_result
from opproof.impl import Tensor, amp, ops
from opproof.impl.optimizer import SGD, Momentum
from opproof.suites import _engines, _net_r, _places
from opproof.suites._net_r import Array

_LOSS_BOUND = {"O1": 1e-2, "O2": 1e-1}
_SCALE = 1024.0
_MOMENTUM = 0.9

# The stem's rate and that of the rest. They lower the loss by well over its bound. Ten larger steps would
# magnify any rounding towards that bound: in float32 too, if the starting weights are rounded to float16.
_RATES = {"sgd": (0.02, 0.02), "momentum": (0.1, 0.1), "groups": (0.03, 0.003)}

amp_engine = _engines.amp_engine
place = _places.place


class _Run:
    """Net R at a level, or in float32 with autocast and the scaler disabled. Each step judges itself."""

    def __init__(self, rule: str, level: str | None, *, seed: int = 90, growth_period: int = 2000) -> None:
        self.rule, self.level = rule, level
        self.model = _net_r.build(seed)
        self.scaler = amp.GradScaler(bool(level), _SCALE, incr_every_n_steps=growth_period)
        stem, *rest = parameters = self.model.parameters()
        assert stem is self.model.conv1.weight
        self.groups = list(zip(([stem], rest), _RATES[rule], strict=True))
        self.optimizer: SGD | Momentum
        if rule == "sgd":
            self.optimizer = SGD(_RATES[rule][0], parameters)
        elif rule == "momentum":
            self.optimizer = Momentum(_RATES[rule][0], _MOMENTUM, parameters, multi_precision=True)
        else:
            groups = [{"params": [stem], "learning_rate": 0.01}, {"params": rest, "learning_rate": 0.001}]
            self.optimizer = Momentum(3, _MOMENTUM, groups, multi_precision=True)
        self.parts: dict[str, Any] = {"model": self.model, "optimizer": self.optimizer, "scaler": self.scaler}

    def decorate(self) -> "_Run":
        self.unrounded = {parameter: parameter.numpy().copy() for parameter in self.model.parameters()}
        if self.level == "O2":
            amp.decorate(self.model, self.optimizer, level="O2", save_dtype="float32")
        assert self.model.conv1.weight.dtype == ("float16" if self.level == "O2" else "float32")
        return self

    def loss(self, images: Tensor, labels: Tensor) -> Tensor:
        with amp.auto_cast(bool(self.level), level=self.level or "O1"):
            logits = self.model(images)
            loss = ops.cross_entropy(logits, labels)
        assert logits.dtype == ("float16" if self.level else "float32")
        exact = _net_r.reference_loss(self.model.state_dict(), images.numpy(), labels.numpy())
        assert abs(float(loss) - exact) <= _LOSS_BOUND[self.level or "O1"]
        return loss

    def train(self, batches: Iterable[Sequence[Tensor]], *, by_minimize: bool = False) -> list[float]:
        return [self._step(self.loss(*batch), by_minimize) for batch in batches]

    def _step(self, loss: Tensor, by_minimize: bool) -> float:
        scale, scaled = self.scaler.get_loss_scaling(), self.scaler.scale(loss)
        assert float(scaled) == scale * float(loss)
        assert scale >= _SCALE if self.level else scale == 1
        self.optimizer.clear_grad()
        scaled.backward()
        raw = [_on_host(parameter.grad) for parameter in self.model.parameters()]
        _, *quotients = reference.check_finite_and_unscale(np.array([scale]), *raw)
        for_masters = self.scaler.is_enable() and self.optimizer.multi_precision
        # A power of two leaves one rounding.
        gradients = {
            parameter: quotient.astype(
                "float32" if for_masters and parameter.dtype == "float16" else parameter.dtype
            )
            for parameter, quotient in zip(self.model.parameters(), quotients, strict=True)
        }
        before = [self._state(members) for members, _ in self.groups]

        if by_minimize:
            self.scaler.minimize(self.optimizer, scaled)
        else:
            self.scaler.unscale_(self.optimizer)
            for parameter, gradient in gradients.items():
                np.testing.assert_array_equal(_on_host(parameter.grad), gradient, strict=True)
            self.scaler.step(self.optimizer)
            self.scaler.update()

        assert not self.scaler.found_inf
        for (members, rate), (weights, velocity) in zip(self.groups, before, strict=True):
            gradient, after = _flat(gradients[member] for member in members), self._state(members)
            if self.rule == "sgd":
                check_result("sgd", after[0], weights, gradient, lr=rate)
            else:
                check_result("momentum", after, weights, gradient, velocity, lr=rate, momentum=_MOMENTUM)
            stored = (self._weight(member).astype(member.dtype) for member in members)
            np.testing.assert_array_equal(_flat(members), _flat(stored))
        return float(loss)

    def _weight(self, parameter: Any) -> Array:
        if parameter.dtype == "float32":
            return _on_host(parameter)
        return _on_host(self.optimizer.state_of(parameter).get("master_weight", self.unrounded[parameter]))

    def _state(self, members: Sequence[Tensor]) -> tuple[Array, Array]:
        velocities = (self.optimizer.state_of(each).get("velocity", np.zeros(each.shape)) for each in members)
        return _flat(map(self._weight, members)), _flat(velocities)


def _on_host(values: Any) -> Array:
    return np.array(values.numpy() if isinstance(values, Tensor) else values)


def _flat(arrays: Iterable[Any]) -> Array:
    return np.concatenate([_on_host(array).astype("float32").ravel() for array in arrays])


def _batches(count: int) -> list[tuple[Tensor, Tensor]]:
    images, labels = (np.split(column, count) for column in _net_r.samples(count))
    return list(zip(map(impl.to_tensor, images), map(impl.to_tensor, labels), strict=True))


@cache
def _float32_losses(rule: str) -> list[float]:
    return _Run(rule, None).decorate().train(_batches(10))


def _check_losses(losses: list[float], baseline: list[float], level: str) -> None:
    assert baseline[0] - baseline[-1] > 2 * _LOSS_BOUND["O2"]
    assert 0 < np.abs(np.subtract(losses, baseline)).max() <= _LOSS_BOUND[level]


@pytest.mark.parametrize("feed", ["arrays", "loader"])
@pytest.mark.parametrize("level", ["O1", "O2"])
@pytest.mark.parametrize(
    "rule",
    [
        pytest.param("sgd", marks=pytest.mark.behaviour("AMP-30")),
        pytest.param("groups", marks=pytest.mark.behaviour("AMP-31")),
    ],
)
def test_every_loss_follows_the_float32_run(rule: str, level: str, feed: str) -> None:
    batches = _batches(10) if feed == "arrays" else impl.DataLoader(_net_r.samples(10), _net_r.BATCH_SIZE)
    _check_losses(_Run(rule, level).decorate().train(batches), _float32_losses(rule), level)


@pytest.mark.behaviour("AMP-32")
@pytest.mark.usefixtures("amp_engine")
@pytest.mark.parametrize("level", ["O1", "O2"])
def test_the_loss_after_minimize_follows_the_float32_run(level: str, place: str) -> None:
    def before_and_after(run: _Run) -> list[float]:
        (batch,) = _batches(1)
        assert {tensor.place for tensor in (*batch, *run.model.parameters())} == {place}
        return [*run.decorate().train([batch], by_minimize=True), float(run.loss(*batch))]

    _check_losses(before_and_after(_Run("momentum", level)), before_and_after(_Run("momentum", None)), level)


def _contents(state: Any) -> Any:
    if isinstance(state, dict):
        return {key: _contents(value) for key, value in state.items()}
    return (state.dtype, state.shape, state.numpy().tobytes()) if isinstance(state, Tensor) else state


def _check_same_ending(resumed: _Run, first_losses: list[float], level: str) -> None:
    """The scale doubles after steps 2 and 4, so the fourth needs both the saved scale and its counter."""
    whole, batches = _Run("momentum", level, growth_period=2).decorate(), _batches(4)
    assert first_losses + resumed.train(batches[3:]) == whole.train(batches)
    assert resumed.scaler.get_loss_scaling() == 4 * _SCALE
    for name, part in whole.parts.items():
        assert _contents(resumed.parts[name].state_dict()) == _contents(part.state_dict())


@pytest.mark.behaviour("AMP-21")
@pytest.mark.usefixtures("amp_engine")
def test_a_new_scaler_resumes_from_a_file(tmp_path: Path) -> None:
    run = _Run("momentum", "O1", growth_period=2).decorate()
    losses = run.train(_batches(4)[:3])
    impl.save(run.scaler.state_dict(), tmp_path / "scaler")
    run.scaler = run.parts["scaler"] = amp.GradScaler()
    run.scaler.set_state_dict(impl.load(tmp_path / "scaler"))
    assert run.scaler.get_loss_scaling() == 2 * _SCALE
    _check_same_ending(run, losses, "O1")


@pytest.mark.behaviour("AMP-28")
@pytest.mark.usefixtures("amp_engine")
def test_a_float32_checkpoint_resumes_in_a_model_that_is_decorated_afterwards(tmp_path: Path) -> None:
    run = _Run("momentum", "O2", growth_period=2).decorate()
    losses = run.train(_batches(4)[:3])
    impl.save({name: part.state_dict() for name, part in run.parts.items()}, tmp_path / "all")
    assert {tensor.dtype.name for tensor in impl.load(tmp_path / "all")["model"].values()} == {"float32"}
    fresh = _Run("momentum", "O2", seed=1)
    impl.restore(tmp_path / "all", **fresh.parts)
    _check_same_ending(fresh.decorate(), losses, "O2")
