"""Layers: ops together with the parameters that they train."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from .initial import ParamAttr
from .layer import Layer
from .norms import BatchNorm, BatchNorm1D, BatchNorm2D, BatchNorm3D, GroupNorm, LayerNorm
from .projections import Conv2D, Embedding, Linear
from .stateless import AdaptiveAvgPool2D, AvgPool2D, Flatten, MaxPool2D, ReLU, Sequential

if TYPE_CHECKING:
    from .resnet import ResNet, resnet18

__all__ = [
    "AdaptiveAvgPool2D",
    "AvgPool2D",
    "BatchNorm",
    "BatchNorm1D",
    "BatchNorm2D",
    "BatchNorm3D",
    "Conv2D",
    "Embedding",
    "Flatten",
    "GroupNorm",
    "Layer",
    "LayerNorm",
    "Linear",
    "MaxPool2D",
    "ParamAttr",
    "ReLU",
    "ResNet",
    "Sequential",
    "resnet18",
]


def __getattr__(name: str) -> Any:
    # Models load on first use, so a process that only runs an exported one holds none of their code.
    if name in ("ResNet", "resnet18"):
        return getattr(import_module(".resnet", __name__), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
