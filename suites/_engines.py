"""The fixtures that repeat a behaviour test with layers, loss scaling and optimizer steps captured."""

from collections.abc import Iterator
from functools import cache, partial
from typing import Any

import pytest

from opproof.harness.backends.impl.training import captured_step
from opproof.impl import amp, nn, static
from opproof.impl.optimizer import Optimizer
from opproof.impl.static.scope import Scope


@pytest.fixture(params=["eager", pytest.param("captured", marks=pytest.mark.behaviour("AMP-36"))])
def amp_engine(request: pytest.FixtureRequest) -> Iterator[None]:
    yield from _engine(request)


@pytest.fixture(params=["eager", pytest.param("captured", marks=pytest.mark.behaviour("ADAM-33"))])
def adam_engine(request: pytest.FixtureRequest) -> Iterator[None]:
    yield from _engine(request)


def _engine(request: pytest.FixtureRequest) -> Iterator[None]:
    if "place" in request.fixturenames:
        request.getfixturevalue("place")  # first, since it may skip the test
    if request.param == "eager":
        yield
        return
    step, run = Optimizer.step, Scope.run
    runs: list[None] = []
    steps = cache(lambda optimizer: captured_step(optimizer, partial(step, optimizer)))

    def counted(*args: Any, **kwargs: Any) -> None:
        runs.append(None)
        run(*args, **kwargs)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(nn.Layer, "__call__", static.to_static(nn.Layer.__call__))
        patch.setattr(amp.GradScaler, "scale", static.to_static(amp.GradScaler.scale))
        patch.setattr(Optimizer, "step", lambda optimizer, skip=None: steps(optimizer)(skip))
        patch.setattr(Scope, "run", counted)
        yield
    assert runs, "no program ran, so this test says nothing about captured code"
