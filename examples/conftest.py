import pytest


@pytest.fixture(autouse=True)
def in_scratch_folder(tmp_path, monkeypatch):
    """A failure is saved under the current folder, and these examples fail on purpose."""
    monkeypatch.chdir(tmp_path)
