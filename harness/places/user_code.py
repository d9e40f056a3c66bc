"""The code that a user names on the command line. A kernel is loaded only in a worker."""

import ast
import importlib.util
import sys
import traceback
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from types import ModuleType
from typing import Any

from ..core.errors import UsageError, unknown
from .backend import Kernel

SEED = 42  # under which KernelBench builds each module
_PACKAGE = "opproof_user_package"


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

    @property
    def source(self) -> str:
        """The file that the user named."""
        return self.file

    def load(self, path: Path) -> Kernel:
        """`path` is the absolute one of its file."""
        return self.callable_in(_cached_module(path))

    def callable_in(self, module: ModuleType) -> Kernel:
        functions: dict[str, Kernel] = {key: value for key, value in vars(module).items() if callable(value)}
        if self.name not in functions:
            raise unknown(f"function in {self.source}", self.name, functions)
        return functions[self.name]


@dataclass(frozen=True)
class ModuleAddress(Address):
    """A PyTorch module's class, and how to build it."""

    arguments: tuple[Any, ...] = field(default=(), compare=False)
    settings: tuple[tuple[str, Any], ...] = ()
    dtype: str | None = None
    device: str = "cpu"

    def load(self, path: Path) -> Kernel:
        return self.built(self.callable_in(module_at(path, dict(self.settings))), path)

    def built(self, make: Kernel, path: Path) -> Kernel:
        torch = importlib.import_module("torch")
        with failing_in(path):
            torch.manual_seed(SEED)
            module: Kernel = make(*self.arguments).to(self.device, self.dtype and getattr(torch, self.dtype))
        return module


@dataclass(frozen=True)
class PackageAddress(Address):
    """A function among files that were unpacked into the folder `root`, and may import each other."""

    root: str = ""
    packed_in: str = ""

    def __str__(self) -> str:
        return f"{self.source}:{self.name}"

    @property
    def source(self) -> str:
        return self.packed_in

    def load(self, path: Path) -> Kernel:
        package = sys.modules[_PACKAGE] = ModuleType(_PACKAGE)
        package.__path__ = [self.root]
        sys.path.insert(0, self.root)
        name = ".".join((_PACKAGE, *path.relative_to(self.root).with_suffix("").parts))
        return self.callable_in(module_at(path, name=name))


def load_functions(addresses: list[Address]) -> list[Kernel]:
    # A file may change the current folder as it is imported.
    paths = [Path(address.file).absolute() for address in addresses]
    return [address.load(path) for address, path in zip(addresses, paths, strict=True)]


def module_at(path: Path, settings: Mapping[str, Any] | None = None, name: str = "") -> ModuleType:
    """Each of `settings` replaces what the file gives that name, so that whatever it derives follows."""
    spec = importlib.util.spec_from_file_location(name or f"opproof_user_{path.stem}", path)
    assert spec
    module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    # As when Python runs the file, its neighbours can be imported.
    if (folder := str(path.resolve().parent)) not in sys.path:
        sys.path.insert(0, folder)
    with failing_in(path):
        # Cached bytecode would hide a rewrite of the same length within the same second.
        tree = ast.parse(path.read_bytes(), path)
        tree.body = [
            each for statement in tree.body for each in (statement, *_settings_after(statement, settings))
        ]
        exec(compile(tree, path, "exec"), vars(module))
    return module


_cached_module = cache(module_at)


def assigned_by(statement: ast.stmt) -> list[str]:
    is_assignment = isinstance(statement, ast.Assign | ast.AnnAssign)
    nodes = ast.walk(statement) if is_assignment else ()
    return [node.id for node in nodes if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store)]


def _settings_after(statement: ast.stmt, settings: Mapping[str, Any] | None) -> list[ast.stmt]:
    lines = (
        f"{name} = {settings[name]!r}" for name in assigned_by(statement) if settings and name in settings
    )
    return ast.parse("\n".join(lines)).body


@contextmanager
def failing_in(path: Path) -> Iterator[None]:
    """What a user's file raises is reported with its line."""
    try:
        yield
    except UsageError:
        raise
    except (Exception, SystemExit) as error:
        lines = [f.lineno for f in traceback.extract_tb(error.__traceback__) if f.filename == str(path)]
        where = f" ({path.name}, line {lines[-1]})" if lines else ""
        raise UsageError(f"{type(error).__name__}: {error}{where}") from error
