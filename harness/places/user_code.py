"""The function that a user names on the command line. Only a worker loads it."""

import importlib.util
import sys
import traceback
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from types import ModuleType

from ..core.errors import UsageError, unknown
from .backend import Kernel


@dataclass(frozen=True)
class Address:
    file: str
    name: str

    @classmethod
    def parse(cls, text: str) -> "Address":
        file, _, name = text.rpartition(":")
        if not (file.endswith(".py") and name):
            raise UsageError(f"{text!r} is not of the form FILE.py:FUNCTION")
        if not Path(file).is_file():
            raise UsageError(f"cannot read {file}: no such file")
        return cls(file, name)

    def __str__(self) -> str:
        return f"{self.file}:{self.name}"


def load_functions(addresses: list[Address]) -> list[Kernel]:
    # A file may change the current folder as it is imported.
    paths = [Path(address.file).absolute() for address in addresses]
    return [_function(address, _module(path)) for address, path in zip(addresses, paths, strict=True)]


def _function(address: Address, module: ModuleType) -> Kernel:
    functions: dict[str, Kernel] = {key: value for key, value in vars(module).items() if callable(value)}
    if address.name not in functions:
        raise unknown(f"function in {address.file}", address.name, functions)
    return functions[address.name]


@cache
def _module(path: Path) -> ModuleType:
    spec = importlib.util.spec_from_file_location(f"opproof_user_{path.stem}", path)
    assert spec
    module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    # As when Python runs the file, its neighbours can be imported.
    sys.path.insert(0, str(path.resolve().parent))
    try:
        # Cached bytecode would hide a rewrite of the same length within the same second.
        exec(compile(path.read_bytes(), path, "exec"), vars(module))
    except (Exception, SystemExit) as error:
        lines = [f.lineno for f in traceback.extract_tb(error.__traceback__) if f.filename == str(path)]
        where = f" ({path.name}, line {lines[-1]})" if lines else ""
        raise UsageError(f"{type(error).__name__}: {error}{where}") from error
    return module
