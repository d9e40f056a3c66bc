"""opproof's own implementation as a place."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from opproof import impl

from ..dtypes import Array, Shape
from .backend import Backend, Kernel, as_tuple
from .impl_training import ImplTraining
from .seam import strided_view


class ImplBackend(Backend):
    isolated = False
    training = ImplTraining

    def kernels(self) -> Mapping[str, Kernel]:
        return {name: getattr(impl.ops, name) for name in impl.ops.__all__}

    def upload(self, memory: Array) -> impl.Tensor:
        return impl.Tensor(memory)

    def view(self, memory: impl.Tensor, start: int, shape: Shape, strides: Shape, offset: int) -> impl.Tensor:
        return impl.Tensor(strided_view(memory.numpy(), shape, strides, start + offset))

    def download(self, array: Any) -> Array | None:
        return array.numpy() if isinstance(array, impl.Tensor) else None

    def overwrite(self, memory: impl.Tensor, values: Array) -> None:
        memory.numpy()[...] = values

    def differentiate(
        self, function: Kernel, inputs: Sequence[Any], wanted: Sequence[int]
    ) -> tuple[Any, Callable[[Sequence[Any]], Sequence[Any]] | None]:
        for position in wanted:
            inputs[position].stop_gradient = False
        returned = function(*inputs)
        outputs = as_tuple(returned)
        live = [i for i, y in enumerate(outputs) if isinstance(y, impl.Tensor) and not y.stop_gradient]

        def pullback(cotangents: Sequence[Any]) -> Sequence[Any]:
            used = [i for i in live if cotangents[i] is not None]
            return impl.grad(
                [outputs[i] for i in used], [inputs[i] for i in wanted], [cotangents[i] for i in used]
            )

        return returned, pullback if live else None
