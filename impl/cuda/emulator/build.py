"""Compiles the scheduler and the kernel files with g++, into cached shared libraries."""

import subprocess
from functools import cache
from pathlib import Path

from ...dtypes import DType
from ...probes import why_no_emulator
from ..toolchain import CompileError, cached, include_flags, ingredients, storage_flag
from .translate import translate

_HERE = Path(__file__).parent

# The checked longjmp and the shadow stack that some distributions turn on both refuse to change stacks.
_FLAGS = ("-std=c++17", "-fPIC", "-fvisibility=hidden", "-U_FORTIFY_SOURCE", "-fcf-protection=none")
_KERNEL_FLAGS = (
    "-O1",
    "-fsanitize=alignment,bounds-strict",
    "-ffp-contract=off",
    "-fno-strict-aliasing",
    "-fno-math-errno",
    "-fno-exceptions",
    "-fno-gnu-unique",
)


def build_scheduler(*flags: str) -> Path:
    def build(target: Path) -> None:
        source = _HERE / "scheduler.cpp"
        _gxx(source, *flags, "-O2", "-shared", "-pthread", f"-Wl,-soname,{target.name}", source, "-o", target)

    return cached("scheduler.so", [*_emulator_key(), *flags], build)


def build_kernels(source: Path, dtype: DType, scheduler: Path) -> Path:
    """A library that can be loaded once `scheduler` has been."""
    flags = (storage_flag(dtype), *_KERNEL_FLAGS)

    def build(target: Path) -> None:
        translated, compiled = target.with_suffix(".ii"), target.with_suffix(".o")
        headers = (*include_flags(), "-include", str(_HERE / "device.h"))
        # Relative names, because a fault quotes them and the library may later serve another folder.
        text = _gxx(source, *flags, *headers, "-E", "-x", "c++", source.name)
        translated.write_text(translate(text), "utf-8")
        _gxx(source, *flags, "-c", translated, "-o", compiled)
        # Linked without -fsanitize, so that the scheduler gets the reports.
        _gxx(source, "-shared", "-Wl,--no-undefined", compiled, scheduler, "-o", target)

    key: list[str | bytes] = [scheduler.name, *flags, *ingredients(source)]
    return cached(f"{source.stem}-{dtype}.so", key, build)


@cache
def _emulator_key() -> tuple[str | bytes, ...]:
    if reason := why_no_emulator():
        raise CompileError(reason)
    files = sorted(file for file in _HERE.iterdir() if file.suffix in (".h", ".cpp", ".py"))
    compiler = _gxx(Path(__file__), "-dumpfullversion"), _gxx(Path(__file__), "-dumpmachine")
    return *compiler, *(file.read_bytes() for file in files)


def _gxx(source: Path, *arguments: str | Path) -> str:
    command = ["g++", *_FLAGS, *map(str, arguments)]
    done = subprocess.run(command, cwd=source.parent, capture_output=True, encoding="utf-8", check=False)
    if done.returncode:
        raise CompileError(f"g++ refused {source.name}:\n{done.stderr}")
    return done.stdout
