"""Layers: ops together with the parameters that they train."""

from .initial import ParamAttr
from .layer import Layer
from .norms import BatchNorm, BatchNorm1D, BatchNorm2D, BatchNorm3D, GroupNorm, LayerNorm
from .projections import Conv2D, Embedding, Linear
from .resnet import ResNet, resnet18
from .stateless import AdaptiveAvgPool2D, AvgPool2D, Flatten, MaxPool2D, ReLU, Sequential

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
