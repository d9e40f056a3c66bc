"""The normalisation layers. `weight` scales and starts at 1; `bias` shifts and starts at 0."""

from collections.abc import Sequence
from typing import ClassVar

import numpy as np
from numpy.typing import DTypeLike

from .. import ops
from ..dtypes import ACCUMULATOR, Shape, float_dtype
from ..ops._checks import check_choice, check_count, check_float, check_non_negative, check_share
from ..ops._standardise import channel_axis
from ..tensor import Tensor, to_tensor
from .initial import OptionalAttr, optional_parameter
from .layer import Layer


class _Norm(Layer):
    keeps_float32 = True

    def __init__(
        self,
        shape: Shape,
        epsilon: float,
        weight_attr: OptionalAttr,
        bias_attr: OptionalAttr,
        dtype: DTypeLike,
    ) -> None:
        check_non_negative("epsilon", epsilon)
        self.epsilon = epsilon
        self.weight = optional_parameter("weight_attr", weight_attr, shape, dtype, np.ones)
        self.bias = optional_parameter("bias_attr", bias_attr, shape, dtype, np.zeros)


class LayerNorm(_Norm):
    """Standardises over the last axes of x, which have the shape `normalized_shape`."""

    def __init__(
        self,
        normalized_shape: int | Sequence[int],
        *,
        epsilon: float = 1e-5,
        weight_attr: OptionalAttr = None,
        bias_attr: OptionalAttr = None,
        dtype: DTypeLike = "float32",
    ) -> None:
        shape = tuple(normalized_shape) if isinstance(normalized_shape, Sequence) else (normalized_shape,)
        check_count("the length of normalized_shape", len(shape))
        for size in shape:
            check_count("each size in normalized_shape", size)
        super().__init__(shape, epsilon, weight_attr, bias_attr, dtype)
        self.normalized_shape = shape

    def forward(self, x: Tensor) -> Tensor:
        check_float("x", x)
        first = -len(self.normalized_shape)
        if x.shape[first:] != self.normalized_shape:
            raise ValueError(f"LayerNorm needs a shape that ends in {self.normalized_shape}, not {x.shape}")
        return ops.layer_norm(x, self.weight, self.bias, epsilon=self.epsilon, begin_norm_axis=first)[0]


class GroupNorm(_Norm):
    def __init__(
        self,
        num_groups: int,
        num_channels: int,
        *,
        epsilon: float = 1e-5,
        data_layout: str = "NCHW",
        weight_attr: OptionalAttr = None,
        bias_attr: OptionalAttr = None,
        dtype: DTypeLike = "float32",
    ) -> None:
        check_count("num_groups", num_groups)
        check_count("num_channels", num_channels)
        check_choice("data_layout", data_layout, "NCHW", "NHWC")
        if num_channels % num_groups:
            raise ValueError(f"{num_channels} channels do not divide into {num_groups} groups")
        super().__init__((num_channels,), epsilon, weight_attr, bias_attr, dtype)
        self.num_groups, self.num_channels, self.data_layout = num_groups, num_channels, data_layout

    def forward(self, x: Tensor) -> Tensor:
        _check_channels(self, x, self.num_channels, self.data_layout)
        return ops.group_norm(
            x,
            self.weight,
            self.bias,
            epsilon=self.epsilon,
            groups=self.num_groups,
            data_layout=self.data_layout,
        )[0]


class BatchNorm(_Norm):
    """For any rank from 2. `momentum` is the share of each batch in the running statistics."""

    _ignored_keys = ("num_batches_tracked",)
    _ranks: ClassVar[tuple[int, ...]] = ()

    running_mean: Tensor
    running_var: Tensor

    def __init__(
        self,
        num_features: int,
        *,
        momentum: float = 0.1,
        epsilon: float = 1e-5,
        data_layout: str = "NCHW",
        weight_attr: OptionalAttr = None,
        bias_attr: OptionalAttr = None,
        dtype: DTypeLike = "float32",
    ) -> None:
        check_count("num_features", num_features)
        check_share("momentum", momentum)
        check_choice("data_layout", data_layout, "NCHW", "NHWC")
        super().__init__((num_features,), epsilon, weight_attr, bias_attr, dtype)
        self.num_features, self.momentum, self.data_layout = num_features, momentum, data_layout
        wide = ACCUMULATOR[float_dtype("dtype", dtype)]
        self.register_buffer("running_mean", to_tensor(np.zeros(num_features, wide)))
        self.register_buffer("running_var", to_tensor(np.ones(num_features, wide)))

    def forward(self, x: Tensor) -> Tensor:
        _check_channels(self, x, self.num_features, self.data_layout)
        if self._ranks and x.ndim not in self._ranks:
            ranks = " or ".join(map(str, self._ranks))
            raise ValueError(f"{type(self).__name__} needs rank {ranks}, not shape {x.shape}")
        return ops.batch_norm(
            x,
            self.running_mean,
            self.running_var,
            self.weight,
            self.bias,
            training=self.training,
            momentum=self.momentum,
            epsilon=self.epsilon,
            data_layout=self.data_layout,
        )[0]


class BatchNorm1D(BatchNorm):
    _ranks = (2, 3)


class BatchNorm2D(BatchNorm):
    _ranks = (4,)


class BatchNorm3D(BatchNorm):
    _ranks = (5,)


def _check_channels(layer: Layer, x: Tensor, channels: int, data_layout: str) -> None:
    check_float("x", x)
    if x.ndim < 2 or x.shape[channel_axis(data_layout)] != channels:
        raise ValueError(f"{type(layer).__name__} needs {channels} channels in {data_layout}, not {x.shape}")
