"""opproof's own implementation as a place."""

import os
from collections.abc import Callable, Mapping, Sequence
from functools import cache
from typing import Any

from opproof import impl
from opproof.impl import devices
from opproof.impl.cuda.runtime import runtime_for
from opproof.impl.recording import with_grad

from ...core.formats import Array, Shape
from ...core.seam import strided_view
from ...places.backend import Backend, Kernel, as_tuple
from ...places.hardware import CUDA, why_no_driver
from ..cupy import device_view
from .training import ImplTraining


class ImplBackend(Backend):
    places = ("cpu", "cpu:static", "cpu:decomposed", "cuda", "cuda-emulated")
    plug_in_modes = ("", "static", "decomposed")
    in_process = ("cpu",)
    emulated = ("cuda-emulated",)
    uploads_in_place = True
    training = ImplTraining

    @classmethod
    def find_place(cls, name: str) -> tuple[str, str] | None:
        found = super().find_place(name)
        return found if found and (name in cls.places or found[0] in devices.plug_ins()) else None

    @classmethod
    def why_unavailable(cls, device: str) -> str | None:
        return (why_no_driver() if cls.traits(device) is CUDA else None) or devices.why_unavailable(device)

    def __init__(self, device: str = "cpu", mode: str = "") -> None:
        super().__init__(device, mode)
        self._device = devices.device_named(device)
        self.is_dense = not self.is_listed(device)  # a plug-in need not lay an array over a pointer
        if self._device is devices.CUDA and os.environ.get("OPPROOF_NO_MEMORY_POOL"):
            # compute-sanitizer cannot see an overrun that stays inside a pooled block.
            self._device.xp.cuda.set_allocator(None)

    def kernels(self) -> Mapping[str, Kernel]:
        eager = {name: getattr(impl.ops, name) for name in impl.ops.__all__}
        return {name: _captured(kernel, self.mode) for name, kernel in eager.items()} if self.mode else eager

    def take_launches(self) -> tuple[str, ...]:
        if self._device not in (devices.CUDA, devices.EMULATED):
            return ()
        launches = runtime_for(self._device).launches
        names = tuple(sorted(launches))
        launches.clear()
        return names

    def upload(self, memory: Array) -> impl.Tensor:
        uploaded = impl.Tensor(devices.moved(memory, self._device))
        self._device.synchronize()
        return uploaded

    def view(self, memory: impl.Tensor, start: int, shape: Shape, strides: Shape, offset: int) -> impl.Tensor:
        if self.is_dense:
            return impl.Tensor(memory._array.reshape(shape))
        if self._device is devices.CPU:
            return impl.Tensor(strided_view(memory._array, shape, strides, start + offset))
        return impl.Tensor(device_view(self._device.xp, memory._array, shape, strides, start + offset))

    def download(self, array: Any) -> Array | None:
        if not isinstance(array, impl.Tensor):
            return None
        devices.device_named(array.place).synchronize()
        return array.numpy()

    def synchronize(self) -> None:
        self._device.synchronize()

    def device_of(self, array: impl.Tensor) -> str:
        return array.place

    def strays(self, array: Any) -> str | None:
        return array.place if isinstance(array, impl.Tensor) and array.place != self.device else None

    def overwrite(self, memory: impl.Tensor, values: Array) -> None:
        memory._array[...] = self.upload(values)._array
        self._device.synchronize()

    def differentiate(
        self, function: Kernel, inputs: Sequence[Any], wanted: Sequence[int]
    ) -> tuple[Any, Callable[[Sequence[Any]], Sequence[Any]] | None]:
        for position in wanted:
            inputs[position].stop_gradient = False
        with with_grad():
            returned = function(*inputs)
        outputs = as_tuple(returned)
        live = [i for i, y in enumerate(outputs) if isinstance(y, impl.Tensor) and not y.stop_gradient]

        def pullback(cotangents: Sequence[Any]) -> Sequence[Any]:
            used = [i for i in live if cotangents[i] is not None]
            return impl.grad(
                [outputs[i] for i in used], [inputs[i] for i in wanted], [cotangents[i] for i in used]
            )

        return returned, pullback if live else None


@cache
def _captured(kernel: Kernel, mode: str) -> Kernel:
    return impl.static.to_static(kernel, decompose=mode == "decomposed")
