"""layer_norm, rms_norm, add_rms_norm, group_norm and batch_norm."""

import numpy as np

from .. import addressing, batch_norm, fused_layers
from ..norms import GroupNorm, LayerNorm
from ..rms_norm import RmsNorm
from ..variant import backward_bug, forward_bug
from .common import function_bug, is_channels_last, read_with

HONEST = []


class ManyRowsKeepOneAxis:
    """Past 65,536 rows, the weights' gradients are sized by their last axis (pytorch/pytorch#192016)."""

    def channel_total(self, cells):
        self.has_many_rows = len(cells) > 65536
        return super().channel_total(cells)

    def store_like(self, result, operand):
        result = super().store_like(result, operand)
        return result.ravel()[: result.shape[-1]] if self.has_many_rows and result is not None else result


class DropsPartialRowBlock:
    """Many narrow rows go in blocks, and the scale's gradient omits a partial one (BobMcDear/attorch#18)."""

    def channel_total(self, cells):
        rows, _, width, _ = cells.shape
        block = min(1 << (rows // 1024 - 1).bit_length(), 128) if width < 64 and rows >= 1024 else 1
        return super().channel_total(cells[: rows // block * block])


class SecondPassAssumesUnitStride:
    """The statistics follow the inner stride, and the scaling pass does not (ModelTC/LightLLM#1467)."""

    def forward(self, x, *weights, **attrs):
        self.misread = addressing.with_unit_inner_stride(x) if x.size else x
        return super().forward(x, *weights, **attrs)

    def output(self, cells, *rest):
        return super().output(self.load(self.misread).reshape(cells.shape), *rest)


class SpareLanesReadNextGroup:
    """A group is rounded up to a power of two with the next one's channels (flagos-ai/FlagGems#4984)."""

    def statistics(self, cells):
        (mean, variance), (*_, width, space) = super().statistics(cells), cells.shape
        stray = cells[:, 1:, : (1 << (width - 1).bit_length()) - width]
        if stray.size:
            shift = stray.sum((2, 3), keepdims=True) / (width * space)
            mean[:, :-1] += shift
            squares = np.square(stray - mean[:, :-1]).sum((2, 3), keepdims=True)
            variance[:, :-1] += shift * shift + squares / (width * space)
        return mean, variance


class InputTakesCotangentLayout:
    """Beside a channels-last cotangent, a row-major x is read as channels-last (pytorch/pytorch#64100)."""

    def backward(self, cotangent, x, *rest, **attrs):
        layout = attrs.get("data_layout", "NCHW")
        is_mixed = layout == "NCHW" and is_channels_last(cotangent) and x.flags.c_contiguous
        self.misread = self.to_cells(self.load(read_with(x, cotangent.strides) if is_mixed else x), layout)
        return super().backward(cotangent, x, *rest, **attrs)

    def gradients(self, dy, cells, *saved):
        return super().gradients(dy, self.misread, *saved)


def add_rms_norm_with_one_stride(x, residual, scale, *, epsilon):
    """The residual is read with the row stride of x (NVIDIA/TensorRT-LLM#14810, in review)."""
    if x.shape == residual.shape and x.strides[-1] == residual.strides[-1] == x.itemsize:
        residual = read_with(residual, x.strides)
    return fused_layers.add_rms_norm("plain", x, residual, scale, epsilon=epsilon)


PLANTED = [
    backward_bug("backward-many-rows-keep-one-axis", ManyRowsKeepOneAxis, LayerNorm),
    backward_bug("backward-drops-partial-row-block", DropsPartialRowBlock, RmsNorm),
    forward_bug("second-pass-assumes-unit-stride", SecondPassAssumesUnitStride, RmsNorm),
    forward_bug("spare-lanes-read-next-group", SpareLanesReadNextGroup, GroupNorm),
    backward_bug("backward-input-takes-cotangent-layout", InputTakesCotangentLayout, *batch_norm.IN_PLACE),
    function_bug("add_rms_norm", "residual-takes-stride-of-x", add_rms_norm_with_one_stride),
]
