"""Whether this machine has the headers and the compiler that CUDA kernels are built with."""

import os
import shutil
import sys
from functools import cache
from importlib.util import find_spec
from pathlib import Path

# Where NVIDIA's wheels keep their headers, by CUDA's version. The half types come first.
_WHEELS = {13: ("cu13",), 12: ("cuda_runtime", "cuda_nvcc", "cuda_cccl")}


@cache
def cuda_headers() -> tuple[Path, ...]:
    """The include folders of NVIDIA's wheels, or else of the toolkit which `CUDA_PATH` names."""
    from importlib.metadata import distributions  # slow to import

    wheels = find_spec("nvidia")
    roots = list((wheels and wheels.submodule_search_locations) or ())
    # CuPy's compiler must not meet the headers of a later version.
    versions = [12] if any(distributions(name="cupy-cuda12x")) else list(_WHEELS)
    homes = [[Path(root, name) for name in _WHEELS[version] for root in roots] for version in versions]
    for home in (*homes, [Path(os.environ.get("CUDA_PATH", "/usr/local/cuda"))]):
        folders = tuple(x for root in home for x in (root / "include", root / "include/cccl") if x.is_dir())
        if folders and (folders[0] / "cuda_fp16.h").is_file():
            return folders
    return ()


def why_no_emulator() -> str | None:
    """What this machine lacks to run CUDA source on its CPU, or None."""
    if sys.platform != "linux":
        return "the CUDA emulator runs only on Linux"
    if not shutil.which("g++"):
        return "the CUDA emulator needs g++, which is not on PATH"
    needed = ("crt/host_defines.h", "nv/target")
    if not all(any((folder / name).is_file() for folder in cuda_headers()) for name in needed):
        return "the CUDA emulator needs NVIDIA's headers: pip install 'opproof[emulated]'"
    return None
