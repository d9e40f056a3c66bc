"""Residual networks of basic blocks. Members have the names that published weights use."""

from collections.abc import Sequence

from numpy.typing import DTypeLike

from .. import ops
from ..ops._checks import check_count, check_flag, check_integer_tuple
from ..tensor import Tensor
from .layer import Layer
from .norms import BatchNorm2D
from .projections import Conv2D, Linear
from .stateless import Sequential


class ResNet(Layer):
    """Stage i has `depths[i]` blocks of `widths[i]` channels. Each stage after the first halves the image.

    The stem is a 7×7 convolution and a max pool, each of stride 2. With `small_images` it is one 3×3
    convolution, which keeps the size.
    """

    def __init__(
        self,
        depths: Sequence[int],
        widths: Sequence[int],
        *,
        num_classes: int = 1000,
        in_channels: int = 3,
        small_images: bool = False,
        dtype: DTypeLike = "float32",
    ) -> None:
        for name, counts in (("depths", depths), ("widths", widths)):
            check_integer_tuple(name, counts)
            for count in counts:
                check_count(f"each entry of {name}", count)
        if not depths or len(depths) != len(widths):
            raise ValueError(f"depths {depths} and widths {widths} must have an entry for each stage")
        check_count("num_classes", num_classes)
        check_flag("small_images", small_images)
        self.small_images = small_images
        channels = widths[0]
        size, stride = (3, 1) if small_images else (7, 2)
        self.conv1, self.bn1 = _normalised_conv(in_channels, channels, size, stride, dtype)
        self._stage_names = [f"layer{stage + 1}" for stage in range(len(depths))]
        for stage, (name, depth, width) in enumerate(zip(self._stage_names, depths, widths, strict=True)):
            first = _Block(channels, width, 2 if stage else 1, dtype)
            setattr(self, name, Sequential(first, *(_Block(width, width, 1, dtype) for _ in range(1, depth))))
            channels = width
        self.fc = Linear(channels, num_classes, dtype=dtype)

    def forward(self, x: Tensor) -> Tensor:
        """Logits (N, num_classes) for images (N, in_channels, H, W)."""
        x = ops.relu(self.bn1(self.conv1(x)))
        if not self.small_images:
            x = ops.max_pool2d(x, kernel_size=3, stride=2, padding=1)
        for name in self._stage_names:
            x = getattr(self, name)(x)
        logits: Tensor = self.fc(x.mean(axis=(2, 3)))
        return logits


def resnet18(num_classes: int = 1000, *, dtype: DTypeLike = "float32") -> ResNet:
    return ResNet((2, 2, 2, 2), (64, 128, 256, 512), num_classes=num_classes, dtype=dtype)


class _Block(Layer):
    def __init__(self, in_channels: int, channels: int, stride: int, dtype: DTypeLike) -> None:
        self.conv1, self.bn1 = _normalised_conv(in_channels, channels, 3, stride, dtype)
        self.conv2, self.bn2 = _normalised_conv(channels, channels, 3, 1, dtype)
        same_shape = stride == 1 and in_channels == channels
        shortcut = () if same_shape else _normalised_conv(in_channels, channels, 1, stride, dtype)
        self.downsample = Sequential(*shortcut)

    def forward(self, x: Tensor) -> Tensor:
        residual = self.bn2(self.conv2(ops.relu(self.bn1(self.conv1(x)))))
        return ops.relu(residual + self.downsample(x))


def _normalised_conv(
    in_channels: int, channels: int, size: int, stride: int, dtype: DTypeLike
) -> tuple[Conv2D, BatchNorm2D]:
    conv = Conv2D(in_channels, channels, size, stride, size // 2, bias_attr=False, dtype=dtype)
    return conv, BatchNorm2D(channels, dtype=dtype)
