"""NumPy arrays for users' own kernels. NumPy has no ops of its own to judge, so it is not a place."""

from typing import Any, ClassVar

import numpy as np

from ..core.formats import Array, Shape
from ..core.seam import strided_view
from ..places.backend import Backend


class NumpyBackend(Backend):
    places: ClassVar[tuple[str, ...]] = ()
    array_devices = ("cpu",)
    uploads_in_place = True

    def upload(self, memory: Array) -> Array:
        return memory

    def view(self, memory: Array, start: int, shape: Shape, strides: Shape, offset: int) -> Any:
        return strided_view(memory, shape, strides, start + offset)

    def download(self, array: Any) -> Array | None:
        return np.asarray(array) if isinstance(array, np.ndarray | np.generic) else None
