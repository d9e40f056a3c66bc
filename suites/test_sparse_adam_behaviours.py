"""Adam on gradients that list only some rows. behaviours.md lists the behaviours."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pytest

from opproof.impl import L1Decay, Parameter, SparseRows, Tensor, gather_rows, nn, seed, to_tensor
from opproof.impl.optimizer import Adam, Optimizer
from opproof.reference import adam_step_sparse

from . import _engines, _places
from ._adam_oracle import Settings, check_step

_HEIGHT, _WIDTH, _ROWS = 10, 12, [0, 4, 7]
_DTYPES = ["float64", "float32", "float16", "bfloat16"]

adam_engine = _engines.adam_engine
place = _places.place


def check_tenth_step(state: list[Any], rows: list[int], values: Any, dtype: str, *, lazy: bool) -> Any:
    """Returns the parameter."""
    table, *moments = (to_tensor(array, dtype) for array in state)
    optimizer = Adam(2, 0.78, 0.836, 1e-4, [table], lazy_mode=lazy, epsilon_form="raw")
    powers = (to_tensor([beta**10], "float64" if dtype == "float64" else "float32") for beta in (0.78, 0.836))
    saved = {
        "state": {"0": dict(zip(("moment1", "moment2"), moments, strict=True))},
        "beta_powers": {"0": dict(zip(("beta1_pow", "beta2_pow"), powers, strict=True))},
    }
    optimizer.set_state_dict(optimizer.state_dict() | saved)
    table.grad = SparseRows(to_tensor(rows), to_tensor(values, dtype), _HEIGHT)
    check_step(optimizer, Settings(2.0, 0.78, 0.836, 1e-4, is_raw=True, lazy=lazy))
    return table.numpy()


def step_from_fives(*, lazy: bool) -> Any:
    values = np.ones((len(_ROWS), _WIDTH))
    values[0, 0], values[2, 8] = 2, 4
    fives = np.full((_HEIGHT, _WIDTH), 5)
    table = check_tenth_step([fives] * 3, _ROWS, values, "float32", lazy=lazy)
    inputs = dict.fromkeys(("Param", "Moment1", "Moment2"), fives)
    scalars = {"LearningRate": 2, "Beta1Pow": 0.78**10, "Beta2Pow": 0.836**10}
    attributes = {"beta1": 0.78, "beta2": 0.836, "epsilon": 1e-4}
    expected = adam_step_sparse(inputs | scalars, attributes, _HEIGHT, _ROWS, _WIDTH, values, lazy)[0]
    assert table == pytest.approx(expected)
    return table


def step_with_duplicates(dtype: str, *, lazy: bool) -> tuple[Any, Any]:
    """The parameter before and after."""
    rng = np.random.default_rng(0)
    state = [rng.uniform(low, 1, (_HEIGHT, _WIDTH)).astype(dtype) for low in (-1, -1, 0.1)]
    rows = [7, 0, 7, 4, 7, 0]
    return state[0], check_tenth_step(state, rows, rng.normal(size=(len(rows), _WIDTH)), dtype, lazy=lazy)


@pytest.mark.behaviour("ADAM-08")
@pytest.mark.usefixtures("place")
def test_rows_that_are_not_listed_step_with_a_zero_gradient() -> None:
    table = step_from_fives(lazy=False)
    assert [table[1, 0], table[4, 0], table[7, 8]] == pytest.approx([1.2009648, 1.0631437, 1.3503838])


@pytest.mark.behaviour("ADAM-08")
@pytest.mark.usefixtures("place")
@pytest.mark.parametrize("dtype", _DTYPES)
def test_duplicates_are_summed_before_they_are_squared(dtype: str) -> None:
    before, after = step_with_duplicates(dtype, lazy=False)
    assert (before != after).any(axis=1).all()


@pytest.mark.behaviour("ADAM-09")
@pytest.mark.usefixtures("place")
def test_a_lazy_step_moves_only_the_listed_rows() -> None:
    table = step_from_fives(lazy=True)
    assert [table[4, 0], table[7, 8]] == pytest.approx([1.0631437, 1.3503838])
    assert (np.delete(table, _ROWS, axis=0) == 5).all()


@pytest.mark.behaviour("ADAM-09")
@pytest.mark.usefixtures("place")
@pytest.mark.parametrize("dtype", _DTYPES)
def test_a_lazy_step_sums_duplicates_too(dtype: str) -> None:
    before, after = step_with_duplicates(dtype, lazy=True)
    assert np.flatnonzero((before != after).any(axis=1)).tolist() == _ROWS


@pytest.mark.behaviour("ADAM-19")
@pytest.mark.usefixtures("adam_engine")
@pytest.mark.parametrize("lazy", [False, True])
@pytest.mark.parametrize("decay", [0.01, L1Decay(0.01)])
def test_a_sparse_gradient_with_weight_decay_is_refused_before_anything_moves(decay: Any, lazy: bool) -> None:
    seed(0)
    head, embedding = nn.Linear(10, 3), nn.Embedding(10, 10, sparse=True)
    params = [*head.parameters(), embedding.weight]
    optimizer = Adam(0.01, parameters=params, weight_decay=decay, lazy_mode=lazy)
    head(embedding(to_tensor(np.arange(10).reshape(10, 1)))).sum().backward()
    before = [param.numpy().tobytes() for param in params]
    with pytest.raises(RuntimeError, match="gradient of parameter 2 is sparse, and weight decay"):
        optimizer.step()
    assert [param.numpy().tobytes() for param in params] == before
    assert not any(map(optimizer.state_of, params))


class GatherNet(nn.Layer):
    def __init__(self) -> None:
        self.gathered, self.added = (Parameter(np.ones((3, 1, 2), "float32")) for _ in range(2))

    def forward(self, indices: Tensor, label: Tensor) -> Tensor:
        return gather_rows(self.gathered, indices) + self.added


@dataclass
class TrainingStep:
    """Returns the output from before its update."""

    net: GatherNet
    optimizer: Optimizer

    def __call__(self, rows: list[int]) -> Any:
        self.optimizer.clear_grad()
        output = self.net(to_tensor(rows, "int32"), to_tensor(np.zeros((2, 1, 2)), "float32"))
        output.backward()
        assert isinstance(self.net.gathered.grad, SparseRows)
        check_step(self.optimizer, Settings(0.1, is_raw=True, lazy=True))
        return output.numpy()


def lazily_trained() -> tuple[GatherNet, Optimizer]:
    net = GatherNet()
    return net, Adam(0.1, parameters=net.parameters(), lazy_mode=True, epsilon_form="raw", offload=True)


def by_row(*values: float) -> Any:
    return pytest.approx(np.repeat(values, 2).reshape(3, 1, 2))


@pytest.mark.behaviour("MS-04")
@pytest.mark.usefixtures("adam_engine")
def test_a_gather_trains_lazily_with_its_duplicates_summed() -> None:
    net, optimizer = lazily_trained()
    train = TrainingStep(net, optimizer)
    assert train([0, 0, 1]) == by_row(2, 2, 2)
    assert net.gathered.numpy() == by_row(0.9, 0.9, 1)
    # The output would be the same with the duplicate dropped, but this moment would not.
    assert optimizer.state_of(net.gathered)["moment1"].numpy() == by_row(0.2, 0.1, 0)
    assert train([0, 0, 1]) == by_row(1.8000001, 1.8000001, 1.8000001)

    # Rows 0 and 1 have momentum by now, so a step that is not lazy would move them.
    before = net.gathered.numpy().copy()
    train([2, 2, 2])
    assert (net.gathered.numpy() != before).any(axis=(1, 2)).tolist() == [False, False, True]


@pytest.mark.behaviour("MS-05")
def test_the_state_outlives_the_wrapper_that_took_the_step() -> None:
    net, optimizer = lazily_trained()
    outputs = [TrainingStep(net, optimizer)([0, 0, 1]) for _ in range(2)]
    assert outputs[1] == by_row(1.8000001, 1.8000001, 1.8000001)
    # A fresh optimizer would have the same parameters, but the moments and the power of a first step.
    state = optimizer.state_of(net.gathered)
    assert state["moment1"].numpy() == by_row(0.38, 0.19, 0)
    assert float(state["beta1_pow"]) == pytest.approx(0.9**3)
