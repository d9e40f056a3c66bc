"""The layers that hold no state of their own. Each op checks its settings when it is called."""

import math
from collections.abc import Iterator
from dataclasses import KW_ONLY, dataclass
from typing import Any

from .. import ops
from ..ops._checks import check_axis, check_float
from ..ops._windows import Pair
from ..tensor import Tensor
from .layer import Layer


class Sequential(Layer):
    """Calls its layers in turn. Their names are their positions."""

    def __init__(self, *layers: Layer) -> None:
        for position, layer in enumerate(layers):
            if not isinstance(layer, Layer):
                raise TypeError(f"argument {position} must be a Layer, not {type(layer).__name__}")
            setattr(self, str(position), layer)

    def __iter__(self) -> Iterator[Layer]:
        return (layer for name, layer in self._members(Layer) if name.isdigit())

    def __len__(self) -> int:
        return sum(1 for _ in self)

    def __getitem__(self, position: int) -> Layer:
        return list(self)[position]

    def forward(self, x: Any) -> Any:
        for layer in self:
            x = layer(x)
        return x


class ReLU(Layer):
    def forward(self, x: Tensor) -> Tensor:
        return ops.relu(x)


@dataclass(eq=False)
class Flatten(Layer):
    """Merges the axes from `start_axis` on."""

    start_axis: int = 1

    def forward(self, x: Tensor) -> Tensor:
        check_float("x", x)
        check_axis("start_axis", self.start_axis, x.ndim)
        return x.reshape((*x.shape[: self.start_axis], math.prod(x.shape[self.start_axis :])))


@dataclass(eq=False)
class MaxPool2D(Layer):
    kernel_size: Pair
    stride: Pair | None = None
    padding: Pair = 0
    _: KW_ONLY
    dilation: Pair = 1
    ceil_mode: bool = False

    def forward(self, x: Tensor) -> Tensor:
        return ops.max_pool2d(
            x,
            kernel_size=self.kernel_size,
            stride=self.stride,
            padding=self.padding,
            dilation=self.dilation,
            ceil_mode=self.ceil_mode,
        )


@dataclass(eq=False)
class AvgPool2D(Layer):
    kernel_size: Pair
    stride: Pair | None = None
    padding: Pair = 0
    _: KW_ONLY
    ceil_mode: bool = False
    count_include_pad: bool = True

    def forward(self, x: Tensor) -> Tensor:
        return ops.avg_pool2d(
            x,
            kernel_size=self.kernel_size,
            stride=self.stride,
            padding=self.padding,
            ceil_mode=self.ceil_mode,
            count_include_pad=self.count_include_pad,
        )


@dataclass(eq=False)
class AdaptiveAvgPool2D(Layer):
    output_size: Pair

    def forward(self, x: Tensor) -> Tensor:
        return ops.adaptive_avg_pool2d(x, output_size=self.output_size)
