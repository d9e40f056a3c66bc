"""A small ResNet classifier with its batches, and its loss written out with the references."""

from collections.abc import Mapping
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from opproof import impl, reference

Array: TypeAlias = NDArray[Any]

BATCH_SIZE = 16
_CLASSES = 4


def build(seed: int = 90) -> impl.nn.ResNet:
    impl.seed(seed)
    return impl.nn.ResNet((1, 1), (8, 16), num_classes=_CLASSES)


def samples(batches: int) -> tuple[Array, Array]:
    """Noisy 3×32×32 images with a colour for each class, so that a few steps lower the loss."""
    rng = np.random.default_rng(90)
    colours, labels = rng.normal(size=(_CLASSES, 3, 1, 1)), rng.integers(_CLASSES, size=batches * BATCH_SIZE)
    return (colours[labels] + rng.normal(size=(len(labels), 3, 32, 32))).astype("float32"), labels


def reference_loss(state: Mapping[str, impl.Tensor], images: Array, labels: Array) -> float:
    """The training loss of the model that has this state, in float64."""
    weights = {name: tensor.numpy().astype("float64") for name, tensor in state.items()}

    def normalised_conv(x: Array, conv: str, norm: str, stride: int) -> Array:
        kernel = weights[f"{conv}.weight"]
        features = reference.conv2d(x, kernel, stride=stride, padding=kernel.shape[-1] // 2)
        operands = (weights[f"{norm}.{name}"] for name in ("running_mean", "running_var", "weight", "bias"))
        y: Array = reference.batch_norm(features, *operands, training=True)[0]
        return y

    def residual(x: Array, block: str, stride: int) -> Array:
        hidden = reference.relu(normalised_conv(x, f"{block}.conv1", f"{block}.bn1", stride))
        return normalised_conv(hidden, f"{block}.conv2", f"{block}.bn2", 1)

    x = reference.relu(normalised_conv(images.astype("float64"), "conv1", "bn1", 2))
    x = reference.max_pool2d(x, kernel_size=3, stride=2, padding=1)
    x = reference.relu(residual(x, "layer1.0", 1) + x)
    shortcut = normalised_conv(x, "layer2.0.downsample.0", "layer2.0.downsample.1", 2)
    x = reference.relu(residual(x, "layer2.0", 2) + shortcut)
    logits = reference.linear(x.mean(axis=(2, 3)), weights["fc.weight"], weights["fc.bias"])
    return float(reference.cross_entropy(logits, labels))
