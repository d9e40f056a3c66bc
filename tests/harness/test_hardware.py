import os

import psutil
import pytest

from opproof.harness.places import hardware, process


def unknown_name(name):
    raise ValueError("unrecognized configuration name")


@pytest.mark.parametrize(
    "sysconf", [None, unknown_name, lambda name: -1], ids=["absent", "refusing", "unsure"]
)
def test_the_memory_is_known_without_sysconf(monkeypatch, sysconf):
    monkeypatch.setattr(hardware, "_CONTAINER_LIMITS", ())
    monkeypatch.setattr(os, "sysconf", sysconf) if sysconf else monkeypatch.delattr(os, "sysconf")
    assert process.machine_memory() == psutil.virtual_memory().total


def test_the_cpu_has_a_name_where_the_system_hides_its_model(monkeypatch):
    def hidden(*args, **kwargs):
        raise PermissionError

    monkeypatch.setattr(hardware.Path, "read_text", hidden)
    assert hardware.cpu_model.__wrapped__()
