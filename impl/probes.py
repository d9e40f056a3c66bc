"""Whether this machine has the headers and the compiler that CUDA kernels are built with."""

import os
import shutil
import sys
from functools import cache
from importlib.util import find_spec
from pathlib import Path


@cache
def cuda_headers() -> Path | None:
    """The include folder of NVIDIA's wheels, or else that of the toolkit which `CUDA_PATH` names."""
    wheels = find_spec("nvidia")
    roots = [Path(root, "cu13") for root in (wheels and wheels.submodule_search_locations) or ()]
    roots.append(Path(os.environ.get("CUDA_PATH", "/usr/local/cuda")))
    return next((root / "include" for root in roots if (root / "include/cuda_fp16.h").is_file()), None)


def why_no_emulator() -> str | None:
    """What this machine lacks to run CUDA source on its CPU, or None."""
    if sys.platform != "linux":
        return "the CUDA emulator runs only on Linux"
    if not shutil.which("g++"):
        return "the CUDA emulator needs g++, which is not on PATH"
    headers = cuda_headers()
    needed = ("crt/host_defines.h", "cccl/nv/target")
    if headers is None or not all((headers / name).is_file() for name in needed):
        return "the CUDA emulator needs NVIDIA's headers: pip install 'opproof[emulated]'"
    return None
