"""Loading the function that a user names on the command line."""

import importlib.util
import sys
from functools import cache
from pathlib import Path
from types import ModuleType

from ..errors import UsageError, unknown
from .backend import Kernel


def load_function(address: str) -> Kernel:
    file, _, name = address.rpartition(":")
    if not file.endswith(".py"):
        raise UsageError(f"{address!r} is not of the form FILE.py:FUNCTION")
    functions = {key: value for key, value in vars(_load_module(Path(file))).items() if callable(value)}
    if name not in functions:
        raise unknown(f"function in {file}", name, functions)
    function: Kernel = functions[name]
    return function


@cache
def _load_module(path: Path) -> ModuleType:
    if not path.is_file():
        raise UsageError(f"cannot read {path}: no such file")
    spec = importlib.util.spec_from_file_location(f"opproof_user_{path.stem}", path)
    assert spec and spec.loader
    module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    # As when Python runs the file, its neighbours can be imported.
    sys.path.insert(0, str(path.resolve().parent))
    try:
        spec.loader.exec_module(module)
    except (Exception, SystemExit) as error:
        raise UsageError(f"importing {path} raised {type(error).__name__}: {error}") from error
    return module
