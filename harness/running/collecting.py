"""A pytest plugin that imports the bundled suites under their own name.

In an editable install they lie in a top-level folder. Left alone, pytest would import that as `suites` and
put its parent on `sys.path`, ahead of a user's own `suites.py` or `reference.py`.
"""

import importlib
import importlib.util
from functools import cache
from pathlib import Path
from types import ModuleType

import pytest

_PACKAGE = "opproof.suites"


class _Suite(pytest.Module):
    def _getobj(self) -> ModuleType:
        return importlib.import_module(f"{_PACKAGE}.{self.path.stem}")


@cache
def _folder() -> Path | None:
    spec = importlib.util.find_spec(_PACKAGE)
    return Path(spec.origin).parent.resolve() if spec and spec.origin else None


def _is_ours(folder: Path) -> bool:
    return folder.name == "suites" and folder.resolve() == _folder()


@pytest.hookimpl(tryfirst=True)
def pytest_collect_directory(path: Path, parent: pytest.Collector) -> pytest.Collector | None:
    """As a plain folder, since pytest imports a package's `__init__.py` before its tests."""
    return pytest.Dir.from_parent(parent, path=path) if _is_ours(path) else None


@pytest.hookimpl(tryfirst=True)
def pytest_pycollect_makemodule(module_path: Path, parent: pytest.Collector) -> pytest.Module | None:
    return _Suite.from_parent(parent, path=module_path) if _is_ours(module_path.parent) else None
