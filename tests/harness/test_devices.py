"""A backend says which devices it has and what they are like. These are neither "cpu" nor "cuda"."""

import json
import re
from pathlib import Path
from typing import ClassVar

import numpy as np
import pytest
from command import exit_status_of

from opproof import reference
from opproof.harness import ConformanceError, Device, check_op
from opproof.harness.backends.numpy import NumpyBackend
from opproof.harness.places import lookup


class Elsewhere(np.ndarray):
    pass


def relu(x):
    return np.maximum(x, np.zeros((), x.dtype))


class Cards(NumpyBackend):
    """It lists `npu` and `board`, and also has `npu:0`, `npu:1` and so on."""

    places, array_devices = ("npu", "board"), ()
    in_process = ("npu", "npu:1", "board")
    device_traits: ClassVar = {"board": Device(is_host=True)}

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
        return {"relu": relu, "abs": np.negative}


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


def test_the_command_and_a_list_of_known_failures_take_such_a_place():
    options = ["--place=cards:npu:1", "--op=relu", "--op=abs", "--dtype=float32", "--effort=quick"]
    assert exit_status_of("run", *options, "--write-known", "known.toml") == 1
    assert "cards:npu:1" in Path("known.toml").read_text()
    assert exit_status_of("run", *options, "--known", "known.toml", "--json", "report.json") == 0
    results = json.loads(Path("report.json").read_text())["results"]
    assert {(each["op"], each["status"], each["device"]) for each in results} == {
        ("relu", "passed", "Card npu:1"),
        ("abs", "known", "Card npu:1"),
    }


@pytest.mark.parametrize(("device", "is_spared"), [("npu", True), ("board", False)])
def test_a_bad_index_is_not_tried_where_an_assertion_would_spoil_the_process(device, is_spared):
    notes = checked("embedding", reference.embedding, device).notes
    assert any("would spoil this process" in note for note in notes) == is_spared
