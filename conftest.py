"""The two tiers. `make test` runs what is not marked `full`, and `make test-full` then runs what is."""

import pytest

QUICK = "not full"


def pytest_ignore_collect(collection_path, config):
    """A file that is marked as a whole may import a framework which the quick tier has not installed."""
    if config.option.markexpr == QUICK and collection_path.match("test_*.py"):
        return "\npytestmark = pytest.mark.full\n" in collection_path.read_text() or None
    return None


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """The suites are marked here, since users run them too and know nothing of tiers."""
    for item in items:
        is_conformance = item.path.name == "test_conformance.py"
        if is_conformance or "cuda" in item.nodeid:
            item.add_marker(pytest.mark.full)
