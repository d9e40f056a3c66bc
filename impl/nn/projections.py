"""The layers that multiply by a weight, or look rows up in one."""

import math

import numpy as np
from numpy.typing import DTypeLike

from .. import ops
from ..ops._checks import check_count, check_flag
from ..ops._windows import Pair, check_pair, pair
from ..sparse import gather_rows
from ..tensor import Tensor
from .initial import OptionalAttr, ParamAttr, fan_in_uniform, optional_parameter, parameter, standard_normal
from .layer import Layer


class Linear(Layer):
    """x·weightᵀ + bias, with `weight` as (out_features, in_features)."""

    def __init__(
        self,
        in_features: int,
        out_features: int,
        *,
        weight_attr: ParamAttr | None = None,
        bias_attr: OptionalAttr = None,
        dtype: DTypeLike = "float32",
    ) -> None:
        check_count("in_features", in_features)
        check_count("out_features", out_features)
        shape = (out_features, in_features)
        self.weight = parameter("weight_attr", weight_attr, shape, dtype, fan_in_uniform(in_features))
        self.bias = optional_parameter("bias_attr", bias_attr, shape[:1], dtype, np.zeros)

    def forward(self, x: Tensor) -> Tensor:
        return ops.linear(x, self.weight, self.bias)


class Conv2D(Layer):
    """`ops.conv2d`, with `weight` as (out_channels, in_channels / groups, rows, columns)."""

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: Pair,
        stride: Pair = 1,
        padding: Pair = 0,
        dilation: Pair = 1,
        groups: int = 1,
        *,
        weight_attr: ParamAttr | None = None,
        bias_attr: OptionalAttr = None,
        dtype: DTypeLike = "float32",
    ) -> None:
        check_count("groups", groups)
        for name, channels in (("in_channels", in_channels), ("out_channels", out_channels)):
            check_count(name, channels)
            if channels % groups:
                raise ValueError(f"{channels} {name} do not divide into {groups} groups")
        for name, value in (("kernel_size", kernel_size), ("stride", stride), ("dilation", dilation)):
            check_pair(name, value)
        check_pair("padding", padding, least=0)
        self.stride, self.padding, self.dilation, self.groups = stride, padding, dilation, groups
        shape = (out_channels, in_channels // groups, *pair(kernel_size))
        draw = fan_in_uniform(math.prod(shape[1:]))
        self.weight = parameter("weight_attr", weight_attr, shape, dtype, draw)
        self.bias = optional_parameter("bias_attr", bias_attr, shape[:1], dtype, np.zeros)

    def forward(self, x: Tensor) -> Tensor:
        return ops.conv2d(
            x,
            self.weight,
            self.bias,
            stride=self.stride,
            padding=self.padding,
            dilation=self.dilation,
            groups=self.groups,
        )


class Embedding(Layer):
    """A row of `weight` for each index. With `sparse`, `weight.grad` is a `SparseRows`."""

    def __init__(
        self,
        num_embeddings: int,
        embedding_dim: int,
        *,
        sparse: bool = False,
        weight_attr: ParamAttr | None = None,
        dtype: DTypeLike = "float32",
    ) -> None:
        check_count("num_embeddings", num_embeddings)
        check_count("embedding_dim", embedding_dim)
        check_flag("sparse", sparse)
        self.sparse = sparse
        shape = (num_embeddings, embedding_dim)
        self.weight = parameter("weight_attr", weight_attr, shape, dtype, standard_normal)

    def forward(self, indices: Tensor) -> Tensor:
        return (gather_rows if self.sparse else ops.embedding)(self.weight, indices)
