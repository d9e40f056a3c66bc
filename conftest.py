"""The two tiers. `make test` runs what is not marked `full`, and `make test-full` then runs what is."""

import re

import pytest

_QUICK = "not full"
_SLOW_SUITES = ("test_conformance.py", "test_compiled_behaviours.py")
_MARKED_WHOLE = re.compile(r"^pytestmark = \[?pytest\.mark\.full\b", re.MULTILINE)


def pytest_configure(config):
    config.addinivalue_line(
        "markers", "full: too slow for `make test`, or needs more than PyTorch and a C compiler"
    )


def pytest_ignore_collect(collection_path, config):
    """A file that is marked as a whole may import a framework which the quick tier has not installed."""
    if config.option.markexpr == _QUICK and collection_path.match("test_*.py"):
        return True if _MARKED_WHOLE.search(collection_path.read_text()) else None
    return None


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """The suites are marked here, since users run them too. So is whatever needs CUDA or MPI."""
    for item in items:
        where = f"{item.nodeid} {getattr(item.cls, 'places', '')}"
        if item.path.name in _SLOW_SUITES or "cuda" in where.lower() or "data_parallel" in where:
            item.add_marker(pytest.mark.full)
