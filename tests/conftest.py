import itertools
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


@pytest.fixture
def sequences_until_one_fails(monkeypatch):
    """For tests that read only the first failure. A search would go on, and shrink each other kind too."""
    from opproof.harness.checks.sequence import SequenceCheck

    plan = SequenceCheck.plan

    def until_it_fails(self, progress):
        return itertools.takewhile(lambda _: not progress.has_failed, plan(self, progress))

    monkeypatch.setattr(SequenceCheck, "plan", until_it_fails)
