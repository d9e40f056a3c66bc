"""From a kernel file to a cubin, and the on-disk cache that the emulator's builds share."""

import hashlib
import os
import tempfile
from collections.abc import Callable, Iterable
from pathlib import Path

from ..dtypes import BFLOAT16, FLOAT16, FLOAT32, FLOAT64, DType
from ..probes import cuda_headers

STORAGE = {FLOAT64: "double", FLOAT32: "float", FLOAT16: "__half", BFLOAT16: "__nv_bfloat16"}

# CuPy's own compiler would flush subnormals to zero.
_IEEE_ARITHMETIC = ("--ftz=false", "--prec-div=true", "--prec-sqrt=true")


class CompileError(RuntimeError):
    """A compiler refused a kernel file. The message holds its log."""


def storage_flag(dtype: DType) -> str:
    if dtype not in STORAGE:
        raise TypeError(f"CUDA kernels are built for float64, float32, float16 and bfloat16, not {dtype}")
    return f"-DSTORAGE={STORAGE[dtype]}"


def include_flags() -> list[str]:
    if not cuda_headers():
        raise CompileError("the CUDA headers are missing: pip install 'opproof[emulated]'")
    return [f"-I{folder}" for folder in cuda_headers()]


def ingredients(source: Path) -> list[bytes]:
    """All that a build of this kernel file reads: itself, the headers beside it, and CUDA's half types."""
    files = [source, *sorted(source.parent.glob("*.cuh"))]
    if headers := cuda_headers():
        files += [headers[0] / "cuda_fp16.hpp", headers[0] / "cuda_bf16.hpp"]
    return [file.read_bytes() for file in files]


def cache_folder() -> Path:
    if chosen := os.environ.get("OPPROOF_CACHE_DIR"):
        return Path(chosen).absolute()
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "opproof")


def cached(name: str, key: Iterable[str | bytes], build: Callable[[Path], object]) -> Path:
    """The cache's file for this key. If there is none, `build` writes it to the path that it is given."""
    digest = hashlib.sha256()
    for part in key:
        digest.update(hashlib.sha256(part.encode() if isinstance(part, str) else part).digest())
    target = cache_folder() / f"{digest.hexdigest()[:20]}-{name}"
    if not target.exists():
        try:
            target.parent.mkdir(parents=True, exist_ok=True)
            scratch = tempfile.TemporaryDirectory(dir=target.parent)
        except OSError as error:
            raise OSError(f"cannot write the kernel cache, so set OPPROOF_CACHE_DIR: {error}") from error
        # Processes that build at once each rename a whole file, so none can load half of one.
        with scratch:
            build(unfinished := Path(scratch.name, target.name))
            unfinished.replace(target)
    return target


def build_cubin(source: Path, dtype: DType, architecture: str) -> Path:
    """The machine code of a kernel file for an architecture such as "sm_90". It needs no driver."""
    from cupy.cuda import nvrtc

    flags = (f"--gpu-architecture={architecture}", "--std=c++17", storage_flag(dtype), *_IEEE_ARITHMETIC)

    def build(target: Path) -> None:
        program = nvrtc.createProgram(source.read_text("utf-8"), source.name, (), ())
        try:
            nvrtc.compileProgram(program, (*flags, f"-I{source.parent}", *include_flags()))
            target.write_bytes(nvrtc.getCUBIN(program))
        except nvrtc.NVRTCError as error:
            log = nvrtc.getProgramLog(program)
            raise CompileError(f"NVRTC refused {source.name} for {dtype}, {architecture}:\n{log}") from error
        finally:
            nvrtc.destroyProgram(program)

    key: list[str | bytes] = [str(nvrtc.getVersion()), *flags, *ingredients(source)]
    return cached(f"{source.stem}-{dtype}-{architecture}.cubin", key, build)
