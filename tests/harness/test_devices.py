"""A backend says which devices it has and what they are like. These are neither "cpu" nor "cuda"."""

import re
from typing import ClassVar

import numpy as np
import pytest

from opproof.harness import ConformanceError, check_op
from opproof.harness.backends.numpy import NumpyBackend
from opproof.harness.places import lookup
from opproof.harness.places.hardware import HOST, Device


class Elsewhere(np.ndarray):
    pass


def relu(x):
    return np.maximum(x, np.zeros((), x.dtype))


class Cards(NumpyBackend):
    """It lists `npu` and `board`, and also has `npu:0`, `npu:1` and so on."""

    places, array_devices = ("npu", "board"), ()
    in_process = ("npu", "npu:1", "board")
    device_traits: ClassVar = {"board": HOST}

    @classmethod
    def find_place(cls, name):
        return (name, "") if re.fullmatch(r"npu:\d+", name) else super().find_place(name)

    @classmethod
    def traits(cls, device):
        card = Device(assertion_spoils_process=True, model=lambda: f"Card {device}")
        return card if device.startswith("npu") else super().traits(device)

    def strays(self, array):
        return "another card" if isinstance(array, Elsewhere) else None

    def kernels(self):
        return {"relu": relu}


@pytest.fixture(autouse=True)
def cards(monkeypatch):
    monkeypatch.setitem(lookup.backend_classes(), "cards", Cards)


def checked(op, kernel, device):
    report = check_op(op, kernel, arrays="cards", device=device, dtypes=["float32"], effort="quick")
    return report.results[0]


def test_a_backend_may_have_a_place_that_it_does_not_list():
    assert "cards:npu:1" not in lookup.place_names()
    assert lookup.parsed("cards:npu:1") == (Cards, "npu:1", "")
    assert checked("relu", relu, "npu:1").device == "Card npu:1"


def test_a_device_that_the_backend_denies_is_refused():
    with pytest.raises(ValueError, match="unknown place 'cards:npu:x'; did you mean cards:npu"):
        lookup.parsed("cards:npu:x")
    with pytest.raises(ValueError, match="unknown device for cards arrays 'cpu'"):
        checked("relu", relu, "cpu")


def test_only_a_kernel_on_the_host_may_answer_elsewhere():
    def moving(x):
        return np.asarray(relu(x)).view(Elsewhere)

    assert checked("relu", moving, "board").status == "passed"
    with pytest.raises(ConformanceError, match="y is on another card, not npu"):
        checked("relu", moving, "npu")
