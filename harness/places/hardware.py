"""This machine's CPU, memory and GPU, and the traits of a device."""

import contextlib
import ctypes
import os
import platform
import re
import subprocess
import sys
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from pathlib import Path

CUDA_DRIVER = "nvcuda.dll" if sys.platform == "win32" else "libcuda.so.1"
_CONTAINER_LIMITS = ("/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes")


def memory_limits() -> list[int]:
    """The machine's and its container's, as far as a worker can tell without psutil."""
    sizes = []
    with contextlib.suppress(AttributeError, ValueError, OSError):
        if (pages := os.sysconf("SC_PHYS_PAGES")) > 0:
            sizes.append(pages * os.sysconf("SC_PAGE_SIZE"))
    for file in _CONTAINER_LIMITS:
        with contextlib.suppress(OSError, ValueError):
            sizes.append(int(Path(file).read_text()))
    return sizes


@cache
def cpu_model() -> str:
    """Linux on ARM names no model, and then this is the architecture."""
    model = ""
    with contextlib.suppress(OSError, subprocess.CalledProcessError):  # a sandbox may hide either source
        if sys.platform == "linux":
            named = re.search(r"^model name\s*: (.+)", Path("/proc/cpuinfo").read_text(), re.MULTILINE)
            model = named[1] if named else ""
        elif sys.platform == "darwin":
            model = subprocess.check_output(["/usr/sbin/sysctl", "-n", "machdep.cpu.brand_string"], text=True)
        else:
            model = platform.processor()
    return model.strip() or platform.machine()


@cache
def why_no_driver() -> str | None:
    """Quick, where importing a framework to ask it is not."""
    try:
        ctypes.CDLL(CUDA_DRIVER)
    except OSError:
        return "this machine has no GPU: the NVIDIA driver was not found"
    return None


def gpu_model() -> str | None:
    """Of the first visible one. Asking the driver takes no GPU memory."""
    try:
        driver = ctypes.CDLL(CUDA_DRIVER)
    except OSError:
        return None
    device, name = ctypes.c_int(), ctypes.create_string_buffer(256)
    failed = (
        driver.cuInit(0)
        or driver.cuDeviceGet(ctypes.byref(device), 0)
        or driver.cuDeviceGetName(name, len(name), device)
    )
    return None if failed else name.value.decode(errors="replace")


@dataclass(frozen=True)
class Device:
    """What the harness needs to know of a device, whatever its backend calls it."""

    # A kernel that is given its arrays may answer on any device, and a test never skips for want of it.
    is_host: bool = False
    assertion_spoils_process: bool = False  # after one in a kernel, no further call in that process works
    model: Callable[[], str | None] | None = None  # names the hardware, without importing the framework


HOST = Device(is_host=True, model=cpu_model)
CUDA = Device(assertion_spoils_process=True, model=gpu_model)
PLUG_IN = Device(assertion_spoils_process=True)


def kind_of(device: str) -> str:
    """Without its index, as "cuda" of "cuda:1"."""
    return device.partition(":")[0]
