import logging

import pytest


def pytest_addoption(parser):
    parser.addoption("--deep", action="store_true", help="run the planted and honest kernels on every seed")


@pytest.fixture(autouse=True)
def in_scratch_folder(tmp_path, monkeypatch):
    """A failure is saved under the current folder."""
    monkeypatch.chdir(tmp_path)


@pytest.fixture(autouse=True)
def without_notices(monkeypatch):
    """Many tests fail a kernel twice on purpose. `caplog` still gets what the plugin would have shown."""
    monkeypatch.setattr(logging.getLogger("opproof.notices"), "handlers", [])
