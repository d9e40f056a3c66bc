"""CuPy arrays for users' own kernels. CuPy has no ops of its own to judge, so it is not a place."""

from typing import Any, ClassVar

import numpy as np

from ..core.formats import Array, Shape
from ..places.backend import Backend
from ..places.hardware import why_no_driver


def device_view(xp: Any, memory: Any, shape: Shape, strides: Shape, offset: int) -> Any:
    """An array of CuPy's kind over flat memory. The pointer keeps that memory alive."""
    width = memory.dtype.itemsize
    return xp.ndarray(shape, memory.dtype, memory.data + offset * width, tuple(s * width for s in strides))


class CupyBackend(Backend):
    """Values cross as unsigned integers, since CuPy's bfloat16 is experimental."""

    places: ClassVar[tuple[str, ...]] = ()
    array_devices = ("cuda",)
    requires = "cupy"
    extra = "cuda"

    @classmethod
    def why_unavailable(cls, device: str) -> str | None:
        return super().why_unavailable(device) or why_no_driver()

    def __init__(self, device: str = "cuda", mode: str = "") -> None:
        import cupy

        super().__init__(device, mode)
        self._cupy = cupy

    def upload(self, memory: Array) -> Any:
        uploaded = self._cupy.asarray(_bits(memory)).view(memory.dtype)
        self.synchronize()
        return uploaded

    def view(self, memory: Any, start: int, shape: Shape, strides: Shape, offset: int) -> Any:
        return device_view(self._cupy, memory, shape, strides, start + offset)

    def download(self, array: Any) -> Array | None:
        if not isinstance(array, self._cupy.ndarray):
            return None
        self.synchronize()
        values: Array = _bits(array).get().view(array.dtype)
        return values

    def overwrite(self, memory: Any, values: Array) -> None:
        _bits(memory).set(_bits(values))
        self.synchronize()

    def synchronize(self) -> None:
        self._cupy.cuda.runtime.deviceSynchronize()


def _bits(array: Any) -> Any:
    return array.view(np.uint16) if array.dtype.itemsize == 2 else array
