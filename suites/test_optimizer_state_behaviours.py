"""Saving and restoring Adam. behaviours.md lists the rows."""

import math
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pytest

from opproof.impl import L2Decay, Tensor, load, nn, save, seed, to_tensor
from opproof.impl.optimizer import Adam, CosineAnnealingDecay, NoamDecay, Optimizer

from . import _engines
from ._adam_oracle import Settings, check_step

adam_engine = _engines.adam_engine


def through_a_file(state: dict[str, Any], folder: Path) -> dict[str, Any]:
    save(state, folder / "state.safetensors")
    return load(folder / "state.safetensors")


def contents(model: nn.Layer, optimizer: Optimizer) -> list[Any]:
    tensors = [each for param in model.parameters() for each in (param, *optimizer.state_of(param).values())]
    return [optimizer.get_lr(), *(tensor.numpy().tobytes() for tensor in tensors)]


def embedding_with_gradient() -> nn.Embedding:
    seed(0)
    embedding = nn.Embedding(10, 10)
    embedding(to_tensor([3, 1, 3])).backward(
        to_tensor(np.random.default_rng(0).normal(size=(3, 10)), "float32")
    )
    return embedding


@pytest.mark.behaviour("ADAM-14")
@pytest.mark.usefixtures("adam_engine")
def test_a_fixed_rate_is_restored_before_any_step(tmp_path: Path) -> None:
    params = embedding_with_gradient().parameters()
    saved = through_a_file(Adam(0.001, parameters=params).state_dict(), tmp_path)
    assert list(saved) == ["optimizer", "learning_rate", "schedule", "state", "beta_powers"]
    optimizer = Adam(0.5, parameters=params)
    optimizer.set_state_dict(saved)
    assert optimizer.get_lr() == 0.001
    check_step(optimizer, Settings(0.001))


@pytest.mark.behaviour("ADAM-14")
@pytest.mark.usefixtures("adam_engine")
def test_a_schedule_is_restored_before_any_step(tmp_path: Path) -> None:
    params = embedding_with_gradient().parameters()
    schedules = [CosineAnnealingDecay(0.1, 10) for _ in range(2)]
    old, new = (Adam(schedule, parameters=params, weight_decay=L2Decay(0.001)) for schedule in schedules)
    for _ in range(3):
        schedules[0].step()
    new.set_state_dict(through_a_file(old.state_dict(), tmp_path))
    for epoch in (3, 4):
        rate = 0.1 * math.cos(math.pi * epoch / 20) ** 2
        assert new.get_lr() == pytest.approx(rate)
        check_step(new, Settings(rate, l2=0.001))
        schedules[1].step()


class NoamRun:
    def __init__(self, weights: int, dtype: str = "float32") -> None:
        seed(weights)
        self.layer, self.schedule = nn.Linear(10, 10, dtype=dtype), NoamDecay(0.01, 100)
        self.optimizer = Adam(self.schedule, parameters=self.layer.parameters(), use_global_beta_pow=True)

    def train(self, step: int) -> None:
        self.schedule.step()
        self.optimizer.clear_grad()
        y = self.layer(to_tensor(np.random.default_rng(step).normal(size=(4, 10)), self.layer.weight.dtype))
        loss: Tensor = (y * y).mean()
        loss.backward()
        rate = 0.01**-0.5 * step * 100**-1.5
        check_step(self.optimizer, Settings(rate), step=partial(self.optimizer.minimize, loss))

    def saved_after_two_steps(self, folder: Path) -> dict[str, Any]:
        self.train(1)
        self.train(2)
        return through_a_file({"model": self.layer.state_dict(), "adam": self.optimizer.state_dict()}, folder)

    def check_refuses(self, saved: dict[str, Any], error: type[Exception], message: str) -> None:
        self.train(1)
        before = contents(self.layer, self.optimizer)
        with pytest.raises(error, match=message):
            self.optimizer.set_state_dict(saved)
        assert contents(self.layer, self.optimizer) == before


@pytest.mark.behaviour("ADAM-24")
def test_a_run_with_a_schedule_and_global_powers_resumes_bit_for_bit(tmp_path: Path) -> None:
    original, resumed = NoamRun(weights=0), NoamRun(weights=1)
    saved = original.saved_after_two_steps(tmp_path)
    resumed.layer.set_state_dict(saved["model"])
    resumed.optimizer.set_state_dict(saved["adam"])
    weight, bias = (resumed.optimizer.state_of(param)["beta1_pow"] for param in resumed.layer.parameters())
    assert weight is bias
    assert float(weight) == pytest.approx(0.9**3)
    for run in (original, resumed):
        run.train(3)
    assert contents(resumed.layer, resumed.optimizer) == contents(original.layer, original.optimizer)


@pytest.mark.behaviour("ADAM-25")
def test_float32_state_is_refused_by_a_float64_optimizer(tmp_path: Path) -> None:
    saved = NoamRun(weights=0).saved_after_two_steps(tmp_path)["adam"]
    message = r"state\.0\.moment1 must have dtype float64, not float32"
    NoamRun(weights=1, dtype="float64").check_refuses(saved, TypeError, message)


@pytest.mark.behaviour("ADAM-26")
def test_a_power_of_two_elements_is_refused(tmp_path: Path) -> None:
    saved = NoamRun(weights=0).saved_after_two_steps(tmp_path)["adam"]
    saved["global_beta_powers"]["0"]["beta1_pow"] = to_tensor([0.9, 0.9], "float32")
    message = r"global_beta_powers\.0\.beta1_pow must have shape \(1,\), not \(2,\)"
    NoamRun(weights=1).check_refuses(saved, ValueError, message)
