"""Launches kernels by name, in the same way on a card and in the emulator."""

from __future__ import annotations

import math
import operator
from collections import Counter
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np
from numpy.typing import DTypeLike

from ..dtypes import DType
from .emulator import EmulatedModule
from .toolchain import build_cubin

if TYPE_CHECKING:
    from ..devices import Device

KERNELS = Path(__file__).with_name("kernels")

# Few enough that small tensors go round grid-stride loops, and enough that reductions are split.
EMULATED_MULTIPROCESSORS = 4

Extent: TypeAlias = int | tuple[int, ...]

_MAX_GRID = (2**31 - 1, 65535, 65535)
_MAX_BLOCK = (1024, 1024, 64)
_MAX_THREADS = 1024
_MAX_SHARED = 48 * 1024
_NULL = np.uint64(0)


class Runtime:
    """The kernels of one device. Assign another folder to `sources` to run the kernel files in it."""

    def __init__(self, device: Device, sources: Path = KERNELS) -> None:
        self.xp: Any = device.xp
        self.sources = sources
        self.launches: Counter[str] = Counter()
        self._emulated = device.name == "cuda-emulated"
        self.multiprocessors: int = (
            EMULATED_MULTIPROCESSORS
            if self._emulated
            else self.xp.cuda.Device().attributes["MultiProcessorCount"]
        )
        self._modules: dict[tuple[Path, str, DType], Any] = {}
        self._kernels: dict[tuple[Path, str, DType, str], Callable[..., None]] = {}

    def launch(
        self,
        file: str,
        kernel: str,
        dtype: DTypeLike,
        grid: Extent,
        block: Extent,
        *args: Any,
        shared: int = 0,
    ) -> None:
        """Queue `kernel` of FILE.cu, built with `dtype` as its STORAGE, on the current stream.

        An argument is a device array, None for a null pointer, or a NumPy scalar. `shared` is in bytes.
        """
        grid, block = _extent(kernel, "grid", grid, _MAX_GRID), _extent(kernel, "block", block, _MAX_BLOCK)
        if math.prod(block) > _MAX_THREADS:
            raise ValueError(f"{kernel}: a block has at most {_MAX_THREADS} threads, not {block}")
        if not 0 <= shared <= _MAX_SHARED:
            raise ValueError(f"{kernel}: a block has 0 to {_MAX_SHARED} bytes of shared memory, not {shared}")
        for position, arg in enumerate(args):
            # CuPy would pass any Python number as 64 bits, whatever the kernel expects.
            if not (arg is None or isinstance(arg, (self.xp.ndarray, np.number, np.bool_))):
                raise TypeError(
                    f"{kernel}: argument {position} must be a device array, None or a NumPy scalar, "
                    f"not {type(arg).__module__}.{type(arg).__name__}"
                )
        if not self._emulated:
            # Some versions of CuPy turn None into a pointer that is not null.
            args = tuple(_NULL if arg is None else arg for arg in args)
        self._kernel(file, np.dtype(dtype), kernel)(grid, block, args, shared_mem=shared)
        self.launches[kernel] += 1

    def _kernel(self, file: str, dtype: DType, name: str) -> Callable[..., None]:
        module = (self.sources, file, dtype)
        if (*module, name) not in self._kernels:
            if module not in self._modules:
                self._modules[module] = self._load(self.sources / f"{file}.cu", dtype)
            self._kernels[*module, name] = self._modules[module].get_function(name)
        return self._kernels[*module, name]

    def _load(self, source: Path, dtype: DType) -> Any:
        if self._emulated:
            return EmulatedModule(source, dtype)
        cubin = build_cubin(source, dtype, f"sm_{self.xp.cuda.Device().compute_capability}")
        return self.xp.RawModule(path=str(cubin))


@cache
def runtime_for(device: Device) -> Runtime:
    return Runtime(device)


def _extent(kernel: str, name: str, extent: Extent, limits: tuple[int, ...]) -> tuple[int, ...]:
    """All three sizes. They are checked here for a card too, because CuPy launches a size of 0 as 1."""
    given = tuple(map(operator.index, extent if isinstance(extent, tuple) else (extent,)))
    sizes = given + (1,) * (3 - len(given))
    if not 1 <= len(given) <= 3 or min(sizes) < 1 or any(map(operator.gt, sizes, limits)):
        raise ValueError(f"{kernel}: the {name} must lie between (1, 1, 1) and {limits}, not {given}")
    return sizes
